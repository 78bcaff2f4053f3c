"""The items that have been posted most of late. Without times, that is `popular`."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from folkrec.core.profiles import Profiles
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.methods.base import Method, Reason
from folkrec.methods.popular import OrderScorer, order_cost
from folkrec.methods.timeline import Timeline, trends_of
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec, Specs
from folkrec.tensor.stored import Tensor, block_bytes


class TrendingSettings(Section):
    section = "trending"

    half_life: float = Field(0.02, ge=1e-6, le=1e6)  # as a share of all posts


class Trending(Method[TrendingSettings, OrderScorer]):
    name = "trending"
    section = TrendingSettings
    arrays: ClassVar[Specs] = {
        "trending/score": Spec("item", "float32", "the item's posts, each halved by every half-life")
    }
    scores_all_items = True

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (self.stage(self._build, _cost, tensor),)

    def cost(self, sizes: Sizes) -> Cost:
        return order_cost(sizes)

    def load(self, snapshot: Snapshot) -> OrderScorer:
        return OrderScorer(snapshot, snapshot.array("trending/score").whole())

    def explain(self, scorer: OrderScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        return [[Reason("trending", float(score))] for score in scorer.item_scores[items]]

    def _build(self, job: Job) -> Facts:
        tensor = Tensor.of(job.snapshot)
        job.publish({"trending/score": job.one("sum", self._scores, tensor)})
        return {
            "notes": [] if tensor.sizes.timed_posts else ["trending: the data has no times, so all posts count alike."]
        }

    def _scores(self, tensor: Tensor) -> Bulk:
        if not tensor.sizes.timed_posts:
            return Bulk(tensor.counts("item_posts").astype(np.float32))
        return Bulk(trends_of(Timeline(tensor.post_ages), tensor.sizes.items, [self.options.half_life]).sums[:, 0])


def _cost(sizes: Sizes) -> Cost:
    scores = {"scores": 4 * sizes.items}
    task = {"a tile": block_bytes(sizes, 30), "each item's trend": 24 * sizes.items}
    return Cost(task=task, stored=scores, scratch=scores, seconds={"summing": 3e-8 * sizes.posts})
