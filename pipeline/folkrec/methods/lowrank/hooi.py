"""Tucker decomposition by higher-order orthogonal iteration, with one subspace step for each mode in a sweep.

The user factor is never iterated on. Its best value is the users' moments projected on the core's row space,
so that space, the `directions`, stands in for it and improves during every pass over the other two modes.
The start is random: on real data that ends at a better fit, and sooner, than singular vectors of the counts do.
"""

from functools import partial

import numpy as np

from folkrec.methods import tall
from folkrec.methods.lowrank.decomposition import Decomposition, Model, Problem, Sweep, tucker_ranks
from folkrec.methods.tall import Tall
from folkrec.store.scratch import Joined, Output, Piece

_MOMENTUM = 0.6


def _solve(problem: Problem) -> Model:
    job, sizes, (user_rank, item_rank, tag_rank) = problem.job, problem.sizes, problem.ranks
    factors = {
        "item": tall.random_basis(job, "start items", sizes.items, item_rank, [problem.seed, 1]),
        "tag": tall.random_basis(job, "start tags", sizes.tags, tag_rank, [problem.seed, 2]),
    }

    def run(step: str, mode: str, directions: np.ndarray) -> list[Piece]:
        task = partial(_pass, factors["item"].rows, factors["tag"].rows, mode, directions)
        return job.map(step, task, [block.bare() for block in problem.blocks])

    directions = np.random.default_rng([problem.seed, 0]).standard_normal((item_rank * tag_rank, user_rank))
    directions = directions @ tall.inverse_root(tall.gram(directions))

    fits: list[float] = []
    momentum = 0.0
    while not problem.has_settled(fits) and len(fits) < problem.options.sweeps:
        for mode in factors:
            step = f"sweep {len(fits) + 1} {mode}s"
            partials = run(step, mode, directions)
            factors[mode] = tall.stepped(job, step, partials, factors[mode], momentum)
            directions = _improved(directions, Tall(partials))
        fits.append(_fit(_core(Tall(partials))[1], problem))
        momentum = _MOMENTUM if len(fits) == 1 or fits[-1] > fits[-2] else 0.0  # restart after an overshoot
    converged = problem.has_settled(fits)

    directions = _improved(directions, Tall(run("settle users", "user", directions)))
    projections = Tall(run("users", "user", directions))
    whitening, core = _core(projections)
    fits[-1] = _fit(core, problem)
    users = tall.combined(job, "user basis", [(projections, whitening)])
    return Model(core.reshape(problem.ranks), (users, factors["item"], factors["tag"]), fits, converged)


def _improved(directions: np.ndarray, found: Tall) -> np.ndarray:
    pull = found.total("pull")
    return np.hstack([pull, directions]) @ tall.step_weights(pull.T @ pull, pull.T @ directions, 0)


def _core(found: Tall) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that makes the users' projections orthonormal, and the unfolded core that goes with them."""
    whitening = tall.inverse_root(found.total("projected"), 1e-9)
    return whitening, whitening @ found.total("pull").T


def _fit(core: np.ndarray, problem: Problem) -> float:
    return min(float(np.square(core).sum()) / problem.sizes.assignments, 1.0)


def _pass(items: Joined, tags: Joined, mode: str, directions: np.ndarray, block: Piece) -> Output:
    """A block's part of the update of the directions and of `mode`. The user mode's is the users' projections."""
    sweep, directions = Sweep(block, items, tags), directions.astype(np.float32)
    sums = sweep.zeros(mode) if mode != "user" else None
    projections, pull = np.empty((sweep.n_users, directions.shape[1]), np.float32), np.zeros_like(directions)
    for users in sweep.groups():
        moments = sweep.moments(users)
        flat = moments.reshape(len(moments), -1)
        projections[users] = flat @ directions
        pull += flat.T @ projections[users]
        if sums is not None:
            sweep.add(mode, users, (projections[users] @ directions.T).reshape(moments.shape), sums)
    summary = {"pull": pull, "projected": tall.gram(projections)}
    if sums is not None:
        return tall.partial_sums(sweep.factors[mode], sweep.touched[mode], sums, **summary)
    return Output({"rows": projections}, summary)


HOOI = Decomposition("hooi", _solve, tucker_ranks, passes=30)
