"""`itemknn` and `rp3beta`: each of a user's items votes for its nearest others.

Both weigh a pair of items as Σ over their common users of the user's weight, over (row norm · column norm + shrink).
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import spans
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.kernels.neighbours import nearest
from folkrec.kernels.products import row_product, submatrix, top_products
from folkrec.methods import recency
from folkrec.methods.base import Amounts, Method, Reason, Scorer
from folkrec.methods.recency import Recency, RecencySettings
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Matrix
from folkrec.store.joined import joined_matrix
from folkrec.store.pieces import bulk_matrix
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Specs, matrix_specs
from folkrec.tensor.stored import Tensor, block_bytes

_TASK_ENTRIES = 1 << 21  # of neighbours that one task finds
_GATHERED_ENTRIES = 1 << 21  # that one product reads, unless a single user has more


class NeighbourSettings(RecencySettings):
    neighbours: int = Field(100, ge=1, le=100_000)


class ItemKnnSettings(NeighbourSettings):
    section = "itemknn"

    shrink: float = Field(10.0, ge=0, le=1e6)


class Rp3BetaSettings(NeighbourSettings):
    section = "rp3beta"

    alpha: float = Field(0.6, ge=0, le=2)
    beta: float = Field(0.3, ge=0, le=2)


S = TypeVar("S", bound=NeighbourSettings)


class Likeness(NamedTuple):
    """A weight or a norm is the posts of its user or item to one of these powers."""

    user: float
    row: float
    column: float
    shrink: float = 0.0


class NeighbourScorer(Scorer):
    def __init__(self, snapshot: Snapshot, name: str, options: NeighbourSettings) -> None:
        super().__init__(snapshot)
        self.neighbours, self.width = snapshot.matrix(f"{name}/neighbours"), options.neighbours
        self.recency = Recency(snapshot, name, options.half_life)

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        posts, lists = self.recency.posts(profiles), Ranking.empty(len(profiles), n)
        groups = posts.indptr[:-1] * self.width // _GATHERED_ENTRIES
        for rows in np.split(np.arange(len(profiles)), np.flatnonzero(np.diff(groups)) + 1):
            some = posts.select(rows)
            found = top_products(
                some,
                self.neighbours.covering(some.indices),
                self.tensor.sizes.items,
                n,
                excluded=profiles.seen.select(rows),
                allowed=allowed,
                precedence=self.tensor.precedence,
                scale=self.recency.of_items,
            )
            lists.put(rows, found)
        return lists

    def scores(self, profiles: Profiles) -> Iterator[np.ndarray]:
        posts = self.recency.posts(profiles)
        for row in range(len(profiles)):
            scores = row_product(posts, row, self.neighbours.covering(posts.row(row)[0]), self.tensor.sizes.items)
            yield np.where(scores > 0, scores * self.recency.of_items, np.nan)


class _Voting(Method[S, NeighbourScorer]):
    scores_all_items = True

    @abstractmethod
    def likeness(self) -> Likeness: ...

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        settings = recency.timeless_settings(self.options)
        model = self.stage(self._build, self._building_cost, tensor, transposes, settings=settings)
        return (model, *recency.stages(self, tensor))

    def cost(self, sizes: Sizes) -> Cost:
        gathered = min(_GATHERED_ENTRIES + sizes.largest_user * self.options.neighbours, self._entries(sizes))
        return Cost(
            task={"a sum for each item": 32 * sizes.items, "the neighbours of some users' items": 40 * gathered},
            resident={"recency": 4 * sizes.items},
            reusable={"neighbours, whole": 3 * 8 * (self._entries(sizes) + sizes.items)},
            seconds={"voting": 4e-9 * sizes.posts * self.options.neighbours},
        )

    def load(self, snapshot: Snapshot) -> NeighbourScorer:
        return NeighbourScorer(snapshot, self.name, self.options)

    def explain(self, scorer: NeighbourScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        posts = scorer.recency.posts(profile)
        votes = submatrix(scorer.neighbours.covering(posts.indices), posts.indices, items, scorer.tensor.sizes.items)
        votes = votes.T * posts.values * scorer.recency.of_items[items, None]
        return [[Reason("neighbours", float(own.sum()), Amounts(posts.indices, own))] for own in votes]

    def _entries(self, sizes: Sizes) -> int:
        return sizes.items * min(self.options.neighbours, sizes.items)

    def _building_cost(self, sizes: Sizes) -> Cost:
        size = {"neighbours": 8 * (self._entries(sizes) + sizes.items)}
        return Cost(
            task={
                "a tile": block_bytes(sizes, 30),
                "its users' posts": 32 * sizes.posts + 24 * sizes.users,
                "its neighbours": 32 * min(_TASK_ENTRIES, self._entries(sizes)),
                "a sum and a norm for each item": 32 * sizes.items,
            },
            resident={"items by popularity": 16 * sizes.items},
            reusable={"posts, whole": 3 * 8 * (sizes.posts + sizes.users)},
            stored=size,
            scratch=size,
            seconds={"pairs": 1e-8 * sizes.posts**2 / sizes.users, "choosing": 2e-8 * self._entries(sizes)},
        )

    def _build(self, job: Job) -> Facts:
        tensor = Tensor.of(job.snapshot)
        width = min(self.options.neighbours, tensor.sizes.items)
        tiles = [
            (first + start, first + stop)
            for first, last in tensor.transposes.item_users.tiles()
            for start, stop in spans(last - first, max(_TASK_ENTRIES // width, 1))
        ]
        parts = job.map("neighbours", partial(_neighbours, tensor, self.likeness(), width), tiles)
        job.publish({f"{self.name}/neighbours": joined_matrix(parts)})
        return {}


def _arrays(name: str) -> Specs:
    return matrix_specs(f"{name}/neighbours", "item", "item", "what a post of the row's item adds to its score")


class ItemKnn(_Voting[ItemKnnSettings]):
    """The cosine on users (Deshpande and Karypis 2004), shrunk."""

    name = "itemknn"
    section = ItemKnnSettings
    arrays = _arrays(name)

    def likeness(self) -> Likeness:
        return Likeness(user=0, row=0.5, column=0.5, shrink=self.options.shrink)


class Rp3Beta(_Voting[Rp3BetaSettings]):
    """A walk of three steps, with a penalty on popularity (Paudel, Christoffel, Newell and Bernstein 2016)."""

    name = "rp3beta"
    section = Rp3BetaSettings
    arrays = _arrays(name)

    def likeness(self) -> Likeness:
        return Likeness(user=-self.options.alpha, row=self.options.alpha, column=self.options.beta)


def _neighbours(tensor: Tensor, likeness: Likeness, width: int, tile: tuple[int, int]) -> Matrix:
    users, item_posts = tensor.transposes.item_users.slice(*tile), tensor.counts("item_posts")
    found = Csr.with_room(users.n_rows, users.n_rows * width)
    nearest(
        users.with_values(power(tensor.posts.lengths(), likeness.user)[users.indices]),
        tensor.posts.covering(users.indices),
        tile[0],
        power(item_posts[slice(*tile)], likeness.row),
        power(item_posts, likeness.column),
        np.float32(likeness.shrink),
        width,
        tensor.precedence,
        tensor.by_popularity,
        found,
    )
    return bulk_matrix(found.trimmed())
