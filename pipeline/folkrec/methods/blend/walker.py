"""A group of users in the graph: all that sources, signals and traits know of them."""

import numpy as np

from folkrec.core import scratch
from folkrec.core.columns import Columns, side_by_side
from folkrec.core.csr import Csr
from folkrec.core.indexing import pair_keys
from folkrec.core.lazy import lazy
from folkrec.core.profiles import Profiles
from folkrec.kernels.blend import count_carriers, strongest_products
from folkrec.kernels.products import times_dense
from folkrec.kernels.top import strongest
from folkrec.methods.blend.graph import Given, Graph, on_head, unit_rows
from folkrec.store.chunked import Matrix

NEIGHBOURS, CLOSEST_NEIGHBOURS = 100, 30
NOISE = 1e-5  # of a spectral value, for a user's vector of length one
COVERAGE_DISCOUNT = 0.7  # one item with a tag says little
RECENT_POSTS = 20  # that make up a user's recent taste
_RECENCY_POSTS = 5  # with so many of the user's own posts after it, a post weighs half
_SHRINKAGE_POSTS = 5  # with so few, a user's taste counts as half the usual one
NEW_AGE = 0.05  # an item is new for about this share of all posts


class Walker:
    def __init__(self, graph: Graph, profiles: Profiles, precedence: np.ndarray, posts: Csr | None = None) -> None:
        self.graph, self.profiles, self.precedence = graph, profiles, precedence
        self._weights = posts  # only a view of the latest posts has its own
        self.posts = profiles.weighted_posts if posts is None else posts

    def view(self, *, recent: bool) -> "Walker":
        """That of the latest posts alone, or this one."""
        return self._recent if recent and self._weights is None else self

    @lazy
    def _recent(self) -> "Walker":
        """The same users with only their latest posts, of which the later weigh more."""
        ages = self.profiles.ages
        keys = pair_keys(ages.rows(), ages.values.view(np.int32))  # such floats are ordered as their bits are
        order, later_posts = np.argsort(keys, kind="stable"), np.empty(len(keys))
        firsts = np.repeat(ages.indptr[:-1], ages.lengths())
        later_posts[order] = np.searchsorted(keys[order], keys[order]) - firsts
        kept = np.zeros(len(keys), bool)
        kept[order] = np.arange(len(keys)) - firsts < RECENT_POSTS
        posts = self.posts.with_values(self.posts.values / (1 + later_posts / _RECENCY_POSTS)).where(kept)
        return Walker(self.graph, self.profiles.where(kept), self.precedence, posts)

    @lazy
    def habits(self) -> Columns:
        """What sort of user each is."""
        posts = self.posts
        found = {
            "log posts": np.log1p(posts.lengths()),
            "mainstream": _mean(posts, np.log1p(self.graph.item_posts[posts.indices])),
        }
        if Given.CATALOGUE in self.graph.given:
            found["pioneering"] = _mean(posts, 1 / np.maximum(self.graph.item_posts[posts.indices], 1))
        if Given.TIMES in self.graph.given:
            ages, idle = self.profiles.ages, np.ones(posts.n_rows, np.float32)
            idle[posts.lengths() > 0] = np.minimum.reduceat(ages.values, ages.indptr[:-1][posts.lengths() > 0])
            item_ages = self.graph.item_traits.column("first age")[posts.indices] - ages.values  # when they were taken
            found |= {
                "idle": idle,
                "taste for the new": _mean(posts, np.exp(-np.maximum(item_ages, 0) / NEW_AGE) * (ages.values < 1)),
            }
        return Columns(tuple(found), side_by_side(tuple(found), found))

    @lazy
    def neighbours(self) -> Csr:
        """User × user: where a walk through the user's items arrives most."""
        item_users, n_users = self.graph.item_users.covering(self.posts.indices), self.graph.user_items.n_rows
        return strongest_products(self.posts, item_users, n_users, NEIGHBOURS, self.profiles.themselves())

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
        return self._carried(self.graph.item_tags)

    @lazy
    def favoured_tags(self) -> Csr:
        """User × tag: the log of how much more often a user's items have it from the catalogue than all items do."""
        tags = self._carried(self.graph.catalogue)
        usual = self.graph.catalogue_shares[tags.indices]
        own = (tags.values + _SHRINKAGE_POSTS * usual) / (self.posts.lengths()[tags.rows()] + _SHRINKAGE_POSTS)
        return tags.with_values(np.log(own / usual)).where(own > usual)

    def _carried(self, matrix: Matrix) -> Csr:
        item_tags, n_tags = matrix.covering(self.posts.indices), self.graph.tag_items.n_rows
        room = int(item_tags.lengths_of(self.posts.indices).sum())
        result = Csr.with_room(self.posts.n_rows, min(room, self.posts.n_rows * n_tags) + 1)
        count_carriers(self.posts, item_tags, scratch.zeros(n_tags, np.float32), result)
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


def _mean(posts: Csr, values: np.ndarray) -> np.ndarray:
    return posts.with_values(values).sums() / np.maximum(posts.lengths(), 1)
