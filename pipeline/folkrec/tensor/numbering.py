"""Numbers the ids of all runs together, in sorted order."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.indexing import offsets
from folkrec.core.sizes import AXES
from folkrec.files import strings
from folkrec.runtime import shuffle
from folkrec.runtime.graph import Later, later, together
from folkrec.runtime.shuffle import Range, Samples
from folkrec.runtime.stage import Job
from folkrec.store.objects import each_at_once
from folkrec.store.pieces import Bulk, are_remote
from folkrec.tensor.texts import JoinedTexts, Texts, sampled_run

MAX_IDS = 2**31 - 16
_RANGE_BYTES = 24 << 20

IdRun = tuple[Texts, Samples]
IdRuns = dict[str, list[IdRun]]  # by axis: sorted ids, in one run or in several that follow each other


class _IdRange(NamedTuple):
    """One range of an axis's ids, over some runs."""

    ids: Texts  # the distinct ones, sorted
    samples: Samples
    places: Bulk  # among those, of each run's ids in turn
    runs: list[int]
    run_bounds: np.ndarray  # into `places`


class _Places(NamedTuple):
    """Where one id range has the new numbers of one run's ids."""

    places: Bulk
    start: int
    stop: int
    first_index: int  # the number of the range's first id

    def read(self) -> np.ndarray:
        return self.places.read(self.start, self.stop) + self.first_index


class Lookup(NamedTuple):
    """The new number of each of some sorted ids."""

    parts: list[_Places]

    def read(self) -> np.ndarray:
        found = each_at_once(_Places.read, self.parts, remote=are_remote(self.parts[:1]))
        return np.concatenate([np.empty(0, np.int32), *found])


class _Numbering(NamedTuple):
    ids: JoinedTexts
    lookups: list[Lookup]  # by run


def numbered(job: Job, owners: Sequence[IdRuns]) -> tuple[dict[str, JoinedTexts], list[dict[str, Lookup]]]:
    """All the ids, and a lookup for each owner's; both by axis."""
    by_axis = (_numbered(job, axis, [run for own in owners for run in own[axis]]) for axis in AXES)
    ids, lookups = {}, [dict[str, Lookup]() for _ in owners]
    for axis, numbering in zip(AXES, job.wait(together(*by_axis)), strict=True):
        ids[axis], by_run = numbering.ids, iter(numbering.lookups)
        for own, lookup in zip(owners, lookups, strict=True):
            lookup[axis] = Lookup([places for _ in own[axis] for places in next(by_run).parts])
    return ids, lookups


def _numbered(job: Job, axis: str, runs: Sequence[IdRun]) -> Later[_Numbering]:
    """Many runs are numbered within groups, and then the groups' ids are."""
    if len(runs) <= shuffle.MOST_RUNS:
        return later(_numbering, axis, len(runs), job.start(f"number {axis}s", _merged_ids, each=_ranges(runs)))
    inner = job.start(f"gather {axis}s", _merged_ids, each=shuffle.ranges_in_groups(_counted(runs), _RANGE_BYTES))
    outer = job.start(f"number {axis}s", _merged_ids, each=later(_ranges, inner), about=inner.size)
    of_groups = later(_numbering, axis, inner.size, outer)
    pairs = later(zip, inner, of_groups.attribute("lookups"))
    placed = job.start(f"place {axis}s", _placed, each=pairs, about=inner.size)
    return later(_Numbering, of_groups.attribute("ids"), later(_lookups, len(runs), placed, [0] * inner.size))


def _counted(runs: Sequence[IdRun | _IdRange]) -> list[tuple[tuple[int, Texts], Samples]]:
    return [((number, texts), samples) for number, (texts, samples, *_) in enumerate(runs)]


def _ranges(runs: Sequence[IdRun | _IdRange]) -> list[Range[tuple[int, Texts]]]:
    return shuffle.ranges(_counted(runs), _RANGE_BYTES)


def _numbering(axis: str, n_runs: int, id_ranges: Sequence[_IdRange]) -> _Numbering:
    *firsts, total = offsets([found.ids.n_strings for found in id_ranges]).tolist()
    if total > MAX_IDS:
        raise InputError(f"The input has {total:,} distinct {axis}s, and the limit is {MAX_IDS:,}.")
    return _Numbering(JoinedTexts([found.ids for found in id_ranges]), _lookups(n_runs, id_ranges, firsts))


def _lookups(n_runs: int, id_ranges: Sequence[_IdRange], firsts: Sequence[int]) -> list[Lookup]:
    by_run = [Lookup([]) for _ in range(n_runs)]
    for found, first in zip(id_ranges, firsts, strict=True):
        for run, (start, stop) in zip(found.runs, pairwise(found.run_bounds.tolist()), strict=True):
            if stop > start:
                by_run[run].parts.append(_Places(found.places, start, stop, first))
    return by_run


def _merged_ids(span: Range[tuple[int, Texts]]) -> _IdRange:
    def part(run: tuple[int, Texts], start: int, stop: int) -> pa.Array:
        around = run[1].read(start, stop)
        inner = around[span.trim(around, lambda value: value.as_py())]
        return pa.concat_arrays([inner])  # a copy, since a view would keep all that was read around it

    parts, runs = span.read(part), [number for (number, _), _, _ in span.slices]
    codes, distinct = strings.encoded(pa.chunked_array(parts, pa.large_string()))
    places, text = strings.ranked(distinct)
    return _IdRange(*sampled_run(text), Bulk(places[codes]), runs, offsets([len(own) for own in parts]))


def _placed(pair: tuple[_IdRange, Lookup]) -> _IdRange:
    """With its `places` among the ids of all groups."""
    inner, lookup = pair
    return inner._replace(places=Bulk(lookup.read()[inner.places.read()]))
