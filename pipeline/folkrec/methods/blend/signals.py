"""The signals: what says that a user will like an item. Each is one declaration of its value, reasons and prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from folkrec.methods.blend import reasons, sources
from folkrec.methods.blend.graph import Given
from folkrec.methods.blend.measures import Measure, Spectral, TagSum, Walked
from folkrec.methods.blend.reasons import Causes
from folkrec.methods.blend.walker import NOISE, Walker

T = TypeVar("T")


class Curve(NamedTuple, Generic[T]):
    """The four forms in which the ranker sees a signal, or something for each of them."""

    share: T  # of the user's best value
    strength: T  # the logarithm of the value, against the signal's typical one
    strength_if_rare: T  # that, divided by the item's posts
    share_by_experience: T  # the logarithm of the share, times how active the user is


@dataclass(frozen=True)
class Signal:
    name: str
    value: Measure
    reasons: Callable[[Any, Walker, np.ndarray], Causes]  # given the signal's own measure, one user and some items
    prior: Curve[float]  # round figures of what validation data favours
    needs: Given = Given.NOTHING
    recent: bool = False  # it goes by the user's latest posts alone


def _own_tag_weights(rarity_exponent: int, walker: Walker) -> np.ndarray:
    return walker.own_tags.values * walker.own_tag_rarity**rarity_exponent


def _likeness_weights(walker: Walker) -> np.ndarray:
    carried, idf = walker.carried_tags, walker.carried_tag_traits.column("idf")
    return carried.with_values(np.sqrt(carried.values * idf)).unit().values * idf


_LIKENESS = Spectral(attrgetter("centres"), attrgetter("unit_basis"), noise=lambda _: NOISE)
_TAG_LIKENESS = TagSum("carried_tags", _likeness_weights, rooted=True, item_scale="tag scale")
FAVOURED_TAGS = Signal(
    "favoured catalogue tags",
    TagSum("favoured_tags", lambda walker: walker.favoured_tags.values, rooted=False, item_tags="catalogue"),
    reasons.through_tags,
    Curve(share=0.2, strength=0.0, strength_if_rare=0.0, share_by_experience=0.0),
    needs=Given.CATALOGUE,
)
SIGNALS = (
    Signal(
        "spectral",
        Spectral(attrgetter("filtered"), attrgetter("scaled_basis"), noise=lambda walker: walker.noise_floors[:, None]),
        reasons.through_filter,
        Curve(share=0.5, strength=0.2, strength_if_rare=-0.2, share_by_experience=-0.1),
    ),
    Signal(
        "spectral likeness",
        _LIKENESS,
        reasons.through_likeness,
        Curve(share=0.8, strength=0.2, strength_if_rare=-0.3, share_by_experience=0.0),
    ),
    Signal(
        "neighbours",
        Walked(sources.NEIGHBOURS),
        reasons.through_neighbours,
        Curve(share=0.6, strength=1.3, strength_if_rare=0.3, share_by_experience=0.0),
    ),
    Signal(
        "closest neighbours",
        Walked(sources.CLOSEST_NEIGHBOURS),
        reasons.through_neighbours,
        Curve(share=0.0, strength=0.7, strength_if_rare=0.1, share_by_experience=-0.4),
    ),
    Signal(
        "own tags",
        TagSum("own_tags", partial(_own_tag_weights, 2), rooted=True),
        reasons.through_tags,
        Curve(share=0.1, strength=-0.1, strength_if_rare=0.0, share_by_experience=-0.1),
    ),
    Signal(
        "share of own tags",
        TagSum("own_tags", partial(_own_tag_weights, 3), rooted=False),
        reasons.through_tags,
        Curve(share=0.2, strength=0.3, strength_if_rare=0.0, share_by_experience=0.1),
    ),
    Signal(
        "share of rare own tags",
        TagSum("own_tags", partial(_own_tag_weights, 4), rooted=False),
        reasons.through_tags,
        Curve(share=0.1, strength=0.4, strength_if_rare=0.0, share_by_experience=0.1),
    ),
    Signal(
        "tag likeness",
        _TAG_LIKENESS,
        reasons.through_carriers,
        Curve(share=0.4, strength=0.4, strength_if_rare=0.1, share_by_experience=0.0),
    ),
    Signal(
        "tag coverage",
        TagSum("carried_tags", lambda walker: walker.coverage**2, rooted=True),
        reasons.through_carriers,
        Curve(share=0.1, strength=0.7, strength_if_rare=0.3, share_by_experience=0.0),
    ),
    Signal(
        "recent neighbours",
        Walked(sources.RECENT_NEIGHBOURS),
        reasons.through_neighbours,
        Curve(share=0.0, strength=0.2, strength_if_rare=0.0, share_by_experience=0.1),
        needs=Given.TIMES,
        recent=True,
    ),
    Signal(
        "recent likeness",
        _LIKENESS,
        reasons.through_likeness,
        Curve(share=0.15, strength=0.0, strength_if_rare=0.0, share_by_experience=0.1),
        needs=Given.TIMES,
        recent=True,
    ),
    Signal(
        "recent tag likeness",
        _TAG_LIKENESS,
        reasons.through_carriers,
        Curve(share=0.1, strength=0.15, strength_if_rare=0.0, share_by_experience=0.05),
        needs=Given.TIMES,
        recent=True,
    ),
    FAVOURED_TAGS,
)
