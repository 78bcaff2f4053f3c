"""What a method provides. Scheduling, checkpoints, the fallback, filters and queries come with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section, Settings
from folkrec.core.sizes import Sizes
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Stage
from folkrec.tensor.stored import Tensor

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Signal:
    """One part of a score. `items` and `tags` say how much of it is due to each, on a scale of their own."""

    name: str
    contribution: float
    items: dict[int, float] = field(default_factory=dict)
    tags: dict[int, float] = field(default_factory=dict)


def by_index(indices: np.ndarray, amounts: np.ndarray) -> dict[int, float]:
    return dict(zip(indices.tolist(), amounts.tolist(), strict=True))


def require_tags(sizes: Sizes, model: str) -> None:
    if not sizes.assignments:
        raise InputError(f"{model} learns from tags, and no post has one. Use --method blend, diffusion or probs.")


class Method(ABC, Generic[S]):
    """A method with its settings. It holds no data, so it travels with every task."""

    name: ClassVar[str]
    section: ClassVar[type[Section]] = Section
    scores_all_items: ClassVar[bool] = False

    def __init__(self, settings: Settings) -> None:
        self.options: S = settings.of(self.section)  # type: ignore[assignment]
        self.seed = settings.seed

    def settings(self) -> dict[str, Any]:
        """All that the lists depend on. A store rebuilds the method from these."""
        return self.options.flat()

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        """The stages that must be complete before `top` is called."""
        return ()

    def pool(self) -> int | None:
        """How many candidates the method ranks, unless a longer list is asked for. None if it ranks all items."""
        return None

    @abstractmethod
    def cost(self, sizes: Sizes) -> Cost:
        """The cost of calling `top` for every user."""

    @abstractmethod
    def top(self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        """Up to `n` unseen items for each user. `allowed` is a mask of items, or empty for all."""

    @abstractmethod
    def explain(self, tensor: Tensor, profile: Profiles, item: int) -> list[Signal]:
        """The parts that add up to the score which `top` gives one user's item."""

    def scores(self, tensor: Tensor, profiles: Profiles) -> Iterator[np.ndarray]:
        """Each user's float64 score of every item, NaN where it has none. Only if `scores_all_items`."""
        raise NotImplementedError
