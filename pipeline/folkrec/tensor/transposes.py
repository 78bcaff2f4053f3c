"""The tensor's other orders: by item and by tag."""

import operator
from functools import partial

import numpy as np

from folkrec.core.indexing import pair_keys
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB
from folkrec.runtime.budget import Cost
from folkrec.runtime.graph import later
from folkrec.runtime.shuffle import Entries, regrouped_matrix
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Matrix
from folkrec.store.specs import matrix_specs
from folkrec.tensor.stored import Block, Tensor, Transposes, block_bytes

ARRAYS = {
    **matrix_specs("transposes/item_users", "item", "user", "one"),
    **matrix_specs("transposes/item_tags", "item", "tag", "users who gave the item the tag"),
    **matrix_specs("transposes/tag_items", "tag", "item", "users who gave the item the tag"),
    **matrix_specs("transposes/tag_users", "tag", "user", "items to which the user gave the tag"),
}


def stage(tensor: Stage) -> Stage:
    return Stage("transposes", _build, _cost, (tensor,), arrays=ARRAYS)


def _cost(sizes: Sizes) -> Cost:
    entries = sizes.posts + 2 * (sizes.assignments + sizes.catalogue)
    stored = {"entries": 8 * entries, "borders": 16 * (sizes.items + sizes.tags)}
    return Cost(
        task={"a block, sorted": block_bytes(sizes, 90), "chunks being copied": 24 * MIB},
        resident={"borders": 8 * max(sizes.items, sizes.tags)},
        reusable={"the tensor, which is passed over three times": 4 * sizes.assignments + 8 * sizes.posts},
        stored=stored,
        scratch={**stored, "runs": 12 * entries},
        seconds={"sorting": 3e-7 * (sizes.posts + sizes.assignments)},
        serial={"start": 0.1},
    )


def _build(job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    sizes, blocks = tensor.sizes, tensor.blocks()
    item_users = regrouped_matrix(job, "item users", _item_users, tensor, each=blocks, n_rows=sizes.items)
    described = [
        *(partial(_item_tags, tensor, block) for block in blocks),
        *(partial(_catalogue, tensor, span) for span in tensor.catalogue_spans()),
    ]
    item_tags = regrouped_matrix(job, "item tags", operator.call, each=described, n_rows=sizes.items)
    tiles = later(Matrix.tiles, item_tags)
    tag_items = regrouped_matrix(
        job, "tag items", _flipped, item_tags, each=tiles, about=len(blocks), n_rows=sizes.tags
    )
    tag_users = regrouped_matrix(job, "tag users", _tag_users, tensor, each=blocks, n_rows=sizes.tags)
    matrices = item_users, item_tags, tag_items, tag_users
    job.publish({f"transposes/{name}": own for name, own in zip(Transposes._fields, matrices, strict=True)})
    return {}


def _item_users(tensor: Tensor, block: Block) -> Entries:
    own = tensor.block(block)
    return pair_keys(own.posts.indices, own.owners()), None


def _item_tags(tensor: Tensor, block: Block) -> Entries:
    own = tensor.block(block)
    keys, disliked = pair_keys(own.per_assignment(own.posts.indices), own.tags), tensor.disliked(block)
    return np.r_[keys, pair_keys(disliked.item, disliked.tag)] if len(disliked.tag) else keys, None


def _catalogue(tensor: Tensor, span: tuple[int, int]) -> Entries:
    rows = tensor.catalogue(span)
    return pair_keys(rows.item, rows.tag), None


def _tag_users(tensor: Tensor, block: Block) -> Entries:
    own = tensor.block(block)
    return pair_keys(own.tags, own.per_assignment(own.owners())), None


def _flipped(matrix: Matrix, tile: tuple[int, int]) -> Entries:
    rows = matrix.slice(*tile)
    return pair_keys(rows.indices, rows.rows() + np.int32(tile[0])), rows.values
