"""Training tensors, and the posts that are held out of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.errors import InputError
from folkrec.core.indexing import pair_keys
from folkrec.core.profiles import Profiles
from folkrec.core.sizes import Sizes
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.scratch import Joined, Output, joined_matrix
from folkrec.tensor import building
from folkrec.tensor.building import Draft
from folkrec.tensor.rows import AXES, Rows
from folkrec.tensor.stored import Block, Tensor, block_bytes

_ID_ROWS = 1 << 16


@dataclass(frozen=True)
class Split:
    """Holds out a `share` of the posts of `source`, or of its untagged posts. A post is wholly on one side."""

    source: Tensor
    share: float = 1.0
    untagged_only: bool = False
    seed: Sequence[int] = ()

    def settings(self) -> dict[str, object]:
        return {
            "source": self.source.store.record("tensor").fingerprint,
            "split": [self.share, self.untagged_only, *self.seed],
        }

    def is_held(self, block: Block, profiles: Profiles) -> np.ndarray:
        posts = profiles.posts.values
        eligible = np.flatnonzero(posts == 0) if self.untagged_only else np.arange(len(posts))
        held = np.zeros(len(posts), bool)
        held[
            np.random.default_rng([*self.seed, block[0]]).permutation(eligible)[: round(self.share * len(eligible))]
        ] = True
        return held

    def training_rows(self, block: Block) -> Rows:
        profiles = self.source.block(block)
        return Rows.of(profiles.where(~self.is_held(block, profiles)))

    def held_posts(self, block: Block) -> Profiles:
        profiles = self.source.block(block)
        return profiles.where(self.is_held(block, profiles))


def training_stage(split: Split) -> Stage:
    """The rest of the source as a tensor of its own. Nothing of the held-out posts is in it, not even an id."""

    def build(job: Job) -> Facts:
        sources = [partial(split.training_rows, block) for block in split.source.blocks()]
        return building.store_tensor(job, Draft(sources, [split.source.store.array(f"ids/{axis}") for axis in AXES]))

    sizes = split.source.sizes
    cost = building.cost(sizes, 40 * (sizes.users + sizes.items + sizes.tags))
    return Stage("tensor", build, lambda _: cost, settings=split.settings())


def heldout_stage(split: Split, training: Stage) -> Stage:
    """The held-out posts under the training tensor's indices. An item that it lacks is numbered past its last."""
    source = split.source.sizes
    size = 8 * (source.posts + source.users)
    cost = Cost(block_bytes(source, 90), 8 * source.items, 200 * _ID_ROWS, size, size, 3e-6 * source.items)
    return Stage("heldout", partial(_build_heldout, split), lambda _: cost, (training,), adjustable=split.settings())


def _build_heldout(split: Split, job: Job) -> Facts:
    training, source = Tensor(job.store), split.source
    users, items = (
        Joined(job.map(f"match {axis}s", partial(_matched, source, training, axis), range(0, count, _ID_ROWS)), "index")
        for axis, count in (("user", source.sizes.users), ("item", source.sizes.items))
    )
    pieces = job.map("posts", partial(_held_block, split, training, users, items), source.blocks())
    if overlap := sum(piece["overlap"] for piece in pieces):
        user, item = next(piece["example"] for piece in pieces if piece["overlap"])
        raise InputError(
            f"{overlap:,} of the held-out posts are in the training data too, such as user {user!r} with item "
            f"{item!r}. No method may list a training post, so take them out of one of the two."
        )
    posts = joined_matrix(pieces)
    if not len(posts.indices):
        raise InputError(
            "The split holds no post out: there are too few" + " untagged" * split.untagged_only + " posts."
        )
    job.publish(
        {"heldout/posts": posts, **{f"heldout/{name}": Joined(pieces, name) for name in ("user", "source_user")}}
    )
    new_items = job.one("count new items", partial(_count_absent, training.sizes), items)["count"]
    totals = {name: sum(piece[name] for piece in pieces) for name in ("new_users", "posts_of_new_items")}
    return {"users": posts.n_rows, "posts": len(posts.indices), "new_items": new_items, **totals}


def _matched(source: Tensor, training: Tensor, axis: str, start: int) -> Output:
    ids = source.store.array(f"ids/{axis}")
    return Output({"index": training.locate(axis, ids.read(start, min(start + _ID_ROWS, len(ids))))})


def _count_absent(sizes: Sizes, items: Joined) -> Output:
    return Output(summary={"count": np.count_nonzero(items.whole() < 0)})


def _held_block(split: Split, training: Tensor, users: Joined, items: Joined, block: Block) -> Output:
    held = split.held_posts(block)
    rows = np.flatnonzero(held.posts.lengths())
    posts, own = held.posts.select(rows), users.slice(*block)[rows]
    known = items.whole()[posts.indices]
    keys = np.sort(pair_keys(posts.rows(), np.where(known >= 0, known, training.sizes.items + posts.indices)))
    seen, present = training.profiles(own[own >= 0]).seen, np.flatnonzero(own >= 0)
    shared = np.intersect1d(keys, pair_keys(present[seen.rows()], seen.indices), assume_unique=True)
    summary = {
        "new_users": np.count_nonzero(own < 0),
        "posts_of_new_items": np.count_nonzero(known < 0),
        "overlap": len(shared),
        "example": [*training.ids("user", own[shared[:1] >> 32]), *training.ids("item", shared[:1].astype(np.int32))],
    }
    matrix = Csr.from_keys(keys, np.ones(len(keys)), len(rows))
    return Output({**matrix._asdict(), "user": own, "source_user": held.users[rows]}, summary)
