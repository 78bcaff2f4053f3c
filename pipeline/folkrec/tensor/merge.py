"""Joins sorted runs, each numbered by its own dictionaries, into one numbering and one sorted sequence."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.indexing import offsets
from folkrec.core.sizes import AXES
from folkrec.files import strings
from folkrec.files.wanted import PAIR
from folkrec.runtime.shuffle import Range, Samples, ranges
from folkrec.runtime.stage import Job
from folkrec.store.pieces import Bulk
from folkrec.tensor.counting import Draft
from folkrec.tensor.encode import Run
from folkrec.tensor.matching import check_marked
from folkrec.tensor.rows import REMOVED, UNTAGGED, BulkRows, Rows
from folkrec.tensor.texts import JoinedTexts, Texts

MAX_IDS = 2**31 - 16
_RANGE_BYTES = 24 << 20


class _IdRange(NamedTuple):
    """One range of an axis's ids, over all runs."""

    ids: Texts  # the distinct ones, sorted
    places: Bulk  # among those, of each run's ids in turn
    run_bounds: np.ndarray  # into `places`


class _Places(NamedTuple):
    """Where one id range has the new numbers of one run's ids."""

    places: Bulk
    start: int
    stop: int
    first_index: int  # the number of the range's first id

    def indices(self) -> np.ndarray:
        return self.places.read(self.start, self.stop) + self.first_index


def merge(job: Job, runs: Sequence[Run], only_seen: Mapping[str, Sequence[int]]) -> Draft:
    """`only_seen` has each input of pairs that were only seen, with the numbers of its runs."""
    tasks = [(axis, span) for axis in AXES for span in ranges([run.ids[axis] for run in runs], weight=_RANGE_BYTES)]
    merged = job.map("number ids", _merged_ids, [span for _, span in tasks])
    by_axis = {axis: [found for (own, _), found in zip(tasks, merged, strict=True) if own == axis] for axis in AXES}
    ids = {axis: JoinedTexts([found.ids for found in by_axis[axis]]) for axis in AXES}
    places = {axis: _places_by_run(axis, by_axis[axis], len(runs)) for axis in AXES}
    if only_seen:
        job.map("match seen", partial(_check_seen, only_seen), [(axis, ids[axis], places[axis]) for axis in PAIR])
    lookups = zip(*places.values(), strict=True)
    renumbered = job.map("renumber", _renumbered, zip((run.rows for run in runs), lookups, strict=True))
    job.discard(runs)
    rows = job.map("merge rows", _merged_rows, ranges(renumbered))
    job.discard(renumbered)
    return Draft([part.read for part in rows], ids, tuple(rows[0].extras))


def _places_by_run(axis: str, id_ranges: Sequence[_IdRange], n_runs: int) -> list[list[_Places]]:
    *firsts, total = offsets([found.ids.n_strings for found in id_ranges]).tolist()
    if total > MAX_IDS:
        raise InputError(f"The input has {total:,} distinct {axis}s, and the limit is {MAX_IDS:,}.")
    by_run: list[list[_Places]] = [[] for _ in range(n_runs)]
    for found, first in zip(id_ranges, firsts, strict=True):
        for own, (start, stop) in zip(by_run, pairwise(found.run_bounds.tolist()), strict=True):
            if stop > start:
                own.append(_Places(found.places, start, stop, first))
    return by_run


def _check_seen(only_seen: Mapping[str, Sequence[int]], task: tuple[str, JoinedTexts, list[list[_Places]]]) -> None:
    axis, ids, places_by_run = task

    def ids_in(runs: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(ids), bool)
        for own in (own for run in runs for own in places_by_run[run]):
            mask[own.indices()] = True
        return mask

    known = ids_in(set(range(len(places_by_run))).difference(*only_seen.values()))
    for name, runs in only_seen.items():
        check_marked(name, axis, ids, known, ids_in(runs))


def _merged_ids(span: Range[Texts]) -> _IdRange:
    parts = []
    for run, start, stop in span.slices:
        around = run.read(start, stop)
        inner = around[span.trim(around, lambda value: value.as_py())]
        parts.append(pa.concat_arrays([inner]))  # a copy, since a view would keep all that was read around it
    codes, distinct = strings.encoded(pa.chunked_array(parts, pa.large_string()))
    places, text = strings.ranked(distinct)
    return _IdRange(Texts.of(text), Bulk(places[codes]), offsets([len(part) for part in parts]))


def _renumbered(task: tuple[BulkRows, tuple[list[_Places], ...]]) -> tuple[BulkRows, Samples]:
    """Both numberings are in sorted order, so the run stays sorted."""
    run, lookups = task
    rows, columns = run.read(), {}
    for axis, own_numbers, lookup in zip(AXES, rows.axes, lookups, strict=True):
        parts = [found.indices() for found in lookup]
        markers = np.array([REMOVED, UNTAGGED], np.int32)  # as indices from the end, they find themselves
        columns[axis] = np.concatenate([*parts, markers])[own_numbers]
    rows = Rows(**columns, extras=rows.extras)
    return rows.bulk(), Samples.of(lambda some: rows.take(some).post_keys())


def _merged_rows(span: Range[BulkRows]) -> BulkRows:
    parts = []
    for run, start, stop in span.slices:
        around = run.read(start, stop)
        parts.append(around.take(span.trim(around.post_keys())))
    return Rows.joined(parts).tidy().bulk()
