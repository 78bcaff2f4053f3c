"""The usual baselines for suggesting tags."""

from abc import abstractmethod
from typing import TypeVar

import numpy as np
from pydantic import Field

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import offsets, pair_keys
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section, Settings
from folkrec.core.sizes import Sizes
from folkrec.core.times import MICROSECONDS, NO_TIME
from folkrec.kernels.products import top_products
from folkrec.kernels.top import top_of
from folkrec.methods.base import Amounts
from folkrec.methods.folkrank import FolkRank, FolkRankSettings
from folkrec.methods.tagging.base import Asked, TagMethod, tag_precedence
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Stage
from folkrec.tensor.stored import Tensor, block_bytes


class MixingSettings(Section):
    item_share: float = Field(0.7, ge=0, le=1)


class MixSettings(MixingSettings):
    section = "mix"


class BllSettings(MixingSettings):
    section = "bll"

    decay: float = Field(0.5, ge=0, le=5)


S = TypeVar("S", bound=MixingSettings)


class _Mixing(TagMethod[S]):
    """A weighted sum of the user's tags and the item's."""

    @abstractmethod
    def of_users(self, tensor: Tensor, profiles: Profiles) -> Csr: ...

    @abstractmethod
    def of_items(self, counts: Csr) -> Csr: ...

    def top(self, tensor: Tensor, asked: Asked, n: int) -> Ranking:
        known, share = asked.items >= 0, self.options.item_share
        items, places = np.unique(np.maximum(asked.items, 0), return_inverse=True)
        rows = Csr.stacked(
            [self.of_users(tensor, asked.profiles), self.of_items(tensor.transposes.item_tags.select(items))]
        )
        chosen = np.column_stack([asked.rows, len(asked.profiles) + places]).astype(np.int32)
        weights = np.column_stack([np.full(len(known), 1 - share), share * known])
        return top_products(
            Ranking(chosen, weights).as_csr(), rows, tensor.sizes.tags, n, precedence=tag_precedence(tensor)
        )

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(task={"tags": block_bytes(sizes, 100) + 16 * sizes.tags}, resident={"tags' order": 16 * sizes.tags})


class Mix(_Mixing[MixSettings]):
    """The most popular tags of the user and of the item, each against its most popular (Jäschke et al. 2008)."""

    name = "mix"
    section = MixSettings

    def of_users(self, tensor: Tensor, profiles: Profiles) -> Csr:
        return self.of_items(profiles.user_tags)

    def of_items(self, counts: Csr) -> Csr:
        return counts.scaled(power(counts.maxima(), -1))


class Bll(_Mixing[BllSettings]):
    """Base-level learning, with the item's tags (BLL+C of Kowald et al. 2014, in TagRec). Both sides are softmaxes.

    A tag's activation is ln Σ (seconds before the user's latest post + 1) ** -decay over its uses.
    """

    name = "bll"
    section = BllSettings

    def of_users(self, tensor: Tensor, profiles: Profiles) -> Csr:
        by_post = (_seconds_before_latest(tensor, profiles) + 1) ** -self.options.decay
        keys = pair_keys(profiles.per_assignment(profiles.posts.rows()), profiles.tags)
        keys, places = np.unique(keys, return_inverse=True)
        sums = Csr.from_keys(keys, np.bincount(places, profiles.per_assignment(by_post), len(keys)), len(profiles))
        return sums.scaled(power(sums.sums(), -1))

    def of_items(self, counts: Csr) -> Csr:
        raised = counts.with_values(np.exp(counts.values - counts.maxima()[counts.rows()]))
        return raised.scaled(power(raised.sums(), -1))


def _seconds_before_latest(tensor: Tensor, profiles: Profiles) -> np.ndarray:
    """For each post. One without a time is as old as can be."""
    if not tensor.sizes.timed_posts:
        return np.zeros(len(profiles.posts.indices))
    times = tensor.post_times.select(profiles.users[profiles.users >= 0]).values
    seconds = Csr(
        offsets(profiles.posts.lengths()), profiles.posts.indices, np.where(times == NO_TIME, 0, times / MICROSECONDS)
    )
    return seconds.maxima()[seconds.rows()] - seconds.values


class TagFolkRank(TagMethod[FolkRankSettings]):
    """The walk restarts at the user and at the item, in the proportion of the numbers of users and items."""

    name = "folkrank"
    section = FolkRankSettings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.walking = FolkRank(settings)

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return self.walking.stages(tensor, transposes)

    def cost(self, sizes: Sizes) -> Cost:
        return self.walking.cost(sizes)

    def top(self, tensor: Tensor, asked: Asked, n: int) -> Ranking:
        scorer, sizes = self.walking.scorer(tensor.snapshot), tensor.sizes
        lists, users = Ranking.empty(len(asked.rows), n), asked.profiles.users[asked.rows]
        for pair, (user, item) in enumerate(zip(users, asked.items, strict=True)):
            known = np.array([user, item]) >= 0
            starts = np.array([sizes.items + sizes.tags + user, item], np.int32)[known]
            weights = np.array([sizes.users, sizes.items], float)[known]
            nodes, scores = scorer.ranks(Amounts(starts, weights / max(weights.sum(), 1)))
            tags = np.flatnonzero((nodes >= sizes.items) & (nodes < sizes.items + sizes.tags))
            lists.put(
                np.array([pair]), top_of(nodes[None, tags] - sizes.items, scores[None, tags], n, tag_precedence(tensor))
            )
        return lists
