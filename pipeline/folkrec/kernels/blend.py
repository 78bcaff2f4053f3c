"""The loops behind blend's signals: finding candidates, and each signal's value for them."""

import numpy as np

from folkrec.core import scratch
from folkrec.core.csr import Csr
from folkrec.kernels.jit import kernel
from folkrec.kernels.products import accumulate
from folkrec.kernels.top import clear, is_open, offer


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
    A walk's values are those for its own finds and all earlier ones, so that one row of sums serves every walk.
    """
    sums, taken = scratch.zeros(len(precedence), np.float32), scratch.zeros(len(precedence), np.bool_)
    return _gather_candidates(lefts, rights, quotas, given, seen, allowed, precedence, sums, taken)


@kernel
def _gather_candidates(
    lefts: tuple[Csr, ...],
    rights: tuple[Csr, ...],
    quotas: np.ndarray,
    given: np.ndarray,
    seen: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    sums: np.ndarray,
    taken: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    n_users, width = len(given), given.shape[1]
    for quota in quotas:
        width += quota
    items, values = np.full((n_users, width), -1, np.int32), np.zeros((len(lefts), n_users, width), np.float32)
    touched, only = np.empty(len(sums) + 1, np.int32), np.int64(0)
    for user in range(n_users):
        size = 0
        for item in given[user]:
            if item >= 0 and not taken[item]:
                items[user, size], taken[item] = item, True
                size += 1
        for walk in range(len(lefts)):
            count = accumulate(lefts[walk], user, rights[walk], sums, touched)
            if quotas[walk]:
                best, scores = np.empty((1, quotas[walk]), np.int32), np.empty((1, quotas[walk]))
                clear(best, scores, only)
                for k in range(count):
                    item = touched[k]
                    if sums[np.uint32(item)] >= scores[0, 0] and is_open(seen, allowed, user, item):
                        offer(best, scores, only, item, sums[item], precedence)
                for item in best[0]:
                    if item >= 0 and not taken[item]:
                        items[user, size], taken[item] = item, True
                        size += 1
            for place in range(size):
                values[walk, user, place] = sums[items[user, place]]
            for k in range(count):
                sums[np.uint32(touched[k])] = 0
        for place in range(size):
            taken[items[user, place]] = False
    return items, values


@kernel
def offer_dense(
    values: np.ndarray,
    floors: np.ndarray,
    columns: np.ndarray,
    seen: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Offer each row's `values` from its floor up. They belong to the items `columns`."""
    for row in range(len(values)):
        to_beat = floors[row]
        for k in range(len(columns)):
            if values[row, k] >= to_beat and is_open(seen, allowed, row, columns[k]):
                offer(indices, scores, row, columns[k], values[row, k], precedence)
                to_beat = np.float32(max(scores[row, 0], floors[row]))


@kernel
def dots_at(left: np.ndarray, right: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``left[u] · right[rows[u, c]]`` as float32 (u, c). Negative rows give zero."""
    found = np.zeros(rows.shape, np.float32)
    for u in range(len(rows)):
        for c in range(rows.shape[1]):
            if rows[u, c] >= 0:
                row, total = np.uint32(rows[u, c]), np.float32(0)
                for r in range(left.shape[1]):
                    total += left[u, r] * right[row, r]
                found[u, c] = total
    return found


@kernel
def count_carriers(posts: Csr, item_tags: Csr, counts: np.ndarray, result: Csr) -> None:
    """Fill `result` with how many of each user's items carry each tag. It needs room for one entry more.

    `counts` is float32 scratch, by tag.
    """
    end = np.uint64(0)
    for user in range(len(posts.indptr) - 1):
        for post in range(posts.indptr[user], posts.indptr[user + 1]):
            item = posts.indices[post]
            for k in range(np.uint64(item_tags.indptr[item]), np.uint64(item_tags.indptr[item + 1])):
                tag = np.uint32(item_tags.indices[k])
                result.indices[end] = tag
                end += np.uint64(counts[tag] == 0)
                counts[tag] += 1
        result.indptr[user + 1] = end
        for k in range(np.uint64(result.indptr[user]), end):
            result.values[k], counts[result.indices[k]] = counts[result.indices[k]], 0


@kernel
def tag_sums_at(
    tags: Csr, weights: np.ndarray, rooted: np.ndarray, item_tags: Csr, places: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Σ over an item's tags of the user's weight × the item's count, as float32 (lanes, users, items).

    `weights` has one lane for each signal, and in it a weight for each entry of `tags`. A lane that is `rooted`
    takes the square root of the counts. Negative items give zero. `places` is uint32 scratch, by tag: it holds one
    more than each tag's place in the user's row.
    """
    found = np.zeros((len(weights), len(items), items.shape[1]), np.float32)
    shared, counts = np.empty(len(tags.indices) + 1, np.uint64), np.empty(len(tags.indices) + 1, np.float32)
    for user in range(len(items)):
        start, stop = tags.indptr[user], tags.indptr[user + 1]
        for k in range(start, stop):
            places[np.uint32(tags.indices[k])] = k - start + 1
        for c in range(items.shape[1]):
            item, size = items[user, c], np.uint64(0)
            if item >= 0:
                for k in range(np.uint64(item_tags.indptr[item]), np.uint64(item_tags.indptr[item + 1])):
                    place = places[np.uint32(item_tags.indices[k])]
                    shared[size], counts[size] = start - 1 + place, item_tags.values[k]
                    size += np.uint64(place > 0)
            for lane in range(len(weights)):
                total = np.float32(0)
                for k in range(size):
                    total += weights[lane, shared[k]] * (np.sqrt(counts[k]) if rooted[lane] else counts[k])
                found[lane, user, c] = total
        for k in range(start, stop):
            places[np.uint32(tags.indices[k])] = 0
    return found
