"""The truncated higher-order SVD: each factor from its own unfolding, and no iteration between them.

An unfolding is never formed. Its non-empty columns, the fibres, are listed block by block: (user, tag) and
(user, item) fibres lie within a block of users, and (item, tag) fibres within a range of items.
"""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import pair_keys, run_starts
from folkrec.core.sizes import Sizes
from folkrec.methods import tall
from folkrec.methods.lowrank.decomposition import Decomposition, Model, PostBlock, Problem, Sweep, tucker_ranks
from folkrec.methods.tall import Fibres
from folkrec.runtime.graph import later
from folkrec.runtime.shuffle import Keyed, Range, Samples, as_run, gathered, keyed_run, narrowed, ranges
from folkrec.store.joined import Joined
from folkrec.tensor.rows import Rows

_OVERSAMPLING = 16


def _solve(problem: Problem) -> Model:
    job, sizes, options = problem.job, problem.sizes, problem.options
    runs = narrowed(job, "by item", job.start("sort by item", _by_item_and_tag, each=problem.blocks), keyed_run)
    unfoldings = {
        "user": job.start("user fibres", _user_fibres, sizes, each=later(ranges, runs), about=runs.size),
        "item": job.start("item fibres", _item_fibres, sizes, each=problem.blocks),
        "tag": job.start("tag fibres", _tag_fibres, sizes, each=problem.blocks),
    }
    job.discard(runs, after=unfoldings["user"])
    factors, passes = [], tall.Passes(options.sweeps, options.tolerance / 10)
    for number, (mode, blocks) in enumerate(unfoldings.items()):
        rank = problem.ranks[number]
        width = min(rank + _OVERSAMPLING, sizes.along(mode))
        start = tall.random_basis(job, f"start {mode}s", *problem.start(mode, width), [problem.seed, number])
        factors.append(tall.leading_vectors(job, f"{mode}s", blocks, blocks.size, start, rank, passes)[0])
    users, items, tags = factors
    core = tall.total(
        job.wait(job.start("project", _projected, users.rows, items.rows, tags.rows, each=problem.blocks))
    )
    return Model(core, (users, items, tags), [min(float(np.square(core).sum()) / sizes.assignments, 1.0)])


def _assignments(block: PostBlock) -> Rows:
    posts = block.posts()
    users = np.repeat(np.arange(*block.users, dtype=np.int32), np.diff(posts.tag_bounds[posts.user_bounds]))
    items = np.repeat(block.items.read()[posts.item], np.diff(posts.tag_bounds))
    return Rows(users, items, block.tags.read()[posts.tag])


def _fibres(keys: np.ndarray, members: np.ndarray, length: int) -> Fibres:
    """One fibre for each distinct key, holding the members that have it."""
    order = np.argsort(keys, kind="stable")
    indptr = np.append(run_starts(keys[order]), len(keys))
    return Fibres.of(Csr(indptr, members[order], np.ones(len(keys), np.float32)), length)


def _item_fibres(sizes: Sizes, block: PostBlock) -> Fibres:
    users, items, tags = _assignments(block).axes
    return _fibres(pair_keys(users, tags), items, sizes.items)


def _tag_fibres(sizes: Sizes, block: PostBlock) -> Fibres:
    users, items, tags = _assignments(block).axes
    return _fibres(pair_keys(users, items), tags, sizes.tags)


def _by_item_and_tag(block: PostBlock) -> tuple[Keyed, Samples]:
    users, items, tags = _assignments(block).axes
    keys = pair_keys(items, tags)
    order = np.argsort(keys, kind="stable")
    return as_run(keys[order], users[order])


def _user_fibres(sizes: Sizes, span: Range[Keyed]) -> Fibres:
    return _fibres(*gathered(span), sizes.users)


def _projected(users: Joined, items: Joined, tags: Joined, block: PostBlock) -> np.ndarray:
    """A block's part of the core."""
    sweep, rows = Sweep(block, items, tags), users.slice(*block.users)
    return np.asarray(sum(np.tensordot(rows[group], sweep.moments(group), (0, 0)) for group in sweep.groups()))


HOSVD = Decomposition("hosvd", _solve, tucker_ranks, passes=40)
