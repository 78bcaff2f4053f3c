"""Fits the ranker: some users' posts are held out, the graph is built without them, and they are the targets."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.columns import Columns
from folkrec.core.indexing import pair_keys, spans
from folkrec.core.profiles import Profiles
from folkrec.kernels.top import own_entries
from folkrec.methods.blend import building, ranker
from folkrec.methods.blend.candidates import Candidates, candidates
from folkrec.methods.blend.graph import Graph, GraphFiles, Traits
from folkrec.methods.blend.walker import HABITS, Walker
from folkrec.runtime.stage import Facts, Job
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.tensor.stored import Tensor

MOST_USERS = 2000
_HELD_SHARES, _ENOUGH_HELD = (0.1, 0.25), 1000  # small data gives up more, to have enough examples
_MOST_HELD = 100  # of one user's posts
_USERS_IN_TASK = 256
_ACTIVITY_DAMPING = 0.25  # a held-out post counts less, by this power of how many its user has


class _Held(NamedTuple):
    users: Bulk  # who lose a post and keep one, ascending
    keys: dict[str, Bulk]  # of the entries that each of `building.Data` loses


class _Examples(NamedTuple):
    """`Candidates` with users as the first axis throughout, and the weight of each that was held out."""

    items: Bulk
    values: Bulk
    best: Bulk
    habits: Bulk
    targets: Bulk


def fit_ranker(seed: int, job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    held = job.one("hold out", partial(_hold_out, tensor), seed)
    graph = building.build(job, building.Data.of(tensor, held.keys), tensor.sizes, seed)
    groups = spans(len(held.users), _USERS_IN_TASK) or [(0, 0)]
    examples = job.map("examples", partial(_examples, tensor, graph, held), groups)
    return job.one("fit", partial(_fit, graph.item_traits), examples)


def _hold_out(tensor: Tensor, seed: int) -> _Held:
    random, lengths = np.random.default_rng([seed, 4]), tensor.posts.lengths()
    share = np.clip(_ENOUGH_HELD / tensor.sizes.posts, *_HELD_SHARES)
    losses = np.clip(random.binomial(lengths, share), 0, np.minimum(lengths - 1, _MOST_HELD))
    users = np.sort(random.permutation(np.flatnonzero(losses))[:MOST_USERS])
    groups = np.array_split(users, len(users) // _USERS_IN_TASK + 1)
    parts = [_keys_of(_drawn(tensor.profiles(some), losses[some], random)) for some in groups]
    keys = {name: Bulk(np.sort(np.concatenate([part[name] for part in parts]))) for name in building.Data._fields}
    return _Held(Bulk(users), keys)


def _drawn(profiles: Profiles, counts: np.ndarray, random: np.random.Generator) -> Profiles:
    """So many of each user's posts."""
    rows = profiles.posts.rows()
    lots = pair_keys(rows, random.permutation(len(rows)))
    first_kept = np.sort(lots)[profiles.posts.indptr[:-1] + counts]
    return profiles.where(lots < first_kept[rows])


def _keys_of(posts: Profiles) -> dict[str, np.ndarray]:
    users, items, tags = posts.owners(), posts.posts.indices, posts.tags
    return {
        "user_items": pair_keys(users, items),
        "item_users": pair_keys(items, users),
        "item_tags": pair_keys(posts.per_assignment(items), tags),
        "tag_items": pair_keys(tags, posts.per_assignment(items)),
        "tag_users": pair_keys(tags, posts.per_assignment(users)),
    }


def _examples(tensor: Tensor, files: GraphFiles, held: _Held, span: tuple[int, int]) -> _Examples:
    """The candidates of the users who find a held-out post among them."""
    graph = tensor.snapshot.held(files.basis.key, partial(Graph, files))
    full = tensor.profiles(held.users.read(*span))
    is_held = np.isin(pair_keys(full.owners(), full.posts.indices), held.keys["user_items"].read())
    # Precedence by the full counts would let the held-out posts decide ties, so the indices do.
    found = candidates(Walker(graph, full.where(~is_held), np.arange(tensor.sizes.items, dtype=np.int32)))
    lost = full.posts.where(is_held)
    targets = own_entries(lost, found.items) * lost.lengths()[:, None] ** -_ACTIVITY_DAMPING
    useful = targets.any(axis=1)
    return _Examples(
        items=Bulk(found.items[useful]),
        values=Bulk(found.values.swapaxes(0, 1)[useful]),
        best=Bulk(found.best.swapaxes(0, 1)[useful]),
        habits=Bulk(found.habits.values[useful]),
        targets=Bulk(targets[useful]),
    )


def _fit(item_traits: Traits, examples: Sequence[_Examples]) -> Facts:
    items, values, best, habits, targets = (Joined(parts).read() for parts in zip(*examples, strict=True))
    found = Candidates(items, values.swapaxes(0, 1), best.swapaxes(0, 1), Columns(HABITS, habits))
    return {**asdict(ranker.fit(found, item_traits.whole(), targets)), "users": len(items)}
