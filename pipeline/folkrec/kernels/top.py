"""Running top-N selection.

A list under construction is a heap with its worst entry first, so `scores[row, 0]` is the score to beat.
Equal scores go to the lower `precedence`, or to the lower index if that array is empty.
"""

import numpy as np

from folkrec.core import scratch
from folkrec.core.csr import Csr
from folkrec.core.ranking import Ranking
from folkrec.kernels.jit import helper, kernel
from folkrec.kernels.select import bits_of, keep_best

Index = int | np.integer
VACANT = -1e300
BY_INDEX = np.empty(0, np.int32)
EVERYTHING = np.empty(0, np.bool_)  # as `allowed`


def heaps(n_rows: int, width: int) -> Ranking:
    return Ranking(np.full((n_rows, width), -1, np.int32), np.full((n_rows, width), VACANT))


def settled(best: Ranking, precedence: np.ndarray) -> Ranking:
    """Turn heaps into lists, in place."""
    _sort_heaps(*best, precedence)
    best.scores[best.indices < 0] = np.nan
    return best


def top_of(indices: np.ndarray, scores: np.ndarray, width: int, precedence: np.ndarray) -> Ranking:
    """The best of each row's scored `indices`, among which -1 is skipped."""
    best = heaps(len(indices), width)
    scores = np.where(indices >= 0, scores, 0).astype(np.float64)
    _offer_all(*best, np.ascontiguousarray(indices, np.int32), scores, precedence)
    return settled(best, precedence)


def strongest(matrix: Csr, width: int, precedence: np.ndarray = BY_INDEX) -> Csr:
    """Only the `width` largest entries of each row, still in their order."""
    keep = np.ones(len(matrix.indices), np.bool_)
    _mark_weak(matrix, keep, width, int(matrix.lengths().max(initial=0)), precedence)
    return matrix.where(keep)


def own_entries(matrix: Csr, columns: np.ndarray) -> np.ndarray:
    """``matrix[u, columns[u, c]]``, for a matrix with ascending columns."""
    return lookup(matrix, np.arange(len(columns), dtype=np.int32)[:, None].copy(), columns)[:, 0]


@helper
def _loses(score: float, index: Index, rival_score: float, rival: Index, precedence: np.ndarray) -> bool | np.bool_:
    if score != rival_score or index < 0 or rival < 0:
        return score < rival_score
    return precedence[index] > precedence[rival] if len(precedence) else index > rival


@helper
def _sink(
    indices: np.ndarray, scores: np.ndarray, row: Index, size: int, index: Index, score: float, precedence: np.ndarray
) -> None:
    """Put an entry in place of the heap's first."""
    place = 0
    while 2 * place + 1 < size:
        child, other = 2 * place + 1, 2 * place + 2
        if other < size and _loses(
            scores[row, other], indices[row, other], scores[row, child], indices[row, child], precedence
        ):
            child = other
        if not _loses(scores[row, child], indices[row, child], score, index, precedence):
            break
        indices[row, place], scores[row, place] = indices[row, child], scores[row, child]
        place = child
    indices[row, place], scores[row, place] = index, score


@helper
def offer(
    indices: np.ndarray, scores: np.ndarray, row: Index, index: Index, score: float, precedence: np.ndarray
) -> None:
    entry, value = np.int32(index), np.float64(score)
    if _loses(scores[row, 0], indices[row, 0], value, entry, precedence):
        _sink(indices, scores, row, indices.shape[1], entry, value, precedence)


@helper
def clear(indices: np.ndarray, scores: np.ndarray, row: Index) -> None:
    for place in range(indices.shape[1]):
        indices[row, place], scores[row, place] = -1, VACANT


@helper
def position(matrix: Csr, row: Index, column: int) -> int:
    """Where a matrix with ascending columns keeps this entry, or -1."""
    low, high = matrix.indptr[row], matrix.indptr[row + 1]
    end = high
    while low < high:
        middle = (low + high) >> 1
        if matrix.indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low if low < end and matrix.indices[low] == column else -1


@helper
def is_open(excluded: Csr, allowed: np.ndarray, row: Index, column: int) -> bool:
    """Whether this row's list may hold this column."""
    return (not len(allowed) or allowed[column]) and position(excluded, row, column) < 0


@kernel
def _sort_heaps(indices: np.ndarray, scores: np.ndarray, precedence: np.ndarray) -> None:
    for row in range(len(indices)):
        for last in range(indices.shape[1] - 1, 0, -1):
            index, score = indices[row, last], scores[row, last]
            indices[row, last], scores[row, last] = indices[row, 0], scores[row, 0]
            _sink(indices, scores, row, last, index, score, precedence)


@kernel
def _offer_all(
    indices: np.ndarray, scores: np.ndarray, offered: np.ndarray, values: np.ndarray, precedence: np.ndarray
) -> None:
    for row in range(len(offered)):
        for k in range(offered.shape[1]):
            if offered[row, k] >= 0 and values[row, k] >= scores[row, 0]:
                offer(indices, scores, row, offered[row, k], values[row, k], precedence)


@kernel
def offer_by_column(
    values: np.ndarray,
    columns: np.ndarray,
    floor: float,
    excluded: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Offer the `values` above a floor. They come as (columns, rows), since most columns interest no row."""
    to_beat = np.empty(len(scores), values.dtype)
    for row in range(len(scores)):
        to_beat[row] = max(scores[row, 0], floor)
    for k in range(len(columns)):
        contenders = 0
        for row in range(len(scores)):
            contenders += (values[k, row] >= to_beat[row]) & (values[k, row] > floor)
        for row in range(len(scores) if contenders else 0):
            value = values[k, row]
            if value >= to_beat[row] and value > floor and is_open(excluded, allowed, row, columns[k]):
                offer(indices, scores, row, columns[k], value, precedence)
                to_beat[row] = max(scores[row, 0], floor)


@kernel
def _mark_weak(matrix: Csr, keep: np.ndarray, width: int, longest: int, precedence: np.ndarray) -> None:
    keys, best = np.empty(longest, np.int32), np.empty(longest, np.int32)
    for row in range(len(matrix.indptr) - 1):
        start, stop = matrix.indptr[row], matrix.indptr[row + 1]
        if stop - start > width:
            values, indices, own = matrix.values[start:stop], matrix.indices[start:stop], keep[start:stop]
            for k in range(len(values)):
                keys[k], best[k], own[k] = bits_of(values[k]), indices[k], False
            place = 0
            for k in range(keep_best(keys, best, len(values), width, precedence)):
                while indices[place] != best[k]:
                    place += 1
                own[place] = True


def fill(lists: np.ndarray, order: np.ndarray, excluded: Csr, n_columns: int, allowed: np.ndarray = EVERYTHING) -> None:
    """Replace each list's padding by the first allowed columns of `order` that it neither holds nor excludes."""
    _fill(lists, order, excluded, allowed, scratch.zeros(n_columns, np.bool_))


def filled(lists: Ranking, order: np.ndarray, seen: Csr, allowed: np.ndarray, n_items: int) -> Ranking:
    """The lists, with the first unseen items of `order` in place of their padding. Those have no score."""
    if (lists.indices[:, -1] < 0).any():
        fill(lists.indices, order, seen, n_items, allowed)
    return lists


@kernel
def _fill(lists: np.ndarray, order: np.ndarray, excluded: Csr, allowed: np.ndarray, is_held: np.ndarray) -> None:
    for row in range(len(lists)):
        held = 0
        while held < lists.shape[1] and lists[row, held] >= 0:
            held += 1
        if held == lists.shape[1]:
            continue
        for k in range(held):
            is_held[lists[row, k]] = True
        place = held
        for column in order:
            if not is_held[column] and is_open(excluded, allowed, row, column):
                lists[row, place] = column
                place += 1
                if place == lists.shape[1]:
                    break
        for k in range(held):
            is_held[lists[row, k]] = False


@kernel
def lookup(matrix: Csr, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """``matrix[rows[u, a], columns[u, b]]`` as float32 (u, a, b). Negative indices give zero."""
    found = np.zeros((len(rows), rows.shape[1], columns.shape[1]), np.float32)
    for u in range(len(rows)):
        for a in range(rows.shape[1]):
            if rows[u, a] >= 0:
                for b in range(columns.shape[1]):
                    k = position(matrix, np.int64(rows[u, a]), columns[u, b])
                    if k >= 0:
                        found[u, a, b] = matrix.values[k]
    return found
