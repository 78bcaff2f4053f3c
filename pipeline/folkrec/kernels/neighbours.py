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
    """
    sums, touched = np.zeros(len(column_norms), np.float32), np.empty(len(column_norms) + 1, np.int32)
    keys, spare = np.empty(_BUFFERS * width + 1, np.int64), np.empty(_BUFFERS * width + 1, np.int64)
    end = 0
    for row in range(len(row_norms)):
        size, to_beat = 0, np.int64(0)
        for k in range(accumulate(left, row, right, sums, touched)):
            column = np.uint32(touched[k])
            score = np.float32(sums[column] / (row_norms[row] * column_norms[column] + shrink))
            sums[column] = 0
            key = (np.int64(score.view(np.int32)) << 32) | (_LOW_BITS - precedence[column])
            keys[size] = key
            size += (key > to_beat) & (column != first + row)
            if size == _BUFFERS * width:
                to_beat, size = _keep_largest(keys, spare, size, width), width
        if size > width:
            _keep_largest(keys, spare, size, width)
        for k in range(min(size, width)):
            result.indices[end] = by_precedence[_LOW_BITS - (keys[k] & _LOW_BITS)]
            result.values[end] = np.int32(keys[k] >> 32).view(np.float32)
            end += 1
        result.indptr[row + 1] = end


@helper
def _keep_largest(keys: np.ndarray, spare: np.ndarray, size: int, count: int) -> np.int64:
    """Move the `count` largest of `size` distinct keys to the front, and return the least of them: quickselect."""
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
