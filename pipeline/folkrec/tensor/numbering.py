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
from folkrec.runtime.shuffle import Range, Samples, ranges
from folkrec.runtime.stage import Job
from folkrec.store.pieces import Bulk
from folkrec.tensor.texts import JoinedTexts, Texts

MAX_IDS = 2**31 - 16
_RANGE_BYTES = 24 << 20

IdRuns = dict[str, list[tuple[Texts, Samples]]]  # by axis: sorted ids, in one run or in several that follow each other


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


class Lookup(NamedTuple):
    """The new number of each of some sorted ids."""

    parts: list[_Places]

    def read(self) -> np.ndarray:
        found = (own.places.read(own.start, own.stop) + own.first_index for own in self.parts)
        return np.concatenate([np.empty(0, np.int32), *found])


def numbered(job: Job, owners: Sequence[IdRuns]) -> tuple[dict[str, JoinedTexts], list[dict[str, Lookup]]]:
    """All the ids, and a lookup for each owner's; both by axis."""
    runs = {axis: [run for own in owners for run in own[axis]] for axis in AXES}
    tasks = [(axis, span) for axis in AXES for span in ranges(runs[axis], weight=_RANGE_BYTES)]
    merged = job.map("number ids", _merged_ids, [span for _, span in tasks])
    ids, lookups = {}, [dict[str, Lookup]() for _ in owners]
    for axis in AXES:
        id_ranges = [found for (own, _), found in zip(tasks, merged, strict=True) if own == axis]
        ids[axis] = JoinedTexts([found.ids for found in id_ranges])
        by_run = iter(_places_by_run(axis, id_ranges, len(runs[axis])))
        for own, lookup in zip(owners, lookups, strict=True):
            lookup[axis] = Lookup([places for _ in own[axis] for places in next(by_run)])
    return ids, lookups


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


def _merged_ids(span: Range[Texts]) -> _IdRange:
    parts = []
    for run, start, stop in span.slices:
        around = run.read(start, stop)
        inner = around[span.trim(around, lambda value: value.as_py())]
        parts.append(pa.concat_arrays([inner]))  # a copy, since a view would keep all that was read around it
    codes, distinct = strings.encoded(pa.chunked_array(parts, pa.large_string()))
    places, text = strings.ranked(distinct)
    return _IdRange(Texts.of(text), Bulk(places[codes]), offsets([len(part) for part in parts]))
