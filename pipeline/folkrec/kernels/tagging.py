"""What speaks for each tag that a user might give an item."""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.jit import kernel
from folkrec.kernels.top import clear, offer, position

# For a tag. All but the first are sums over the user's other posts.
EVIDENCE = (
    "by others",  # how many have given the item this tag
    "uses",  # posts with the tag
    "recent uses",  # each at 1 / (1 + the user's later posts)
    "latest uses",  # each halved by every `_HALF_LIFE_POSTS` later ones
    "alike uses",  # each at the squared cosine of its item's tags and this item's
    "recent alike uses",  # each at that, and at the root of what makes it recent
    "chances",  # posts of items to which others gave the tag; only for the tags of this item
    "chances taken",  # those in which the user did too
)
_BY_OTHERS, _USES, _RECENT, _LATEST, _ALIKE, _RECENT_ALIKE, _CHANCES, _TAKEN = range(len(EVIDENCE))
_LANES = len(EVIDENCE)
_HALF_LIFE_POSTS = 8
COMPARED_ENTRIES = 1 << 16  # of the tags of a user's items. Posts beyond these count as unlike the item.


@kernel
def evidence(
    history: Csr,
    posts: Csr,
    post_tags: Csr,
    item_tags: Csr,
    idf: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    least_ages: np.ndarray,
    places: np.ndarray,
    tags: np.ndarray,
    found: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For each pair of `users` and `items`, the likeliest `tags` and their `EVIDENCE`, without the pair's own post.

    Parameters
    ----------
    history
        User × post: the posts that count, latest first, at their ages. A pair skips those below its `least_ages`.
    posts, post_tags
        The users' items, and the tags of each of those posts.
    places
        uint32 scratch, by tag. It holds one more than each tag's place among those that were met.
    tags, found, totals
        The results: (pairs, width) padded with -1, (pairs, width, evidence), and the sums over all tags.
    """
    room = min(len(idf), len(post_tags.indices) + len(item_tags.indices)) + 1
    met, sums, weights = np.empty(room, np.int32), np.empty((room, _LANES), np.float32), np.empty(room, np.float32)
    scores, only, by_index = np.empty((1, tags.shape[1])), np.int64(0), met[:0]
    for pair in range(len(users)):
        user, item, size, square = users[pair], items[pair], 0, np.float32(1e-12)
        own = position(posts, user, item)
        for k in range(item_tags.indptr[max(item, 0)], item_tags.indptr[item + 1]):
            tag = item_tags.indices[k]
            count = item_tags.values[k] - (own >= 0 and position(post_tags, own, tag) >= 0)
            if count > 0:
                sums[size, :] = 0
                met[size], sums[size, _BY_OTHERS], weights[size] = tag, count, np.sqrt(count) * idf[tag]
                square += weights[size] ** 2
                places[tag] = size = size + 1
        carried, later, same_age, last_age = size, 0, 0, np.float32(-1)
        to_compare = COMPARED_ENTRIES if carried else 0

        for entry in range(history.indptr[user], history.indptr[user + 1]):
            post, age = history.indices[entry], history.values[entry]
            if post == own or age < least_ages[pair]:
                continue
            if age != last_age:
                later, same_age, last_age = later + same_age, 0, age
            same_age += 1
            other, product, other_square = posts.indices[post], np.float32(0), np.float32(1e-12)
            for k in range(item_tags.indptr[other], item_tags.indptr[other + 1] if to_compare > 0 else 0):
                tag, count = np.uint32(item_tags.indices[k]), item_tags.values[k]
                other_square += count * idf[tag] ** 2
                if 0 < places[tag] <= carried:
                    slot, given = places[tag] - 1, position(post_tags, post, item_tags.indices[k]) >= 0
                    product += weights[slot] * np.sqrt(count) * idf[tag]
                    sums[slot, _CHANCES] += count > given
                    sums[slot, _TAKEN] += given and count > 1
            to_compare -= item_tags.indptr[other + 1] - item_tags.indptr[other]
            alike, recency = product**2 / (square * other_square), 1 / (1 + later)
            latest = 0.5 ** min(later / _HALF_LIFE_POSTS, 60)
            for k in range(post_tags.indptr[post], post_tags.indptr[post + 1]):
                tag = post_tags.indices[k]
                if not places[tag]:
                    sums[size, :], met[size] = 0, tag
                    places[tag] = size = size + 1
                slot = places[tag] - 1
                sums[slot, _USES] += 1
                sums[slot, _RECENT] += recency
                sums[slot, _LATEST] += latest
                sums[slot, _ALIKE] += alike
                sums[slot, _RECENT_ALIKE] += alike * np.sqrt(recency)

        for slot in range(size):
            for lane in range(_LANES):
                totals[pair, lane] += sums[slot, lane]
        best = tags[pair : pair + 1]
        clear(best, scores, only)
        for slot in range(size):
            promise = 0.0
            for lane in (_BY_OTHERS, _RECENT, _ALIKE):
                promise += sums[slot, lane] / max(totals[pair, lane], 1e-12)
            offer(best, scores, only, met[slot], promise, by_index)
        for place in range(tags.shape[1]):
            for lane in range(_LANES if best[0, place] >= 0 else 0):
                found[pair, place, lane] = sums[places[best[0, place]] - 1, lane]
        for slot in range(size):
            places[met[slot]] = 0
