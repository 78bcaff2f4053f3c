"""Tall matrices, such as factors, kept as stripes of rows, and the steps of subspace iteration on them.

A block of data reads only the rows that it touches and returns sums for only those. The sums are reduced
stripe by stripe in a fixed order. The client sees nothing but rank × rank Gram matrices.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.errors import FolkrecError
from folkrec.core.indexing import spans
from folkrec.core.lots import random_rows
from folkrec.kernels.products import compacted, gram_times_dense
from folkrec.kernels.tucker import add_rows
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk, bulk_matrix

_STRIPE_BYTES = 4 << 20
_SHIFT = 1e-4  # of the old basis, added to a step so that it keeps full rank where the data has less


class Stripe(NamedTuple):
    rows: Bulk
    gram: np.ndarray | None = None
    cross: np.ndarray | None = None  # with the stripe of the basis that it was stepped from


@dataclass(frozen=True)
class Tall:
    stripes: list[Stripe]

    @property
    def rows(self) -> Joined:
        return Joined(stripe.rows for stripe in self.stripes)

    @property
    def gram(self) -> np.ndarray:
        return total(stripe.gram for stripe in self.stripes)

    @property
    def cross(self) -> np.ndarray:
        return total(stripe.cross for stripe in self.stripes)


class PartialSums(NamedTuple):
    """A block's contribution to some rows of a tall matrix."""

    touched: Bulk  # the rows, ascending
    sums: Bulk
    cuts: np.ndarray  # where each stripe's rows start among them

    @classmethod
    def of(cls, like: Joined, touched: np.ndarray, sums: np.ndarray) -> "PartialSums":
        return cls(Bulk(touched), Bulk(sums), np.searchsorted(touched, like.borders))


class Fibres(NamedTuple):
    """Some rows of a sparse matrix, as `leading_vectors` takes them."""

    rows: Matrix  # with only the columns that they touch
    touched: Bulk

    @classmethod
    def of(cls, matrix: Csr, n_columns: int) -> "Fibres":
        touched, places = compacted(matrix.indices, n_columns)
        return cls(bulk_matrix(matrix._replace(indices=places)), Bulk(touched))


def total(parts: Iterable[Any]) -> np.ndarray:
    """The sum of small matrices."""
    found = np.sum(list(parts), axis=0, dtype=float)
    if not np.isfinite(found).all():
        raise FolkrecError("The factors are no longer finite. Try a lower rank or another `--seed`.")
    return found


def gram(left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
    left = left.astype(float)
    return left.T @ (left if right is None else right.astype(float))


def inverse_root(square: np.ndarray, cutoff: float = 1e-13) -> np.ndarray:
    """The symmetric ``square ** -0.5``, with zero for directions that are lost in rounding."""
    values, vectors = np.linalg.eigh(square)
    kept = values > cutoff * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T


def random_tall(job: Job, step: str, keys: Chunked, width: int, seed: Sequence[int]) -> Tall:
    """A random row for each of the `core.lots` keys, with their Gram matrix."""
    length = max(_STRIPE_BYTES // (4 * width), 1)
    return Tall(job.map(step, partial(_random_stripe, keys, width, seed), spans(len(keys), length)))


def random_basis(job: Job, step: str, keys: Chunked, width: int, seed: Sequence[int]) -> Tall:
    start = random_tall(job, step, keys, width, seed)
    return combined(job, f"{step} basis", [(start, inverse_root(start.gram))])


def summed(job: Job, step: str, partials: Sequence[PartialSums], old: Tall) -> Tall:
    """The total of the blocks' sums, with its Gram matrix and its cross product with `old`."""
    tasks = []
    for k, (stripe, first_row) in enumerate(zip(old.stripes, old.rows.borders.tolist(), strict=False)):
        parts = [(own.touched, own.sums, int(own.cuts[k]), int(own.cuts[k + 1])) for own in partials]
        tasks.append((stripe.rows, first_row, parts))
    found = Tall(job.map(step, _summed_stripe, tasks))
    job.discard(partials)
    return found


def combined(job: Job, step: str, terms: Sequence[tuple[Tall, np.ndarray]]) -> Tall:
    """The sum of ``tall @ matrix`` over the terms, whose talls are used up."""
    talls, matrices = zip(*terms, strict=True)
    stripes = zip(*([stripe.rows for stripe in tall.stripes] for tall in talls), strict=True)
    result = Tall(job.map(step, partial(_combined_stripe, matrices), stripes))
    job.discard([tall.stripes for tall in talls])
    return result


def step_weights(square: np.ndarray, cross: np.ndarray, momentum: float) -> np.ndarray:
    """The orthonormal basis of a step's result that lies closest to the old basis, pushed on by `momentum`.

    Takes the result's Gram matrix and its product with the old basis. Returns weights for the two, stacked.
    """
    eye = np.eye(len(square))
    metric = np.block([[square, cross], [cross.T, eye]])
    weights = np.vstack([eye, (_SHIFT * np.sqrt(np.trace(square)) or 1) * eye])
    weights = weights @ inverse_root(weights.T @ metric @ weights)
    if momentum:
        weights = (1 + momentum) * weights - momentum * np.vstack([0 * eye, eye])
        weights = weights @ inverse_root(weights.T @ metric @ weights)
    return weights


def stepped(job: Job, step: str, partials: Sequence[PartialSums], old: Tall, momentum: float = 0) -> Tall:
    """The next orthonormal basis, from the blocks' sums."""
    result = summed(job, f"{step} sums", partials, old)
    of_result, of_old = np.split(step_weights(result.gram, result.cross, momentum), 2)
    return combined(job, f"{step} basis", [(result, of_result), (old, of_old)])


def leading_vectors(
    job: Job, step: str, blocks: Sequence[Fibres], basis: Tall, rank: int, done: Callable[[int, float], bool]
) -> tuple[Tall, np.ndarray]:
    """The `rank` leading right singular vectors of the matrix whose rows are in `blocks`, and their σ².

    Subspace iteration from `basis`, which should be somewhat wider than `rank`. It ends when `done` says so,
    given the number of passes and the last one's relative gain in Σσ².
    """
    captured, passes = 0.0, 0
    while True:
        passes += 1
        name = f"{step} pass {passes}"
        result = summed(job, f"{name} sums", job.map(name, partial(_gram_product, basis.rows), blocks), basis)
        weights = step_weights(result.gram, result.cross, 0)
        values, vectors = np.linalg.eigh(result.gram)
        values = np.sqrt(np.maximum(values[::-1][:rank], 0))
        last = done(passes, 1 - captured / max(values.sum(), 1e-30))
        weights = weights @ vectors[:, ::-1][:, :rank] if last else weights
        basis = combined(job, f"{name} basis", list(zip((result, basis), np.split(weights, 2), strict=True)))
        if last:
            return basis, values
        captured = values.sum()


def _random_stripe(keys: Chunked, width: int, seed: Sequence[int], span: tuple[int, int]) -> Stripe:
    rows = random_rows(seed, keys.read(*span), width)
    return Stripe(Bulk(rows), gram(rows))


def _summed_stripe(task: tuple[Bulk, int, list[tuple[Bulk, Bulk, int, int]]]) -> Stripe:
    old, first_row, parts = task
    rows = np.zeros(old.shape, np.float32)
    for touched, sums, start, stop in parts:
        if stop > start:
            add_rows(rows, touched.read(start, stop) - np.int32(first_row), sums.read(start, stop))
    wide = rows.astype(float)
    return Stripe(Bulk(rows), wide.T @ wide, wide.T @ old.read().astype(float))


def _combined_stripe(matrices: Sequence[np.ndarray], stripes: Sequence[Bulk]) -> Stripe:
    rows = sum(stripe.read().astype(float) @ matrix for stripe, matrix in zip(stripes, matrices, strict=True))
    return Stripe(Bulk(np.asarray(rows, np.float32)))


def _gram_product(basis: Joined, block: Fibres) -> PartialSums:
    touched = block.touched.read()
    return PartialSums.of(basis, touched, gram_times_dense(block.rows.read(), basis.gather(touched)))
