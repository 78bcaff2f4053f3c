"""Fits the ranker: some users' posts are held out, the graph is built without them, and they are the targets."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from folkrec.core.indexing import pair_keys
from folkrec.kernels.top import own_entries
from folkrec.methods.blend import graph as graphs
from folkrec.methods.blend import ranker
from folkrec.methods.blend.graph import Graph
from folkrec.methods.blend.signals import Candidates, Walker
from folkrec.runtime.stage import Facts, Job
from folkrec.store.scratch import Joined, Output, Piece
from folkrec.tensor.stored import Tensor

MOST_USERS = 2000
_HELD_SHARES, _ENOUGH_HELD = (0.1, 0.25), 1000  # small data gives up more, to have enough examples
_MOST_HELD = 100  # of one user's posts
_USERS_IN_TASK = 256
_ACTIVITY_DAMPING = 0.25  # a held-out post counts less, by this power of how many its user has


def fit_ranker(seed: int, job: Job) -> Facts:
    tensor = Tensor(job.store)
    held = job.one("hold out", partial(_hold_out, tensor), seed)
    graph = graphs.build(job, "training", tensor, held, seed)
    count = held.length("users")
    spans = [slice(start, start + _USERS_IN_TASK) for start in range(0, max(count, 1), _USERS_IN_TASK)]
    examples = job.map("examples", partial(_examples, tensor, graph, held), spans)
    return dict(job.one("fit", partial(_fit, graph), examples).summary)


def _hold_out(tensor: Tensor, seed: int) -> Output:
    """The sampled users who lose a post and keep one, and the lost entries of each matrix."""
    random, lengths = np.random.default_rng([seed, 4]), tensor.posts.lengths()
    share = np.clip(_ENOUGH_HELD / tensor.sizes.posts, *_HELD_SHARES)
    counts = np.clip(random.binomial(lengths, share), 0, np.minimum(lengths - 1, _MOST_HELD))
    users = np.sort(random.permutation(np.flatnonzero(counts))[:MOST_USERS])
    parts = []
    for some in np.array_split(users, len(users) // _USERS_IN_TASK + 1):
        profiles = tensor.profiles(some)
        rows = profiles.posts.rows()
        lots = pair_keys(rows, random.permutation(len(rows)))
        chosen = lots < np.sort(lots)[profiles.posts.indptr[:-1] + counts[some]][rows]
        lost = profiles.where(chosen)
        owners = lost.users[lost.posts.rows()]
        parts.append((owners, lost.posts.indices, *map(lost.per_assignment, (owners, lost.posts.indices)), lost.tags))
    owners, items, taggers, tagged, tags = map(np.concatenate, zip(*parts, strict=True))
    pairs = {
        "user_items": (owners, items),
        "item_users": (items, owners),
        "item_tags": (tagged, tags),
        "tag_items": (tags, tagged),
        "tag_users": (tags, taggers),
    }
    return Output({"users": users, **{name: np.sort(pair_keys(*pair)) for name, pair in pairs.items()}})


def _examples(tensor: Tensor, graph: Graph, held: Piece, span: slice) -> Output:
    """The candidates of the users who find a held-out post among them."""
    full = tensor.profiles(held.read("users")[span])
    is_held = np.isin(pair_keys(full.users[full.posts.rows()], full.posts.indices), held.read("user_items"))
    # Precedence by the full counts would let the held-out posts decide ties, so the indices do.
    found = Walker(graph, full.where(~is_held), np.arange(tensor.sizes.items, dtype=np.int32)).candidates()
    lost = full.posts.with_values(np.ones(len(is_held))).where(is_held)
    targets = own_entries(lost, found.items) * lost.lengths()[:, None] ** -_ACTIVITY_DAMPING
    useful = targets.any(axis=1)
    by_user = {name: part.swapaxes(0, 1) if part.ndim == 3 else part for name, part in found._asdict().items()}
    return Output({name: array[useful] for name, array in (by_user | {"targets": targets}).items()})


def _fit(graph: Graph, examples: Sequence[Piece]) -> Output:
    items, *parts, targets = (Joined(examples, name).whole() for name in (*Candidates._fields, "targets"))
    candidates = Candidates(items, *(part.swapaxes(0, 1) for part in parts))
    fitted = ranker.fit(candidates, graph.item_traits.whole(), targets)
    weights = dict(zip(ranker.GROUPS, fitted.weights.tolist(), strict=True))
    return Output(summary={"weights": weights, "scales": fitted.scales.tolist(), "users": len(items)})
