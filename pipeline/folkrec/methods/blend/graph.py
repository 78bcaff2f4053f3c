"""The weighted graph that blend's signals walk, and its spectral basis.

Every row is capped and the basis covers only the most posted items, so that a user costs about the same in a
tensor of any size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple, Self

import numpy as np

from folkrec.core.columns import Columns
from folkrec.core.csr import Csr, power
from folkrec.core.indexing import falling_order
from folkrec.core.sizes import Sizes
from folkrec.methods.popular import best_first
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec, matrix_specs

USER_ITEMS, ITEM_USERS, ITEM_TAGS, TAG_ITEMS = 500, 50, 64, 200  # the longest rows
# A step through a user or item is divided by its degree to this power, and so is a step that ends at an item.
USER_EXPONENT, ITEM_EXPONENT, POPULARITY_PENALTY = 0.6, 0.6, 0.25
COMPONENTS = 128
SPECTRAL_EXPONENT = 0.3
HEAD_ITEMS, HEAD_SHARE = (4096, 16384), 1 / 64  # the head is this share of the items, within these bounds

ITEM_TRAITS = ("posts", "user activity", "tags", "assignments", "tag popularity", "tag scale")
TAG_TRAITS = ("assignments", "items", "idf", "log users")
TAG_UNPOSTED_ITEMS = 2000  # longer than `TAG_ITEMS`, since a catalogue's tags are few and broad
RECENT_ITEMS = 50  # the longest row of a user's latest posts
HALF_LIVES = (0.001, 0.005, 0.02, 0.08)  # of the trends, as shares of all posts
ITEM_TIMES = (*(f"trend {half_life}" for half_life in HALF_LIVES), "first age", "last age")
ARRAYS = {
    **matrix_specs("blend/recent_items", "user", "item", "the weight with which a walk goes on to a recent post"),
    **matrix_specs("blend/catalogue", "item", "tag", "one, for a tag that the item has from the catalogue"),
    **matrix_specs("blend/unposted_items", "tag", "item", "one, for an item that has the tag and no post"),
    "blend/item_times": Spec("item item_time", "float32", "the item's trends and ages", ITEM_TIMES),
    **matrix_specs("blend/user_items", "user", "item", "the weight with which a walk goes on to the item"),
    **matrix_specs("blend/item_users", "item", "user", "the weight with which a walk goes on to the user"),
    **matrix_specs("blend/item_tags", "item", "tag", "users who gave the item the tag"),
    **matrix_specs("blend/tag_items", "tag", "item", "the weight with which a walk goes on to the item"),
    "blend/item_traits": Spec("item item_trait", "float32", "what the ranker knows of each item", ITEM_TRAITS),
    "blend/tag_traits": Spec("tag tag_trait", "float32", "what the signals know of each tag", TAG_TRAITS),
    "blend/head": Spec("head_item", "int32", "the most posted items, ascending, on which the basis is fitted"),
    "blend/basis": Spec("head_item component", "float32", "right singular vectors, scaled by the filter's root"),
}


class Given(Flag):
    """What the data has beside posts and their tags, or what a source, signal or trait needs it to have."""

    NOTHING = 0
    TIMES = auto()
    CATALOGUE = auto()


class Traits(NamedTuple):
    """`Columns` that are still on disk."""

    names: Sequence[str]
    values: Chunked

    def whole(self) -> Columns:
        return Columns(tuple(self.names), self.values.whole())


@dataclass(frozen=True)
class GraphFiles:
    """A graph in a store, or in the pieces of the stage that is building it."""

    user_items: Matrix
    item_users: Matrix
    item_tags: Matrix
    tag_items: Matrix
    item_traits: Traits
    tag_traits: Traits
    head: Chunked
    basis: Chunked
    # Only where there are times:
    recent_items: Matrix | None = None
    item_times: Traits | None = None
    # Only where there is a catalogue:
    catalogue: Matrix | None = None
    unposted_items: Matrix | None = None

    @classmethod
    def stored(cls, snapshot: Snapshot) -> Self:
        def traits(path: str) -> Traits:
            return Traits(snapshot.array(path).columns, snapshot.array(path))

        timed, has_catalogue = snapshot.holds("blend/item_times"), snapshot.holds("blend/unposted_items/indptr")
        return cls(
            user_items=snapshot.matrix("blend/user_items"),
            item_users=snapshot.matrix("blend/item_users"),
            item_tags=snapshot.matrix("blend/item_tags"),
            tag_items=snapshot.matrix("blend/tag_items"),
            item_traits=traits("blend/item_traits"),
            tag_traits=traits("blend/tag_traits"),
            head=snapshot.array("blend/head"),
            basis=snapshot.array("blend/basis"),
            recent_items=snapshot.matrix("blend/recent_items") if timed else None,
            item_times=traits("blend/item_times") if timed else None,
            catalogue=snapshot.matrix("blend/catalogue") if has_catalogue else None,
            unposted_items=snapshot.matrix("blend/unposted_items") if has_catalogue else None,
        )

    @property
    def given(self) -> Given:
        times = Given.NOTHING if self.item_times is None else Given.TIMES
        return times if self.unposted_items is None else times | Given.CATALOGUE

    def all_item_traits(self) -> Columns:
        traits = self.item_traits.whole()
        if self.item_times is None:
            return traits
        return Columns(
            (*traits.names, *self.item_times.names), np.hstack([traits.values, self.item_times.values.read()])
        )

    def contents(self) -> dict[str, Chunked | Matrix]:
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return {f"blend/{name}": part.values if isinstance(part, Traits) else part for name, part in parts.items()}


class Graph:
    """Ready to walk: the vectors are in memory, and the matrices are read as walks reach their rows."""

    def __init__(self, files: GraphFiles) -> None:
        self.user_items, self.item_users = files.user_items, files.item_users
        self.item_tags, self.tag_items = files.item_tags, files.tag_items
        self.recent_items, self.given = files.recent_items, files.given
        if files.catalogue and files.unposted_items:
            self.catalogue, self.unposted_items = files.catalogue, files.unposted_items
            self.catalogue_shares = np.bincount(files.catalogue.indices.read()) / files.catalogue.n_rows  # by tag
        self.item_traits, self.tag_traits = files.all_item_traits(), files.tag_traits.whole()
        self.item_posts = self.item_traits.column("posts")
        self.n_unposted = int(np.count_nonzero(self.item_posts == 0))
        self.head, self.basis = files.head.whole(), files.basis.whole()
        self.head_places = head_places(self.head, len(self.item_posts))
        self.scaled_basis = self.basis * power(self.item_posts[self.head], SPECTRAL_EXPONENT)[:, None]
        self.unit_basis = unit_rows(self.basis)
        self._by_trend: dict[float, np.ndarray] = {}

    def by_trend(self, half_life: float) -> np.ndarray:
        """The items that have any post, most trending first."""
        if half_life not in self._by_trend:
            by_posts = falling_order(self.item_posts.copy())[: np.count_nonzero(self.item_posts)]
            self._by_trend[half_life] = best_first(self.item_traits.column(f"trend {half_life}"), by_posts)
        return self._by_trend[half_life]


def head_size(sizes: Sizes) -> int:
    return min(sizes.items, int(np.clip(sizes.items * HEAD_SHARE, *HEAD_ITEMS)))


def head_places(head: np.ndarray, n_items: int) -> np.ndarray:
    """Each item's place in the head, or -1. The entry past the last keeps -1 as it is."""
    places = np.full(n_items + 1, -1, np.int32)
    places[head] = np.arange(len(head))
    return places


def on_head(posts: Csr, item_posts: np.ndarray, places: np.ndarray) -> Csr:
    """Users' rows of the matrix that the basis is fitted to, given the `head_places`."""
    own_places = places[posts.indices]
    inside = own_places >= 0
    rows = posts._replace(indices=own_places).where(inside)
    return rows.with_values(rows.values * power(item_posts[posts.indices[inside]], -SPECTRAL_EXPONENT)).scaled(
        power(posts.lengths(), -SPECTRAL_EXPONENT)
    )


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows * power(np.linalg.norm(rows, axis=1, keepdims=True), -1)
