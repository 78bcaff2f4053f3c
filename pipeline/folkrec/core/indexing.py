"""Arithmetic on indices: runs, orders and keys for pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def offsets(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where consecutive runs of these lengths start, and where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=result[1:])
    return result


def expand(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of ``range(start, start + length)`` for each pair."""
    bounds = offsets(lengths)
    return (starts - bounds[:-1]).repeat(lengths) + np.arange(bounds[-1])


def pair_keys(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """One int64 for each pair of indices, ordered as the pairs are."""
    return (major.astype(np.int64) << 32) | minor


def major_of(keys: Any) -> Any:
    """The first index of each of the `pair_keys`."""
    return keys >> 32


def minor_of(keys: np.ndarray) -> np.ndarray:
    """The second, as int32."""
    return keys.astype(np.int32)


def first_key(major: int) -> int:
    """The lowest of the `pair_keys` with this first index."""
    return int(major) << 32


def rising_order(indices: np.ndarray) -> np.ndarray:
    """A stable argsort of 32-bit integers. Sorting plain keys beats NumPy's own severalfold."""
    return minor_of(np.sort(pair_keys(indices, np.arange(len(indices)))))


def falling_order(values: np.ndarray) -> np.ndarray:
    """The int32 indices of non-negative 32-bit values, largest first and then by index.

    Such floats are ordered as their bits are.
    """
    return rising_order(-values.view(np.int32))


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


def union(*arrays: np.ndarray) -> np.ndarray:
    """Their distinct values, ascending. Sorting beats the hashing of NumPy's own."""
    values = np.concatenate(arrays)
    values.sort()
    return values[run_starts(values)]


def balanced(bounds: np.ndarray, count: int) -> np.ndarray:
    """Borders that cut rows into at most `count` runs of like weight, given the weights' offsets."""
    inner = np.searchsorted(bounds, np.linspace(0, bounds[-1], count + 1)[1:-1])
    return np.unique(np.r_[0, inner, len(bounds) - 1])


def spans(length: int, step: int) -> list[tuple[int, int]]:
    """``range(length)`` in (start, stop) pairs of at most `step`."""
    return [(start, min(start + step, length)) for start in range(0, length, step)]


def distinct_in_rows(indices: np.ndarray) -> np.ndarray:
    """Each row's distinct indices, descending and padded with -1, in as few columns as they need."""
    indices = np.sort(indices, axis=1)
    indices[:, 1:][indices[:, 1:] == indices[:, :-1]] = -1
    indices = np.sort(indices, axis=1)[:, ::-1]
    return np.ascontiguousarray(indices[:, : (indices >= 0).sum(axis=1).max(initial=1)])
