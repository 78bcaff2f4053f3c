"""The stages that store a split's two sides: the training tensor, and the posts that are held out of it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.errors import InputError
from folkrec.core.indexing import major_of, minor_of, pair_keys, places_in
from folkrec.core.sizes import AXES, Sizes
from folkrec.evaluation.splits import Split
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import CHUNK_BYTES, CHUNKS_AT_ONCE, Chunked, Matrix
from folkrec.store.joined import Joined, joined_matrix
from folkrec.store.pieces import Bulk, bulk_matrix
from folkrec.store.specs import Spec, matrix_specs
from folkrec.tensor import building
from folkrec.tensor.drafts import Draft
from folkrec.tensor.options import TagSettings
from folkrec.tensor.stored import Block, Tensor, block_bytes

_ARRAYS = {
    "heldout/user": Spec("test_user", "int32", "each test user's index in this tensor, or -1"),
    "heldout/source_user": Spec("test_user", "int32", "each test user's index in the data that was split"),
    **matrix_specs("heldout/posts", "test_user", "item, past the last for one absent from training,", "one"),
    **matrix_specs("heldout/tags", "entry", "tag, past the last for one absent from training,", "one"),
}


class _HeldBlock(NamedTuple):
    posts: Matrix
    tags: Matrix | None  # of each of those
    users: Bulk
    source_users: Bulk
    new_users: int
    posts_of_new_items: int
    overlap: int  # held-out posts that are training posts too
    example: list[str]  # the user and item of the first of those


def _whole_sizes(split: Split) -> Sizes:
    """Of the data that was split, before any filter."""
    sizes = Sizes(**split.source.record.facts["sizes"])
    rows = len(split.source.snapshot.array("log/user")) if split.by_time else sizes.assignments
    return replace(sizes, assignments=rows, **{f"{axis}s": len(split.source.id_array(axis)) for axis in AXES})


def training_stage(split: Split, clusters: int) -> Stage:
    """The training side as a tensor of its own. Nothing of the held-out posts is in it, not even an id."""

    def build(job: Job) -> Facts:
        draft = Draft(split.training_sources(), {axis: split.source.id_array(axis) for axis in AXES}, split.extras())
        facts = building.store_tensor(job, draft, split.options, clusters=clusters, keeps_unposted=split.keeps_unposted)
        return facts | {"notes": []}

    sizes = _whole_sizes(split)
    cost = building.cost(sizes, 40 * (sizes.users + sizes.items + sizes.tags))
    settings = split.settings() | TagSettings(clusters=clusters).flat()
    return building.stage(build, lambda _: cost, settings=settings, defaults=TagSettings.defaults())


def heldout_stage(split: Split, training: Stage, *, with_tags: bool) -> Stage:
    """The held-out posts under the training tensor's indices. An item that it lacks is numbered past its last."""
    source = _whole_sizes(split)
    size = {"held-out posts": 8 * (source.posts + source.users + with_tags * source.assignments)}
    cost = Cost(
        task={"a block": block_bytes(source, 120), "some ids": 2 * CHUNKS_AT_ONCE * CHUNK_BYTES},
        resident={"items' new numbers and keys": 16 * source.items},
        stored=size,
        scratch=size,
        seconds={"matching ids": 3e-6 * source.items},
    )
    build = partial(_build_heldout, split, with_tags)
    adjustable = split.settings() | ({"with_tags": True} if with_tags else {})
    return Stage("heldout", build, lambda _: cost, (training,), arrays=_ARRAYS, adjustable=adjustable)


def _build_heldout(split: Split, with_tags: bool, job: Job) -> Facts:
    training, source = Tensor.of(job.snapshot), split.source

    def matched(axis: str) -> Joined:
        ids = source.id_array(axis)
        return Joined(job.map(f"match {axis}s", partial(_matched, ids, training, axis), ids.spans()))

    if with_tags and not training.sizes.tags:
        raise InputError("`--task tags` needs training posts with tags, and none has any.")
    users, items, tags = matched("user"), matched("item"), matched("tag") if with_tags else None
    blocks = job.map("posts", partial(_held_block, split, training, users, items, tags), source.blocks())
    if overlap := sum(block.overlap for block in blocks):
        user, item = next(block.example for block in blocks if block.overlap)
        raise InputError(
            f"{overlap:,} of the held-out posts are in the training data too, such as user {user!r} with item "
            f"{item!r}. No method may list a training post, so take them out of one of the two."
        )
    posts = joined_matrix([block.posts for block in blocks])
    if not len(posts.indices) and not split.by_time:
        raise split.too_few()
    job.publish(
        {
            "heldout/posts": posts,
            **({"heldout/tags": joined_matrix([own.tags for own in blocks if own.tags])} if with_tags else {}),
            "heldout/user": Joined(block.users for block in blocks),
            "heldout/source_user": Joined(block.source_users for block in blocks),
        }
    )
    return {
        "users": posts.n_rows,
        "posts": len(posts.indices),
        "new_items": job.one("count new items", _count_absent, items),
        "new_users": sum(block.new_users for block in blocks),
        "posts_of_new_items": sum(block.posts_of_new_items for block in blocks),
    }


def _matched(ids: Chunked, training: Tensor, axis: str, span: tuple[int, int]) -> Bulk:
    return Bulk(training.locate(axis, ids.read(*span)))


def _count_absent(items: Joined) -> int:
    return int(np.count_nonzero(items.whole() < 0))


def are_returning(training: Tensor, users: np.ndarray) -> np.ndarray:
    """Which of these users, of whom -1 is absent from training, have a training post."""
    return (users >= 0) & (training.posts.lengths()[users] > 0)


def _numbered(matched: Joined, count: int, indices: np.ndarray) -> np.ndarray:
    """The source's indices as the training side's, of which there are `count`, or else past those."""
    known = matched.whole()[indices]
    return np.where(known >= 0, known, count + indices)


def _held_block(
    split: Split, training: Tensor, users: Joined, items: Joined, tags: Joined | None, block: Block
) -> _HeldBlock:
    posts, sizes = split.test_posts(block), training.sizes
    source_users, rows = np.unique(major_of(posts), return_inverse=True)
    own, known = users.gather(source_users), items.whole()[minor_of(posts)]
    keys = pair_keys(rows, _numbered(items, sizes.items, minor_of(posts)))
    keys, post_tags = keys[order := np.argsort(keys)], None
    if tags is not None:
        given = split.test_tags(block)
        entries = places_in(order)[np.searchsorted(posts, given.post_keys())]
        post_tags = bulk_matrix(Csr.tally(entries, _numbered(tags, sizes.tags, given.tag), len(keys)))
    seen, present = training.profiles(own[own >= 0]).seen, np.flatnonzero(own >= 0)
    shared = np.intersect1d(keys, pair_keys(present[seen.rows()], seen.indices), assume_unique=True)
    return _HeldBlock(
        posts=bulk_matrix(Csr.from_keys(keys, np.ones(len(keys)), len(own))),
        tags=post_tags,
        users=Bulk(own),
        source_users=Bulk(source_users.astype(np.int32)),
        new_users=int(np.count_nonzero(~are_returning(training, own))),
        posts_of_new_items=int(np.count_nonzero(known < 0)),
        overlap=len(shared),
        example=[*training.ids("user", own[major_of(shared[:1])]), *training.ids("item", minor_of(shared[:1]))],
    )
