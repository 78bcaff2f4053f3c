"""Merges sorted runs in parallel, without anyone holding them all.

Each run comes with a sample of its keys. Those give key ranges of like size, and each range's task reads only its own
slice of the runs that reach into it. Many runs are first merged in groups, so that no task has to read them all.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import first_key, major_of, offsets, run_starts, spans
from folkrec.runtime.graph import Later, Step, later
from folkrec.runtime.stage import Each, Job
from folkrec.store.chunked import Matrix
from folkrec.store.joined import joined_matrix
from folkrec.store.objects import each_at_once
from folkrec.store.pieces import Bulk, are_remote, bulk_matrix

T = TypeVar("T")
R = TypeVar("R")
STRIDE = 1024
RANGE_ROWS = 1 << 20
MOST_RUNS = (
    256  # that are merged in one pass. Beyond, their slices are so thin that the requests cost more than a pass.
)
_SAMPLES_WORTH_SPLITTING = 64  # from here on, even a small merge is shared between two tasks


class Samples(NamedTuple):
    """Every `stride`-th key of a run."""

    keys: Any
    stride: int
    weights: np.ndarray  # what the rows from each sample to the next count for
    last: Any  # of all its keys, as a sequence of one or none

    @classmethod
    def of(cls, keys_of: Callable[[slice], np.ndarray]) -> "Samples":
        """Of rows that all weigh one, given a way to get some rows' keys."""
        keys = keys_of(slice(None, None, STRIDE))
        return cls(keys, STRIDE, np.full(len(keys), STRIDE), keys_of(slice(-1, None)))


class Range(NamedTuple, Generic[T]):
    """Keys from `low` up to `high`, where None is open, and the runs and rows among which they lie."""

    low: Any
    high: Any
    slices: list[tuple[T, int, int]]  # there is at least one, if only an empty one

    def trim(self, keys: Any, key: Callable[[Any], Any] | None = None) -> slice:
        """Which of a slice's sorted keys are in the range."""
        start = 0 if self.low is None else bisect_left(keys, self.low, key=key)
        return slice(start, len(keys) if self.high is None else bisect_left(keys, self.high, key=key))

    def read(self, part: Callable[[T, int, int], R]) -> list[R]:
        """``part(run, start, stop)`` of each slice."""
        return each_at_once(lambda own: part(*own), self.slices, remote=are_remote(self.slices[0]))


Runs = Sequence[tuple[T, Samples]]


def ranges(runs: Runs[T], weight: int | None = None, snap: Callable[[Any], Any] | None = None) -> list[Range[T]]:
    """Cut the runs' keys into ranges of about this weight. `snap` moves a border to where one may lie."""
    sampled = [_as_array(samples.keys) for _, samples in runs]
    pooled = np.concatenate(sampled)
    order = np.argsort(pooled, kind="stable")
    before = offsets(np.concatenate([samples.weights for _, samples in runs])[order])
    total = int(before[-1])
    count = max(-(-total // (weight or RANGE_ROWS)), 2 if len(pooled) >= _SAMPLES_WORTH_SPLITTING else 1)
    cuts = np.searchsorted(before, [total * k // count for k in range(1, count)], "right") - 1
    borders = sorted({snap(key) if snap else key for key in pooled[order[cuts]].tolist()})
    found = [Range[T](low, high, []) for low, high in pairwise([None, *borders, None])]
    for (run, samples), keys in zip(runs, sampled, strict=True):
        if len(keys):
            places = [0, *np.searchsorted(keys, np.array(borders, keys.dtype)).tolist(), len(keys)]
            for k in range(bisect_right(borders, keys[0]), bisect_right(borders, samples.last[0]) + 1):
                found[k].slices.append((run, max(places[k] - 1, 0) * samples.stride, places[k + 1] * samples.stride))
    return [span if span.slices else span._replace(slices=[(runs[0][0], 0, 0)]) for span in found]


def _as_array(keys: Any) -> np.ndarray:
    return keys if isinstance(keys, np.ndarray) else np.array(keys, object)


def ranges_in_groups(runs: Runs[T], weight: int | None = None) -> list[Range[T]]:
    """Those of one group of runs after another. Merged, a group's ranges are runs that do not overlap."""
    groups = spans(len(runs), math.isqrt(len(runs)))
    return [span for start, stop in groups for span in ranges(runs[start:stop], weight)]


def narrowed(job: Job, step: str, runs: Step, merged_run: Callable[[Range], tuple[Any, Samples]]) -> Step:
    """The same rows, as runs of which few reach into any one range."""
    if runs.size <= MOST_RUNS:
        return runs
    merged = job.start(f"gather {step}", merged_run, each=later(ranges_in_groups, runs), about=runs.size)
    job.discard(runs, after=merged)
    return merged


class Keyed(NamedTuple):
    """A run of sorted keys, with a value for each."""

    keys: Bulk
    values: Bulk


def as_run(keys: np.ndarray, values: np.ndarray) -> tuple[Keyed, Samples]:
    return Keyed(Bulk(keys), Bulk(values)), Samples.of(lambda rows: keys[rows])


def gathered(span: Range[Keyed]) -> tuple[np.ndarray, np.ndarray]:
    """The range's keys from every run in turn, and their values."""

    def part(run: Keyed, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        around = run.keys.read(start, stop)
        inner = span.trim(around)
        return around[inner], run.values.read(start + inner.start, start + inner.stop)

    keys, values = zip(*span.read(part), strict=True)
    return np.concatenate(keys), np.concatenate(values)


def keyed_run(span: Range[Keyed]) -> tuple[Keyed, Samples]:
    """The range as one run. Equal keys keep their order."""
    keys, values = gathered(span)
    order = np.argsort(keys, kind="stable")
    return as_run(keys[order], values[order])


Entries = tuple[np.ndarray, np.ndarray | None]  # `pair_keys` of (row, column), and values; None counts the keys


def regrouped_matrix(
    job: Job, step: str, entries: Callable[..., Entries], *shared: Any, each: Each, about: int = 1, n_rows: int
) -> Later[Matrix]:
    """Gather by row the `entries` of `each` source, which are given as to `Job.start`. Equal keys add up."""
    runs = job.start(f"sort {step}", _sorted_run, entries, *shared, each=each, about=about)
    runs = narrowed(job, step, runs, keyed_run)
    parts = job.start(f"merge {step}", _merged_rows, n_rows, each=later(_whole_rows, runs), about=runs.size)
    job.discard(runs, after=parts)
    return later(joined_matrix, parts)


def _whole_rows(runs: Runs[Keyed]) -> list[Range[Keyed]]:
    return ranges(runs, snap=lambda key: first_key(major_of(key)))


def _summed(keys: np.ndarray, values: np.ndarray | None, kind: Any = None) -> tuple[np.ndarray, np.ndarray]:
    if values is None:
        keys = np.sort(keys)
        starts = run_starts(keys)
        return keys[starts], np.diff(starts, append=len(keys)).astype(np.float32)
    order = np.argsort(keys, kind=kind)
    keys, values = keys[order], values[order]
    starts = run_starts(keys)
    return (keys, values) if len(starts) == len(keys) else (keys[starts], np.add.reduceat(values, starts))


def _sorted_run(entries: Callable[..., Entries], *arguments: Any) -> tuple[Keyed, Samples]:
    return as_run(*_summed(*entries(*arguments)))


def _merged_rows(n_rows: int, span: Range[Keyed]) -> Matrix:
    first = 0 if span.low is None else major_of(span.low)
    last = n_rows if span.high is None else major_of(span.high)
    merged = _summed(*gathered(span), "stable")  # timsort merges sorted runs
    return bulk_matrix(Csr.from_keys(*merged, last - first, first))
