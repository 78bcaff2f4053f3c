"""One method's lists in a store: read where they are stored, and computed where they are not."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from folkrec import methods
from folkrec.core.arguments import list_length
from folkrec.core.errors import InputError
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.runtime.progress import Reporter
from folkrec.store.store import Store
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    from folkrec.methods.base import Method

_PREFIX = "recommendations/"


def stored_methods(store: Store) -> list[str]:
    """The methods whose lists are complete, the latest run's first."""
    names = [name.removeprefix(_PREFIX) for name in store.stages if name.startswith(_PREFIX) and store.has(name)]
    return sorted(names, key=lambda name: name != store.request.get("method"))


@dataclass(frozen=True)
class Lists:
    tensor: Tensor
    name: str
    n: int
    allowed: np.ndarray

    @classmethod
    def of(cls, tensor: Tensor, name: str | None, n: int | None, allowed: np.ndarray, reporter: Reporter) -> "Lists":
        """By default, the method and length of the latest run."""
        store, held = tensor.store, stored_methods(tensor.store)
        started = [stage.removeprefix(_PREFIX) for stage in store.stages if stage.startswith(_PREFIX)]
        name = name or next(iter([*(m for m in started if m == store.request.get("method")), *held, *started]), None)
        if name not in started:
            remedy = f"It has {', '.join(held)}." if held else "`folkrec run` makes them."
            raise InputError(f"{store.location} has no {f'{name} ' if name else ''}lists. {remedy}")
        stored = store.record(_PREFIX + name).settings["n"]
        n = min(store.request.get("n", {}).get(name, stored), stored) if n is None else list_length(n)
        lists = cls(tensor, name, n, allowed)
        if not lists.is_stored and n > (pool := lists.method.pool() or n):
            reporter.note(f"{name}: the candidate pool widened from {pool} to {n} for lists this long.")
        return lists

    @property
    def is_stored(self) -> bool:
        record = self.tensor.store.record(_PREFIX + self.name)
        same_pool = self.n == record.settings["n"] or not record.facts["widened"]
        return not len(self.allowed) and self.n <= record.settings["n"] and same_pool

    @cached_property
    def method(self) -> "Method":
        from folkrec.core.settings import Settings

        return methods.load(self.name)(Settings(self.tensor.store.record(_PREFIX + self.name).settings))

    def for_users(self, users: np.ndarray) -> Ranking:
        if not self.is_stored:
            return self.for_profiles(self.tensor.profiles(users))
        arrays = (self.tensor.store.array(f"{_PREFIX}{self.name}/{name}") for name in ("item", "score"))
        return Ranking(*(array.gather(users)[:, : self.n] for array in arrays))

    def for_profiles(self, profiles: Profiles, *, fallback_only: bool = False) -> Ranking:
        from folkrec.methods.lists import recommend

        return recommend(None if fallback_only else self.method, self.tensor, profiles, self.n, self.allowed)
