"""What HOOI, HOSVD and CP share: their stage, the blocks that they sweep over, and the passes that they make."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from folkrec.core.indexing import offsets, pair_keys, run_starts
from folkrec.core.sizes import AXES, Sizes
from folkrec.core.text import MIB
from folkrec.kernels import tucker
from folkrec.kernels.products import compacted
from folkrec.kernels.tucker import Posts
from folkrec.methods.base import require_tags
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.methods.tall import PartialSums, Tall
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Chunked
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.store.specs import Spec
from folkrec.tensor.stored import BLOCK_ENTRIES, Block, Tensor, block_bytes

if TYPE_CHECKING:
    import sparse

Ranks = tuple[int, int, int]


class PostBlock(NamedTuple):
    """A block of users' tagged posts. Items and tags are numbered by their places in `items` and `tags`."""

    users: Block
    post_arrays: list[Bulk]  # the fields of `Posts`
    items: Bulk
    tags: Bulk

    def posts(self) -> Posts:
        return Posts(*(array.read() for array in self.post_arrays))


@dataclass(frozen=True)
class Model:
    core: np.ndarray
    factors: tuple[Tall, Tall, Tall]
    fits: list[float]  # after each sweep, 1 - ‖Y - Ŷ‖² / ‖Y‖²
    converged: bool = True


@dataclass(frozen=True)
class Problem:
    """A tensor to decompose."""

    job: Job
    sizes: Sizes
    keys: Callable[[str], Chunked]  # an axis's keys for random draws
    blocks: list[PostBlock]
    ranks: Ranks
    options: TensorSettings
    seed: int

    def start(self, axis: str, width: int) -> tuple[Chunked, tuple[int, int]]:
        """The keys and the shape of a random factor."""
        return self.keys(axis), (self.sizes.along(axis), width)

    def has_settled(self, fits: list[float]) -> bool:
        return len(fits) > 1 and abs(fits[-1] - fits[-2]) <= self.options.tolerance * fits[-1]


@dataclass(frozen=True)
class Decomposition:
    name: str
    solve: Callable[[Problem], Model]
    clamp: Callable[[Ranks, Sizes], Ranks]
    passes: int  # over the data in a typical run, for the estimate
    version: int = 1  # its own, since several methods may share it

    def stage(self, tensor: Stage, options: TensorSettings, seed: int) -> Stage:
        arrays = {f"{self.name}/core": Spec("user_rank item_rank tag_rank", "float32", "the core tensor")}
        for axis in AXES:
            arrays[f"{self.name}/{axis}_factor"] = Spec(
                f"{axis} {axis}_rank", "float32", f"the factor row of each {axis}"
            )
        return Stage(
            self.name,
            partial(self._build, options, seed),
            partial(self._cost, options),
            (tensor,),
            arrays=arrays,
            settings={**options.flat("rank", "tolerance", "sweeps"), "seed": seed},
            defaults=options.defaults(),
            version=self.version,
        )

    def _cost(self, options: TensorSettings, sizes: Sizes) -> Cost:
        require_tags(sizes, "A tensor method")
        ranks = self.clamp(options.rank, sizes)
        rank, core = max(ranks), float(np.prod(ranks))
        factors = 4 * sum(sizes.along(axis) * own for axis, own in zip(AXES, ranks, strict=True))
        touched = 4 * rank * min(sizes.items + sizes.tags, (BLOCK_ENTRIES + sizes.largest_user) // 2)
        blocks = max((sizes.posts + sizes.assignments) // BLOCK_ENTRIES, 16)
        partials = 4 * rank * min(sizes.posts, blocks * sizes.items)
        seconds_in_pass = {
            "users": 2e-10 * core * sizes.users,
            "posts": 1e-10 * rank**2 * sizes.posts,
            "assignments": 8e-10 * rank * sizes.assignments,
            "sums": 1.5e-9 * partials + 3e-9 * factors,
        }
        return Cost(
            task={
                "a block": block_bytes(sizes, 60),
                "its factor rows and their sums": 4 * touched,
                "copies of the core": 64 * core,
                "renumbering items": 8 * sizes.items,
                "stripes": 48 * MIB,
            },
            resident={"each block's part of the core": 12 * core * blocks},
            reusable={"factors": 1.6 * factors},
            stored={"factors": factors},
            scratch={"factors": 3 * factors, "sums": partials, "blocks": 8 * sizes.assignments + 16 * sizes.posts},
            seconds={name: self.passes * seconds for name, seconds in seconds_in_pass.items()},
            serial={"steps": 0.01 * self.passes},
        )

    def _build(self, options: TensorSettings, seed: int, job: Job) -> Facts:
        tensor = Tensor.of(job.snapshot)
        ranks = self.clamp(options.rank, tensor.sizes)
        blocks = job.map("blocks", partial(_localised, tensor), tensor.blocks())
        model = self.solve(Problem(job, tensor.sizes, tensor.lot_keys, blocks, ranks, options, seed))
        factors = {f"{self.name}/{axis}_factor": tall.rows for axis, tall in zip(AXES, model.factors, strict=True)}
        job.publish({f"{self.name}/core": job.start_one("core", Bulk, model.core.astype(np.float32)), **factors})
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

    def __init__(self, block: PostBlock, item_factor: Joined, tag_factor: Joined) -> None:
        self.posts = block.posts()
        self.touched = {"item": block.items.read(), "tag": block.tags.read()}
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

    def partial_sums(self, mode: str, sums: np.ndarray) -> PartialSums:
        return PartialSums.of(self.factors[mode], self.touched[mode], sums)


def _localised(tensor: Tensor, block: Block) -> PostBlock:
    posts, items, tags = posts_of(tensor.coo(block))
    return PostBlock(block, [Bulk(array) for array in posts], Bulk(items), Bulk(tags))
