"""The paper's route: Ŷ is computed and stored in stripes of tags, and the lists are reduced from those."""

import math
from functools import partial
from itertools import product

import numpy as np

from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.core.text import format_bytes
from folkrec.kernels.search import FLOOR, fold_maxima
from folkrec.kernels.top import BY_INDEX, top_of
from folkrec.methods.lowrank.factors import Factors
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.arrays import Array
from folkrec.store.scratch import Output
from folkrec.tensor.stored import Block, Tensor

AUTO_BYTES = 256 * MIB
_CHUNK_CELLS = 1 << 20
_CHUNKS_IN_TASK = 64


def stage(model: Stage, options: TensorSettings) -> Stage:
    settings = options.flat("reconstruct", "stripe")
    return Stage(
        f"{model.name}/reconstruction",
        partial(_build, model.name, options),
        partial(_cost, options),
        (model,),
        settings,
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
        return Cost(0)
    shape = (sizes.users, sizes.items, sizes.tags)
    size = 4 * math.prod(
        -(-length // step) * step for length, step in zip(shape, chunk_shape(shape, options.stripe), strict=True)
    )
    return Cost(
        64 * MIB, reusable_bytes=4 * max(options.rank) * sum(shape), stored_bytes=size, core_seconds=1.5e-9 * size
    )


def _build(name: str, options: TensorSettings, job: Job) -> Facts:
    sizes = Tensor(job.store).sizes
    size = format_bytes(size_of(sizes))
    if not is_stored(options, sizes):
        return {"notes": [f"{name}: the reconstruction ({size}) is not stored; lists come from the bounded search."]}
    shape = (sizes.users, sizes.items, sizes.tags)
    array = job.create(job.stage.name, shape, chunks := chunk_shape(shape, options.stripe))
    corners = (
        range(0, length, step) for length, step in zip(shape, (*chunks[:2], _CHUNKS_IN_TASK * chunks[2]), strict=True)
    )
    job.map("stripes", partial(_write_stripes, Factors(job.store, name), array), product(*corners))
    return {"notes": [f"{name}: the reconstruction ({size}) is stored, and lists come from its stripes."]}


def _write_stripes(factors: Factors, array: Array, corner: tuple[int, int, int]) -> Output:
    def span(axis: int, start: int) -> slice:
        return slice(start, min(start + array.chunks[axis], array.shape[axis]))

    users, items = span(0, corner[0]), span(1, corner[1])
    mixed = factors.mixed(np.r_[users], np.r_[items])
    for start in range(corner[2], array.shape[2], array.chunks[2])[:_CHUNKS_IN_TASK]:
        array[users, items, span(2, start)] = factors.stripe(mixed, np.r_[span(2, start)])
    return Output()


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

    return best(item_best, options.candidates, tensor.precedence()), best(tag_best, options.preferences, BY_INDEX)
