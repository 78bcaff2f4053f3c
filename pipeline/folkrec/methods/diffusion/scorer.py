"""Exact lists. Each user takes the cheapest of three routes to them."""

from collections.abc import Iterator

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import spans
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.kernels.diffusion import LANES
from folkrec.kernels.products import compacted, product, row_product, top_products
from folkrec.methods.base import Scorer
from folkrec.methods.diffusion.panels import Panels
from folkrec.methods.diffusion.weights import Weighting
from folkrec.store.snapshot import Snapshot

ITEM_ENTRIES_AT_ONCE = 1 << 23
# What the routes cost, in steps of a sparse product.
_PANEL_STEPS_PER_USER, _PANEL_STEPS_PER_POST = 1.2, 1 / 32
_USUAL_GROUP = 1024  # users who share the work on an item


class DiffusionScorer(Scorer):
    def __init__(self, snapshot: Snapshot, name: str, weighting: Weighting) -> None:
        super().__init__(snapshot)
        self.name, self.weighting = name, weighting
        self.item_posts, self.item_users = self.tensor.counts("item_posts"), self.tensor.transposes.item_users
        self.shares = snapshot.matrix(f"{name}/shares")
        self.reach = snapshot.array(f"{name}/inflow_reach").whole()

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        amounts, lists = self.amounts(profiles), Ranking.empty(len(profiles), n)
        by_users, by_items, by_panels = self._routes(amounts)
        for taking, factors in ((by_users, self._through_users), (by_items, self._through_items)):
            for rows in self._product_groups(amounts, taking):
                found = top_products(
                    *factors(amounts.select(rows)),
                    self.tensor.sizes.items,
                    n,
                    excluded=profiles.seen.select(rows),
                    allowed=allowed,
                    precedence=self.tensor.precedence,
                )
                lists.put(rows, found)
        if len(by_panels):
            panels = Panels(self.tensor, self.name, n, allowed)
            for start, stop in spans(len(by_panels), LANES):
                rows = by_panels[start:stop]
                lists.put(rows, panels.top(amounts.select(rows), profiles.users[rows], profiles.seen.select(rows)))
        return lists

    def scores(self, profiles: Profiles) -> Iterator[np.ndarray]:
        sizes, amounts = self.tensor.sizes, self.amounts(profiles)
        item_users = self.item_users.covering(amounts.indices)
        for row in range(len(profiles)):
            received = product(amounts.select(np.array([row])), item_users, sizes.users)
            scores = row_product(received, 0, self.shares.covering(received.indices), sizes.items)
            yield np.where(scores > 0, scores, np.nan)

    def amounts(self, profiles: Profiles) -> Csr:
        """What each post sends to every user of its item (Eq. 4)."""
        weights = self.weighting.weights(self.tensor, profiles)
        return weights.with_values(weights.values / np.maximum(self.item_posts[weights.indices], 1))

    def _routes(self, amounts: Csr) -> list[np.ndarray]:
        """The users for whom it is cheapest to go through users, through items, and through a dense panel."""
        sizes, reach = self.tensor.sizes, self.reach[amounts.indices]
        sharers = 1 + self.item_posts[amounts.indices] * (_USUAL_GROUP / sizes.users)
        through_users = amounts.with_values(reach).sums()
        through_items = amounts.with_values(np.minimum(reach, sizes.items) + reach / sharers).sums()
        by_panel = np.full(amounts.n_rows, _PANEL_STEPS_PER_USER * sizes.users + _PANEL_STEPS_PER_POST * sizes.posts)
        cheapest = np.argmin([through_users, through_items, by_panel], axis=0)
        return [np.flatnonzero(cheapest == route) for route in range(3)]

    def _product_groups(self, amounts: Csr, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Groups of users for whose items the rows of Aᵀ·S fit in a bounded space."""
        if not len(rows):
            return
        n_items = self.tensor.sizes.items
        items, _ = compacted(amounts.select(rows).indices, n_items)
        if len(rows) > 1 and np.minimum(self.reach[items], n_items).sum() > ITEM_ENTRIES_AT_ONCE:
            for half in np.array_split(rows, 2):
                yield from self._product_groups(amounts, half)
        else:
            yield rows

    def _through_users(self, amounts: Csr) -> tuple[Csr, Csr]:
        """Two matrices whose product is these users' scores: what each other user receives, and S."""
        received = product(amounts, self.item_users.covering(amounts.indices), self.tensor.sizes.users)
        return received, self.shares.covering(received.indices)

    def _through_items(self, amounts: Csr) -> tuple[Csr, Csr]:
        """The same from the other end, for users who share items: their posts, and Aᵀ·S for just their items."""
        n_items = self.tensor.sizes.items
        items, places = compacted(amounts.indices, n_items)
        users = self.item_users.select(items)
        return amounts._replace(indices=places), product(users, self.shares.covering(users.indices), n_items)
