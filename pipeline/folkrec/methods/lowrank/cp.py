"""CP decomposition by alternating least squares, kept as a Tucker model with a diagonal core."""

from functools import partial

import numpy as np

from folkrec.core.csr import power
from folkrec.core.sizes import Sizes
from folkrec.methods import tall
from folkrec.methods.lowrank.decomposition import Decomposition, Model, Problem, Ranks, Sweep
from folkrec.methods.tall import Tall
from folkrec.store.scratch import Joined, Output, Piece


def _solve(problem: Problem) -> Model:
    job, sizes, rank = problem.job, problem.sizes, problem.ranks[0]
    factors = {
        "item": tall.random_tall(job, "start items", sizes.items, rank, [problem.seed, 1]),
        "tag": tall.random_tall(job, "start tags", sizes.tags, rank, [problem.seed, 2]),
    }
    grams = {mode: factor.total("gram") for mode, factor in factors.items()}
    fits: list[float] = []
    while not problem.has_settled(fits) and len(fits) < problem.options.sweeps:
        for mode in ("user", "item", "tag"):
            step, old = f"sweep {len(fits) + 1} {mode}s", factors.get(mode)
            users = None if mode == "user" else factors["user"].rows
            total = job.map(
                step, partial(_pass, users, factors["item"].rows, factors["tag"].rows, mode), problem.blocks
            )
            product = Tall(total) if users is None else tall.summed(job, f"{step} sums", total, factors[mode])
            square = product.total("gram")
            others = np.prod([gram for name, gram in grams.items() if name != mode], axis=0)
            solver = np.linalg.pinv(others, 1e-7, hermitian=True)
            weights = np.sqrt(np.maximum(np.diag(solver @ square @ solver), 0))
            scaled = solver * power(weights, -1)
            factors[mode], grams[mode] = (
                tall.combined(job, f"{step} solve", [(product, scaled)]),
                scaled.T @ square @ scaled,
            )
            job.discard(old.stripes if old else [])
        fits.append(min(float(np.sum(solver * square)) / sizes.assignments, 1.0))
    core = np.zeros((rank, rank, rank))
    np.fill_diagonal(core, weights)
    return Model(core, (factors["user"], factors["item"], factors["tag"]), fits, problem.has_settled(fits))


def _pass(users: Joined | None, items: Joined, tags: Joined, mode: str, block: Piece) -> Output:
    """A block's part of the unfolding times the Khatri–Rao product of the other two factors."""
    sweep = Sweep(block, items, tags)
    if users is None:
        rows = np.concatenate([sweep.moments(group).diagonal(0, 1, 2).copy() for group in sweep.groups()])
        return Output({"rows": rows}, {"gram": tall.gram(rows)})
    rows, sums = users.slice(*block["users"]), sweep.zeros(mode)
    for group in sweep.groups():
        sweep.add(mode, group, rows[group, :, None] * np.eye(rows.shape[1], dtype=np.float32), sums)
    return tall.partial_sums(sweep.factors[mode], sweep.touched[mode], sums)


def _ranks(ranks: Ranks, sizes: Sizes) -> Ranks:
    """One rank for all modes: the largest asked for, up to what any tensor of this shape needs."""
    smallest, middle, _ = sorted((sizes.users, sizes.items, sizes.tags))
    rank = min(max(ranks), smallest * middle)
    return rank, rank, rank


CP = Decomposition("cp", _solve, _ranks, passes=50)
