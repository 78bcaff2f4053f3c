"""EASE (Steck 2019): the ridge regression of each item on all the others, in closed form.

X has a row for each user and, with a `tag_weight`, one for each tag. The weights need (XᵀX + λ)⁻¹, which has a side of
the items, and follow as well from (XXᵀ + λ)⁻¹, which has one of the rows. The smaller is taken. Either way the scores
of unposted items are ``posts @ E @ inverse @ Eᵀ * scale``, where E is the identity or Xᵀ.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from folkrec.core.csr import Csr
from folkrec.core.errors import InputError
from folkrec.core.indexing import spans
from folkrec.core.profiles import Profiles
from folkrec.core.sizes import Sizes
from folkrec.core.text import counted
from folkrec.kernels.products import product, quadratic_forms, times_dense
from folkrec.methods import recency
from folkrec.methods.base import Amounts, Method, Reason
from folkrec.methods.recency import Recency, RecencySettings
from folkrec.methods.tiled import CELLS_AT_ONCE, Tile, TiledScorer
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Matrix
from folkrec.store.pieces import Bulk, bulk_matrix
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec, Specs, matrix_specs
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROWS_AT_ONCE = 256  # of the Gram matrix
_DENSE_SHARE = 1 / 16  # of non-zeros, from which on a dense product is the quicker


class EaseSettings(RecencySettings):
    section = "ease"

    penalty: float = Field(100.0, ge=0.1, le=1e9)
    tag_weight: float = Field(0.0, ge=0, le=1e3)
    size: int = Field(8192, ge=1, le=100_000)  # the longest side of the matrix that is inverted


class _Shape(NamedTuple):
    items: int  # that the model covers
    side: int

    @classmethod
    def of(cls, sizes: Sizes, options: EaseSettings) -> "_Shape":
        rows = sizes.users + (sizes.tags if options.tag_weight else 0)
        side = min(rows, sizes.items, options.size)
        return cls(sizes.items if side == rows else side, side)


class _Model(NamedTuple):
    items: Bulk
    embedding: Matrix
    inverse: Bulk
    scale: Bulk


class EaseScorer(TiledScorer):
    def __init__(self, snapshot: Snapshot, options: EaseSettings) -> None:
        super().__init__(snapshot)
        self.recency = Recency(snapshot, "ease", options.half_life)
        self.items, self.inverse = snapshot.array("ease/items").whole(), snapshot.array("ease/inverse").whole()
        self.embedding = snapshot.matrix("ease/embedding").read()
        self.scale = snapshot.array("ease/scale").read() * self.recency.of_items[self.items]
        self.places = np.full(self.tensor.sizes.items, -1, np.int32)
        self.places[self.items] = np.arange(len(self.items))

    def tiles(self, profiles: Profiles) -> Iterator[Tile]:
        mixed = np.ascontiguousarray(self.mixed(product(self.posts(profiles), self.embedding, len(self.inverse))).T)
        for start, stop in spans(len(self.items), CELLS_AT_ONCE // self.users_at_once):
            values = times_dense(self.embedding.slice(start, stop), mixed)
            values *= self.scale[start:stop, None]
            yield Tile(self.items[start:stop], values)

    def posts(self, profiles: Profiles) -> Csr:
        """Those of the items that the model covers, by their places in it."""
        posts = self.recency.posts(profiles)
        places = self.places[posts.indices]
        return posts._replace(indices=places).where(places >= 0)

    def mixed(self, rows: Csr) -> np.ndarray:
        """``rows @ inverse``."""
        if len(rows.indices) < _DENSE_SHARE * rows.n_rows * len(self.inverse):
            return times_dense(rows, self.inverse)
        return rows.to_dense(len(self.inverse)) @ self.inverse


class Ease(Method[EaseSettings, EaseScorer]):
    name = "ease"
    section = EaseSettings
    arrays: ClassVar[Specs] = {
        "ease/items": Spec("place", "int32", "the items that the model covers, ascending"),
        **matrix_specs("ease/embedding", "place", "dimension", "the item's entry in X, or the identity"),
        "ease/inverse": Spec("dimension other_dimension", "float32", "of the Gram matrix plus the penalty"),
        "ease/scale": Spec("place", "float32", "the factor of the item's score"),
    }
    scores_all_items = True

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        settings = recency.timeless_settings(self.options)
        model = self.stage(self._build, self._fitting_cost, tensor, transposes, settings=settings)
        return (model, *recency.stages(self, tensor))

    def cost(self, sizes: Sizes) -> Cost:
        shape = _Shape.of(sizes, self.options)
        entries = self._entries(sizes) if shape.items > shape.side else shape.side
        return Cost(
            task={"scores": 12 * min(CELLS_AT_ONCE, EaseScorer.users_at_once * shape.items), "mixed": 2e3 * shape.side},
            resident={"the inverse": 5 * shape.side**2, "the embedding": 10 * entries, "places": 32 * sizes.items},
            seconds={"mixing": 3e-10 * sizes.posts * shape.side, "scoring": 3e-10 * sizes.users * entries},
        )

    def load(self, snapshot: Snapshot) -> EaseScorer:
        return EaseScorer(snapshot, self.options)

    def explain(self, scorer: EaseScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        posts, places = scorer.posts(profile), scorer.places[items]
        mixed = np.ascontiguousarray(scorer.mixed(scorer.embedding.select(places)).T)
        parts = times_dense(scorer.embedding.select(posts.indices), mixed).T * posts.values * scorer.scale[places, None]
        return [[Reason("regression", float(own.sum()), Amounts(scorer.items[posts.indices], own))] for own in parts]

    def _entries(self, sizes: Sizes) -> int:
        return sizes.posts + (sizes.assignments if self.options.tag_weight else 0)

    def _fitting_cost(self, sizes: Sizes) -> Cost:
        side = _Shape.of(sizes, self.options).side
        size = {"the inverse": 4 * side**2, "the embedding": 8 * self._entries(sizes) + 16 * sizes.items}
        task = {
            "the Gram matrix": (5 * side + 24 * _ROWS_AT_ONCE) * side,
            "X, in both orders": 64 * self._entries(sizes),
        }
        return Cost(
            task=task | {"borders": 64 * (sizes.items + sizes.users + sizes.tags)},
            stored=size,
            scratch=size,
            serial={"inverting": 2e-11 * side**3, "the Gram matrix": 1e-6 * self._entries(sizes)},
            disk_remedy="lower ease.size",
        )

    def _build(self, job: Job) -> Facts:
        tensor = Tensor.of(job.snapshot)
        model = job.one("fit", self._fitted, tensor)
        job.publish({f"ease/{name}": part for name, part in model._asdict().items()})
        if len(model.items) == tensor.sizes.items:
            return {}
        covered = f"the {len(model.items):,} most posted of {counted(tensor.sizes.items, 'item')}"
        return {"notes": [f"ease covers only {covered}. ease.size raises that."]}

    def _fitted(self, tensor: Tensor) -> _Model:
        shape = _Shape.of(tensor.sizes, self.options)
        items = np.sort(tensor.by_popularity[: shape.items])
        columns = _columns(tensor, items, self.options.tag_weight)
        if shape.items == shape.side:
            inverse = _inverse_gram(columns, self.options.penalty)
            embedding, scale = Csr.identity(shape.side), -1 / np.diag(inverse)
        else:
            inverse, embedding = _inverse_gram(columns.T.tocsr(), self.options.penalty), Csr.from_scipy(columns)
            scale = 1 / (1 - quadratic_forms(embedding, inverse))
        return _Model(Bulk(items), bulk_matrix(embedding), Bulk(inverse), Bulk(scale.astype(np.float32)))


def _columns(tensor: Tensor, items: np.ndarray, tag_weight: float) -> "csr_array":
    """These items' columns of X, as rows. An item's tags are its tf-idf, at a length of `tag_weight`."""
    from scipy.sparse import hstack

    sizes, transposes = tensor.sizes, tensor.transposes
    users = transposes.item_users.select(items).to_scipy(sizes.users)
    if not tag_weight:
        return users
    counts, idf = transposes.item_tags.select(items), np.log(sizes.items / transposes.tag_items.lengths())
    tags = counts.with_values(np.log1p(counts.values) * idf[counts.indices]).unit()
    return hstack([users, np.float32(tag_weight) * tags.to_scipy(sizes.tags)], "csr")


def _inverse_gram(rows: "csr_array", penalty: float) -> np.ndarray:
    """``(rows @ rows.T + penalty)⁻¹`` in float32, with no second matrix of its size."""
    from scipy.linalg import lapack

    side, flipped = rows.shape[0], rows.T.tocsr()
    square = np.empty((side, side), np.float32)
    for start, stop in spans(side, _ROWS_AT_ONCE):
        square[start:stop] = (rows[start:stop] @ flipped).toarray()
    square[np.diag_indices(side)] += penalty
    factor, failed = lapack.spotrf(square.T, overwrite_a=True)  # as its own transpose, it is in Fortran's order
    if failed:
        raise InputError(f"ease.penalty={penalty:g} is lost in rounding on this data. Raise it.")
    square = lapack.spotri(factor, overwrite_c=True)[0].T
    for start, stop in spans(side, _ROWS_AT_ONCE):  # LAPACK has filled the lower triangle
        square[:start, start:stop] = square[start:stop, :start].T
        square[start:stop, start:stop] += np.tril(square[start:stop, start:stop], -1).T
    return square
