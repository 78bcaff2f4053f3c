"""The loops behind blend's signals: finding candidates, and each signal's value for them."""

import numpy as np

from folkrec.core import scratch
from folkrec.core.csr import Csr
from folkrec.kernels.fetching import fetch_ahead
from folkrec.kernels.jit import helper, kernel
from folkrec.kernels.products import accumulate
from folkrec.kernels.select import best_sums, bits_of, keep_best
from folkrec.kernels.top import BY_INDEX, EVERYTHING

_LOWERED, _LOWERINGS = 0.6, 16  # each try lowers the level by this factor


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
    touched, keys, best = np.empty((3, len(sums) + 1), np.int32)
    for user in range(n_users):
        size = 0
        for item in given[user]:
            if item >= 0 and not taken[item]:
                items[user, size], taken[item] = item, True
                size += 1
        for walk in range(len(lefts)):
            count = accumulate(lefts[walk], user, rights[walk], sums, touched)
            for place in range(size):
                values[walk, user, place] = sums[items[user, place]]
            if quotas[walk]:
                for k in range(
                    best_sums(sums, touched[:count], seen, user, allowed, precedence, quotas[walk], keys, best)
                ):
                    item = best[k]
                    if not taken[item]:
                        items[user, size], values[walk, user, size], taken[item] = item, sums[item], True
                        size += 1
            for k in range(count):
                sums[np.uint32(touched[k])] = 0
        for place in range(size):
            taken[items[user, place]] = False
    return items, values


def strongest_products(left: Csr, right: Csr, n_columns: int, width: int, excluded: Csr) -> Csr:
    """The `width` largest of each row of ``left @ right``, in no order. Both matrices are non-negative."""
    result = Csr.with_room(left.n_rows, left.n_rows * width)
    _strongest_products(
        left, right, scratch.zeros(n_columns, np.float32), width, excluded, EVERYTHING, BY_INDEX, result
    )
    return result.trimmed()


@kernel
def _strongest_products(
    left: Csr,
    right: Csr,
    sums: np.ndarray,
    width: int,
    excluded: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    result: Csr,
) -> None:
    touched, keys, best = np.empty((3, len(sums) + 1), np.int32)
    for row in range(len(left.indptr) - 1):
        count, end = accumulate(left, row, right, sums, touched), result.indptr[row]
        found = best_sums(sums, touched[:count], excluded, row, allowed, precedence, width, keys, best)
        for k in range(found):
            result.indices[end + k], result.values[end + k] = best[k], sums[best[k]]
        result.indptr[row + 1] = end + found
        for k in range(count):
            sums[np.uint32(touched[k])] = 0


@kernel
def best_of_head(
    values: np.ndarray,
    floors: np.ndarray,
    head: np.ndarray,
    places: np.ndarray,
    seen: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    width: int,
) -> np.ndarray:
    """Each row's best open items from its positive floor up, padded with -1.

    `values` belong to the `head` items, and are spoilt. `places` has each item's place among those, or -1.
    """
    found = np.full((len(values), width), -1, np.int32)
    keys, best = np.empty((2, len(head)), np.int32)
    for row in range(len(values)):
        own = values[row]
        for k in range(seen.indptr[row], seen.indptr[row + 1]):
            place = places[seen.indices[k]]
            if place >= 0:
                own[place] = 0
        for k in range(len(head) if len(allowed) else 0):
            own[k] *= allowed[head[k]]
        floor, count = max(floors[row], _sure_to_reach(own, width)), np.uint64(0)
        for k in range(len(head)):
            if own[k] >= floor:
                keys[count], best[count] = bits_of(own[k]), head[k]
                count += np.uint64(1)
        for k in range(keep_best(keys, best, np.int64(count), width, precedence)):
            found[row, k] = best[k]
    return found


@helper
def _sure_to_reach(values: np.ndarray, width: int) -> np.float32:
    """A level that `width` of the values reach, and not many times more."""
    most = np.int32(0)
    for k in range(len(values)):
        most = max(most, bits_of(values[k]))
    level = np.int32(most).view(np.float32)
    for _ in range(_LOWERINGS):
        level, count = np.float32(level * _LOWERED), np.int32(0)
        for k in range(len(values)):
            count = np.int32(count + (values[k] >= level))
        if count >= width:
            return level
    return np.float32(0)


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
            fetch_ahead(item_tags, posts.indices, post)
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
    tags: Csr, weights: np.ndarray, rooted: tuple[bool, ...], item_tags: Csr, places: np.ndarray, items: np.ndarray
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
            fetch_ahead(item_tags, items[user], c)
            item, size = items[user, c], np.uint64(0)
            if item >= 0:
                for k in range(np.uint64(item_tags.indptr[item]), np.uint64(item_tags.indptr[item + 1])):
                    place = places[np.uint32(item_tags.indices[k])]
                    shared[size], counts[size] = start - 1 + place, item_tags.values[k]
                    size += np.uint64(place > 0)
            for k in range(size):
                place, count = shared[k], counts[k]
                root = np.sqrt(count)
                for lane in range(len(rooted)):
                    found[lane, user, c] += weights[lane, place] * (root if rooted[lane] else count)
        for k in range(start, stop):
            places[np.uint32(tags.indices[k])] = 0
    return found
