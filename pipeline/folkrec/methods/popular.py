"""The most posted items that the user has not posted."""

from collections.abc import Iterator

import numpy as np

from folkrec.core.indexing import falling_order
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.kernels.top import filled
from folkrec.methods.base import Method, Reason, Scorer
from folkrec.runtime.budget import Cost
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor


class OrderScorer(Scorer):
    """Every user gets the items in one order: by falling score, and then as ties always go."""

    def __init__(self, snapshot: Snapshot, item_scores: np.ndarray) -> None:
        super().__init__(snapshot)
        self.item_scores, self.order = item_scores, best_first(item_scores, self.tensor.by_popularity)

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        items = filled(
            Ranking.empty(len(profiles), n), self.order, profiles.seen, allowed, len(self.item_scores)
        ).indices
        return Ranking(items, np.where(items >= 0, self.item_scores[items], np.nan))

    def scores(self, profiles: Profiles) -> Iterator[np.ndarray]:
        return (self.item_scores.astype(float) for _ in range(len(profiles)))


def best_first(item_scores: np.ndarray, by_popularity: np.ndarray) -> np.ndarray:
    return by_popularity[falling_order(item_scores[by_popularity])]


def order_cost(sizes: Sizes) -> Cost:
    return Cost(
        task={"sorting": 32 * sizes.items},
        resident={"scores and their order": 8 * sizes.items},
        seconds={"lists": 1e-6 * sizes.users + 1e-7 * sizes.items},
    )


class Popular(Method[Section, OrderScorer]):
    name = "popular"
    scores_all_items = True

    def cost(self, sizes: Sizes) -> Cost:
        return order_cost(sizes)

    def load(self, snapshot: Snapshot) -> OrderScorer:
        return OrderScorer(snapshot, Tensor.of(snapshot).counts("item_posts"))

    def explain(self, scorer: OrderScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        return [[Reason("popularity", float(posts))] for posts in scorer.item_scores[items]]
