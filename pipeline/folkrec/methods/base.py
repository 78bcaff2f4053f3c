"""What a method provides. Scheduling, checkpoints, the fallback, filters and queries come with it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section, Settings
from folkrec.core.sizes import Sizes
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Specs
from folkrec.tensor.stored import Tensor

_SPARE_ITEMS = 10
S = TypeVar("S", bound=Section)
L = TypeVar("L", bound="Scorer")


class Scorer(ABC):
    """A method loaded from one snapshot. It holds what its queries need, and threads share it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.tensor = snapshot, Tensor.of(snapshot)

    @abstractmethod
    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        """Up to `n` unseen items for each user. `allowed` is a mask of items, or empty for all."""

    def scores(self, profiles: Profiles) -> Iterator[np.ndarray]:
        """Each user's float64 score of every item, NaN where it has none. Only if `Method.scores_all_items`."""
        raise NotImplementedError


class Amounts(NamedTuple):
    """How much of something is due to each of some items or tags, on a scale of its own."""

    indices: np.ndarray = np.empty(0, np.int32)
    values: np.ndarray = np.empty(0)

    def strongest(self, count: int, shown: np.ndarray | None = None) -> list[tuple[int, float]]:
        """The largest, among those in the mask `shown`, each with its share of all that are positive."""
        if not len(self.indices):
            return []
        positive = np.maximum(self.values, 0, dtype=float)
        total = positive.sum()
        if shown is not None:
            positive *= shown[self.indices]
        found: list[tuple[int, float]] = []
        while len(found) < count and (largest := positive[place := positive.argmax()]) > 0:
            found.append((int(self.indices[place]), float(largest / total)))
            positive[place] = 0
        return found


class Reason(NamedTuple):
    """One part of a score, and what it is due to."""

    signal: str
    contribution: float
    items: Amounts = Amounts()
    tags: Amounts = Amounts()


def require_tags(sizes: Sizes, model: str) -> None:
    if not sizes.assignments:
        raise InputError(f"{model} learns from tags, and no post has one. Use `--method blend`, diffusion or probs.")


class Configured(ABC, Generic[S]):
    """A method of any task with its settings. It holds no data, so it travels with every task."""

    name: ClassVar[str]
    section: ClassVar[type[Section]] = Section
    version: ClassVar[int] = 1  # raise it when the scores, or the meaning of the arrays, change
    arrays: ClassVar[Specs] = {}  # those that its stage stores
    is_random: ClassVar[bool] = False  # whether the seed shapes it

    def __init__(self, settings: Settings) -> None:
        self.options: S = settings.of(self.section)  # type: ignore[assignment]
        self.seed = settings.seed

    def settings(self) -> dict[str, Any]:
        """All that the lists depend on. A store rebuilds the method from these."""
        return self.options.flat() | ({"seed": self.seed} if self.is_random else {})

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        """The stages that must be complete before `load` is called."""
        return ()

    def stage(
        self, build: Callable[[Job], Facts], cost: Callable[[Sizes], Cost], *needs: Stage, **declared: Any
    ) -> Stage:
        """A stage with the method's own name, arrays, settings and version, but for what is `declared` otherwise."""
        own = Stage(self.name, build, cost, needs, arrays=self.arrays, settings=self.settings(), version=self.version)
        return replace(own, defaults=self.section.defaults(), **declared)

    @abstractmethod
    def cost(self, sizes: Sizes) -> Cost:
        """Of loading it, and of answering for every user."""


class Method(Configured[S], Generic[S, L]):
    """One that recommends items."""

    scores_all_items: ClassVar[bool] = False

    def pool(self) -> int | None:
        """How many candidates the method ranks, unless a longer list is asked for. None if it ranks all items."""
        return None

    def with_spare(self, n: int) -> int:
        """A length that leaves items to move up for blocked ones, and takes no wider pool than `n` does."""
        return max(min(n + _SPARE_ITEMS, self.pool() or n + _SPARE_ITEMS), n)

    @abstractmethod
    def load(self, snapshot: Snapshot) -> L: ...

    @abstractmethod
    def explain(self, scorer: L, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        """For each of the items, the parts that add up to the score which the scorer gives it for this one user."""

    def scorer(self, snapshot: Snapshot) -> L:
        """What `load` gives, shared by all who read the snapshot."""
        return snapshot.held((self.name, json.dumps(self.settings())), partial(self.load, snapshot))
