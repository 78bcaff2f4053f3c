"""Which posts the ranker is fitted on: the latest where there are times, and else some of each user's, by lot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import major_of, pair_keys, places_in, spans
from folkrec.core.lots import lots
from folkrec.core.profiles import Profiles
from folkrec.methods.blend import building
from folkrec.store.chunked import Chunked
from folkrec.store.pieces import Bulk
from folkrec.tensor.stored import Tensor

MOST_USERS = 2000  # whose posts are targets
_HELD_SHARES, _ENOUGH_HELD = (0.1, 0.25), 1000  # small data gives up more, to have enough examples
_MOST_HELD = 100  # of one user's posts
_USERS_AT_ONCE = 256
_USER_DRAW, _POST_DRAW = 4, 5  # keep these draws apart from all others with the same seed


class Held(NamedTuple):
    users: Bulk  # who have a target and keep a post, ascending
    targets: Bulk  # the `pair_keys` of their posts that the ranker should find
    keys: dict[str, Bulk]  # of all the entries that each of `building.Data` loses
    cut: float = 0.0


def by_lot(tensor: Tensor, item_keys: Chunked, seed: int) -> Held:
    share = float(np.clip(_ENOUGH_HELD / tensor.sizes.posts, *_HELD_SHARES))
    in_turn = _in_turn(tensor, seed, np.flatnonzero(tensor.posts.lengths() > 1))
    parts: list[Profiles] = []
    room = MOST_USERS
    for start, stop in spans(len(in_turn), _USERS_AT_ONCE) or [(0, 0)]:
        lost = _drawn(tensor, item_keys, seed, tensor.profiles(in_turn[start:stop]), share)
        parts.append(lost.select(np.flatnonzero(lost.posts.lengths())[:room]))
        if not (room := room - len(parts[-1])):
            break
    keys = _keys_of(parts)
    return Held(Bulk(np.sort(np.concatenate([part.users for part in parts]))), keys["user_items"], keys)


def after(tensor: Tensor, seed: int, window: tuple[float, float]) -> Held:
    """All the posts after a cut. The targets are those in the window of ages that follows it."""
    end, cut = window
    parts, targets = [], [np.empty(0, np.int64)]
    for profiles in map(tensor.block, tensor.blocks()):
        ages = profiles.ages
        parts.append(profiles.where(ages.values < cut))
        returns = ages.with_values(ages.values >= cut).sums() > 0
        wanted = (ages.values < cut) & (ages.values >= end) & returns[ages.rows()]
        targets.append(pair_keys(profiles.owners()[wanted], ages.indices[wanted]))
    keys = np.concatenate(targets)
    users = np.sort(_in_turn(tensor, seed, np.unique(major_of(keys)))[:MOST_USERS])
    return Held(Bulk(users), Bulk(keys[np.isin(major_of(keys), users)]), _keys_of(parts), cut)


def _in_turn(tensor: Tensor, seed: int, users: np.ndarray) -> np.ndarray:
    return users[np.argsort(lots(seed, _USER_DRAW, tensor.lot_keys("user").gather(users)))]


def _drawn(tensor: Tensor, item_keys: Chunked, seed: int, profiles: Profiles, share: float) -> Profiles:
    """The posts whose lots fall within the share. A user keeps at least one."""
    rows, items, lengths = profiles.posts.rows(), profiles.posts.indices, profiles.posts.lengths()
    own = lots(seed, _POST_DRAW, tensor.lot_keys("user").gather(profiles.users)[rows], item_keys.gather(items))
    places = places_in(np.argsort(rows + own)) - profiles.posts.indptr[rows]
    return profiles.where((own < share) & (places < np.minimum(lengths - 1, _MOST_HELD)[rows]))


def _keys_of(parts: Sequence[Profiles]) -> dict[str, Bulk]:
    keys: dict[str, list[np.ndarray]] = {name: [] for name in building.Data._fields}
    for posts in parts:
        users, items, tags = posts.owners(), posts.posts.indices, posts.tags
        keys["user_items"].append(pair_keys(users, items))
        keys["item_users"].append(pair_keys(items, users))
        keys["item_tags"].append(pair_keys(posts.per_assignment(items), tags))
        keys["tag_items"].append(pair_keys(tags, posts.per_assignment(items)))
        keys["tag_users"].append(pair_keys(tags, posts.per_assignment(users)))
    return {name: Bulk(np.sort(np.concatenate(own))) for name, own in keys.items()}
