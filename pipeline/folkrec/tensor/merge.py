"""Joins sorted runs, each numbered by its own dictionaries, into one numbering and one sorted sequence."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.indexing import offsets
from folkrec.files import strings
from folkrec.runtime.shuffle import STRIDE, Range, ranges
from folkrec.runtime.stage import Job
from folkrec.store.scratch import Output, Piece
from folkrec.tensor import texts
from folkrec.tensor.building import Draft
from folkrec.tensor.rows import AXES, Rows

MAX_IDS = 2**31 - 16
_RANGE_BYTES = 24 << 20
Lookup = list[tuple[Piece, int, int, int]]  # for each id range: its piece, a run's span there, its first index


def merge(job: Job, runs: Sequence[Piece]) -> Draft:
    spans = []
    for axis in AXES:
        count = sum(texts.count_in(run, axis) for run in runs)
        mean_bytes = sum(run.length(axis) for run in runs) // max(count, 1) + 24
        spans += [(axis, span) for span in ranges(runs, axis, rows=max(_RANGE_BYTES // mean_bytes, STRIDE))]
    merged = job.map("number ids", _merged_ids, spans)
    ids = [[piece for (own, _), piece in zip(spans, merged, strict=True) if own == axis] for axis in AXES]

    lookups: list[list[Lookup]] = [[] for _ in runs]
    for axis, pieces in zip(AXES, ids, strict=True):
        firsts = offsets([texts.count_in(piece, "ids") for piece in pieces]).tolist()
        if firsts[-1] > MAX_IDS:
            raise InputError(f"The input has {firsts[-1]:,} distinct {axis}s, and the limit is {MAX_IDS:,}.")
        for number, own in enumerate(lookups):
            own.append(
                [
                    (p.bare(), p["spans"][number], p["spans"][number + 1], first)
                    for p, first in zip(pieces, firsts, strict=False)
                ]
            )
    renumbered = job.map("renumber", _renumbered, zip((run.bare() for run in runs), lookups, strict=True))
    job.discard(runs)
    rows = job.map("merge rows", _merged_rows, ranges(renumbered, "samples"))
    job.discard(renumbered)
    return Draft([partial(Rows.read, piece) for piece in rows], [texts.JoinedText(pieces, "ids") for pieces in ids])


def _merged_ids(task: tuple[str, Range]) -> Output:
    """The distinct ids of a range, and the place among them of each run's ids."""
    axis, span = task
    parts = []
    for run, start, stop in span.slices:
        around = texts.read(run, axis, start, stop)
        parts.append(around[span.trim(around, lambda value: value.as_py())])
    codes, distinct = strings.encoded(pa.chunked_array(parts, pa.large_string()))
    places, text = strings.ranked(distinct)
    spans = offsets([len(part) for part in parts]).tolist()
    return Output({"places": places[codes], **texts.to_arrays(text, "ids")}, {"spans": spans})


def _renumbered(task: tuple[Piece, list[Lookup]]) -> Output:
    """Both numberings are in sorted order, so the run stays sorted."""
    run, lookups = task
    columns = []
    for local, lookup in zip(Rows.read(run), lookups, strict=True):
        parts = [piece.read("places", start, stop) + first for piece, start, stop, first in lookup if stop > start]
        columns.append(
            np.concatenate([*parts, np.array([-1], np.int32)])[local]
        )  # the last entry keeps UNTAGGED as it is
    rows = Rows(*columns)
    return Output(rows.arrays(), {"samples": rows.take(slice(None, None, STRIDE)).post_keys()})


def _merged_rows(span: Range) -> Output:
    parts = []
    for run, start, stop in span.slices:
        around = Rows.read(run, start, stop)
        parts.append(around.take(span.trim(around.post_keys())))
    return Output(Rows.joined(parts).tidy().arrays())
