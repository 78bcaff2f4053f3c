"""The paper's route: Ŷ is computed and stored in stripes of tags, and the lists are reduced from those."""

import math
from functools import partial
from itertools import product

import numpy as np

from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB, format_bytes
from folkrec.kernels.search import FLOOR, fold_maxima
from folkrec.kernels.top import BY_INDEX, top_of
from folkrec.methods.lowrank.factors import Factors
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage, Written
from folkrec.store.arrays import Array, NewArray
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Block, Tensor

AUTO_BYTES = 256 * MIB
_CHUNK_CELLS = 1 << 20
_CHUNKS_IN_TASK = 64


def stage(model: Stage, options: TensorSettings) -> Stage:
    name = f"{model.name}/reconstruction"
    return Stage(
        name,
        partial(_build, model.name, options),
        partial(_cost, options),
        (model,),
        arrays={name: Spec("user item tag", "float32", "the model's value of each cell, chunked by tag stripe")},
        settings=options.flat("reconstruct", "stripe"),
        defaults=options.defaults(),
    )


def is_stored(options: TensorSettings, sizes: Sizes) -> bool:
    return options.reconstruct == "always" or (options.reconstruct == "auto" and size_of(sizes) <= AUTO_BYTES)


def size_of(sizes: Sizes) -> int:
    return 4 * sizes.users * sizes.items * sizes.tags


def chunk_shape(shape: tuple[int, ...], stripe: int) -> tuple[int, int, int]:
    """A few MiB, one stripe wide. The last limit bounds the tag maxima that a task keeps for its users."""
    n_users, n_items, n_tags = shape
    stripe = min(stripe, n_tags)
    items = _even_part(n_items, _CHUNK_CELLS // max(stripe, 16))
    return (
        _even_part(n_users, min(_CHUNK_CELLS // (items * max(stripe, 16)), 1024, 4 * _CHUNK_CELLS // n_tags)),
        items,
        stripe,
    )


def _even_part(length: int, most: int) -> int:
    """A chunk length up to `most` that leaves the last chunk nearly full, since Zarr pads it."""
    return -(-length // -(-length // max(most, 1)))


def _cost(options: TensorSettings, sizes: Sizes) -> Cost:
    if not sizes.tags or not is_stored(options, sizes):
        return Cost()
    shape = (sizes.users, sizes.items, sizes.tags)
    size = 4 * math.prod(
        -(-length // step) * step for length, step in zip(shape, chunk_shape(shape, options.stripe), strict=True)
    )
    return Cost(
        task={"a chunk, and what it is made from": 64 * MIB},
        reusable={"factors": 4 * max(options.rank) * sum(shape)},
        stored={"cells": size},
        seconds={"cells": 1.5e-9 * size},
        disk_remedy="set tensor.reconstruct=never",
    )


def _build(name: str, options: TensorSettings, job: Job) -> Facts:
    sizes = Tensor.of(job.snapshot).sizes
    size = format_bytes(size_of(sizes))
    if not is_stored(options, sizes):
        return {"notes": [f"{name}: the reconstruction ({size}) is not stored; lists come from the bounded search."]}
    shape = (sizes.users, sizes.items, sizes.tags)
    array = job.new_array(job.stage.name, shape, chunks := chunk_shape(shape, options.stripe))
    corners = (
        range(0, length, step) for length, step in zip(shape, (*chunks[:2], _CHUNKS_IN_TASK * chunks[2]), strict=True)
    )
    job.write([array], partial(_write_stripes, Factors(job.snapshot, name), array), product(*corners))
    return {"notes": [f"{name}: the reconstruction ({size}) is stored, and lists come from its stripes."]}


def _write_stripes(factors: Factors, array: NewArray, corner: tuple[int, int, int]) -> Written:
    def span(axis: int, start: int) -> slice:
        return slice(start, min(start + array.chunks[axis], array.shape[axis]))

    users, items = span(0, corner[0]), span(1, corner[1])
    mixed = factors.mixed(np.r_[users], np.r_[items])
    written: Written = {}
    for start in range(corner[2], array.shape[2], array.chunks[2])[:_CHUNKS_IN_TASK]:
        tags = span(2, start)
        written |= array.write((users, items, tags), factors.stripe(mixed, np.r_[tags]))
    return written


def reduced(tensor: Tensor, array: Array, block: Block, options: TensorSettings) -> tuple[Ranking, Ranking]:
    """The candidates and tag preferences of one chunk's users, from all their stored cells."""
    (_, n_items, n_tags), (_, item_step, stripe) = array.shape, array.chunks
    seen = tensor.block(block).seen
    item_best, tag_best = (np.zeros((seen.n_rows, n_items), np.float32), np.zeros((seen.n_rows, n_tags), np.float32))
    unseen = np.tile(np.arange(n_items, dtype=np.int32), (seen.n_rows, 1))
    unseen[seen.rows(), seen.indices] = -1
    for item, tag in product(range(0, n_items, item_step), range(0, n_tags, stripe)):
        cells = array[slice(*block), item : item + item_step, tag : tag + stripe]
        for user in range(seen.n_rows):
            fold_maxima(
                cells[user], unseen[user, item : item + item_step], item_best[user], tag_best[user, tag : tag + stripe]
            )

    def best(values: np.ndarray, width: int, precedence: np.ndarray) -> Ranking:
        return top_of(np.where(values >= FLOOR, np.arange(values.shape[1]), -1), values, width, precedence)

    return best(item_best, options.candidates, tensor.precedence), best(tag_best, options.preferences, BY_INDEX)
