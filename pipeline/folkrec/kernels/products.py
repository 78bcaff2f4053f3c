"""Products of sparse rows with sparse and dense matrices."""

import numpy as np

from folkrec.core import scratch
from folkrec.core.csr import Csr
from folkrec.core.ranking import Ranking
from folkrec.kernels.fetching import fetch_ahead
from folkrec.kernels.jit import helper, kernel
from folkrec.kernels.top import BY_INDEX, EVERYTHING, heaps, is_open, offer, settled

_UNUSED = np.empty(0, np.float32)


def top_products(
    left: Csr,
    right: Csr,
    n_columns: int,
    width: int,
    *,
    excluded: Csr | None = None,
    allowed: np.ndarray = EVERYTHING,
    precedence: np.ndarray = BY_INDEX,
    scale: np.ndarray = _UNUSED,
    bias: np.ndarray = _UNUSED,
) -> Ranking:
    """The largest of each row's ``(left @ right) * scale + bias``, where the product is not zero.

    Both matrices are non-negative. `scale` and `bias` are float32, by column. No row of scores is kept.
    """
    best = heaps(left.n_rows, width)
    excluded = Csr.empty(left.n_rows) if excluded is None else excluded
    _top_products(left, right, scratch.zeros(n_columns, np.float32), excluded, allowed, precedence, scale, bias, *best)
    return settled(best, precedence)


def product(left: Csr, right: Csr, n_columns: int) -> Csr:
    """``left @ right`` for non-negative matrices. A row's columns come in no particular order."""
    reached = left.with_values(right.lengths_of(left.indices)).sums()
    capacity = int(np.minimum(reached * 1.001, n_columns).sum())  # the margin covers float32's rounding
    result = Csr.with_room(left.n_rows, capacity)
    _product(left, right, n_columns, result)
    return result.trimmed()


@helper
def accumulate(left: Csr, row: int, right: Csr, sums: np.ndarray, touched: np.ndarray) -> np.int64:
    """Add one row of the product to `sums`, list in `touched` the columns that were zero, and count those.

    `touched` has one place more than `sums`. Writing to it without a branch is twice as fast.
    """
    count = np.uint64(0)
    for k in range(left.indptr[row], left.indptr[row + 1]):
        fetch_ahead(right, left.indices, k)
        weight, middle = left.values[k], left.indices[k]
        for j in range(np.uint64(right.indptr[middle]), np.uint64(right.indptr[middle + 1])):
            column = np.uint32(right.indices[j])
            before = sums[column]
            after = before + weight * right.values[j]
            sums[column], touched[count] = after, column
            count += np.uint64((before == 0) & (after != 0))
    return np.int64(count)


@kernel
def _top_products(
    left: Csr,
    right: Csr,
    sums: np.ndarray,
    excluded: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    touched = np.empty(len(sums) + 1, np.int32)
    for row in range(len(indices)):
        for k in range(accumulate(left, row, right, sums, touched)):
            column = touched[k]
            score, sums[column] = sums[column], 0
            if len(scale):
                score *= scale[column]
            if len(bias):
                score += bias[column]
            if score >= scores[row, 0] and is_open(excluded, allowed, row, column):
                offer(indices, scores, row, column, score, precedence)


@kernel
def _product(left: Csr, right: Csr, n_columns: int, result: Csr) -> None:
    sums, touched = np.zeros(n_columns, np.float32), np.empty(n_columns + 1, np.int32)
    end = 0
    for row in range(len(left.indptr) - 1):
        for k in range(accumulate(left, row, right, sums, touched)):
            result.indices[end], result.values[end] = touched[k], sums[touched[k]]
            sums[touched[k]] = 0
            end += 1
        result.indptr[row + 1] = end


@kernel
def row_product(left: Csr, row: int, right: Csr, n_columns: int) -> np.ndarray:
    """One row of ``left @ right``, dense and in float64."""
    sums = np.zeros(n_columns)
    for k in range(left.indptr[row], left.indptr[row + 1]):
        weight, middle = np.float64(left.values[k]), left.indices[k]
        for j in range(np.uint64(right.indptr[middle]), np.uint64(right.indptr[middle + 1])):
            sums[np.uint32(right.indices[j])] += weight * right.values[j]
    return sums


@helper
def _add_rows(matrix: Csr, row: int, dense: np.ndarray, total: np.ndarray) -> None:
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        weight, source = matrix.values[k], np.uint32(matrix.indices[k])
        for r in range(len(total)):
            total[r] += weight * dense[source, r]


@kernel
def times_dense(matrix: Csr, dense: np.ndarray) -> np.ndarray:
    """``matrix @ dense``, in float32."""
    result = np.zeros((len(matrix.indptr) - 1, dense.shape[1]), np.float32)
    for row in range(len(result)):
        _add_rows(matrix, row, dense, result[row])
    return result


@kernel
def gram_times_dense(matrix: Csr, dense: np.ndarray) -> np.ndarray:
    """``matrix.T @ (matrix @ dense)`` in float32, a row of `matrix` at a time."""
    result, middle = np.zeros(dense.shape, np.float32), np.empty(dense.shape[1], np.float32)
    for row in range(len(matrix.indptr) - 1):
        for r in range(len(middle)):
            middle[r] = 0
        _add_rows(matrix, row, dense, middle)
        for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
            weight, target = matrix.values[k], np.uint32(matrix.indices[k])
            for r in range(len(middle)):
                result[target, r] += weight * middle[r]
    return result


@kernel
def quadratic_forms(matrix: Csr, dense: np.ndarray) -> np.ndarray:
    """The diagonal of ``matrix @ dense @ matrix.T``, in float64."""
    found = np.zeros(len(matrix.indptr) - 1)
    for row in range(len(found)):
        start, stop = matrix.indptr[row], matrix.indptr[row + 1]
        for a in range(start, stop):
            for b in range(start, stop):
                found[row] += matrix.values[a] * matrix.values[b] * dense[matrix.indices[a], matrix.indices[b]]
    return found


def submatrix(matrix: Csr, rows: np.ndarray, columns: np.ndarray, n_columns: int) -> np.ndarray:
    """``matrix[rows][:, columns]`` as a dense float32 array. The columns are distinct."""
    rows, columns = np.ascontiguousarray(rows, np.int32), np.ascontiguousarray(columns, np.int32)
    return _submatrix(matrix, rows, columns, scratch.zeros(n_columns, np.uint32))


@kernel
def _submatrix(matrix: Csr, rows: np.ndarray, columns: np.ndarray, places: np.ndarray) -> np.ndarray:
    found = np.zeros((len(rows), len(columns)), np.float32)
    for number in range(len(columns)):
        places[columns[number]] = number + 1
    for row in range(len(rows)):
        for k in range(np.uint64(matrix.indptr[rows[row]]), np.uint64(matrix.indptr[rows[row] + 1])):
            place = np.int64(places[np.uint32(matrix.indices[k])])
            if place > 0:
                found[row, place - 1] = matrix.values[k]
    for column in columns:
        places[column] = 0
    return found


def compacted(indices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices, ascending, and each index's place among them. Both int32."""
    used = np.zeros(size, bool)
    used[indices] = True
    distinct = np.flatnonzero(used).astype(np.int32)
    places = np.empty(size, np.int32)
    places[distinct] = np.arange(len(distinct))
    return distinct, places[indices]
