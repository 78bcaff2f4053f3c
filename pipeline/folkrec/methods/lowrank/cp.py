"""CP decomposition by alternating least squares, kept as a Tucker model with a diagonal core."""

import numpy as np

from folkrec.core.csr import power
from folkrec.core.sizes import Sizes
from folkrec.methods import tall
from folkrec.methods.lowrank.decomposition import Decomposition, Model, PostBlock, Problem, Ranks, Sweep
from folkrec.methods.tall import PartialSums, Stripe, Tall
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk


def _solve(problem: Problem) -> Model:
    job, sizes, rank = problem.job, problem.sizes, problem.ranks[0]
    factors = {
        "item": tall.random_tall(job, "start items", *problem.start("item", rank), [problem.seed, 1]),
        "tag": tall.random_tall(job, "start tags", *problem.start("tag", rank), [problem.seed, 2]),
    }
    grams = {mode: job.wait(factor.gram) for mode, factor in factors.items()}
    fits: list[float] = []
    while not problem.has_settled(fits) and len(fits) < problem.options.sweeps:
        for mode in ("user", "item", "tag"):
            step, old = f"sweep {len(fits) + 1} {mode}s", factors.get(mode)
            rows = factors["item"].rows, factors["tag"].rows
            if mode == "user":
                product = Tall.of(job.start(step, _user_pass, *rows, each=problem.blocks))
            else:
                partials = job.start(step, _pass, factors["user"].rows, *rows, mode, each=problem.blocks)
                product = tall.summed(job, f"{step} sums", partials, factors[mode])
            square = job.wait(product.gram)
            others = np.prod([gram for name, gram in grams.items() if name != mode], axis=0)
            solver = np.linalg.pinv(others, 1e-7, hermitian=True)
            weights = np.sqrt(np.maximum(np.diag(solver @ square @ solver), 0))
            scaled = solver * power(weights, -1)
            factors[mode] = tall.combined(job, f"{step} solve", [product], scaled)
            grams[mode] = scaled.T @ square @ scaled
            job.discard(old.stripes if old else [])
        fits.append(min(float(np.sum(solver * square)) / sizes.assignments, 1.0))
    core = np.zeros((rank, rank, rank))
    np.fill_diagonal(core, weights)
    return Model(core, (factors["user"], factors["item"], factors["tag"]), fits, problem.has_settled(fits))


def _user_pass(items: Joined, tags: Joined, block: PostBlock) -> Stripe:
    """A block's rows of the user unfolding times the Khatri–Rao product of the other two factors."""
    sweep = Sweep(block, items, tags)
    rows = np.concatenate([sweep.moments(group).diagonal(0, 1, 2).copy() for group in sweep.groups()])
    return Stripe(Bulk(rows), tall.gram(rows))


def _pass(users: Joined, items: Joined, tags: Joined, mode: str, block: PostBlock) -> PartialSums:
    """A block's part of the same for items or tags."""
    sweep = Sweep(block, items, tags)
    rows, sums = users.slice(*block.users), sweep.zeros(mode)
    for group in sweep.groups():
        sweep.add(mode, group, rows[group, :, None] * np.eye(rows.shape[1], dtype=np.float32), sums)
    return sweep.partial_sums(mode, sums)


def _ranks(ranks: Ranks, sizes: Sizes) -> Ranks:
    """One rank for all modes: the largest asked for, up to what any tensor of this shape needs."""
    smallest, middle, _ = sorted((sizes.users, sizes.items, sizes.tags))
    rank = min(max(ranks), smallest * middle)
    return rank, rank, rank


CP = Decomposition("cp", _solve, _ranks, passes=50)
