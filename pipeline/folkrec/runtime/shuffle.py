"""Merges sorted runs in parallel, without anyone holding them all.

Each run comes with a sample of its keys. From those the client picks key ranges of like size, and
each range's task reads only its own slice of every run.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import first_key, major_of, offsets, run_starts
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Matrix
from folkrec.store.joined import joined_matrix
from folkrec.store.pieces import Bulk, bulk_matrix

T = TypeVar("T")
STRIDE = 1024
RANGE_ROWS = 1 << 20


_SAMPLES_WORTH_SPLITTING = 64  # from here on, even a small merge is shared between two tasks


class Samples(NamedTuple):
    """Every `stride`-th key of a run."""

    keys: Any
    stride: int
    weights: np.ndarray  # what the rows from each sample to the next count for

    @classmethod
    def of(cls, keys_of: Callable[[slice], np.ndarray]) -> "Samples":
        """Of rows that all weigh one, given a way to get some rows' keys."""
        keys = keys_of(slice(None, None, STRIDE))
        return cls(keys, STRIDE, np.full(len(keys), STRIDE))


class Range(NamedTuple, Generic[T]):
    """Keys from `low` up to `high`, where None is open, and for each run the rows among which they lie."""

    low: Any
    high: Any
    slices: list[tuple[T, int, int]]

    def trim(self, keys: Any, key: Callable[[Any], Any] | None = None) -> slice:
        """Which of a slice's sorted keys are in the range."""
        start = 0 if self.low is None else bisect_left(keys, self.low, key=key)
        return slice(start, len(keys) if self.high is None else bisect_left(keys, self.high, key=key))


def ranges(
    runs: Sequence[tuple[T, Samples]], *, weight: int | None = None, snap: Callable[[Any], Any] = lambda key: key
) -> list[Range[T]]:
    """Cut the runs' keys into ranges of about this weight. `snap` moves a border to where one may lie."""
    sampled = [list(samples.keys) for _, samples in runs]
    pooled = [key for keys in sampled for key in keys]
    order = sorted(range(len(pooled)), key=pooled.__getitem__)
    before = offsets(np.concatenate([samples.weights for _, samples in runs])[order])
    total = int(before[-1])
    count = max(-(-total // (weight or RANGE_ROWS)), 2 if len(pooled) >= _SAMPLES_WORTH_SPLITTING else 1)
    cuts = np.searchsorted(before, [total * k // count for k in range(1, count)], "right") - 1
    borders = sorted({snap(pooled[order[cut]]) for cut in cuts})
    found = []
    for low, high in pairwise([None, *borders, None]):
        span: Range[T] = Range(low, high, [])
        for (run, samples), keys in zip(runs, sampled, strict=True):
            inner = span.trim(keys)
            span.slices.append((run, max(inner.start - 1, 0) * samples.stride, inner.stop * samples.stride))
        found.append(span)
    return found


class Keyed(NamedTuple):
    """A run of sorted keys, with a value for each."""

    keys: Bulk
    values: Bulk


def as_run(keys: np.ndarray, values: np.ndarray) -> tuple[Keyed, Samples]:
    return Keyed(Bulk(keys), Bulk(values)), Samples.of(lambda rows: keys[rows])


def gathered(span: Range[Keyed]) -> tuple[np.ndarray, np.ndarray]:
    """The range's keys from every run in turn, and their values."""
    keys, values = [], []
    for run, start, stop in span.slices:
        around = run.keys.read(start, stop)
        inner = span.trim(around)
        keys.append(around[inner])
        values.append(run.values.read(start + inner.start, start + inner.stop))
    return np.concatenate(keys), np.concatenate(values)


Entries = tuple[np.ndarray, np.ndarray | None]  # `pair_keys` of (row, column), and values; None counts the keys


def regrouped_matrix(job: Job, step: str, entries: Callable[[T], Entries], sources: Iterable[T], n_rows: int) -> Matrix:
    """Gather the entries of every source by row. Equal keys add up."""
    runs = job.map(f"sort {step}", partial(_sorted_run, entries), sources)
    whole_rows = ranges(runs, snap=lambda key: first_key(major_of(key)))
    parts = job.map(f"merge {step}", partial(_merged_rows, n_rows), whole_rows)
    job.discard(runs)
    return joined_matrix(parts)


def _summed(keys: np.ndarray, values: np.ndarray | None, kind: Any = None) -> tuple[np.ndarray, np.ndarray]:
    if values is None:
        keys = np.sort(keys)
        starts = run_starts(keys)
        return keys[starts], np.diff(starts, append=len(keys)).astype(np.float32)
    order = np.argsort(keys, kind=kind)
    keys, values = keys[order], values[order]
    starts = run_starts(keys)
    return (keys, values) if len(starts) == len(keys) else (keys[starts], np.add.reduceat(values, starts))


def _sorted_run(entries: Callable[[T], Entries], source: T) -> tuple[Keyed, Samples]:
    return as_run(*_summed(*entries(source)))


def _merged_rows(n_rows: int, span: Range[Keyed]) -> Matrix:
    first = 0 if span.low is None else major_of(span.low)
    last = n_rows if span.high is None else major_of(span.high)
    merged = _summed(*gathered(span), "stable")  # timsort merges sorted runs
    return bulk_matrix(Csr.from_keys(*merged, last - first, first))
