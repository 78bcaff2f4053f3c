"""Joins sorted runs, each numbered by its own dictionaries, into one numbering and one sorted sequence."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.forgetting import Forgotten
from folkrec.core.indexing import run_starts
from folkrec.core.sizes import AXES
from folkrec.core.times import NO_TIME
from folkrec.files.wanted import PAIR
from folkrec.runtime.shuffle import Range, Samples, narrowed, ranges
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.tensor.changes import REMOVALS, REMOVED_BY, Kind
from folkrec.tensor.drafts import Draft, Source
from folkrec.tensor.encode import Run
from folkrec.tensor.matching import check_marked, check_new
from folkrec.tensor.numbering import IdRuns, Lookup, numbered
from folkrec.tensor.rows import BulkRows, Rows

_MATCHED = (Kind.SEEN, Kind.REMOVE, Kind.ITEM_TAGS)  # whose ids must be spelt as those of the posts are


class Sorted(NamedTuple):
    """Runs of tidy rows that are numbered by the same ids of their own."""

    kind: Kind
    name: str  # of the input that they belong to
    ids: IdRuns
    sources: Sequence[Source]

    @classmethod
    def of(cls, kind: Kind, name: str, run: Run) -> "Sorted":
        return cls(kind, name, {axis: [own] for axis, own in run.ids.items()}, [run.rows.read])


class _Removal(NamedTuple):
    keys: Bulk  # of pairs, sorted
    times: Bulk  # the latest at which each was removed


class _Renumbering(NamedTuple):
    source: Source
    lookups: Mapping[str, Lookup]
    removals: Sequence[_Removal] = ()
    forgotten: Chunked | None = None  # a mask of users
    may_be_later: bool = False  # than the removals. A row whose time shows that it is, stays.

    def rows(self) -> Rows:
        """Both numberings are in sorted order, so the run stays sorted."""
        rows = self.source().renumbered(*(self.lookups[axis].read() for axis in AXES))
        for removal in self.removals:
            rows = _without(removal, rows, self.may_be_later)
        return rows if self.forgotten is None else rows.take(~self.forgotten.whole()[rows.user] | (rows.user < 0))


def merge(job: Job, inputs: Sequence[Sorted], forgotten: Forgotten, *, for_one_pass: bool) -> Draft:
    """A draft that serves only one pass merges its rows as they are read, which saves writing them."""
    ids, lookups = numbered(job, [own.ids for own in inputs])
    placed = list(zip(inputs, lookups, strict=True))
    if any(own.kind in _MATCHED for own in inputs):
        tasks = [(axis, ids[axis], [(own.kind, own.name, lookup[axis]) for own, lookup in placed]) for axis in PAIR]
        job.map("match pairs", _check_pairs, tasks)
    removals = {}
    for kind in {own.kind for own in inputs}.intersection(REMOVALS):
        pairs = [_Renumbering(source, lookup) for own, lookup in placed if own.kind == kind for source in own.sources]
        removals[kind] = job.one(f"pairs to {kind}", _removal, pairs)
    mask = None
    if forgotten.digests:
        mask = Joined(job.map("forget", partial(_are_forgotten, forgotten, ids["user"]), ids["user"].spans()))
    runs = [
        _Renumbering(
            source,
            lookup,
            [removals[by] for by in REMOVED_BY.get(own.kind, ()) if by in removals],
            mask,
            may_be_later=own.kind != Kind.EARLIER,
        )
        for own, lookup in placed
        if own.kind not in REMOVALS
        for source in own.sources
    ]
    renumbered = job.start("renumber", _renumbered, each=runs)
    job.discard([own.ids for own in inputs], after=renumbered)  # a run's rows lie in one piece with its ids
    sorted_runs = job.wait(narrowed(job, "rows", renumbered, _merged_run))
    sources: list[Source] = [partial(_merged_rows, span) for span in ranges(sorted_runs)]
    if not for_one_pass:
        sources = [rows.read for rows, _ in job.map("merge rows", _merged_run, ranges(sorted_runs))]
        job.discard(sorted_runs)
    return Draft(sources, ids, tuple(sorted_runs[0][0].extras))


def _check_pairs(task: tuple[str, Chunked, list[tuple[Kind, str, Lookup]]]) -> None:
    """Pairs to remove need not match, since they may be gone already, and a catalogue may hold only new items."""
    axis, ids, inputs = task
    posted, listed = np.zeros(len(ids), bool), dict[tuple[Kind, str], np.ndarray]()
    for kind, name, lookup in inputs:
        if kind in _MATCHED:
            listed.setdefault((kind, name), np.zeros(len(ids), bool))[lookup.read()] = True
        elif kind not in REMOVALS:
            posted[lookup.read()] = True
    known = np.logical_or.reduce([posted, *(mask for (kind, _), mask in listed.items() if kind == Kind.ITEM_TAGS)])
    for (kind, name), mask in listed.items():
        if kind != Kind.ITEM_TAGS:
            check_marked(name, axis, ids, known, mask, must_match=kind == Kind.SEEN)
        elif (mask & posted).any():
            check_marked(name, axis, ids, posted, mask, must_match=False)
        else:
            check_new(name, axis, ids, posted, mask)


def _removal(parts: Sequence[_Renumbering]) -> _Removal:
    rows = Rows.joined([part.rows() for part in parts]).tidy()
    keys = rows.post_keys()
    starts = run_starts(keys)
    times = rows.extras.get("time", np.full(len(keys), NO_TIME))
    return _Removal(Bulk(keys[starts]), Bulk(np.maximum.reduceat(times, starts) if len(keys) else times))


def _without(removal: _Removal, rows: Rows, may_be_later: bool) -> Rows:
    removed, keys = removal.keys.whole(), rows.post_keys()
    if not len(removed):
        return rows
    places = np.minimum(np.searchsorted(removed, keys), len(removed) - 1)
    gone = removed[places] == keys
    if may_be_later and "time" in rows.extras:
        times = rows.extras["time"]
        gone &= (times == NO_TIME) | (times <= removal.times.whole()[places])
    return rows.take(~gone) if gone.any() else rows


def _are_forgotten(forgotten: Forgotten, users: Chunked, span: tuple[int, int]) -> Bulk:
    return Bulk(np.fromiter(map(forgotten.has, users.read(*span)), bool))


def _renumbered(run: _Renumbering) -> tuple[BulkRows, Samples]:
    return _as_run(run.rows())


def _merged_run(span: Range[BulkRows]) -> tuple[BulkRows, Samples]:
    return _as_run(_merged_rows(span))


def _as_run(rows: Rows) -> tuple[BulkRows, Samples]:
    return rows.bulk(), Samples.of(lambda some: rows.take(some).post_keys())


def _merged_rows(span: Range[BulkRows]) -> Rows:
    def part(run: BulkRows, start: int, stop: int) -> Rows:
        around = run.read(start, stop)
        return around.take(span.trim(around.post_keys()))

    return Rows.joined(span.read(part)).tidy()
