"""The best few of some scored entries, in no order.

Where many are kept, a heap spends its time on branches that the processor cannot foresee. This bisects on the bits of
the scores instead, in passes that vectorise.
"""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.jit import helper

Count = int | np.int64
_HIGHEST = 2**31 - 1
_WORTH_COMPACTING = 8  # entries for each one that is left


@helper
def bits_of(score: float) -> np.int32:
    """An integer that is ordered as the score is."""
    bits = np.float32(score).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & _HIGHEST))


@helper
def keep_best(keys: np.ndarray, indices: np.ndarray, count: Count, width: int, precedence: np.ndarray) -> Count:
    """Move to the front, in their order, the `width` of the first `count` indices whose int32 keys are the largest.

    Returns how many there are. Equal keys go to the lower `precedence`, or to the lower index if that array is empty.
    The keys are spoilt.
    """
    count, least = _narrow(keys, indices, count, width)
    if count > width:
        for k in range(count):
            place = precedence[indices[k]] if len(precedence) else indices[k]
            keys[k] = _HIGHEST if keys[k] > least else _HIGHEST - 1 - place
        count, _ = _narrow(keys, indices, count, width)
    return count


@helper
def best_sums(
    sums: np.ndarray,
    touched: np.ndarray,
    excluded: Csr,
    row: int,
    allowed: np.ndarray,
    precedence: np.ndarray,
    width: int,
    keys: np.ndarray,
    best: np.ndarray,
) -> Count:
    """Put into `best` the open ones among the `touched` columns whose `sums` are largest, and count them.

    `keys` and `best` have one place more than `touched`. The sums of the row's excluded columns become zero.
    """
    for k in range(excluded.indptr[row], excluded.indptr[row + 1]):
        sums[np.uint32(excluded.indices[k])] = 0
    count = np.uint64(0)
    for k in range(len(touched)):
        column = np.uint32(touched[k])
        keys[count], best[count] = bits_of(sums[column]), column
        count += np.uint64((sums[column] > 0) & (not len(allowed) or allowed[column]))
    return keep_best(keys, best, np.int64(count), width, precedence)


@helper
def _narrow(keys: np.ndarray, indices: np.ndarray, count: Count, width: int) -> tuple[Count, Count]:
    """Keep the `width` largest keys and all that tie with the least of them. Returns their number, and that key."""
    if count <= width:
        return count, 0
    lowest = highest = keys[0]
    for k in range(count):
        lowest, highest = min(lowest, keys[k]), max(highest, keys[k])
    low, high, reaching = np.int64(lowest), np.int64(highest) + 1, count  # enough keys reach `low`, and too few `high`
    while high - low > 1 and reaching > width:
        middle, found = np.int32((low + high) >> 1), np.int32(0)
        for k in range(count):
            found = np.int32(found + (keys[k] >= middle))
        if found < width:
            high = np.int64(middle)
            continue
        low, reaching = np.int64(middle), np.int64(found)
        if _WORTH_COMPACTING * reaching <= count:
            count = _compact(keys, indices, count, low)
    return _compact(keys, indices, count, low), low


@helper
def _compact(keys: np.ndarray, indices: np.ndarray, count: Count, least: Count) -> Count:
    kept = np.uint64(0)
    for k in range(count):
        key = keys[k]
        keys[kept], indices[kept] = key, indices[k]
        kept += np.uint64(key >= least)
    return np.int64(kept)
