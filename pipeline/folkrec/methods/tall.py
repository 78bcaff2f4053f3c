"""Tall matrices, such as factors, kept as stripes of rows, and the steps of subspace iteration on them.

A block of data reads only the rows that it touches and returns sums for only those. The sums are reduced
stripe by stripe in a fixed order. The client sees nothing but rank × rank Gram matrices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.errors import FolkrecError
from folkrec.kernels.products import compacted, gram_times_dense
from folkrec.kernels.tucker import add_rows
from folkrec.runtime.stage import Job
from folkrec.store.scratch import Joined, Output, Piece

_STRIPE_BYTES = 4 << 20
_SHIFT = 1e-4  # of the old basis, added to a step so that it keeps full rank where the data has less


@dataclass(frozen=True)
class Tall:
    stripes: list[Piece]

    @property
    def rows(self) -> Joined:
        return Joined(self.stripes, "rows")

    def total(self, name: str) -> np.ndarray:
        """The sum of a small matrix over the stripes' summaries."""
        found = np.sum([stripe[name] for stripe in self.stripes], axis=0, dtype=float)
        if not np.isfinite(found).all():
            raise FolkrecError("The factors are no longer finite. Try a lower rank or another --seed.")
        return found


def gram(left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
    left = left.astype(float)
    return left.T @ (left if right is None else right.astype(float))


def inverse_root(square: np.ndarray, cutoff: float = 1e-13) -> np.ndarray:
    """The symmetric ``square ** -0.5``, with zero for directions that are lost in rounding."""
    values, vectors = np.linalg.eigh(square)
    kept = values > cutoff * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T


def random_tall(job: Job, step: str, n_rows: int, width: int, seed: Sequence[int]) -> Tall:
    """Gaussian rows. Each stripe's summary has its "gram"."""
    length = max(_STRIPE_BYTES // (4 * width), 1)
    spans = [(start, min(length, n_rows - start)) for start in range(0, n_rows, length)]
    return Tall(job.map(step, partial(_random_stripe, width, seed), spans))


def random_basis(job: Job, step: str, n_rows: int, width: int, seed: Sequence[int]) -> Tall:
    start = random_tall(job, step, n_rows, width, seed)
    return combined(job, f"{step} basis", [(start, inverse_root(start.total("gram")))])


def partial_sums(like: Joined, touched: np.ndarray, sums: np.ndarray, **summary: np.ndarray) -> Output:
    """A block's contribution to the ascending rows `touched` of a matrix striped as `like` is."""
    return Output({"touched": touched, "sums": sums}, {"cuts": np.searchsorted(touched, like.borders), **summary})


def summed(job: Job, step: str, partials: Sequence[Piece], old: Tall) -> Tall:
    """The total of the `partial_sums`. Its summaries have its "gram", and its "cross" product with `old`."""
    bare, borders = [piece.bare() for piece in partials], old.rows.borders
    tasks = [
        (
            stripe.bare(),
            borders[k],
            [(piece, *full["cuts"][k : k + 2]) for piece, full in zip(bare, partials, strict=True)],
        )
        for k, stripe in enumerate(old.stripes)
    ]
    total = Tall(job.map(step, _summed_stripe, tasks))
    job.discard(partials)
    return total


def combined(job: Job, step: str, terms: Sequence[tuple[Tall, np.ndarray]]) -> Tall:
    """The sum of ``tall @ matrix`` over the terms, whose talls are used up."""
    talls, matrices = zip(*terms, strict=True)
    stripes = zip(*([stripe.bare() for stripe in tall.stripes] for tall in talls), strict=True)
    result = Tall(job.map(step, partial(_combined_stripe, matrices), stripes))
    for tall in talls:
        job.discard(tall.stripes)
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


def stepped(job: Job, step: str, partials: Sequence[Piece], old: Tall, momentum: float = 0) -> Tall:
    """The next orthonormal basis, from the blocks' `partial_sums`."""
    total = summed(job, f"{step} sums", partials, old)
    weights = np.split(step_weights(total.total("gram"), total.total("cross"), momentum), 2)
    return combined(job, f"{step} basis", [(total, weights[0]), (old, weights[1])])


def fibres(matrix: Csr, n_columns: int) -> Output:
    """Some rows of a sparse matrix, as `leading_vectors` takes them."""
    touched, places = compacted(matrix.indices, n_columns)
    return Output({**matrix._replace(indices=places)._asdict(), "touched": touched})


def leading_vectors(
    job: Job, step: str, blocks: Sequence[Piece], basis: Tall, rank: int, done: Callable[[int, float], bool]
) -> tuple[Tall, np.ndarray]:
    """The `rank` leading right singular vectors of the matrix whose `fibres` are in `blocks`, and their σ².

    Subspace iteration from `basis`, which should be somewhat wider than `rank`. It ends when `done` says so,
    given the number of passes and the last one's relative gain in Σσ².
    """
    captured, passes = 0.0, 0
    while True:
        passes += 1
        name = f"{step} pass {passes}"
        total = summed(job, f"{name} sums", job.map(name, partial(_gram_product, basis.rows), blocks), basis)
        square, cross = total.total("gram"), total.total("cross")
        weights = step_weights(square, cross, 0)
        values, vectors = np.linalg.eigh(square)
        values = np.sqrt(np.maximum(values[::-1][:rank], 0))
        last = done(passes, 1 - captured / max(values.sum(), 1e-30))
        weights = weights @ vectors[:, ::-1][:, :rank] if last else weights
        basis = combined(job, f"{name} basis", list(zip((total, basis), np.split(weights, 2), strict=True)))
        if last:
            return basis, values
        captured = values.sum()


def _random_stripe(width: int, seed: Sequence[int], span: tuple[int, int]) -> Output:
    rows = np.random.default_rng([*seed, span[0]]).standard_normal((span[1], width), np.float32)
    return Output({"rows": rows}, {"gram": gram(rows)})


def _summed_stripe(task: tuple[Piece, int, list[tuple[Piece, int, int]]]) -> Output:
    stripe, first_row, parts = task
    old = stripe.read("rows")
    total = np.zeros(old.shape, np.float32)
    for piece, start, stop in parts:
        if stop > start:
            add_rows(total, piece.read("touched", start, stop) - np.int32(first_row), piece.read("sums", start, stop))
    wide = total.astype(float)
    return Output({"rows": total}, {"gram": wide.T @ wide, "cross": wide.T @ old.astype(float)})


def _combined_stripe(matrices: Sequence[np.ndarray], stripes: Sequence[Piece]) -> Output:
    rows = sum(stripe.read("rows").astype(float) @ matrix for stripe, matrix in zip(stripes, matrices, strict=True))
    return Output({"rows": np.asarray(rows, np.float32)})


def _gram_product(basis: Joined, block: Piece) -> Output:
    touched = block.read("touched")
    return partial_sums(basis, touched, gram_times_dense(block.csr(), basis.gather(touched)))
