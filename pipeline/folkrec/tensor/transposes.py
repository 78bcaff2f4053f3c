"""The tensor's other orders: by item and by tag."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from folkrec.core.indexing import pair_keys
from folkrec.core.profiles import Profiles
from folkrec.core.sizes import Sizes
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.shuffle import Entries, regrouped_matrix
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Matrix
from folkrec.tensor.stored import Tensor, Transposes, block_bytes

Source = Callable[[], Profiles]


def stage(tensor: Stage) -> Stage:
    return Stage("transposes", _build, cost, (tensor,))


def cost(sizes: Sizes) -> Cost:
    stored = 8 * (sizes.posts + 2 * sizes.assignments) + 16 * (sizes.items + sizes.tags)
    return Cost(
        task_bytes=block_bytes(sizes, 90) + 24 * MIB,
        resident_bytes=8 * max(sizes.items, sizes.tags),
        stored_bytes=stored,
        scratch_bytes=stored + 12 * sizes.assignments,
        core_seconds=0.1 + 3e-7 * (sizes.posts + sizes.assignments),
    )


def _build(job: Job) -> Facts:
    tensor = Tensor(job.store)
    matrices = transpose(job, [partial(tensor.block, block) for block in tensor.blocks()], tensor.sizes)
    job.publish({f"transposes/{name}": matrix for name, matrix in matrices._asdict().items()})
    return {}


def transpose(job: Job, sources: Sequence[Source], sizes: Sizes) -> Transposes:
    item_users = regrouped_matrix(job, "item users", _item_users, sources, sizes.items)
    item_tags = regrouped_matrix(job, "item tags", _item_tags, sources, sizes.items)
    tag_items = regrouped_matrix(job, "tag items", partial(_flipped, item_tags), item_tags.tiles(), sizes.tags)
    return Transposes(
        item_users, item_tags, tag_items, regrouped_matrix(job, "tag users", _tag_users, sources, sizes.tags)
    )


def _item_users(source: Source) -> Entries:
    block = source()
    return pair_keys(block.posts.indices, block.users[block.posts.rows()]), None


def _item_tags(source: Source) -> Entries:
    block = source()
    return pair_keys(block.per_assignment(block.posts.indices), block.tags), None


def _tag_users(source: Source) -> Entries:
    block = source()
    return pair_keys(block.tags, block.per_assignment(block.users[block.posts.rows()])), None


def _flipped(matrix: Matrix, tile: tuple[int, int]) -> Entries:
    rows = matrix.slice(*tile)
    return pair_keys(rows.indices, rows.rows() + np.int32(tile[0])), rows.values
