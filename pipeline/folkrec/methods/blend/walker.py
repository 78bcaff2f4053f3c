"""A group of users in the graph: all that sources, signals and traits know of them."""

import numpy as np

from folkrec.core.columns import Columns, side_by_side
from folkrec.core.csr import Csr
from folkrec.core.lazy import lazy
from folkrec.core.profiles import Profiles
from folkrec.kernels.blend import count_carriers
from folkrec.kernels.products import times_dense, top_products
from folkrec.kernels.top import strongest
from folkrec.methods.blend.graph import Graph, on_head, unit_rows

NEIGHBOURS, CLOSEST_NEIGHBOURS = 100, 30
NOISE = 1e-5  # of a spectral value, for a user's vector of length one
COVERAGE_DISCOUNT = 0.7  # one item with a tag says little
HABITS = ("log posts", "mainstream")


class Walker:
    def __init__(self, graph: Graph, profiles: Profiles, precedence: np.ndarray) -> None:
        self.graph, self.profiles, self.posts, self.precedence = graph, profiles, profiles.posts, precedence

    @lazy
    def habits(self) -> Columns:
        """Each user's log posts, and the mean log posts of their items."""
        posts, lengths = self.posts, self.posts.lengths()
        mainstream = posts.with_values(np.log1p(self.graph.item_posts[posts.indices])).sums() / np.maximum(lengths, 1)
        return Columns(HABITS, side_by_side(HABITS, {"log posts": np.log1p(lengths), "mainstream": mainstream}))

    @lazy
    def neighbours(self) -> Csr:
        """User × user: where a walk through the user's items arrives most."""
        item_users, n_users = self.graph.item_users.covering(self.posts.indices), self.graph.user_items.n_rows
        return top_products(self.posts, item_users, n_users, NEIGHBOURS, excluded=self.profiles.themselves()).as_csr()

    @lazy
    def closest_neighbours(self) -> Csr:
        closest = strongest(self.neighbours, CLOSEST_NEIGHBOURS)
        return closest.with_values(closest.values**2)

    @lazy
    def own_tags(self) -> Csr:
        """User × tag: the log uses of the tags that each user gave, at length one."""
        uses = self.profiles.user_tags
        return uses.with_values(np.log1p(uses.values)).unit()

    @lazy
    def own_tag_rarity(self) -> np.ndarray:
        """For each entry of `own_tags`, the tag's assignments to the power of -¼."""
        return np.maximum(self.graph.tag_traits.column("assignments")[self.own_tags.indices], 1) ** -0.25

    @lazy
    def carried_tags(self) -> Csr:
        """User × tag: how many of each user's items carry the tag."""
        item_tags, n_tags = self.graph.item_tags.covering(self.posts.indices), self.graph.tag_items.n_rows
        room = int(item_tags.lengths_of(self.posts.indices).sum())
        result = Csr.with_room(self.posts.n_rows, min(room, self.posts.n_rows * n_tags) + 1)
        count_carriers(self.posts, item_tags, n_tags, result)
        return result.trimmed()

    @lazy
    def carried_tag_traits(self) -> Columns:
        """For each entry of `carried_tags`."""
        return self.graph.tag_traits.take(self.carried_tags.indices)

    @lazy
    def coverage(self) -> np.ndarray:
        """For each entry of `carried_tags`, how much of the tag's items the user already has."""
        return (self.carried_tags.values - COVERAGE_DISCOUNT) / (self.carried_tag_traits.column("items") + 1)

    @lazy
    def head_posts(self) -> Csr:
        """User × head item, scaled as the rows were that the basis is fitted to."""
        return on_head(self.posts, self.graph.item_posts, self.graph.head_places)

    @lazy
    def filtered(self) -> np.ndarray:
        """Each user's posts in the spectral basis."""
        return times_dense(self.head_posts, self.graph.basis)

    @lazy
    def noise_floors(self) -> np.ndarray:
        """The spectral value below which each user's are rounding."""
        return NOISE * np.linalg.norm(self.filtered, axis=1) + np.float32(1e-30)

    @lazy
    def centres(self) -> np.ndarray:
        """The direction of the mean of each user's items, in the spectral basis."""
        return unit_rows(times_dense(self.head_posts.ones(), self.graph.unit_basis))
