"""The weighted graph that blend's signals walk, and its spectral basis.

Every row is capped and the basis covers only the most posted items, so that a user costs about the same in a
tensor of any size.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import falling_order, pair_keys
from folkrec.core.sizes import Sizes
from folkrec.kernels.top import strongest
from folkrec.methods import tall
from folkrec.runtime.stage import Job
from folkrec.store.cache import CACHE
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.scratch import Joined, Output, Piece, joined_matrix
from folkrec.store.store import Store
from folkrec.tensor.stored import Tensor

USER_ITEMS, ITEM_USERS, ITEM_TAGS, TAG_ITEMS = 500, 50, 64, 200  # the longest rows
# A step through a user or item is divided by its degree to this power, and so is a step that ends at an item.
USER_EXPONENT, ITEM_EXPONENT, POPULARITY_PENALTY = 0.6, 0.6, 0.25
COMPONENTS = 128
SPECTRAL_EXPONENT = 0.3
TAG_WEIGHT = 0.5  # of the tag rows against the user rows, in the spectral basis
_PASSES = 4
_HALF_GAIN_AT = 20  # the singular value at which the filter passes half
ITEM_TRAITS = ("posts", "user activity", "tags", "assignments", "tag popularity", "tag scale")
TAG_TRAITS = ("assignments", "items", "idf", "log users")

Tile = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    user_items: Matrix
    item_users: Matrix
    item_tags: Matrix
    tag_items: Matrix
    item_traits: Chunked
    tag_traits: Chunked
    head: Chunked
    basis: Chunked

    @classmethod
    def stored(cls, store: Store) -> "Graph":
        parts: list[Any] = [
            (store.matrix if part.type is Matrix else store.array)(f"blend/{part.name}") for part in fields(cls)
        ]
        return cls(*parts)

    def head_places(self) -> np.ndarray:
        return _head_places(self.head, len(self.item_traits))

    def contents(self) -> dict[str, Chunked | Matrix]:
        return {f"blend/{name}": part for name, part in vars(self).items()}


@dataclass(frozen=True)
class _Counts:
    """A stored matrix of counts, less the held-out entries."""

    matrix: Matrix
    held: Chunked | None  # their sorted `pair_keys`, once for each count
    binary: bool  # posts are stored with their number of tags, and count once

    def rows(self, tile: Tile) -> Csr:
        rows = self.matrix.slice(*tile)
        rows = rows.with_values(np.ones_like(rows.values)) if self.binary else rows
        if self.held is None:
            return rows
        keys = self.held.whole()
        keys = keys[slice(*np.searchsorted(keys, np.array(tile) << 32))] - (tile[0] << 32)
        values = rows.values.copy()
        np.subtract.at(values, np.searchsorted(rows.keys(), keys), 1)
        return rows.with_values(values).where(values > 0)

    def lengths(self, tile: Tile) -> Output:
        return Output({"length": self.rows(tile).lengths().astype(np.float32)})


def head_size(sizes: Sizes) -> int:
    return min(sizes.items, int(np.clip(sizes.items // 64, 4096, 16384)))


def build(job: Job, label: str, tensor: Tensor, held: Piece | None, seed: int) -> Graph:
    """The graph of the tensor without the posts whose keys are in `held`."""
    posts, item_users, item_tags, tag_items, tag_users = (
        _Counts(matrix, Joined([held], name) if held else None, name == "user_items")
        for name, matrix in {"user_items": tensor.posts, **tensor.transposes._asdict()}.items()
    )

    def over(step: str, counts: _Counts, task: Callable[[Tile], Output]) -> list[Piece]:
        return job.map(f"{label} {step}", task, counts.matrix.tiles() or [(0, 0)])

    user_posts = Joined(over("user degrees", posts, posts.lengths), "length")
    tag_reach = Joined(over("tag degrees", tag_users, tag_users.lengths), "length")
    tags = over("tag rows", tag_items, partial(_tag_rows, tag_items, tag_reach, tensor.sizes.items))
    tag_traits = Joined(tags, "traits")
    by_tag = over("item tags", item_tags, partial(_item_tags, item_tags, tag_traits))
    by_user = over("item users", item_users, partial(_item_users, item_users, user_posts, Joined(by_tag, "traits")))
    traits, counts, size = Joined(by_user, "traits"), joined_matrix(by_tag), head_size(tensor.sizes)
    tag_block = job.one(f"{label} head", partial(_head, traits, counts, tag_traits), size)
    head = Joined([tag_block], "head")
    users = over("user rows", posts, partial(_user_rows, posts, traits))
    blocks = [tag_block, *over("spectral rows", posts, partial(_spectral_rows, posts, traits, head))]
    start = tall.random_basis(job, f"{label} start", size, min(COMPONENTS, size), [seed, 3])
    singular, values = tall.leading_vectors(
        job, f"{label} basis", blocks, start, min(COMPONENTS, size), lambda passes, _: passes == _PASSES
    )
    gains = values / (values + values[min(_HALF_GAIN_AT, len(values) // 4)] + 1e-30)
    basis = tall.combined(job, f"{label} filter", [(singular, np.diag(np.sqrt(gains)))])
    matrices = joined_matrix(users), joined_matrix(by_user), counts, joined_matrix(tags)
    return Graph(*matrices, traits, tag_traits, head, basis.rows)


def on_head(posts: Csr, item_posts: np.ndarray, places: np.ndarray) -> Csr:
    """Users' rows of the matrix that the basis is fitted to, given each post's place in the head."""
    rows = posts._replace(indices=places).with_values(item_posts[posts.indices]).where(places >= 0)
    return rows.with_values(power(rows.values, -SPECTRAL_EXPONENT)).scaled(power(posts.lengths(), -SPECTRAL_EXPONENT))


def _head_places(head: Chunked, n_items: int) -> np.ndarray:
    """Each item's place in the head, or -1. The entry past the last keeps -1 as it is."""

    def number() -> np.ndarray:
        places = np.full(n_items + 1, -1, np.int32)
        places[head.whole()] = np.arange(len(head))
        return places

    return CACHE.get((head.key, "places"), number)


def _with_traits(rows: Csr, *traits: np.ndarray) -> Output:
    return Output({**rows._asdict(), "traits": np.column_stack(traits).astype(np.float32)})


def _tag_rows(counts: _Counts, users: Chunked, n_items: int, tile: Tile) -> Output:
    rows = counts.rows(tile)
    kept, idf = strongest(rows, TAG_ITEMS), np.log((2 + n_items) / (1 + rows.lengths()))
    traits = rows.sums(), rows.lengths(), idf, np.log1p(users.slice(*tile))
    return _with_traits(kept.with_values(kept.values**0.75), *traits)


def _tf_idf(item_tags: Csr, tag_traits: Chunked) -> Csr:
    return item_tags.with_values(np.sqrt(item_tags.values) * tag_traits.whole()[item_tags.indices, 2])


def _item_tags(counts: _Counts, tag_traits: Chunked, tile: Tile) -> Output:
    rows = counts.rows(tile)
    kept, assignments = strongest(rows, ITEM_TAGS), rows.sums()
    popularity = rows.with_values(rows.values * tag_traits.whole()[rows.indices, 3]).sums() / np.maximum(assignments, 1)
    return _with_traits(kept, rows.lengths(), assignments, popularity, power(_tf_idf(kept, tag_traits).norms(), -1))


def _item_users(counts: _Counts, user_posts: Chunked, by_tags: Chunked, tile: Tile) -> Output:
    rows = counts.rows(tile)
    theirs, posts = user_posts.whole()[rows.indices], rows.lengths()
    activity = rows.with_values(np.log1p(theirs)).sums() / np.maximum(posts, 1)
    weighted = strongest(rows.with_values(theirs**-USER_EXPONENT), ITEM_USERS).scaled(power(posts, -ITEM_EXPONENT))
    return _with_traits(weighted, posts, activity, by_tags.slice(*tile))


def _user_rows(counts: _Counts, traits: Chunked, tile: Tile) -> Output:
    rows = counts.rows(tile)
    kept = strongest(rows.with_values(traits.whole()[rows.indices, 0]), USER_ITEMS)
    return Output(kept.with_values(kept.values**-POPULARITY_PENALTY)._asdict())


def _head(traits: Chunked, item_tags: Matrix, tag_traits: Chunked, size: int) -> Output:
    """The most posted items, and the tags' rows of the matrix that the basis is fitted to."""
    head = np.sort(falling_order(traits.whole()[:, 0].copy())[:size])
    vectors = _tf_idf(item_tags.select(head), tag_traits).unit()
    tags, places = np.unique(vectors.indices, return_inverse=True)
    keys = pair_keys(places, vectors.rows())
    order = np.argsort(keys)
    rows = Csr.from_keys(keys[order], TAG_WEIGHT * vectors.values[order], len(tags))
    return Output({**tall.fibres(rows, size).arrays, "head": head})


def _spectral_rows(counts: _Counts, traits: Chunked, head: Chunked, tile: Tile) -> Output:
    rows = counts.rows(tile)
    return tall.fibres(on_head(rows, traits.whole()[:, 0], _head_places(head, len(traits))[rows.indices]), len(head))
