"""What HOOI, HOSVD and CP share: their stage, the blocks that they sweep over, and the passes that they make."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from folkrec.core.indexing import offsets, pair_keys, run_starts
from folkrec.core.sizes import Sizes
from folkrec.kernels import tucker
from folkrec.kernels.products import compacted
from folkrec.kernels.tucker import Posts
from folkrec.methods.base import require_tags
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.methods.tall import Tall
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.scratch import Joined, Output, Piece
from folkrec.tensor.stored import BLOCK_ENTRIES, Block, Tensor, block_bytes

if TYPE_CHECKING:
    import sparse

Ranks = tuple[int, int, int]


@dataclass(frozen=True)
class Model:
    core: np.ndarray
    factors: tuple[Tall, Tall, Tall]
    fits: list[float]  # after each sweep, 1 - ‖Y - Ŷ‖² / ‖Y‖²
    converged: bool = True


@dataclass(frozen=True)
class Problem:
    """A tensor to decompose. Each block's piece has its `Posts`, and the items and tags that they touch."""

    job: Job
    sizes: Sizes
    blocks: list[Piece]
    ranks: Ranks
    options: TensorSettings
    seed: int

    def has_settled(self, fits: list[float]) -> bool:
        return len(fits) > 1 and abs(fits[-1] - fits[-2]) <= self.options.tolerance * fits[-1]


@dataclass(frozen=True)
class Decomposition:
    name: str
    solve: Callable[[Problem], Model]
    clamp: Callable[[Ranks, Sizes], Ranks]
    passes: int  # over the data in a typical run, for the estimate

    def stage(self, tensor: Stage, options: TensorSettings, seed: int) -> Stage:
        settings = {**options.flat("rank", "tolerance", "sweeps"), "seed": seed}
        return Stage(self.name, partial(self._build, options, seed), partial(self._cost, options), (tensor,), settings)

    def _cost(self, options: TensorSettings, sizes: Sizes) -> Cost:
        require_tags(sizes, "A tensor method")
        ranks = self.clamp(options.rank, sizes)
        rank, core = max(ranks), float(np.prod(ranks))
        factors = 4 * (sizes.users * ranks[0] + sizes.items * ranks[1] + sizes.tags * ranks[2])
        touched = 4 * rank * min(sizes.items + sizes.tags, (BLOCK_ENTRIES + sizes.largest_user) // 2)
        blocks = max((sizes.posts + sizes.assignments) // BLOCK_ENTRIES, 16)
        partials = 4 * rank * min(sizes.posts, blocks * sizes.items)
        per_pass = 2e-10 * core * sizes.users + rank * (1e-10 * rank * sizes.posts + 8e-10 * sizes.assignments)
        return Cost(
            task_bytes=block_bytes(sizes, 60) + 4 * touched + 64 * core + 8 * sizes.items + 48 * MIB,
            resident_bytes=12 * core * blocks,
            reusable_bytes=1.6 * factors,
            stored_bytes=factors,
            scratch_bytes=3 * factors + partials + 8 * sizes.assignments + 16 * sizes.posts,
            core_seconds=self.passes * (0.01 + per_pass + 1.5e-9 * partials + 3e-9 * factors),
        )

    def _build(self, options: TensorSettings, seed: int, job: Job) -> Facts:
        tensor = Tensor(job.store)
        ranks = self.clamp(options.rank, tensor.sizes)
        blocks = job.map("blocks", partial(_localised, tensor), tensor.blocks())
        model = self.solve(Problem(job, tensor.sizes, blocks, ranks, options, seed))
        core = job.one("core", _as_core, model.core)
        factors = {
            f"{self.name}/{axis}_factor": tall.rows
            for axis, tall in zip(("user", "item", "tag"), model.factors, strict=True)
        }
        job.publish({f"{self.name}/core": Joined([core], "core"), **factors})
        notes = []
        if ranks != options.rank:
            notes.append(f"{self.name}: rank {options.rank} is more than this tensor can hold, so it is {ranks}.")
        if not model.converged:
            notes.append(f"{self.name}: the fit was still changing after tensor.sweeps={options.sweeps}.")
        return {"ranks": ranks, "fit": model.fits, "notes": notes}


def tucker_ranks(ranks: Ranks, sizes: Sizes) -> Ranks:
    """No rank can pass its dimension, or the product of the other two."""
    a, b, c = map(min, ranks, (sizes.users, sizes.items, sizes.tags))
    return min(a, b * c), min(b, a * c), min(c, a * b)


def posts_of(block: "sparse.COO") -> tuple[Posts, np.ndarray, np.ndarray]:
    """A block's posts, and the items and tags that their numbers stand for."""
    user, item, tag = block.coords
    starts = run_starts(pair_keys(user, item))
    (items, item), (tags, tag) = compacted(item[starts], block.shape[1]), compacted(tag, block.shape[2])
    user_bounds = offsets(np.bincount(user[starts], minlength=block.shape[0]))
    return Posts(user_bounds, item, np.append(starts, len(tag)), tag), items, tags


class Sweep:
    """One block with the factor rows that it touches, for one pass."""

    def __init__(self, block: Piece, item_factor: Joined, tag_factor: Joined) -> None:
        self.posts = Posts(*(block.read(name) for name in Posts._fields))
        self.touched = {"item": block.read("items"), "tag": block.read("tags")}
        self.factors = {"item": item_factor, "tag": tag_factor}
        self._rows: dict[str, np.ndarray] = {}
        self.n_users = len(self.posts.user_bounds) - 1

    def rows(self, mode: str) -> np.ndarray:
        if mode not in self._rows:
            self._rows[mode] = self.factors[mode].gather(self.touched[mode])
        return self._rows[mode]

    def groups(self) -> Iterator[slice]:
        """Users in groups whose slabs take a mebibyte or so."""
        step = max(MIB // (4 * self.factors["item"].shape[1] * self.factors["tag"].shape[1]), 16)
        return (slice(start, min(start + step, self.n_users)) for start in range(0, self.n_users, step))

    def moments(self, users: slice) -> np.ndarray:
        return tucker.moments(self.posts, users.start, users.stop, self.rows("item"), self.rows("tag"))

    def zeros(self, mode: str) -> np.ndarray:
        return np.zeros((len(self.touched[mode]), self.factors[mode].shape[1]), np.float32)

    def add(self, mode: str, users: slice, slabs: np.ndarray, sums: np.ndarray) -> None:
        """Add these users' part of the mode's update, given their slabs, to `sums`."""
        if mode == "item":
            tucker.add_to_items(self.posts, users.start, slabs, self.rows("tag"), sums)
        else:
            tucker.add_to_tags(self.posts, users.start, slabs, self.rows("item"), sums)


def _localised(tensor: Tensor, block: Block) -> Output:
    posts, items, tags = posts_of(tensor.coo(block))
    return Output({**posts._asdict(), "items": items, "tags": tags}, {"users": block})


def _as_core(core: np.ndarray) -> Output:
    return Output({"core": core.astype(np.float32)})
