"""Edge weights (Wu and Zhang, Eq. 1), and diffusion for `LANES` users at a time with top-N selection fused in."""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.jit import kernel
from folkrec.kernels.top import is_open, offer

LANES = 64
_SAFETY = np.float32(0.999)  # far more than the rounding error of a bound


@kernel
def tag_weights(user_bounds: np.ndarray, tag_bounds: np.ndarray, tags: np.ndarray, idf: np.ndarray) -> np.ndarray:
    """For each post, the sum over its tags of the tag's share of the user's assignments times its idf.

    `user_bounds` says where each user's posts start, and `tag_bounds` where each post's `tags` do.
    """
    weights, uses = np.zeros(len(tag_bounds) - 1), np.zeros(len(idf), np.int32)
    for user in range(len(user_bounds) - 1):
        start, stop = tag_bounds[user_bounds[user]], tag_bounds[user_bounds[user + 1]]
        for k in range(start, stop):
            uses[tags[k]] += 1
        for post in range(user_bounds[user], user_bounds[user + 1]):
            for k in range(tag_bounds[post], tag_bounds[post + 1]):
                weights[post] += uses[tags[k]] * idf[tags[k]] / (stop - start)
        for k in range(start, stop):
            uses[tags[k]] = 0
    return weights


@kernel
def fill_panel(panel: np.ndarray, items: np.ndarray, lanes: np.ndarray, amounts: np.ndarray, item_users: Csr) -> None:
    """Step one: each post, given in order of `items`, adds its amount to its lane of every user of its item."""
    together = np.zeros(LANES, np.float32)
    first = 0
    while first < len(items):
        last = first + 1
        while last < len(items) and items[last] == items[first]:
            last += 1
        start, stop = item_users.indptr[items[first]], item_users.indptr[items[first] + 1]
        if last - first < 4:
            for post in range(first, last):
                for k in range(start, stop):
                    panel[np.uint32(item_users.indices[k]), np.uint32(lanes[post])] += amounts[post]
        else:
            for post in range(first, last):
                together[lanes[post]] = amounts[post]
            for k in range(start, stop):
                user = np.uint32(item_users.indices[k])
                for lane in range(LANES):
                    panel[user, lane] += together[lane]
            for post in range(first, last):
                together[lanes[post]] = 0
        first = last


@kernel
def pressures(panel: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each user, the most that any lane holds, in units of that lane's score to beat.

    An item whose inflows, weighted by these, sum to less than one can enter no lane's list.
    """
    units = np.zeros(LANES, np.float32)
    for lane in range(len(scores)):
        units[lane] = 1 / max(scores[lane, 0], 1e-18)
    found = np.empty(len(panel), np.int32)  # non-negative floats are ordered as their bits, whose maxima vectorise
    for user in range(len(panel)):
        most = np.int32(0)
        for lane in range(LANES):
            most = max(most, np.float32(panel[user, lane] * units[lane]).view(np.int32))
        found[user] = most
    return found.view(np.float32)


@kernel
def spread(
    panel: np.ndarray,
    pressure: np.ndarray,
    inflows: Csr,
    items: np.ndarray,
    start: int,
    stop: int,
    seen: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Step two (Eq. 5) for rows `start` to `stop` of `inflows`: score each item in all lanes, and offer it."""
    sums, to_beat = np.empty(LANES, np.float32), np.full(LANES, 3e38, np.float32)
    for lane in range(len(scores)):
        to_beat[lane] = max(scores[lane, 0], 1e-37)
    for row in range(start, stop):
        first, last = np.uint64(inflows.indptr[row]), np.uint64(inflows.indptr[row + 1])
        bound = np.float32(0)
        for k in range(first, last):
            bound += inflows.values[k] * pressure[np.uint32(inflows.indices[k])]
        if bound < _SAFETY:
            continue
        for lane in range(LANES):
            sums[lane] = 0
        for k in range(first, last):
            share, user = inflows.values[k], np.uint32(inflows.indices[k])
            for lane in range(LANES):
                sums[lane] += share * panel[user, lane]
        contenders = 0
        for lane in range(LANES):
            contenders += sums[lane] >= to_beat[lane]
        if contenders:
            for lane in range(len(scores)):
                if sums[lane] >= to_beat[lane] and is_open(seen, allowed, lane, items[row]):
                    offer(indices, scores, lane, items[row], sums[lane], precedence)
                    to_beat[lane] = max(scores[lane, 0], 1e-37)


def may_enter(total_inflow: float, peak_pressure: float) -> bool:
    """Whether an item with this total inflow could still enter a list."""
    return total_inflow * peak_pressure >= float(_SAFETY)
