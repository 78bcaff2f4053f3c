"""The weighted graph that blend's signals walk, and its spectral basis.

Every row is capped and the basis covers only the most posted items, so that a user costs about the same in a
tensor of any size.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from folkrec.kernels.top import strongest
from folkrec.methods import tall
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.scratch import Joined, Output, Piece, joined_matrix
from folkrec.store.store import Store
from folkrec.store.tensor import Tensor
from folkrec.structures import Csr, Sizes, falling_order, pair_keys, power

USER_ITEMS, ITEM_USERS, ITEM_TAGS, TAG_ITEMS = 1000, 50, 64, 300  # the longest rows
# A step through a user, item or tag is divided by its degree to this power, and so is a step that ends at an item.
USER_EXPONENT, ITEM_EXPONENT, TAG_EXPONENT, POPULARITY_PENALTY = 0.6, 0.6, 0.5, 0.4
COMPONENTS = 128
SPECTRAL_EXPONENT = 0.3
TAG_WEIGHT = 0.6  # of the tag rows against the user rows, in the spectral basis
_PASSES = 3
_HALF_GAIN_AT = 20  # the singular value at which the filter passes half
Tile = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    user_items: Matrix
    item_users: Matrix
    item_tags: Matrix
    tag_items: Matrix
    item_traits: Chunked
    head: Chunked
    basis: Chunked

    @classmethod
    def stored(cls, store: Store) -> "Graph":
        parts: list[Any] = [
            (store.matrix if part.type is Matrix else store.array)(f"blend/{part.name}") for part in fields(cls)
        ]
        return cls(*parts)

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
    return min(sizes.items, int(np.clip(sizes.items // 16, 4096, 16384)))


def build(job: Job, label: str, tensor: Tensor, held: Piece | None, seed: int) -> Graph:
    """The graph of the tensor without the posts whose keys are in `held`."""
    transposes = tensor.transposes
    posts, item_users, item_tags, tag_items = (
        _Counts(matrix, Joined([held], name) if held else None, name == "user_items")
        for name, matrix in (
            ("user_items", tensor.posts),
            ("item_users", transposes.item_users),
            ("item_tags", transposes.item_tags),
            ("tag_items", transposes.tag_items),
        )
    )

    def over(step: str, counts: _Counts, task: Callable[[Tile], Output]) -> list[Piece]:
        return job.map(f"{label} {step}", task, counts.matrix.tiles() or [(0, 0)])

    user_posts = Joined(over("user degrees", posts, posts.lengths), "length")
    tags = over("tag rows", tag_items, partial(_tag_rows, tag_items))
    by_tag = over("item tags", item_tags, partial(_tag_vectors, item_tags, Joined(tags, "length")))
    by_user = over("item users", item_users, partial(_item_rows, item_users, user_posts, Joined(by_tag, "length")))
    traits, vectors = Joined(by_user, "traits"), joined_matrix(by_tag)
    head = job.one(f"{label} head", partial(_head, traits, vectors), head_size(tensor.sizes))
    users = over("user rows", posts, partial(_user_rows, posts, traits))

    size = head.length("head")
    start = tall.random_basis(job, f"{label} start", size, min(COMPONENTS, size), [seed, 3])
    blocks = [
        head,
        *job.map(
            f"{label} spectral rows",
            partial(_spectral_rows, posts, traits, Joined([head], "head")),
            posts.matrix.tiles(),
        ),
    ]
    singular, values = tall.leading_vectors(
        job, f"{label} basis", blocks, start, min(COMPONENTS, size), lambda passes, _: passes == _PASSES
    )
    gains = values / (values + values[min(_HALF_GAIN_AT, len(values) // 4)] + 1e-30)
    basis = tall.combined(job, f"{label} filter", [(singular, np.diag(np.sqrt(gains)))])
    return Graph(
        joined_matrix(users),
        joined_matrix(by_user),
        vectors,
        joined_matrix(tags),
        traits,
        Joined([head], "head"),
        basis.rows,
    )


def on_head(posts: Csr, item_posts: np.ndarray, head: np.ndarray) -> Csr:
    """Users' rows of the matrix that the basis is fitted to, by place in `head`."""
    places = np.minimum(np.searchsorted(head, posts.indices), len(head) - 1).astype(np.int32)
    weighted = Csr(posts.indptr, places, power(item_posts[posts.indices], -SPECTRAL_EXPONENT))
    return weighted.scaled(power(posts.lengths(), -SPECTRAL_EXPONENT)).where(head[places] == posts.indices)


def _tag_rows(counts: _Counts, tile: Tile) -> Output:
    rows = counts.rows(tile)
    kept = strongest(rows, TAG_ITEMS)
    weighted = kept.with_values(np.log1p(kept.values)).scaled(power(rows.sums(), -TAG_EXPONENT))
    return Output({**weighted._asdict(), "length": rows.lengths().astype(np.float32)})


def _tag_vectors(counts: _Counts, tag_items: Chunked, tile: Tile) -> Output:
    rows = counts.rows(tile)
    kept = strongest(rows, ITEM_TAGS)
    idf = np.log((2 + counts.matrix.n_rows) / (1 + tag_items.whole()[kept.indices]))
    return Output(
        {**kept.with_values(np.log1p(kept.values) * idf).unit()._asdict(), "length": rows.lengths().astype(np.float32)}
    )


def _item_rows(counts: _Counts, user_posts: Chunked, item_tags: Chunked, tile: Tile) -> Output:
    rows = counts.rows(tile)
    theirs, posts = user_posts.whole()[rows.indices], rows.lengths()
    activity = rows.with_values(np.log1p(theirs)).sums() / np.maximum(posts, 1)
    weighted = strongest(rows.with_values(theirs**-USER_EXPONENT), ITEM_USERS).scaled(power(posts, -ITEM_EXPONENT))
    return Output(
        {**weighted._asdict(), "traits": np.column_stack([posts, item_tags.slice(*tile), activity]).astype(np.float32)}
    )


def _user_rows(counts: _Counts, traits: Chunked, tile: Tile) -> Output:
    rows = counts.rows(tile)
    kept = strongest(rows.with_values(traits.whole()[rows.indices, 0]), USER_ITEMS)
    return Output(kept.with_values(kept.values**-POPULARITY_PENALTY)._asdict())


def _head(traits: Chunked, item_tags: Matrix, size: int) -> Output:
    """The most posted items, and the tags' rows of the matrix that the basis is fitted to."""
    head = np.sort(falling_order(traits.whole()[:, 0].copy())[:size])
    vectors = item_tags.select(head)
    tags, places = np.unique(vectors.indices, return_inverse=True)
    keys = pair_keys(places, vectors.rows())
    order = np.argsort(keys)
    rows = Csr.from_keys(keys[order], TAG_WEIGHT * vectors.values[order], len(tags))
    return Output({**tall.fibres(rows, size).arrays, "head": head})


def _spectral_rows(counts: _Counts, traits: Chunked, head: Chunked, tile: Tile) -> Output:
    return tall.fibres(on_head(counts.rows(tile), traits.whole()[:, 0], head.whole()), len(head))
