"""The traits: what the ranker knows of an item whoever the user is, and how a user's habits bear on that."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from folkrec.core.columns import Columns
from folkrec.core.lazy import lazy
from folkrec.methods.blend.graph import HALF_LIVES, Given
from folkrec.methods.blend.walker import NEW_AGE

_USUAL_LOG_POSTS, _LOG_POSTS_SPREAD = 2.5, 1.5  # of users; they only put `experience` on the scale of the rest
_TREND_GAIN = 3  # so that a single recent post already counts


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

    @lazy
    def is_unposted(self) -> np.ndarray:
        return self.item("posts") == 0

    def trend(self, half_life: float) -> np.ndarray:
        return np.log1p(_TREND_GAIN * self.item(f"trend {half_life}"))

    def freshness(self, age: str, floor: float) -> np.ndarray:
        """Zero for the oldest, and rising as the age falls towards the `floor`."""
        return np.log((1 + floor) / (self.item(age) + floor))

    @lazy
    def usual_trend(self) -> np.ndarray:
        return self.trend(0.02)

    @lazy
    def youth(self) -> np.ndarray:
        return self.freshness("first age", 0.01)

    @lazy
    def idleness(self) -> np.ndarray:
        """From -1 for a user who has just posted to about 1 for one who has long been gone."""
        return np.log1p(self.habit("idle") / 0.01) / 2 - 1


@dataclass(frozen=True)
class Trait:
    group: str
    name: str
    value: Callable[[Pairs], np.ndarray]
    prior: float
    needs: Given = Given.NOTHING


_by_time = partial(Trait, needs=Given.TIMES)
_unposted = partial(Trait, "unposted", needs=Given.CATALOGUE)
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
    _unposted("at all", attrgetter("is_unposted"), prior=0.0),
    _unposted("by pioneering", lambda pairs: pairs.is_unposted * pairs.habit("pioneering"), prior=1.0),
    _unposted("by experience", lambda pairs: pairs.is_unposted * pairs.experience, prior=0.0),
    *(
        _by_time("trending", f"half-life {own}", partial(Pairs.trend, half_life=own), prior)
        for own, prior in zip(HALF_LIVES, (0.1, 0.1, 0.1, 0.35), strict=True)
    ),
    _by_time("trending", "by experience", lambda pairs: pairs.usual_trend * pairs.experience, prior=0.0),
    _by_time("trending", "by idleness", lambda pairs: pairs.usual_trend * pairs.idleness, prior=0.0),
    _by_time("trending", "by taste", lambda pairs: pairs.usual_trend * pairs.habit("taste for the new"), prior=0.0),
    _by_time("trending", "last post", lambda pairs: pairs.freshness("last age", 0.002) / 4, prior=-0.1),
    _by_time("new", "newness", lambda pairs: np.exp(-pairs.item("first age") / NEW_AGE), prior=0.0),
    _by_time("new", "youth", lambda pairs: pairs.youth / 2, prior=0.35),
    _by_time("new", "by taste", lambda pairs: pairs.youth * pairs.habit("taste for the new"), prior=0.15),
)
# These all rise with an item's popularity, and their weights mean little apart.
EXPLAINED_AS = {"item traits": "popularity"}
