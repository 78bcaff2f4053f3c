"""The traits: what the ranker knows of an item whoever the user is, and how a user's habits bear on that."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from folkrec.core.columns import Columns
from folkrec.core.lazy import lazy

_USUAL_LOG_POSTS, _LOG_POSTS_SPREAD = 2.5, 1.5  # of users; they only put `experience` on the scale of the rest


class Pairs:
    """Users and their candidates. Every value broadcasts to (users, width)."""

    def __init__(self, items: Columns, habits: Columns) -> None:
        self.item, self._habits = items.column, habits

    def habit(self, name: str) -> np.ndarray:
        return self._habits.column(name)[:, None]

    @lazy
    def log_posts(self) -> np.ndarray:
        return np.log1p(self.item("posts"))

    @lazy
    def rarity(self) -> np.ndarray:
        return 1 / np.maximum(self.item("posts"), 1)

    @lazy
    def experience(self) -> np.ndarray:
        return (self.habit("log posts") - _USUAL_LOG_POSTS) / _LOG_POSTS_SPREAD


@dataclass(frozen=True)
class Trait:
    group: str
    name: str
    value: Callable[[Pairs], np.ndarray]
    prior: float


LOG_POSTS = Trait("popularity", "log posts", attrgetter("log_posts"), prior=0.4)
TRAITS = (
    LOG_POSTS,
    Trait("popularity", "rarity", attrgetter("rarity"), prior=0.0),
    Trait("popularity", "log posts by experience", lambda pairs: pairs.log_posts * pairs.experience, prior=-0.1),
    Trait(
        "popularity", "distance from habit", lambda pairs: abs(pairs.log_posts - pairs.habit("mainstream")), prior=-0.2
    ),
    Trait("item traits", "user activity", lambda pairs: pairs.item("user activity"), prior=-0.1),
    Trait("item traits", "log tags", lambda pairs: np.log1p(pairs.item("tags")), prior=-0.1),
    Trait("item traits", "log assignments", lambda pairs: np.log1p(pairs.item("assignments")), prior=0.0),
    Trait("item traits", "tag popularity", lambda pairs: pairs.item("tag popularity"), prior=-0.1),
)
# These all rise with an item's popularity, and their weights mean little apart.
EXPLAINED_AS = {"item traits": "popularity"}
