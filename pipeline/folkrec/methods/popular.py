"""The most posted items that the user has not posted."""

from collections.abc import Iterator

import numpy as np

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.methods.base import Method, Reason, Scorer
from folkrec.methods.lists import fallback
from folkrec.runtime.budget import Cost
from folkrec.store.snapshot import Snapshot


class PopularScorer(Scorer):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.item_posts = self.tensor.counts("item_posts")

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        items = fallback(self.tensor, profiles, n, allowed).indices
        return Ranking(items, np.where(items >= 0, self.item_posts[items], np.nan))

    def scores(self, profiles: Profiles) -> Iterator[np.ndarray]:
        return (self.item_posts.astype(float) for _ in range(len(profiles)))


class Popular(Method[Section, PopularScorer]):
    name = "popular"
    scores_all_items = True

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(task={"scores": 8 * sizes.items}, seconds={"lists": 1e-6 * sizes.users + 1e-7 * sizes.items})

    def load(self, snapshot: Snapshot) -> PopularScorer:
        return PopularScorer(snapshot)

    def explain(self, scorer: PopularScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        return [[Reason("popularity", float(posts))] for posts in scorer.item_posts[items]]
