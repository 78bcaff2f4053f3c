"""Candidates from several walks at once, with every walk's value for each of them."""

import numpy as np

from folkrec.kernels.jit import kernel
from folkrec.kernels.products import accumulate
from folkrec.kernels.top import clear, is_open, offer
from folkrec.structures import Csr


@kernel
def gather_candidates(
    lefts: tuple[Csr, ...],
    rights: tuple[Csr, ...],
    quotas: np.ndarray,
    given: np.ndarray,
    seen: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's `given` items, joined by the best `quotas[w]` of each product ``lefts[w] @ rights[w]``.

    Returns the distinct items as int32 (users, width) padded with -1, and float32 (walks, users, width) values.
    """
    n_users, n_items, width = len(given), len(precedence), given.shape[1]
    for quota in quotas:
        width += quota
    items, values = (np.full((n_users, width), -1, np.int32), np.zeros((len(lefts), n_users, width), np.float32))
    sums, touched = np.zeros((len(lefts), n_items), np.float32), np.empty((len(lefts), n_items + 1), np.int32)
    counts, taken_by, only = np.zeros(len(lefts), np.int64), np.zeros(n_items, np.int32), np.int64(0)
    for user in range(n_users):
        size = 0
        for item in given[user]:
            if item >= 0:
                items[user, size], taken_by[item] = item, user + 1
                size += 1
        for walk in range(len(lefts)):
            own, reached = sums[walk], touched[walk]
            counts[walk] = accumulate(lefts[walk], user, rights[walk], own, reached)
            if quotas[walk]:
                best, scores = np.empty((1, quotas[walk]), np.int32), np.empty((1, quotas[walk]))
                clear(best, scores, only)
                for k in range(counts[walk]):
                    item = reached[k]
                    if own[np.uint32(item)] >= scores[0, 0] and is_open(seen, allowed, user, item):
                        offer(best, scores, only, item, own[item], precedence)
                for item in best[0]:
                    if item >= 0 and taken_by[item] != user + 1:
                        items[user, size], taken_by[item] = item, user + 1
                        size += 1
        for walk in range(len(lefts)):
            for place in range(size):
                values[walk, user, place] = sums[walk, items[user, place]]
            for k in range(counts[walk]):
                sums[walk, np.uint32(touched[walk, k])] = 0
    return items, values


@kernel
def offer_dense(
    values: np.ndarray,
    columns: np.ndarray,
    seen: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Offer each row's positive `values`, which belong to the items `columns`."""
    for row in range(len(values)):
        to_beat = np.float32(1e-30)
        for k in range(len(columns)):
            if values[row, k] >= to_beat and is_open(seen, allowed, row, columns[k]):
                offer(indices, scores, row, columns[k], values[row, k], precedence)
                to_beat = np.float32(max(scores[row, 0], 1e-30))
