"""Merges sorted runs in parallel, without anyone holding them all.

Each run's summary has every `STRIDE`-th key. From those the client picks key ranges of like size, and
each range's task reads only its own slice of every run.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import run_starts
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Matrix
from folkrec.store.scratch import Output, Piece, joined_matrix

T = TypeVar("T")
STRIDE = 1024
RANGE_ROWS = 1 << 20


class Range(NamedTuple):
    """Keys from `low` up to `high`, where None is open, and for each run the rows among which they lie."""

    low: Any
    high: Any
    slices: list[tuple[Piece, int, int]]

    def trim(self, keys: Any, key: Callable[[Any], Any] | None = None) -> slice:
        """Which of a slice's sorted keys are in the range."""
        start = 0 if self.low is None else bisect_left(keys, self.low, key=key)
        return slice(start, len(keys) if self.high is None else bisect_left(keys, self.high, key=key))

    def gather(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The range's "keys" from every run in turn, and the entries of the array `name` that go with them."""
        keys, values = [], []
        for run, start, stop in self.slices:
            around = run.read("keys", start, stop)
            inner = self.trim(around)
            keys.append(around[inner])
            values.append(run.read(name, start + inner.start, start + inner.stop))
        return np.concatenate(keys), np.concatenate(values)


def as_run(keys: np.ndarray, **arrays: np.ndarray) -> Output:
    """Sorted keys, and the arrays that go with them."""
    return Output({"keys": keys, **arrays}, {"samples": keys[::STRIDE]})


def ranges(
    runs: Sequence[Piece], samples: str, *, rows: int | None = None, snap: Callable[[Any], Any] = lambda key: key
) -> list[Range]:
    """Cut the runs' keys into ranges of about `rows` rows. `snap` moves a border to where one may lie."""
    sampled = [list(run[samples]) for run in runs]
    pooled = sorted(key for keys in sampled for key in keys)
    count = max(-(-len(pooled) * STRIDE // (rows or RANGE_ROWS)), min(len(pooled) // 32, 2))
    borders = sorted({snap(pooled[len(pooled) * k // count]) for k in range(1, count)})
    bare = [run.bare() for run in runs]
    found = []
    for low, high in pairwise([None, *borders, None]):
        span = Range(low, high, [])
        for run, keys in zip(bare, sampled, strict=True):
            inner = span.trim(keys)
            span.slices.append((run, max(inner.start - 1, 0) * STRIDE, inner.stop * STRIDE))
        found.append(span)
    return found


Entries = tuple[np.ndarray, np.ndarray | None]  # `pair_keys` of (row, column), and values; None counts the keys


def regrouped_matrix(job: Job, step: str, entries: Callable[[T], Entries], sources: Iterable[T], n_rows: int) -> Matrix:
    """Gather the entries of every source by row. Equal keys add up."""
    runs = job.map(f"sort {step}", partial(_sorted_run, entries), sources)
    spans = ranges(runs, "samples", snap=lambda key: key >> 32 << 32)
    pieces = job.map(f"merge {step}", partial(_merged_rows, n_rows), spans)
    job.discard(runs)
    return joined_matrix(pieces)


def _summed(keys: np.ndarray, values: np.ndarray | None, kind: Any = None) -> tuple[np.ndarray, np.ndarray]:
    if values is None:
        keys = np.sort(keys)
        starts = run_starts(keys)
        return keys[starts], np.diff(starts, append=len(keys)).astype(np.float32)
    order = np.argsort(keys, kind=kind)
    keys, values = keys[order], values[order]
    starts = run_starts(keys)
    return (keys, values) if len(starts) == len(keys) else (keys[starts], np.add.reduceat(values, starts))


def _sorted_run(entries: Callable[[T], Entries], source: T) -> Output:
    keys, values = _summed(*entries(source))
    return as_run(keys, values=values)


def _merged_rows(n_rows: int, span: Range) -> Output:
    first, last = (span.low or 0) >> 32, n_rows if span.high is None else span.high >> 32
    merged = _summed(*span.gather("values"), "stable")  # timsort merges sorted runs
    return Output(Csr.from_keys(*merged, last - first, first)._asdict())
