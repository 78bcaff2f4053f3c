"""One method's lists in a snapshot: read where they are stored, and computed where they are not."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from folkrec.core.arguments import list_length
from folkrec.core.errors import InputError
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.methods import registry
from folkrec.methods.registry import LISTS
from folkrec.query.views import Users, View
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
    allowed: np.ndarray  # by the query's filters
    unblocked: np.ndarray | None = None

    @classmethod
    def of(cls, view: View, method: Any, n: int | None, allowed: np.ndarray, reporter: Reporter) -> "Lists":
        """By default, the method and length of the latest run."""
        snapshot = view.snapshot
        started = snapshot.held("started methods", partial(started_methods, snapshot))
        name = registry.name_of(method) if method else next(iter(started), None)
        if name is None or name not in started:
            held = stored_methods(snapshot)
            remedy = f"It has {', '.join(held)}." if held else "`folkrec run` makes them."
            raise InputError(f"{snapshot.location} has no {f'{name} ' if name else ''}lists. {remedy}")
        stored = snapshot.record(f"{LISTS}/{name}").settings["n"]
        n = min(snapshot.manifest.request.get("n", {}).get(name, stored), stored) if n is None else list_length(n)
        lists = cls(view.tensor, name, n, view.with_blocks(allowed) if len(allowed) else allowed, view.unblocked)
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

    def for_each(self, users: Users) -> Ranking:
        """From what is stored of them or, for those who have changed or are unknown, from what is known."""
        as_stored = users.indices >= 0
        if not users.fresh and as_stored.all():
            return self.for_users(users.indices)
        as_stored[list(users.fresh)] = False
        ranking = Ranking.empty(len(as_stored), min(self.n, self.tensor.sizes.items))
        if as_stored.any():
            ranking.put(np.flatnonzero(as_stored), self.for_users(users.indices[as_stored]))
        if unknown := [place for place in np.flatnonzero(~as_stored).tolist() if place not in users.fresh]:
            ranking.put(np.array(unknown), self.fallback(Profiles.blank(1)))
        for place, profile in users.fresh.items():
            is_known = len(profile.posts.indices) or len(profile.user_tags.indices)
            ranking.put(np.array([place]), self.for_profiles(profile) if is_known else self.fallback(profile))
        return ranking

    def for_users(self, users: np.ndarray) -> Ranking:
        if not self.is_stored:
            return self.for_profiles(self.tensor.profiles(users))
        stored = Ranking(*(array.gather(users) for array in self.arrays()))
        return self._cut(stored, lambda rows: self.tensor.profiles(users[rows]))

    def for_profiles(self, profiles: Profiles) -> Ranking:
        if len(self.allowed) or self.unblocked is None:
            return self._computed(profiles, self.n, self.allowed)
        return self._cut(self._computed(profiles, self.method.with_spare(self.n), self.allowed), profiles.select)

    def _cut(self, longer: Ranking, profiles_of: Callable[[np.ndarray], Profiles]) -> Ranking:
        """Spare items move up for blocked ones, so that few lists need to be computed with a filter."""
        if self.unblocked is None:
            return Ranking(longer.indices[:, : self.n], longer.scores[:, : self.n])
        goes = ~self.unblocked[longer.indices] & (longer.indices >= 0)
        kept = np.arange(len(goes))[:, None], goes.argsort(axis=1, kind="stable")[:, : self.n]
        found = Ranking(longer.indices[kept], longer.scores[kept])
        if len(short := goes[kept][:, -1].nonzero()[0]):
            found.put(short, self._computed(profiles_of(short), self.n, self.unblocked))
        return found

    def _computed(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        from folkrec.methods.lists import recommend

        return recommend(self.method, self.tensor.snapshot, profiles, n, allowed)

    def fallback(self, profiles: Profiles) -> Ranking:
        """For users of whom nothing is known."""
        from folkrec.kernels.top import filled
        from folkrec.methods import newcomers

        empty = Ranking.empty(len(profiles), min(self.n, self.tensor.sizes.items))
        allowed = self.allowed if len(self.allowed) or self.unblocked is None else self.unblocked
        return filled(empty, newcomers.order(self.tensor), profiles.seen, allowed, self.tensor.sizes.items)

    def _checked_method(self) -> "Method":
        from folkrec.methods.lists import as_stored
        from folkrec.runtime.reuse import refuse_other_versions
        from folkrec.runtime.stage import in_order

        method, stage = as_stored(self.name, self.tensor.snapshot)
        refuse_other_versions(in_order([stage]), self.tensor.snapshot)
        return method
