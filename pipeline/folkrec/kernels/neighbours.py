"""Each item's nearest others.

Lists this long are not kept as heaps. A candidate is one int64 key, its score's bits above its precedence, and keys
gather in a buffer of which the better part is kept whenever it is full.
"""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.jit import helper, kernel
from folkrec.kernels.products import accumulate

_LOW_BITS = 2**31 - 1  # of a key, from which the precedence is taken
_BUFFERS = 3  # the buffer's length, in lists


@kernel
def nearest(
    left: Csr,
    right: Csr,
    first: int,
    row_norms: np.ndarray,
    column_norms: np.ndarray,
    shrink: np.float32,
    width: int,
    precedence: np.ndarray,
    by_precedence: np.ndarray,
    result: Csr,
) -> None:
    """Fill `result` with each row's `width` largest of ``(left @ right) / (row norm * column norm + shrink)``.

    The rows are those from `first` on of a square matrix, whose diagonal is left out. Columns come in no order.
    Rows of `left` that have a single entry, in the same column, must be the same and have the same norm.
    """
    sums, touched = np.zeros(len(column_norms), np.float32), np.empty(len(column_norms) + 1, np.int32)
    count = width + 1  # with the diagonal, which makes the list the same for all such rows. Most rows are such.
    keys, spare = np.empty(_BUFFERS * count + 1, np.int64), np.empty(_BUFFERS * count + 1, np.int64)
    lists, sizes = np.empty((len(row_norms), count), np.int64), np.zeros(len(row_norms), np.int64)
    twins = np.full(len(right.indptr), -1, np.int32)  # by column of `left`: an earlier row that has only that
    end = 0
    for row in range(len(row_norms)):
        only = left.indices[left.indptr[row]] if left.indptr[row + 1] - left.indptr[row] == 1 else -1
        source = twins[only] if only >= 0 and twins[only] >= 0 else row
        if source == row:
            size, to_beat, twins[only] = 0, np.int64(0), row
            for k in range(accumulate(left, row, right, sums, touched)):
                column = np.uint32(touched[k])
                score = np.float32(sums[column] / (row_norms[row] * column_norms[column] + shrink))
                sums[column] = 0
                keys[size] = (np.int64(score.view(np.int32)) << 32) | (_LOW_BITS - precedence[column])
                size += keys[size] > to_beat
                if size == _BUFFERS * count:
                    to_beat, size = _keep_largest(keys, spare, size, count), count
            if size >= count:
                _keep_largest(keys, spare, size, count)
            sizes[row] = min(size, count)
            for k in range(sizes[row]):
                lists[row, k] = keys[k]
        for k in range(sizes[source]):  # the least comes last
            item = by_precedence[_LOW_BITS - (lists[source, k] & _LOW_BITS)]
            if item != first + row and end < result.indptr[row] + width:
                result.indices[end], result.values[end] = item, np.int32(lists[source, k] >> 32).view(np.float32)
                end += 1
        result.indptr[row + 1] = end


@helper
def _keep_largest(keys: np.ndarray, spare: np.ndarray, size: int, count: int) -> np.int64:
    """Move the `count` largest of `size` distinct keys to the front, the least of them last, and return that one."""
    low, high = 0, size
    while True:
        a, b, c = keys[low], keys[(low + high) >> 1], keys[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        above, below = low, 0
        for k in range(low, high):  # without a branch, which would be guessed wrong half of the time
            key = keys[k]
            keys[above], spare[below] = key, key
            above += key > pivot
            below += key < pivot
        keys[above] = pivot
        if above == count - 1:
            return pivot
        if above >= count:
            high = above
        else:
            for k in range(below):
                keys[above + 1 + k] = spare[k]
            low = above + 1
