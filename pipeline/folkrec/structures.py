"""The small in-memory values that pass between the store, the stages and the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

T = TypeVar("T")


class lazy(Generic[T]):
    """`functools.cached_property` without the lock that, before Python 3.12, all instances and threads share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))


def offsets(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where consecutive runs of these lengths start, and where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def expand(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of ``range(start, start + length)`` for each pair."""
    bounds = offsets(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def pair_keys(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """One int64 for each pair of indices, ordered as the pairs are."""
    return (major.astype(np.int64) << 32) | minor


def falling_order(values: np.ndarray) -> np.ndarray:
    """The int32 indices of non-negative 32-bit values, largest first and then by index.

    Such floats are ordered as their bits are, and sorting plain keys beats a stable argsort severalfold.
    """
    return np.sort(pair_keys(-values.view(np.int32), np.arange(len(values)))).astype(np.int32)


def places_in(order: np.ndarray) -> np.ndarray:
    """The inverse of a permutation."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def run_starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys starts."""
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return np.flatnonzero(first)


def balanced(bounds: np.ndarray, count: int) -> np.ndarray:
    """Borders that cut rows into at most `count` runs of like weight, given the weights' offsets."""
    inner = np.searchsorted(bounds, np.linspace(0, bounds[-1], count + 1)[1:-1])
    return np.unique(np.r_[0, inner, len(bounds) - 1])


def distinct_in_rows(indices: np.ndarray) -> np.ndarray:
    """Each row's distinct indices, descending and padded with -1, in as few columns as they need."""
    indices = np.sort(indices, axis=1)
    indices[:, 1:][indices[:, 1:] == indices[:, :-1]] = -1
    indices = np.sort(indices, axis=1)[:, ::-1]
    return np.ascontiguousarray(indices[:, : (indices >= 0).sum(axis=1).max(initial=1)])


class Csr(NamedTuple):
    """Sparse rows: int64 `indptr`, int32 `indices` and float32 `values`."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, n_rows: int) -> Self:
        return cls.with_room(n_rows, 0)

    @classmethod
    def with_room(cls, n_rows: int, entries: int) -> Self:
        """For a kernel to fill. `trimmed` then drops the room that it left."""
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(entries, np.int32), np.empty(entries, np.float32))

    def trimmed(self) -> "Csr":
        return Csr(self.indptr, self.indices[: self.indptr[-1]], self.values[: self.indptr[-1]])

    @classmethod
    def from_keys(cls, keys: np.ndarray, values: np.ndarray, n_rows: int, first_row: int = 0) -> Self:
        """From sorted, distinct `pair_keys` of (row, column)."""
        lengths = np.bincount((keys >> 32) - first_row, minlength=n_rows)
        return cls(offsets(lengths), keys.astype(np.int32), values.astype(np.float32))

    @classmethod
    def tally(cls, rows: np.ndarray, columns: np.ndarray, n_rows: int) -> Self:
        """How often each (row, column) pair occurs."""
        return cls.from_keys(*np.unique(pair_keys(rows, columns), return_counts=True), n_rows)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def lengths(self) -> np.ndarray:
        return np.diff(self.indptr)

    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows, dtype=np.int32), self.lengths())

    def keys(self) -> np.ndarray:
        return pair_keys(self.rows(), self.indices)

    def sums(self) -> np.ndarray:
        found, filled = np.zeros(self.n_rows), self.lengths() > 0
        found[filled] = np.add.reduceat(self.values, self.indptr[:-1][filled], dtype=float)
        return found

    def norms(self) -> np.ndarray:
        return np.sqrt(self.with_values(self.values**2).sums()).astype(np.float32)

    def row(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.indptr[row], self.indptr[row + 1])
        return self.indices[span], self.values[span]

    def with_values(self, values: np.ndarray) -> "Csr":
        return Csr(self.indptr, self.indices, values.astype(np.float32, copy=False))

    def scaled(self, by_row: np.ndarray) -> "Csr":
        return self.with_values(self.values * np.repeat(by_row.astype(np.float32), self.lengths()))

    def unit(self) -> "Csr":
        """With every row at length one."""
        return self.scaled(power(self.norms(), -1))

    def select(self, rows: np.ndarray) -> "Csr":
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        entries = expand(self.indptr[rows], lengths)
        return Csr(offsets(lengths), self.indices[entries], self.values[entries])

    def where(self, keep: np.ndarray) -> "Csr":
        """With only the entries marked in `keep`."""
        kept = np.flatnonzero(keep)
        return Csr(np.searchsorted(kept, self.indptr), self.indices[kept], self.values[kept])


def power(base: np.ndarray, exponent: float) -> np.ndarray:
    """``base ** exponent`` as float32, and zero where `base` is zero."""
    return np.power(base, exponent, out=np.zeros(base.shape), where=base > 0, dtype=float).astype(np.float32)


@dataclass(frozen=True)
class Profiles:
    """All that a group of users has posted.

    Attributes
    ----------
    users : int32 (users,)
        Their indices, or -1 for a user who is not in the store.
    posts : Csr, user × item
        Items ascend, and the value is the post's number of tags.
    tags : int32 (assignments,)
        The tags of each post in turn.
    removed : Csr, user × item
        Posts that a filter took out. They teach nothing, and are still never recommended.
    interests : Csr, user × tag, optional
        Tags that new users named without an item.
    """

    users: np.ndarray
    posts: Csr
    tags: np.ndarray
    removed: Csr
    interests: Csr | None = None

    @classmethod
    def blank(cls, count: int) -> Self:
        """Users of whom nothing is known."""
        return cls(np.full(count, -1, np.int32), Csr.empty(count), np.empty(0, np.int32), Csr.empty(count))

    def __len__(self) -> int:
        return len(self.users)

    @lazy
    def tag_offsets(self) -> np.ndarray:
        """Where each post's tags start in `tags`."""
        return offsets(self.posts.values.astype(np.int64))

    def per_assignment(self, per_post: np.ndarray) -> np.ndarray:
        return np.repeat(per_post, np.diff(self.tag_offsets))

    @lazy
    def user_tags(self) -> Csr:
        """On how many items each user used each tag."""
        rows, tags = self.per_assignment(self.posts.rows()), self.tags
        if self.interests is not None:
            times = self.interests.values.astype(np.int64)
            rows = np.r_[rows, np.repeat(self.interests.rows(), times)]
            tags = np.r_[tags, np.repeat(self.interests.indices, times)]
        return Csr.tally(rows, tags, len(self))

    @lazy
    def seen(self) -> Csr:
        """The items that each user's list must not hold, ascending."""
        if not len(self.removed.indices):
            return self.posts
        keys = np.union1d(self.posts.keys(), self.removed.keys())
        return Csr.from_keys(keys, np.ones(len(keys)), len(self))

    def themselves(self) -> Csr:
        """User × user, with an entry where a user meets their own stored self."""
        return Ranking(self.users[:, None], np.ones((len(self), 1))).as_csr()

    def select(self, rows: np.ndarray) -> "Profiles":
        bounds = self.tag_offsets[self.posts.indptr]
        tags = self.tags[expand(bounds[rows], bounds[rows + 1] - bounds[rows])]
        interests = None if self.interests is None else self.interests.select(rows)
        return Profiles(self.users[rows], self.posts.select(rows), tags, self.removed.select(rows), interests)

    def where(self, keep: np.ndarray) -> "Profiles":
        """With only the posts marked in `keep`."""
        return Profiles(self.users, self.posts.where(keep), self.tags[self.per_assignment(keep)], self.removed)


class Ranking(NamedTuple):
    """The best columns of each row, best first: int32 `indices` padded with -1, float64 `scores` with NaN."""

    indices: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, width: int) -> Self:
        return cls(np.full((n_rows, width), -1, np.int32), np.full((n_rows, width), np.nan))

    def put(self, rows: np.ndarray, other: "Ranking") -> None:
        self.indices[rows], self.scores[rows] = other

    def as_csr(self) -> Csr:
        found = self.indices >= 0
        return Csr(offsets(found.sum(axis=1)), self.indices[found], self.scores[found].astype(np.float32))


@dataclass(frozen=True)
class Sizes:
    """How large a tensor is, for estimating what its stages cost."""

    users: int
    items: int
    tags: int
    posts: int
    assignments: int
    largest_user: int = 0  # the most posts plus assignments that one user has
    co_posts: int = 0  # the sum over items of their posts squared
