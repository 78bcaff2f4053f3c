"""Tag-weighted diffusion (Wu and Zhang 2010), and its unweighted baseline, ProbS (Zhou et al. 2007).

The scores are R = W · diag(1 / item posts) · Aᵀ · S, where the shares S are W with each row scaled to sum to one.
Lists are exact. A user who reaches few others goes through sparse products, and the rest through dense panels.
"""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from pydantic import Field

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import falling_order, pair_keys, places_in
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.kernels import diffusion as kernels
from folkrec.kernels.diffusion import LANES
from folkrec.kernels.products import compacted, product, row_product, top_products
from folkrec.methods.base import Method, Signal, by_index
from folkrec.methods.panels import Panels
from folkrec.runtime.budget import Cost
from folkrec.runtime.shuffle import Entries, regrouped_matrix
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.cache import CACHE
from folkrec.store.chunked import Matrix
from folkrec.store.scratch import Joined, Output, joined_matrix
from folkrec.tensor.stored import Block, Tensor, block_bytes

S = TypeVar("S", bound=Section)
_ITEM_ENTRIES_AT_ONCE = 1 << 23


class DiffusionSettings(Section):
    section = "diffusion"

    epsilon: float = Field(0.06, ge=0, le=1e6)
    normalize: bool = True


class _Spreading(Method[S]):
    scores_all_items = True

    def weights(self, tensor: Tensor, profiles: Profiles) -> Csr:
        """These users' rows of W."""
        return profiles.posts.with_values(np.ones(len(profiles.posts.indices)))

    def shares(self, weights: Csr) -> Csr:
        return weights.scaled(power(weights.sums(), -1))

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (Stage(self.name, self._build, _graph_cost, (tensor, transposes), self.settings()),)

    def cost(self, sizes: Sizes) -> Cost:
        by_panel = sizes.users * (2e-9 * sizes.users + 1e-10 * sizes.posts) + 3e-9 * sizes.co_posts
        by_product = 6e-9 * sizes.co_posts * sizes.posts / sizes.users
        return Cost(
            task_bytes=4 * (LANES + 4) * sizes.users
            + 24 * sizes.items
            + 16 * min(_ITEM_ENTRIES_AT_ONCE, sizes.co_posts),
            resident_bytes=32 * sizes.items + 8 * sizes.tags,
            reusable_bytes=32 * sizes.posts + 32 * sizes.items,
            core_seconds=min(by_panel, by_product) + 1e-7 * sizes.posts,
        )

    def top(self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        sizes, amounts = tensor.sizes, self._amounts(tensor, profiles)
        reach = tensor.store.array(f"{self.name}/inflow_reach").whole()[amounts.indices]
        sharers = 1 + tensor.counts("item_posts")[amounts.indices] * (1024 / sizes.users)
        routes = (  # what each way costs each user, in steps of a sparse product
            amounts.with_values(reach).sums(),
            amounts.with_values(np.minimum(reach, sizes.items) + reach / sharers).sums(),
            np.full(len(profiles), 1.2 * sizes.users + sizes.posts / 32),
        )
        by_users, by_items, dense = np.argmin(routes, axis=0) == np.arange(3)[:, None]
        lists = Ranking.empty(len(profiles), n)
        for chosen, through in ((by_users, self._through_users), (by_items, self._through_items)):
            for rows in self._product_groups(tensor, amounts, np.flatnonzero(chosen)):
                left, right = through(tensor, amounts.select(rows))
                seen, precedence = profiles.seen.select(rows), tensor.precedence()
                lists.put(
                    rows,
                    top_products(left, right, sizes.items, n, excluded=seen, allowed=allowed, precedence=precedence),
                )
        rows, panels = np.flatnonzero(dense), Panels(tensor, self.name, n, allowed)
        for start in range(0, len(rows), LANES):
            lanes = rows[start : start + LANES]
            lists.put(lanes, panels.top(amounts.select(lanes), profiles.users[lanes], profiles.seen.select(lanes)))
        return lists

    def scores(self, tensor: Tensor, profiles: Profiles) -> Iterator[np.ndarray]:
        sizes, amounts = tensor.sizes, self._amounts(tensor, profiles)
        item_users, shares = (tensor.transposes.item_users.covering(amounts.indices), self._matrix(tensor, "shares"))
        for row in range(len(profiles)):
            received = product(amounts.select(np.array([row])), item_users, sizes.users)
            scores = row_product(received, 0, shares.covering(received.indices), sizes.items)
            yield np.where(scores > 0, scores, np.nan)

    def explain(self, tensor: Tensor, profile: Profiles, item: int) -> list[Signal]:
        amounts = self._amounts(tensor, profile)
        shares = self._matrix(tensor, "shares").select(
            givers := tensor.transposes.item_users.select(np.array([item])).indices
        )
        to_item = np.zeros(tensor.sizes.users)
        to_item[givers[shares.rows()[shares.indices == item]]] = shares.values[shares.indices == item]
        own = tensor.transposes.item_users.select(amounts.indices)
        parts = amounts.values * own.with_values(to_item[own.indices]).sums()
        return [
            Signal(
                "diffusion",
                float(parts.sum()),
                by_index(amounts.indices, parts),
                self._tag_parts(tensor, profile, parts),
            )
        ]

    def _tag_parts(self, tensor: Tensor, profile: Profiles, by_post: np.ndarray) -> dict[int, float]:
        return {}

    def _matrix(self, tensor: Tensor, name: str) -> Matrix:
        return tensor.store.matrix(f"{self.name}/{name}")

    def _amounts(self, tensor: Tensor, profiles: Profiles) -> Csr:
        """What each post sends to every user of its item (Eq. 4)."""
        weights = self.weights(tensor, profiles)
        return weights.with_values(weights.values / tensor.counts("item_posts")[weights.indices])

    def _product_groups(self, tensor: Tensor, amounts: Csr, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Groups of users for whose items the rows of Aᵀ·S fit in a bounded space."""
        items, _ = compacted(amounts.select(rows).indices, tensor.sizes.items)
        reach = tensor.store.array(f"{self.name}/inflow_reach").whole()[items]
        if len(rows) > 1 and np.minimum(reach, tensor.sizes.items).sum() > _ITEM_ENTRIES_AT_ONCE:
            for half in np.array_split(rows, 2):
                yield from self._product_groups(tensor, amounts, half)
        elif len(rows):
            yield rows

    def _through_users(self, tensor: Tensor, amounts: Csr) -> tuple[Csr, Csr]:
        """Two matrices whose product is these users' scores: what each other user receives, and S."""
        received = product(amounts, tensor.transposes.item_users.covering(amounts.indices), tensor.sizes.users)
        return received, self._matrix(tensor, "shares").covering(received.indices)

    def _through_items(self, tensor: Tensor, amounts: Csr) -> tuple[Csr, Csr]:
        """The same from the other end, for users who share items: their posts, and Aᵀ·S for just their items."""
        items, places = compacted(amounts.indices, tensor.sizes.items)
        users = tensor.transposes.item_users.select(items)
        shares = self._matrix(tensor, "shares").covering(users.indices)
        return amounts._replace(indices=places), product(users, shares, tensor.sizes.items)

    def _build(self, job: Job) -> Facts:
        """Store the shares by user, and again by item with the heaviest items first."""
        tensor = Tensor(job.store)
        shares = joined_matrix(job.map("weights", partial(self._block_shares, tensor), tensor.blocks()))
        order = job.one("order items", partial(_heaviest_first, tensor.sizes.items), shares)
        entries = partial(_by_position, shares, Joined([order], "position"))
        inflows = regrouped_matrix(job, "inflows", entries, shares.tiles(), tensor.sizes.items)
        vectors = {f"{self.name}/inflow_{name}": Joined([order], name) for name in ("item", "total", "reach")}
        job.publish({f"{self.name}/shares": shares, f"{self.name}/inflows": inflows, **vectors})
        return {}

    def _block_shares(self, tensor: Tensor, block: Block) -> Output:
        return Output(self.shares(self.weights(tensor, tensor.block(block)))._asdict())


class Probs(_Spreading[Section]):
    name = "probs"


class Diffusion(_Spreading[DiffusionSettings]):
    name = "diffusion"
    section = DiffusionSettings

    def weights(self, tensor: Tensor, profiles: Profiles) -> Csr:
        return profiles.posts.with_values(self.options.epsilon + tag_weights(tensor, profiles))

    def shares(self, weights: Csr) -> Csr:
        return super().shares(weights) if self.options.normalize else weights

    def _tag_parts(self, tensor: Tensor, profile: Profiles, by_post: np.ndarray) -> dict[int, float]:
        """A post's part goes to its tags as its weight comes from them."""
        tags, places = np.unique(profile.tags, return_inverse=True)
        per_use = np.bincount(places) * _idf(tensor)[tags] / max(len(places), 1)
        per_weight = profile.per_assignment(by_post * power(self.weights(tensor, profile).values, -1))
        return by_index(tags, per_use * np.bincount(places, per_weight))


def tag_weights(tensor: Tensor, profiles: Profiles) -> np.ndarray:
    """Eq. 1 for each post."""
    return kernels.tag_weights(profiles.posts, profiles.tags, _idf(tensor))


def _idf(tensor: Tensor) -> np.ndarray:
    tag_users = tensor.transposes.tag_users
    return CACHE.get((tag_users.indptr.key, "idf"), lambda: np.log(tensor.sizes.users / tag_users.lengths()))


def _graph_cost(sizes: Sizes) -> Cost:
    stored = 16 * sizes.posts + 20 * sizes.items
    return Cost(
        task_bytes=block_bytes(sizes, 90) + 56 * sizes.items,
        resident_bytes=4 * sizes.items + 20 * sizes.tags,
        stored_bytes=stored,
        scratch_bytes=stored + 12 * sizes.posts,
        core_seconds=0.1 + 4.5e-7 * sizes.posts,
    )


def _heaviest_first(n_items: int, shares: Matrix) -> Output:
    total, reach = np.zeros((2, n_items))
    for tile in shares.tiles():
        rows = shares.slice(*tile)
        total += np.bincount(rows.indices, rows.values, n_items)
        reach += np.bincount(rows.indices, np.repeat(rows.lengths(), rows.lengths()), n_items)
    total = total.astype(np.float32)
    items = falling_order(total)
    return Output(
        {"item": items, "position": places_in(items), "total": total[items], "reach": reach.astype(np.float32)}
    )


def _by_position(shares: Matrix, position: Joined, tile: tuple[int, int]) -> Entries:
    rows = shares.slice(*tile)
    return pair_keys(position.whole()[rows.indices], rows.rows() + np.int32(tile[0])), rows.values
