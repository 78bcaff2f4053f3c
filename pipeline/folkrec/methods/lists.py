"""Top-N lists: a method's ranking, filled up with popular items, and the stage that stores them for all users."""

from dataclasses import replace
from functools import partial

import numpy as np

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.core.text import counted
from folkrec.kernels.top import EVERYTHING, fill
from folkrec.methods.base import Method
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.scratch import Joined, Output
from folkrec.store.store import Store
from folkrec.tensor.stored import Block, Tensor, block_bytes

_ENTRIES_AT_ONCE = 1 << 17


def recommend(
    method: Method | None, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray = EVERYTHING
) -> Ranking:
    """Each user's list. Fallback entries, which are all that there is without a method, have a NaN score."""
    n = min(n, tensor.sizes.items)
    lists = Ranking.empty(len(profiles), n)
    if method is not None:
        step = max(_ENTRIES_AT_ONCE // max(n, method.pool() or 0), 1)
        for start in range(0, len(profiles), step):
            rows = np.arange(start, min(start + step, len(profiles)))
            lists.put(rows, method.top(tensor, profiles.select(rows) if step < len(profiles) else profiles, n, allowed))
    if (lists.indices[:, -1] < 0).any():
        order = tensor.by_popularity()
        fill(lists.indices, order[allowed[order]] if len(allowed) else order, profiles.seen, len(order))
    return lists


def stage(method: Method, tensor: Stage, transposes: Stage, n: int, store: Store) -> Stage:
    """Longer lists that are already in the store serve as they are, unless they came from a wider pool."""
    name = f"recommendations/{method.name}"
    needs = (tensor, transposes, *method.stages(tensor, transposes))

    def of_length(n: int) -> Stage:
        return Stage(name, partial(_build, method, n), partial(cost, method, n), needs, method.settings(), {"n": n})

    stored = store.stages[name].settings["n"] if store.has(name) else 0
    if n < stored <= (method.pool() or stored) and of_length(stored).fingerprint == store.stages[name].fingerprint:
        return of_length(stored)
    return of_length(n)


def blocks(tensor: Tensor, n: int) -> list[Block]:
    """Small enough to balance the load and bound the lists, large enough to share the work on popular items."""
    users = min(max(tensor.sizes.users // 64, 1024), 8192)
    return tensor.blocks(max_users=max(min(users, (1 << 20) // n), 1))


def cost(method: Method, n: int, sizes: Sizes) -> Cost:
    own, size = method.cost(sizes), 12 * sizes.users * min(n, sizes.items)
    return replace(
        own,
        task_bytes=own.task_bytes + block_bytes(sizes, 50) + 8 * sizes.items + 24 * MIB,
        resident_bytes=own.resident_bytes + 16 * sizes.items,
        stored_bytes=size,
        scratch_bytes=size,
        core_seconds=own.core_seconds + 0.03 + 2e-8 * size,
    )


def _build(method: Method, n: int, job: Job) -> Facts:
    tensor = Tensor(job.store)
    pieces = job.map("lists", partial(_block_lists, method, tensor, n), blocks(tensor, min(n, tensor.sizes.items)))
    job.publish({f"recommendations/{method.name}/{name}": Joined(pieces, name) for name in ("item", "score")})
    notes = []
    if widened := n > (method.pool() or n):
        notes.append(f"{method.name}: the candidate pool widened from {method.pool()} to {n} for lists this long.")
    if filled := sum(piece["filled"] for piece in pieces):
        notes.append(f"{method.name}: popular items fill up the lists of {counted(filled, 'user')}.")
    return {"notes": notes, "widened": widened}


def _block_lists(method: Method, tensor: Tensor, n: int, block: Block) -> Output:
    items, scores = recommend(method, tensor, tensor.block(block), n)
    return Output({"item": items, "score": scores}, {"filled": ((items >= 0) & np.isnan(scores)).any(axis=1).sum()})
