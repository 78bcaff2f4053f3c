"""The two methods: what they store, what that costs, and their reasons."""

from abc import abstractmethod
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from folkrec.core.csr import power
from folkrec.core.indexing import falling_order, pair_keys, places_in
from folkrec.core.profiles import Profiles
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.kernels.diffusion import LANES
from folkrec.methods.base import Amounts, Method, Reason
from folkrec.methods.diffusion import scorer as scoring
from folkrec.methods.diffusion.scorer import DiffusionScorer
from folkrec.methods.diffusion.weights import Weighting, idf_by_users
from folkrec.runtime.budget import Cost
from folkrec.runtime.graph import later
from folkrec.runtime.shuffle import Entries, regrouped_matrix
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Matrix
from folkrec.store.joined import joined_matrix
from folkrec.store.pieces import Bulk, bulk_matrix
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec, Specs, matrix_specs
from folkrec.tensor.stored import Block, Tensor, block_bytes

S = TypeVar("S", bound=Section)


class DiffusionSettings(Section):
    section = "diffusion"

    epsilon: float = Field(0.06, ge=0, le=1e6)
    normalize: bool = True


def _arrays(name: str) -> Specs:
    share = "the share of the user's resource that goes to the item"
    return {
        **matrix_specs(f"{name}/shares", "user", "item", share),
        **matrix_specs(f"{name}/inflows", "position", "user", share),
        f"{name}/inflow_item": Spec("position", "int32", "the item in each row of inflows, heaviest first"),
        f"{name}/inflow_total": Spec("position", "float32", "the sum of each row of inflows"),
        f"{name}/inflow_reach": Spec("item", "float32", "the posts of all the item's users together"),
    }


class _Spreading(Method[S, DiffusionScorer]):
    scores_all_items = True

    @abstractmethod
    def weighting(self) -> Weighting: ...

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (self.stage(self._build, _graph_cost, tensor, transposes),)

    def cost(self, sizes: Sizes) -> Cost:
        by_panel = sizes.users * (2e-9 * sizes.users + 1e-10 * sizes.posts) + 3e-9 * sizes.co_posts
        by_product = 6e-9 * sizes.co_posts * sizes.posts / sizes.users
        return Cost(
            task={
                "a panel": 4 * (LANES + 4) * sizes.users,
                "a sum for each item": 24 * sizes.items,
                "a sparse product": 16 * min(scoring.ITEM_ENTRIES_AT_ONCE, sizes.co_posts),
            },
            resident={"items' inflows": 32 * sizes.items, "idf": 8 * sizes.tags},
            reusable={"the graph in each order": 32 * sizes.posts + 32 * sizes.items},
            seconds={"spreading": min(by_panel, by_product), "weighting": 1e-7 * sizes.posts},
        )

    def load(self, snapshot: Snapshot) -> DiffusionScorer:
        return DiffusionScorer(snapshot, self.name, self.weighting())

    def explain(self, scorer: DiffusionScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        amounts, found = scorer.amounts(profile), []
        receivers = scorer.item_users.select(amounts.indices)
        for item in items:
            givers = scorer.item_users.select(np.array([item])).indices
            shares, to_item = scorer.shares.select(givers), np.zeros(scorer.tensor.sizes.users)
            to_item[givers] = shares.values[shares.indices == item]
            by_post = amounts.values * receivers.with_values(to_item[receivers.indices]).sums()
            causes = Amounts(amounts.indices, by_post), self._by_tag(scorer.tensor, profile, by_post)
            found.append([Reason("diffusion", float(by_post.sum()), *causes)])
        return found

    def _by_tag(self, tensor: Tensor, profile: Profiles, by_post: np.ndarray) -> Amounts:
        return Amounts()

    def _build(self, job: Job) -> Facts:
        """Store the shares by user, and again by item with the heaviest items first."""
        tensor = Tensor.of(job.snapshot)
        parts = job.start("weights", _block_shares, self.weighting(), tensor, each=tensor.blocks())
        shares, n_items = later(joined_matrix, parts), tensor.sizes.items
        order = job.start_one("order items", _heaviest_first, n_items, shares)
        entries, tiles = (_by_position, shares, order.attribute("position")), tensor.posts.tiles()
        contents = {
            "shares": shares,
            "inflows": regrouped_matrix(job, "inflows", *entries, each=tiles, n_rows=n_items),
            **{f"inflow_{name}": order.attribute(name) for name in ("item", "total", "reach")},
        }
        job.publish({f"{self.name}/{name}": content for name, content in contents.items()})
        return {}


class Probs(_Spreading[Section]):
    name = "probs"
    arrays = _arrays(name)

    def weighting(self) -> Weighting:
        return Weighting()


class Diffusion(_Spreading[DiffusionSettings]):
    name = "diffusion"
    section = DiffusionSettings
    arrays = _arrays(name)

    def weighting(self) -> Weighting:
        return Weighting(self.options.epsilon, self.options.normalize)

    def _by_tag(self, tensor: Tensor, profile: Profiles, by_post: np.ndarray) -> Amounts:
        """A post's part goes to its tags as its weight comes from them."""
        tags, places = np.unique(profile.tags, return_inverse=True)
        per_use = np.bincount(places) * idf_by_users(tensor)[tags] / max(len(places), 1)
        per_weight = profile.per_assignment(by_post * power(self.weighting().weights(tensor, profile).values, -1))
        return Amounts(tags, per_use * np.bincount(places, per_weight))


class _ItemOrder(NamedTuple):
    item: Bulk  # at each position
    total: Bulk  # at each position
    position: Bulk  # of each item
    reach: Bulk  # of each item


def _graph_cost(sizes: Sizes) -> Cost:
    stored = {"shares, twice": 16 * sizes.posts, "items": 20 * sizes.items}
    return Cost(
        task={"a block, sorted": block_bytes(sizes, 90), "items' totals": 56 * sizes.items},
        resident={"positions": 4 * sizes.items, "idf": 20 * sizes.tags},
        stored=stored,
        scratch={**stored, "runs": 12 * sizes.posts},
        seconds={"start": 0.1, "sorting": 4.5e-7 * sizes.posts},
    )


def _block_shares(weighting: Weighting, tensor: Tensor, block: Block) -> Matrix:
    return bulk_matrix(weighting.shares(tensor, tensor.block(block)))


def _heaviest_first(n_items: int, shares: Matrix) -> _ItemOrder:
    total, reach = np.zeros((2, n_items))
    for tile in shares.tiles():
        rows = shares.slice(*tile)
        total += np.bincount(rows.indices, rows.values, n_items)
        reach += np.bincount(rows.indices, np.repeat(rows.lengths(), rows.lengths()), n_items)
    total = total.astype(np.float32)
    items = falling_order(total)
    return _ItemOrder(Bulk(items), Bulk(total[items]), Bulk(places_in(items)), Bulk(reach.astype(np.float32)))


def _by_position(shares: Matrix, position: Bulk, tile: tuple[int, int]) -> Entries:
    rows = shares.slice(*tile)
    return pair_keys(position.whole()[rows.indices], rows.rows() + np.int32(tile[0])), rows.values
