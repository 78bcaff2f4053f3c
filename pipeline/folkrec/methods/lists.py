"""Top-N lists: a method's ranking, filled up with popular items, and the stage that stores them for all users."""

from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import pair_keys, spans
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Settings
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB, counted
from folkrec.kernels.top import EVERYTHING, filled
from folkrec.methods import registry
from folkrec.methods.base import Method
from folkrec.methods.registry import LISTS
from folkrec.runtime import reuse
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Block, Tensor, block_bytes

_ENTRIES_AT_ONCE = 1 << 17  # candidates that a scorer holds
_BLOCK_USERS = 1024, 8192  # few enough to balance the load, and enough to share the work on popular items
_BLOCK_ENTRIES = 1 << 20
_WIDENING = 2


class _Lists(NamedTuple):
    items: Bulk
    scores: Bulk
    filled: int  # users whose list needed the fallback


def recommend(
    method: Method, snapshot: Snapshot, profiles: Profiles, n: int, allowed: np.ndarray = EVERYTHING
) -> Ranking:
    """Each user's list. Entries from the fallback have a NaN score."""
    scorer = method.scorer(snapshot)
    n = min(n, scorer.tensor.sizes.items)
    lists = Ranking.empty(len(profiles), n)
    tiers = _tiers(n, method.pool() or n, scorer.tensor.sizes.items)
    for span in spans(len(profiles), max(_ENTRIES_AT_ONCE // max(tiers[-1], method.pool() or 0), 1)):
        rows = np.arange(*span)
        some = profiles.select(rows) if len(rows) < len(profiles) else profiles
        found = scorer.top(some, tiers[0], allowed)
        for length in tiers[1:]:
            found = _continued(found, scorer.top(some, length, allowed))
        lists.put(rows, Ranking(found.indices[:, :n], found.scores[:, :n]))
    return filled(lists, scorer.tensor.by_popularity, profiles.seen, allowed, scorer.tensor.sizes.items)


def _tiers(n: int, pool: int, n_items: int) -> list[int]:
    """A list outgrows its method's pool in steps that do not depend on `n`, so it starts with every shorter one."""
    tiers = [min(n, pool)]
    while tiers[-1] < n:
        tiers.append(min(_WIDENING * tiers[-1], n_items))
    return tiers


def _continued(shorter: Ranking, wider: Ranking) -> Ranking:
    """Each full list, followed by what the wider pool has that it lacks. One that had run out stays as it is."""
    rows, length = np.arange(len(shorter.indices))[:, None], shorter.indices.shape[1]
    lacking = ~np.isin(pair_keys(rows, wider.indices), pair_keys(rows, shorter.indices)) & (wider.indices >= 0)
    lacking &= shorter.indices[:, -1:] >= 0
    ranks = length + np.cumsum(lacking, axis=1) - 1
    owners, places = np.nonzero(lacking & (ranks < wider.indices.shape[1]))
    found = Ranking.empty(*wider.indices.shape)
    for whole, start, more in zip(found, shorter, wider, strict=True):
        whole[:, :length] = start
        whole[owners, ranks[owners, places]] = more[owners, places]
    return found


def stage(method: Method, tensor: Stage, transposes: Stage, n: int, snapshot: Snapshot) -> Stage:
    """Longer lists that are already in the store serve as they are."""
    name = f"{LISTS}/{method.name}"
    needs = (tensor, transposes, *method.stages(tensor, transposes))
    arrays = {
        f"{name}/item": Spec(
            "user rank", "int32", "the listed items, best first; -1 pads a short list", looked_up=True
        ),
        f"{name}/score": Spec("user rank", "float64", "their scores; NaN marks the fallback", looked_up=True),
    }

    def of_length(n: int) -> Stage:
        work = partial(_build, method, n), partial(cost, method, n)
        return method.stage(*work, *needs, name=name, arrays=arrays, adjustable={"n": n})

    stored = snapshot.record(name).settings["n"] if snapshot.has(name) else 0
    if n < stored and not snapshot.record(name).facts.get("widened") and reuse.is_current(of_length(stored), snapshot):
        return of_length(stored)
    return of_length(n)


def as_stored(name: str, snapshot: Snapshot) -> tuple[Method, Stage]:
    """A method with the settings of its stored lists, and the stage with which this folkrec would make those."""
    settings = snapshot.stages[f"{LISTS}/{name}"].settings
    method = registry.load(name)(Settings(settings))
    data = reuse.as_stored("tensor", snapshot), reuse.as_stored("transposes", snapshot)
    return method, stage(method, *data, settings["n"], snapshot)


def blocks(tensor: Tensor, n: int) -> list[Block]:
    users = int(np.clip(tensor.sizes.users // 64, *_BLOCK_USERS))
    return tensor.blocks(max_users=max(min(users, _BLOCK_ENTRIES // n), 1))


def cost(method: Method, n: int, sizes: Sizes) -> Cost:
    entries = sizes.users * min(n, sizes.items)
    return method.cost(sizes) + Cost(
        task={"a block": block_bytes(sizes, 50), "the fallback": 8 * sizes.items, "its lists": 24 * MIB},
        resident={"items by popularity": 16 * sizes.items},
        stored={"lists": 12 * entries},
        scratch={"lists": 12 * entries},
        seconds={"start": 0.03, "storing": 2.4e-7 * entries},
    )


def _build(method: Method, n: int, job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    parts = job.map("lists", partial(_block_lists, method, tensor, n), blocks(tensor, min(n, tensor.sizes.items)))
    items, scores = Joined(part.items for part in parts), Joined(part.scores for part in parts)
    job.publish({f"{job.stage.name}/item": items, f"{job.stage.name}/score": scores})
    notes = []
    if n > (method.pool() or n):
        notes.append(f"{method.name}: the candidate pool widened from {method.pool()} to {n} for lists this long.")
    if short := sum(part.filled for part in parts):
        notes.append(f"{method.name}: popular items fill up the lists of {counted(short, 'user')}.")
    return {"notes": notes}


def _block_lists(method: Method, tensor: Tensor, n: int, block: Block) -> _Lists:
    items, scores = recommend(method, tensor.snapshot, tensor.block(block), n)
    return _Lists(Bulk(items), Bulk(scores), int(((items >= 0) & np.isnan(scores)).any(axis=1).sum()))
