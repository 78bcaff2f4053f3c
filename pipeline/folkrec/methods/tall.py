"""Tall matrices, such as factors, kept as stripes of rows, and the steps of subspace iteration on them.

A block of data reads only the rows that it touches and returns sums for only those. The sums are reduced
stripe by stripe in a fixed order. Nothing else travels but rank × rank Gram matrices, and no step waits for the client.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.errors import FolkrecError
from folkrec.core.indexing import spans
from folkrec.core.lots import random_rows
from folkrec.kernels.products import compacted, gram_times_dense
from folkrec.kernels.tucker import add_rows
from folkrec.runtime.graph import Later, Step, later, together
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.joined import Joined
from folkrec.store.objects import each_at_once
from folkrec.store.pieces import Bulk, bulk_matrix

Keys = Chunked | Later[Chunked]
_STRIPE_BYTES = 4 << 20
_LEAST_STRIPE_BYTES, _MOST_SMALL_STRIPES = 1 << 20, 8  # a small matrix is cut finer, to keep more cores busy
_ROWS_IN_CACHE = 1024
_PARTS_AT_ONCE = 8
_SHIFT = 1e-4  # of the old basis, added to a step so that it keeps full rank where the data has less


class Stripe(NamedTuple):
    rows: Bulk
    gram: np.ndarray | None = None
    cross: np.ndarray | None = None  # with the stripe of the basis that it was stepped from


@dataclass(frozen=True)
class Tall:
    stripes: Later[list[Stripe]]
    count: int  # of those

    @classmethod
    def of(cls, step: Step[Stripe]) -> "Tall":
        return cls(step, step.size)

    @property
    def rows(self) -> Later[Joined]:
        return later(Joined, self.stripes.each("rows"))

    @property
    def gram(self) -> Later[np.ndarray]:
        return later(total, self.stripes.each("gram"))

    @property
    def cross(self) -> Later[np.ndarray]:
        return later(total, self.stripes.each("cross"))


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


def _stripe_spans(length: int, width: int) -> list[tuple[int, int]]:
    size = 4 * width * length
    count = max(-(-size // _STRIPE_BYTES), min(size // _LEAST_STRIPE_BYTES, _MOST_SMALL_STRIPES))
    return spans(length, -(-length // count))


def random_tall(job: Job, step: str, keys: Keys, shape: tuple[int, int], seed: Sequence[int]) -> Tall:
    """A random row for each of the `core.lots` keys, with their Gram matrix."""
    _, width = shape
    return Tall.of(job.start(step, _random_stripe, keys, width, seed, each=_stripe_spans(*shape)))


def random_basis(job: Job, step: str, keys: Keys, shape: tuple[int, int], seed: Sequence[int]) -> Tall:
    start = random_tall(job, step, keys, shape, seed)
    return combined(job, f"{step} basis", [start], later(inverse_root, start.gram))


def summed(job: Job, step: str, partials: Later[list[PartialSums]], old: Tall) -> Tall:
    """The total of the blocks' sums, with its Gram matrix and its cross product with `old`."""
    found = job.start(step, _summed_stripe, partials, old.rows, each=range(old.count))
    job.discard(partials, after=found)
    return Tall.of(found)


def combined(job: Job, step: str, talls: Sequence[Tall], weights: Later[np.ndarray] | np.ndarray) -> Tall:
    """The talls side by side, times the weights. They are used up."""
    rows = together(*(tall.rows for tall in talls))
    found = job.start(step, _combined_stripe, rows, weights, each=range(talls[0].count))
    job.discard(together(*(tall.stripes for tall in talls)), after=found)
    return Tall.of(found)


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


def stepped(job: Job, step: str, partials: Later[list[PartialSums]], old: Tall, momentum: float = 0) -> Tall:
    """The next orthonormal basis, from the blocks' sums."""
    result = summed(job, f"{step} sums", partials, old)
    return combined(job, f"{step} basis", [result, old], later(step_weights, result.gram, result.cross, momentum))


class Passes(NamedTuple):
    """When an iteration ends."""

    most: int
    tolerance: float | None = None  # of a pass's relative gain in Σσ². Only the client can tell that it is reached.


def leading_vectors(
    job: Job, step: str, blocks: Later[list[Fibres]], n_blocks: int, basis: Tall, rank: int, passes: Passes
) -> tuple[Tall, Later[np.ndarray]]:
    """The `rank` leading right singular vectors of the matrix whose rows are in `blocks`, and their σ².

    Subspace iteration from `basis`, which should be somewhat wider than `rank`.
    """
    captured = 0.0
    for number in range(1, passes.most + 1):
        name = f"{step} pass {number}"
        result = summed(
            job, f"{name} sums", job.start(name, _gram_product, basis.rows, each=blocks, about=n_blocks), basis
        )
        values, weights = later(_leading_values, result.gram, rank), later(step_weights, result.gram, result.cross, 0)
        if number == passes.most:
            break
        if passes.tolerance is not None:
            before, captured = captured, job.wait(values).sum()
            if 1 - before / max(captured, 1e-30) <= passes.tolerance:
                break
        basis = combined(job, f"{name} basis", [result, basis], weights)
    return combined(job, f"{step} vectors", [result, basis], later(_turned, weights, result.gram, rank)), values


def _leading_values(square: np.ndarray, rank: int) -> np.ndarray:
    return np.sqrt(np.maximum(np.linalg.eigvalsh(square)[::-1][:rank], 0))


def _turned(weights: np.ndarray, square: np.ndarray, rank: int) -> np.ndarray:
    """Onto the leading eigenvectors."""
    return weights @ np.linalg.eigh(square).eigenvectors[:, ::-1][:, :rank]


def _random_stripe(keys: Chunked, width: int, seed: Sequence[int], span: tuple[int, int]) -> Stripe:
    rows = random_rows(seed, keys.read(*span), width)
    return Stripe(Bulk(rows), gram(rows))


def _summed_stripe(partials: Sequence[PartialSums], old: Joined, number: int) -> Stripe:
    stripe, first_row = old.parts[number], np.int32(old.borders[number])
    rows, is_filled = np.zeros(stripe.shape, np.float32), np.zeros(len(stripe), bool)

    def part(own: PartialSums) -> tuple[np.ndarray, np.ndarray]:
        span = own.cuts[number : number + 2].tolist()
        return own.touched.read(*span) - first_row, own.sums.read(*span)

    for start, stop in spans(len(partials), _PARTS_AT_ONCE):
        for touched, sums in each_at_once(part, partials[start:stop], remote=old.is_remote):
            add_rows(rows, touched, sums)
            is_filled[touched] = True
    filled = np.flatnonzero(is_filled)
    wide = rows[filled].astype(float)
    return Stripe(Bulk(rows), wide.T @ wide, wide.T @ stripe.read()[filled].astype(float))


def _combined_stripe(talls: Sequence[Joined], weights: np.ndarray, number: int) -> Stripe:
    stripes = [tall.parts[number].read() for tall in talls]
    rows = np.empty((len(stripes[0]), weights.shape[1]), np.float32)
    for start, stop in spans(len(rows), _ROWS_IN_CACHE):
        rows[start:stop] = np.hstack([own[start:stop] for own in stripes], dtype=float) @ weights
    return Stripe(Bulk(rows))


def _gram_product(basis: Joined, block: Fibres) -> PartialSums:
    touched = block.touched.read()
    return PartialSums.of(basis, touched, gram_times_dense(block.rows.read(), basis.gather(touched)))
