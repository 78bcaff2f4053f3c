"""Where candidates come from. Each source offers a user its best few unseen items."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.ranking import Ranking
from folkrec.kernels.blend import best_of_head, gather_candidates
from folkrec.kernels.top import EVERYTHING, filled, strongest
from folkrec.methods.blend.graph import Given
from folkrec.methods.blend.walker import Walker

T = TypeVar("T")
LEADS = 30  # the tags through which candidates are sought


@dataclass(frozen=True, eq=False)
class Pick:
    """A source that ranks items by itself."""

    name: str
    quota: int
    best: Callable[[Walker, int, np.ndarray], np.ndarray]  # given the quota and `allowed`: (users, quota), -1 pads
    needs: Given = Given.NOTHING


@dataclass(frozen=True, eq=False)
class Walk:
    """A source whose scores are a sparse product."""

    name: str
    quota: int
    start: Callable[[Walker], Csr]
    onward: str  # the graph's matrix that leads on to items
    needs: Given = Given.NOTHING


def _spectral_best(walker: Walker, quota: int, allowed: np.ndarray) -> np.ndarray:
    graph, rules = walker.graph, (walker.profiles.seen, allowed, walker.precedence)
    values = walker.filtered @ graph.scaled_basis.T
    return best_of_head(values, walker.noise_floors, graph.head, graph.head_places, *rules, quota)


def _most_trending(half_life: float, walker: Walker, quota: int, allowed: np.ndarray) -> np.ndarray:
    profiles, order = walker.profiles, walker.graph.by_trend(half_life)
    return filled(Ranking.empty(len(profiles), quota), order, profiles.seen, allowed, len(walker.precedence)).indices


def _own_leads(walker: Walker) -> Csr:
    return strongest(walker.own_tags.with_values(walker.own_tags.values * walker.own_tag_rarity**2), LEADS)


def _carried_leads(walker: Walker) -> Csr:
    promise = walker.coverage * np.sqrt(walker.carried_tag_traits.column("items"))
    return strongest(walker.carried_tags.with_values(promise), LEADS)


def _unposted_leads(walker: Walker) -> Csr:
    tags = walker.favoured_tags
    return strongest(tags.where(walker.graph.unposted_items.lengths()[tags.indices] > 0), LEADS)


NEIGHBOURS = Walk("neighbours", quota=50, start=attrgetter("neighbours"), onward="user_items")
CLOSEST_NEIGHBOURS = Walk("closest neighbours", quota=0, start=attrgetter("closest_neighbours"), onward="user_items")
RECENT_NEIGHBOURS = Walk(
    "recent neighbours",
    quota=0,
    start=lambda walker: walker.view(recent=True).neighbours,
    onward="recent_items",
    needs=Given.TIMES,
)
PICKS = (
    Pick("spectral", quota=30, best=_spectral_best),
    Pick("flaring up", quota=10, best=partial(_most_trending, 0.001), needs=Given.TIMES),
    Pick("trending", quota=20, best=partial(_most_trending, 0.005), needs=Given.TIMES),
    Pick("in favour", quota=20, best=partial(_most_trending, 0.08), needs=Given.TIMES),
)
# A walk's scores are known for its own finds and all earlier ones, so those that are signals too come last.
WALKS = (
    Walk("own tags", quota=20, start=_own_leads, onward="tag_items"),
    Walk("items' tags", quota=20, start=_carried_leads, onward="tag_items"),
    Walk("unposted", quota=10, start=_unposted_leads, onward="unposted_items", needs=Given.CATALOGUE),
    NEIGHBOURS,
    CLOSEST_NEIGHBOURS,
    RECENT_NEIGHBOURS,
)
POOL = NEIGHBOURS.quota  # the longest list for which the quotas do


class Found(NamedTuple):
    items: np.ndarray  # int32 (users, width), padded with -1
    walked: dict[Walk, np.ndarray]  # each walk's score for each of them


def find(walker: Walker, allowed: np.ndarray = EVERYTHING, at_least: int = 0) -> Found:
    """Each user's candidates. `at_least` raises the quota of every source that has one."""
    picks = usable(PICKS, walker.graph.given)
    picked = np.hstack([pick.best(walker, max(pick.quota, at_least), allowed) for pick in picks])
    walks = usable(WALKS, walker.graph.given)
    return _walked(walker, picked, {walk: walk.quota and max(walk.quota, at_least) for walk in walks}, allowed)


def given(walker: Walker, items: np.ndarray) -> Found:
    """These items as the only candidates."""
    return _walked(walker, items, dict.fromkeys(usable(WALKS, walker.graph.given), 0), EVERYTHING)


def usable(declarations: Iterable[T], given: Given) -> list[T]:
    """Those sources, signals or traits that such data has."""
    return [own for own in declarations if own.needs in given]  # type: ignore[attr-defined]


def _walked(walker: Walker, picked: np.ndarray, quotas: dict[Walk, int], allowed: np.ndarray) -> Found:
    starts = {walk: walk.start(walker) for walk in quotas}
    matrices = {}
    for name in {walk.onward for walk in quotas}:
        reached = np.concatenate([start.indices for walk, start in starts.items() if walk.onward == name])
        matrices[name] = getattr(walker.graph, name).covering(reached)
    factors = tuple(starts.values()), tuple(matrices[walk.onward] for walk in quotas)
    items, scores = gather_candidates(
        *factors, np.array(list(quotas.values())), picked, walker.profiles.seen, allowed, walker.precedence
    )
    return Found(items, dict(zip(quotas, scores, strict=True)))
