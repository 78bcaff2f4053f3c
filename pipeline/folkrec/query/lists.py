"""One method's lists in a snapshot: read where they are stored, and computed where they are not."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from folkrec.core.arguments import list_length
from folkrec.core.errors import InputError
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.methods.registry import LISTS
from folkrec.runtime.progress import Reporter
from folkrec.store.arrays import Array
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    from folkrec.methods.base import Method


def started_methods(snapshot: Snapshot) -> list[str]:
    """The methods that have lists or will, the latest run's first and the unfinished last."""
    names = [name.removeprefix(f"{LISTS}/") for name in snapshot.stages if name.startswith(f"{LISTS}/")]
    latest = snapshot.manifest.request.get("method")
    return sorted(names, key=lambda name: (name != latest, not snapshot.has(f"{LISTS}/{name}")))


def stored_methods(snapshot: Snapshot) -> list[str]:
    """Those of them that are complete."""
    return [name for name in started_methods(snapshot) if snapshot.has(f"{LISTS}/{name}")]


@dataclass(frozen=True)
class Lists:
    tensor: Tensor
    name: str
    n: int
    allowed: np.ndarray

    @classmethod
    def of(cls, tensor: Tensor, name: str | None, n: int | None, allowed: np.ndarray, reporter: Reporter) -> "Lists":
        """By default, the method and length of the latest run."""
        snapshot, started = tensor.snapshot, started_methods(tensor.snapshot)
        name = name or next(iter(started), None)
        if name is None or name not in started:
            held = stored_methods(snapshot)
            remedy = f"It has {', '.join(held)}." if held else "`folkrec run` makes them."
            raise InputError(f"{snapshot.location} has no {f'{name} ' if name else ''}lists. {remedy}")
        stored = snapshot.record(f"{LISTS}/{name}").settings["n"]
        n = min(snapshot.manifest.request.get("n", {}).get(name, stored), stored) if n is None else list_length(n)
        lists = cls(tensor, name, n, allowed)
        if not lists.is_stored and n > (pool := lists.method.pool() or n):
            reporter.note(f"{name}: the candidate pool widened from {pool} to {n} for lists this long.")
        return lists

    @property
    def is_stored(self) -> bool:
        record = self.tensor.snapshot.record(f"{LISTS}/{self.name}")
        # The first release ranked a long list in one wider pool, so its start is not the shorter list.
        same_pool = self.n == record.settings["n"] or not record.facts.get("widened")
        return not len(self.allowed) and self.n <= record.settings["n"] and same_pool

    @property
    def method(self) -> "Method":
        """It is refused if what is stored was made by another version of it."""
        return self.tensor.snapshot.held((self.name, "method"), self._checked_method)

    def arrays(self) -> tuple[Array, Array]:
        """The stored items and scores."""
        array = self.tensor.snapshot.array
        return array(f"{LISTS}/{self.name}/item"), array(f"{LISTS}/{self.name}/score")

    def for_users(self, users: np.ndarray) -> Ranking:
        if not self.is_stored:
            return self.for_profiles(self.tensor.profiles(users))
        return Ranking(*(array.gather(users)[:, : self.n] for array in self.arrays()))

    def for_profiles(self, profiles: Profiles) -> Ranking:
        from folkrec.methods.lists import recommend

        return recommend(self.method, self.tensor.snapshot, profiles, self.n, self.allowed)

    def fallback(self, profiles: Profiles) -> Ranking:
        """For users of whom nothing is known."""
        from folkrec.methods import newcomers
        from folkrec.methods.lists import filled

        empty = Ranking.empty(len(profiles), min(self.n, self.tensor.sizes.items))
        return filled(empty, newcomers.order(self.tensor), profiles.seen, self.allowed)

    def _checked_method(self) -> "Method":
        from folkrec.methods.lists import as_stored
        from folkrec.runtime.reuse import refuse_other_versions
        from folkrec.runtime.stage import in_order

        method, stage = as_stored(self.name, self.tensor.snapshot)
        refuse_other_versions(in_order([stage]), self.tensor.snapshot)
        return method
