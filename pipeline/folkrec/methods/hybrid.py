"""ProbS, mixed with heat conduction (Zhou et al. 2010) and with diffusion through tags (Zhang et al. 2010).

A resource goes from a user's items to their carriers, which are users on one route and tags on the other, and back.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pydantic import Field

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import union
from folkrec.core.profiles import Profiles
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.kernels.products import product, times_dense
from folkrec.methods.base import Amounts, Method, Reason
from folkrec.methods.tiled import Tile, TiledScorer
from folkrec.runtime.budget import Cost
from folkrec.store.chunked import Matrix
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import block_bytes

_PANEL_CELLS = 1 << 24
_TILE_ITEMS = 4096  # whose scores stay in the CPU's cache


class HybridSettings(Section):
    section = "hybrid"

    heat: float = Field(0.2, ge=0, le=1)  # 1 - λ of Zhou et al.: zero is ProbS, and one is HeatS
    tags: float = Field(0.3, ge=0, le=1)  # the share of the score that goes through tags


class _Route(NamedTuple):
    name: str
    carriers: Matrix  # item × carrier, with ones
    sent: np.ndarray  # by item: the part of its resource that each of its carriers gets
    passed: np.ndarray  # by carrier: the part that each of its items gets
    kept: np.ndarray  # by item: the factor of what comes back to it

    def received(self, posts: Csr) -> Csr:
        """User × carrier: what each carrier passes on to each of its items."""
        amounts = posts.with_values(posts.values * self.sent[posts.indices])
        found = product(amounts, self.carriers.covering(posts.indices), len(self.passed))
        return found.with_values(found.values * self.passed[found.indices])

    def panel(self, posts: Csr) -> np.ndarray:
        """The same, dense and as (carriers, users)."""
        received, panel = self.received(posts), np.zeros((len(self.passed), posts.n_rows), np.float32)
        panel[received.indices, received.rows()] = received.values
        return panel


class HybridScorer(TiledScorer):
    def __init__(self, snapshot: Snapshot, options: HybridSettings) -> None:
        super().__init__(snapshot)
        sizes, transposes = self.tensor.sizes, self.tensor.transposes
        posts, tags = self.tensor.counts("item_posts"), transposes.item_tags.lengths()
        by_users = _Route(
            "through users",
            transposes.item_users,
            sent=power(posts, options.heat - 1),
            passed=power(self.tensor.posts.lengths(), -1),
            kept=power(posts, -options.heat) * np.float32(1 - options.tags),
        )
        by_tags = _Route(
            "through tags",
            transposes.item_tags.ones(),
            sent=power(tags, -1),
            passed=power(transposes.tag_items.lengths(), -1),
            kept=np.full(sizes.items, options.tags, np.float32),
        )
        self.routes = [route for route in (by_users, by_tags) if route.kept.any()]
        self.users_at_once = _users_at_once(sizes)
        borders = [np.ravel(route.carriers.tiles()) for route in self.routes]
        self.borders = union(np.arange(0, sizes.items, _TILE_ITEMS), *borders).tolist()

    def tiles(self, profiles: Profiles) -> Iterator[Tile]:
        panels = [route.panel(profiles.weighted_posts) for route in self.routes]
        for start, stop in pairwise(self.borders):
            parts = (
                times_dense(route.carriers.tile(start, stop), panel) * route.kept[start:stop, None]
                for route, panel in zip(self.routes, panels, strict=True)
            )
            yield Tile(np.arange(start, stop, dtype=np.int32), np.asarray(sum(parts)))


class Hybrid(Method[HybridSettings, HybridScorer]):
    name = "hybrid"
    section = HybridSettings
    scores_all_items = True

    def cost(self, sizes: Sizes) -> Cost:
        carriers, entries = sizes.users + sizes.tags, sizes.posts + sizes.assignments
        return Cost(
            task={
                "panels, and what fills them": 28 * _users_at_once(sizes) * carriers,
                "the carriers of some items": block_bytes(sizes, 40) + 24 * sizes.items,
            },
            resident={"each route's factors": 48 * sizes.items + 16 * carriers},
            reusable={"both routes, whole and in tiles": 32 * (entries + sizes.items)},
            seconds={"spreading": sizes.users * (3e-10 * entries + 2e-9 * (sizes.items + carriers))},
        )

    def load(self, snapshot: Snapshot) -> HybridScorer:
        return HybridScorer(snapshot, self.options)

    def explain(self, scorer: HybridScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        by_route = [_reasons(route, profile.weighted_posts, items) for route in scorer.routes]
        return [[reason for reason in own if reason.contribution] for own in zip(*by_route, strict=True)]


def _users_at_once(sizes: Sizes) -> int:
    return int(np.clip(_PANEL_CELLS // (sizes.users + sizes.tags), 8, TiledScorer.users_at_once))


def _reasons(route: _Route, posts: Csr, items: np.ndarray) -> Iterator[Reason]:
    received, own = route.panel(posts)[:, 0], route.carriers.select(posts.indices)
    for item in items:
        carriers = route.carriers.select(np.array([item])).indices
        passed = np.where(np.isin(own.indices, carriers), route.passed[own.indices], 0)
        by_post = own.with_values(passed).sums() * posts.values * route.sent[posts.indices]
        by_tag = Amounts(carriers, received[carriers]) if route.name == "through tags" else Amounts()
        yield Reason(route.name, float(by_post.sum() * route.kept[item]), Amounts(posts.indices, by_post), by_tag)
