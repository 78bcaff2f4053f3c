"""The stage that stores each user's candidate items and tag preferences, from the stripes or by the bounded search."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB, format_seconds
from folkrec.kernels.top import EVERYTHING
from folkrec.methods.lowrank import stripes
from folkrec.methods.lowrank.searcher import USERS_AT_ONCE, Searcher, Shortlists
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.arrays import Array
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Block, Tensor, block_bytes

_ARRAYS = {
    "candidates": Spec("user candidate", "int32", "unposted items, by their largest cell; -1 pads"),
    "candidate_scores": Spec("user candidate", "float32", "each candidate's largest cell"),
    "tag_preferences": Spec("user preference", "int32", "tags, by their largest unposted cell; -1 pads"),
    "tag_preference_scores": Spec("user preference", "float32", "each preferred tag's largest cell"),
}
_SAMPLE_USERS = 32
_SAMPLE_CELLS = 3e7  # for each of them; the bound stands in for the rest
_CELL_SECONDS = 2e-9


class _Found(NamedTuple):
    arrays: dict[str, Bulk]
    cells: float

    @classmethod
    def of(cls, found: Shortlists) -> "_Found":
        arrays = {
            "candidates": found.candidates.indices,
            "candidate_scores": found.candidates.scores.astype(np.float32),
            "tag_preferences": found.preferences.indices,
            "tag_preference_scores": found.preferences.scores.astype(np.float32),
        }
        return cls({name: Bulk(array) for name, array in arrays.items()}, found.cells)


def stage(model: Stage, options: TensorSettings) -> Stage:
    return Stage(
        f"{model.name}/candidates",
        partial(_build, model.name, options),
        partial(_cost, options),
        (model, stripes.stage(model, options)),
        arrays={f"{model.name}/{name}": spec for name, spec in _ARRAYS.items()},
        settings=options.flat("candidates", "preferences"),
        defaults=options.defaults(),
    )


def stored(snapshot: Snapshot, model: str, users: np.ndarray) -> Shortlists:
    def read(name: str) -> np.ndarray:
        return snapshot.array(f"{model}/{name}").gather(users)

    candidates = Ranking(read("candidates"), read("candidate_scores"))
    return Shortlists(candidates, Ranking(read("tag_preferences"), read("tag_preference_scores")))


def search_memory(options: TensorSettings, sizes: Sizes) -> Cost:
    rank = max(options.rank)
    return Cost(
        task={
            "a block": block_bytes(sizes, 40),
            "sorting a factor": 24 * max(sizes.items, sizes.tags),
            "slabs": 16 * USERS_AT_ONCE * rank**2,
            "shortlists": 32 * MIB,
        },
        resident={"factors by norm": 4 * (rank + 5) * (sizes.items + sizes.tags)},
    )


def _cost(options: TensorSettings, sizes: Sizes) -> Cost:
    size = {"shortlists": 8 * sizes.users * (options.candidates + options.preferences)}
    rows = sizes.items + sizes.tags
    if stripes.is_stored(options, sizes):
        route = Cost(
            task={"chunks": 64 * MIB, "each item's and tag's largest cells": 32 * max(rows, 4 << 20)},
            resident={"items by popularity": 12 * sizes.items},
            seconds={"reading": 1e-9 * stripes.size_of(sizes)},
        )
    else:
        searching = sizes.users * (7e-4 + 2.5e-10 * rows) * max(options.rank) / 32
        seconds = {"start": 0.03, "sorting": 5e-7 * rows, "searching": searching}
        route = search_memory(options, sizes) + Cost(seconds=seconds)
    return route + Cost(stored=size, scratch=size)


def _build(name: str, options: TensorSettings, job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    if stripes.is_stored(options, tensor.sizes):
        array = job.snapshot.array(f"{name}/reconstruction")
        blocks: Iterable[Block] = pairwise(array.borders.tolist())
        parts = job.map("reduce stripes", partial(_from_stripes, tensor, array, options), blocks)
    else:
        _refuse_endless_search(job, tensor, name, options)
        blocks = tensor.blocks(max_users=max(min(1024, (1 << 20) // options.candidates), 1))
        parts = job.map("search", partial(_from_search, tensor, name, options), blocks)
    job.publish({f"{name}/{array}": Joined(part.arrays[array] for part in parts) for array in _ARRAYS})
    return {"cells_computed": sum(part.cells for part in parts)}


def _refuse_endless_search(job: Job, tensor: Tensor, name: str, options: TensorSettings) -> None:
    """Where factor norms are flat the bound rules out nothing, and the search is as dear as the dense tensor."""
    sizes = tensor.sizes
    if sizes.users * sizes.items * sizes.tags <= options.search_limit:
        return
    sample = np.unique(np.linspace(0, sizes.users - 1, _SAMPLE_USERS).astype(np.int32))
    halves = np.array_split(sample, min(len(sample), 2))
    cells = sum(job.map("sample", partial(_sampled_cells, tensor, name, options), halves)) * sizes.users / len(sample)
    if cells > options.search_limit:
        seconds = cells * _CELL_SECONDS / job.executor.cores
        raise InputError(
            f"The exact search would compute about {cells:.1e} cells ({format_seconds(seconds)} here), past "
            f"tensor.search_limit={options.search_limit:.0e}. Raise `--min-posts`, lower tensor.rank, "
            "use `--method blend` or diffusion, or raise the limit."
        )


def _sampled_cells(tensor: Tensor, name: str, options: TensorSettings, users: np.ndarray) -> float:
    widths = options.candidates, options.preferences
    return Searcher.of(tensor, name).shortlists(tensor.profiles(users), *widths, EVERYTHING, _SAMPLE_CELLS).cells


def _from_search(tensor: Tensor, name: str, options: TensorSettings, block: Block) -> _Found:
    widths = options.candidates, options.preferences
    return _Found.of(Searcher.of(tensor, name).shortlists(tensor.block(block), *widths, EVERYTHING))


def _from_stripes(tensor: Tensor, array: Array, options: TensorSettings, block: Block) -> _Found:
    (start, stop), (_, n_items, n_tags) = block, array.shape
    cells = float(stop - start) * n_items * n_tags
    return _Found.of(Shortlists(*stripes.reduced(tensor, array, block, options), cells))
