"""Each user's candidate items and tag preferences, from the stored stripes or by the bounded search."""

from functools import partial
from itertools import pairwise

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.indexing import falling_order, places_in
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.core.text import format_seconds
from folkrec.kernels import tucker
from folkrec.kernels.search import Sorted, search
from folkrec.kernels.top import EVERYTHING
from folkrec.methods.lowrank import stripes
from folkrec.methods.lowrank.factors import Factors
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.methods.tall import gram
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.arrays import Array
from folkrec.store.cache import CACHE
from folkrec.store.scratch import Joined, Output
from folkrec.tensor.stored import Block, Tensor, block_bytes

ARRAYS = ("candidates", "candidate_scores", "tag_preferences", "tag_preference_scores")
_SAMPLE_USERS = 32
_SAMPLE_CELLS = 3e7  # for each of them; the bound stands in for the rest
_CELL_SECONDS = 2e-9
_USERS_AT_ONCE = 128


def stage(model: Stage, options: TensorSettings) -> Stage:
    return Stage(
        f"{model.name}/candidates",
        partial(_build, model.name, options),
        partial(cost, options),
        (model, stripes.stage(model, options)),
        options.flat("candidates", "preferences"),
    )


def cost(options: TensorSettings, sizes: Sizes) -> Cost:
    size = 8 * sizes.users * (options.candidates + options.preferences)
    rows = sizes.items + sizes.tags
    if stripes.is_stored(options, sizes):
        task_bytes = 64 * MIB + 32 * max(rows, 4 << 20)
        return Cost(task_bytes, 12 * sizes.items, 0, size, size, 1e-9 * stripes.size_of(sizes))
    rank = max(options.rank)
    return Cost(
        task_bytes=block_bytes(sizes, 40)
        + 24 * max(sizes.items, sizes.tags)
        + 16 * _USERS_AT_ONCE * rank**2
        + 32 * MIB,
        resident_bytes=4 * (rank + 5) * rows,
        stored_bytes=size,
        scratch_bytes=size,
        core_seconds=0.03 + sizes.users * (7e-4 + 2.5e-10 * rows) * rank / 32 + 5e-7 * rows,
    )


def shortlists(
    tensor: Tensor, name: str, profiles: Profiles, options: TensorSettings, n: int, allowed: np.ndarray
) -> tuple[Ranking, Ranking]:
    """Candidates and tag preferences: the stored ones where they apply, and otherwise from a fresh search."""
    if n > options.candidates or len(allowed) or (profiles.users < 0).any():
        return _searched(tensor, name, profiles, max(n, options.candidates), options.preferences, allowed)[:2]
    found = [tensor.store.array(f"{name}/{array}").gather(profiles.users) for array in ARRAYS]
    return Ranking(*found[:2]), Ranking(*found[2:])


def user_rows(factors: Factors, profiles: Profiles) -> np.ndarray:
    """The stored factor rows. A new user gets the row that fits their assignments best, by least squares."""
    if (profiles.users >= 0).all():
        return factors.factor("user").gather(profiles.users)
    item_factor, tag_factor, core = factors.factor("item"), factors.factor("tag"), factors.core.astype(float)
    places = [np.arange(len(column), dtype=np.int32) for column in (profiles.posts.indices, profiles.tags)]
    posts = tucker.Posts(profiles.posts.indptr, places[0], profiles.tag_offsets, places[1])
    rows = item_factor.gather(profiles.posts.indices), tag_factor.gather(profiles.tags)
    targets = np.tensordot(tucker.moments(posts, 0, len(profiles), *rows), core, ((1, 2), (1, 2)))
    normal = np.tensordot(_gram(item_factor) @ core @ _gram(tag_factor), core, ((1, 2), (1, 2)))
    return (targets @ np.linalg.pinv(normal, 1e-9, hermitian=True)).astype(np.float32)


def _gram(factor: Array) -> np.ndarray:
    return CACHE.get((factor.key, "gram"), lambda: np.sum([gram(factor[part]) for part in factor.regions()], axis=0))


def _by_norm(factor: Array) -> Sorted:
    """Read a chunk at a time, so that the factor is never in memory twice."""

    def measure() -> np.ndarray:
        return np.concatenate([np.sqrt(np.einsum("ij,ij->i", rows := factor[part], rows)) for part in factor.regions()])

    def rearrange() -> np.ndarray:
        rows, places = np.empty(factor.shape, np.float32), places_in(order)
        for part in factor.regions():
            rows[places[part[0]]] = factor[part]
        return rows

    norms = CACHE.get((factor.key, "norms"), measure)
    order = CACHE.get((factor.key, "order"), lambda: falling_order(norms))
    return Sorted(
        CACHE.get((factor.key, "sorted"), rearrange),
        CACHE.get((factor.key, "sorted norms"), lambda: norms[order]),
        order,
    )


def _searched(
    tensor: Tensor,
    name: str,
    profiles: Profiles,
    n_candidates: int,
    n_preferences: int,
    allowed: np.ndarray,
    max_cells: float = 1e300,
) -> tuple[Ranking, Ranking, float]:
    factors, precedence = Factors(tensor.store, name), tensor.precedence()
    items, tags, rows = (
        _by_norm(factors.factor("item")),
        _by_norm(factors.factor("tag")),
        user_rows(factors, profiles),
    )
    candidates, preferences = Ranking.empty(len(rows), n_candidates), Ranking.empty(len(rows), n_preferences)
    cells = 0.0
    for start in range(0, len(rows), _USERS_AT_ONCE):
        some = np.arange(start, min(start + _USERS_AT_ONCE, len(rows)))
        slabs, seen = factors.slabs(rows[some]), profiles.seen.select(some)
        found = search(slabs, items, tags, seen, allowed, precedence, n_candidates, n_preferences, max_cells=max_cells)
        candidates.put(some, found[0])
        preferences.put(some, found[1])
        cells += found[2].sum()
    return candidates, preferences, cells


def _build(name: str, options: TensorSettings, job: Job) -> Facts:
    tensor = Tensor(job.store)
    if stripes.is_stored(options, tensor.sizes):
        array = job.store.array(f"{name}/reconstruction")
        pieces = job.map(
            "reduce stripes", partial(_from_stripes, tensor, array, options), pairwise(array.borders.tolist())
        )
    else:
        _refuse_endless_search(job, tensor, name, options)
        blocks = tensor.blocks(max_users=max(min(1024, (1 << 20) // options.candidates), 1))
        pieces = job.map("search", partial(_from_search, tensor, name, options), blocks)
    job.publish({f"{name}/{array}": Joined(pieces, array) for array in ARRAYS})
    return {"cells_computed": sum(piece["cells"] for piece in pieces)}


def _refuse_endless_search(job: Job, tensor: Tensor, name: str, options: TensorSettings) -> None:
    """Where factor norms are flat the bound rules out nothing, and the search is as dear as the dense tensor."""
    sizes = tensor.sizes
    if sizes.users * sizes.items * sizes.tags <= options.search_limit:
        return
    sample = np.unique(np.linspace(0, sizes.users - 1, _SAMPLE_USERS).astype(np.int32))
    pieces = job.map("sample", partial(_sampled, tensor, name, options), np.array_split(sample, min(len(sample), 2)))
    cells = sum(piece["cells"] for piece in pieces) * sizes.users / len(sample)
    if cells > options.search_limit:
        seconds = cells * _CELL_SECONDS / job.executor.cores
        raise InputError(
            f"The exact search would compute about {cells:.1e} cells ({format_seconds(seconds)} here), past "
            f"tensor.search_limit={options.search_limit:.0e}. Raise --min-posts, lower tensor.rank, "
            "use --method blend or diffusion, or raise the limit."
        )


def _sampled(tensor: Tensor, name: str, options: TensorSettings, users: np.ndarray) -> Output:
    widths = options.candidates, options.preferences
    return Output(
        summary={"cells": _searched(tensor, name, tensor.profiles(users), *widths, EVERYTHING, _SAMPLE_CELLS)[2]}
    )


def _from_search(tensor: Tensor, name: str, options: TensorSettings, block: Block) -> Output:
    return _output(*_searched(tensor, name, tensor.block(block), options.candidates, options.preferences, EVERYTHING))


def _from_stripes(tensor: Tensor, array: Array, options: TensorSettings, block: Block) -> Output:
    cells = float(block[1] - block[0]) * array.shape[1] * array.shape[2]
    return _output(*stripes.reduced(tensor, array, block, options), cells)


def _output(candidates: Ranking, preferences: Ranking, cells: float) -> Output:
    arrays = (
        candidates.indices,
        candidates.scores.astype(np.float32),
        preferences.indices,
        preferences.scores.astype(np.float32),
    )
    return Output(dict(zip(ARRAYS, arrays, strict=True)), {"cells": cells})
