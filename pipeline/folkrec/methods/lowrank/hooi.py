"""Tucker decomposition by higher-order orthogonal iteration, with one subspace step for each mode in a sweep.

The user factor is never iterated on. Its best value is the users' moments projected on the core's row space,
so that space, the `directions`, stands in for it and improves during every pass over the other two modes.
The start is random: on real data that ends at a better fit, and sooner, than singular vectors of the counts do.
"""

from typing import Any, NamedTuple

import numpy as np

from folkrec.methods import tall
from folkrec.methods.lowrank.decomposition import Decomposition, Model, PostBlock, Problem, Sweep, tucker_ranks
from folkrec.methods.tall import Stripe, Tall
from folkrec.runtime.graph import Later
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk

_MOMENTUM = 0.6


class _Passed(NamedTuple):
    """What a pass found in one block."""

    pull: np.ndarray  # the users' moments times their projections, which is the directions' next step
    projected: np.ndarray  # the Gram matrix of the projections
    update: Any  # `PartialSums` for items or tags; for users, their projections as a `Stripe`


def _solve(problem: Problem) -> Model:
    job, (user_rank, item_rank, tag_rank) = problem.job, problem.ranks
    factors = {
        "item": tall.random_basis(job, "start items", *problem.start("item", item_rank), [problem.seed, 1]),
        "tag": tall.random_basis(job, "start tags", *problem.start("tag", tag_rank), [problem.seed, 2]),
    }

    def run(step: str, mode: str, directions: Any) -> tuple[Later[list[_Passed]], Later[np.ndarray]]:
        """A pass, and the directions after it."""
        rows = factors["item"].rows, factors["tag"].rows
        passed = job.start(step, _pass, *rows, mode, directions, each=problem.blocks)
        return passed, job.start_one(f"{step} directions", _improved, directions, passed)

    directions: Any = np.random.default_rng([problem.seed, 0]).standard_normal((item_rank * tag_rank, user_rank))
    directions = directions @ tall.inverse_root(tall.gram(directions))

    fits: list[float] = []
    momentum = 0.0
    while not problem.has_settled(fits) and len(fits) < problem.options.sweeps:
        for mode in factors:
            step = f"sweep {len(fits) + 1} {mode}s"
            passed, directions = run(step, mode, directions)
            factors[mode] = tall.stepped(job, step, passed.each("update"), factors[mode], momentum)
        fits.append(_fit(_core(job.wait(passed))[1], problem))
        momentum = _MOMENTUM if len(fits) == 1 or fits[-1] > fits[-2] else 0.0  # restart after an overshoot
    converged = problem.has_settled(fits)

    _, directions = run("settle users", "user", directions)
    passed, _ = run("users", "user", directions)
    whitening, core = _core(job.wait(passed))
    fits[-1] = _fit(core, problem)
    users = tall.combined(job, "user basis", [Tall(passed.each("update"), len(problem.blocks))], whitening)
    return Model(core.reshape(problem.ranks), (users, factors["item"], factors["tag"]), fits, converged)


def _improved(directions: np.ndarray, passed: list[_Passed]) -> np.ndarray:
    pull = tall.total(own.pull for own in passed)
    return np.hstack([pull, directions]) @ tall.step_weights(pull.T @ pull, pull.T @ directions, 0)


def _core(passed: list[_Passed]) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that makes the users' projections orthonormal, and the unfolded core that goes with them."""
    whitening = tall.inverse_root(tall.total(own.projected for own in passed), 1e-9)
    return whitening, whitening @ tall.total(own.pull for own in passed).T


def _fit(core: np.ndarray, problem: Problem) -> float:
    return min(float(np.square(core).sum()) / problem.sizes.assignments, 1.0)


def _pass(items: Joined, tags: Joined, mode: str, directions: np.ndarray, block: PostBlock) -> _Passed:
    """A block's part of the update of the directions and of `mode`."""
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
    update = Stripe(Bulk(projections)) if sums is None else sweep.partial_sums(mode, sums)
    return _Passed(pull, tall.gram(projections), update)


HOOI = Decomposition("hooi", _solve, tucker_ranks, passes=30)
