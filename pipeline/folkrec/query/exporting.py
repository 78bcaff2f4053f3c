"""`export`: every user's list, in one file or in a folder of parts."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.core.arguments import PathLike, listed
from folkrec.core.indexing import spans
from folkrec.core.text import counted
from folkrec.files.finding import Finder
from folkrec.files.frames import is_path
from folkrec.files.marks import mark_of
from folkrec.files.outputs import Output, folder_beside
from folkrec.files.parted import PartedOutput, is_folder_name
from folkrec.files.tabular import Written, format_of, join_sections, write_section, write_table
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.handles import Source, unshared_view
from folkrec.query.lists import Lists, started_methods
from folkrec.query.views import View
from folkrec.runtime import budget
from folkrec.runtime.budget import Cost
from folkrec.runtime.progress import Reporter
from folkrec.store.cache import QUERY_BYTES
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.ids import BATCH_BYTES
from folkrec.tensor.labels import text_column

if TYPE_CHECKING:
    from folkrec.runtime.executor import Executor

_COLUMNS = {
    "user": pa.string(),
    "rank": pa.int32(),
    "item": pa.string(),
    "score": pa.float64(),
    "source": pa.string(),
    "method": pa.string(),
}
_SECTION_ROWS = 1 << 16  # that one task writes
_ROWS_WORTH_TASKS = 1 << 18  # fewer are written sooner than Dask is loaded
_SECTIONS_IN_PART = 4
_WRITING = Cost(task={"a batch as strings, columns and lines": 6 * BATCH_BYTES}, reusable={"ids": QUERY_BYTES})


def export(
    store: Source,
    file: PathLike,
    *,
    method: Any = None,
    n: int | None = None,
    raw: bool = False,
    force: bool = False,
    workers: int | None = None,
    memory: str | int | None = None,
    quiet: bool = False,
    **filters: Unpack[Filters],
) -> dict[str, Any]:
    """Write the lists of every method in the store, or of those named, as ``.csv``, ``.parquet`` or ``.jsonl``.

    A `file` that ends in a slash is a folder of Parquet parts. With filters, or a longer `n` than is stored, the
    lists are computed afresh on this machine.
    Returns ``rows``, ``escaped_cells`` and ``notes``.
    """
    check_name(file)
    view, reporter = unshared_view(store), Reporter(quiet=quiet)
    tensor = view.tensor
    try:
        allowed = allowed_items(tensor, filters, reporter)
        inputs = tensor.snapshot.input_marks()
        lists_of_items = [*listed(filters.get("allow_file")), *listed(filters.get("deny_file"))]
        inputs += [mark_of(file) for path in filter(is_path, lists_of_items) for file in Finder().files(path)]
        output = export_output(file, inputs, force, reporter.note)
        names = dict.fromkeys(listed(method) or _default_methods(tensor.snapshot) or [None])
        chosen = [Lists.of(view, name, n, allowed, reporter) for name in names]
        work = Export(output, view, chosen, raw, reporter)
        if work.is_small:
            share = budget.share("export", _WRITING, budget.budget_of(memory), threads=1)
            tensor.snapshot.cache.resize(share.cache_bytes)
            return work.write_alone()
        from folkrec.runtime.compute import executing

        with executing(None, workers, memory) as executor, folder_beside(output.location) as scratch:
            return work.write_by_tasks(executor, str(scratch))
    finally:
        tensor.snapshot.cache.clear()


def check_name(target: PathLike) -> None:
    if not is_folder_name(target):
        format_of(target)


def export_output(
    target: PathLike, inputs: Collection[str], force: bool, note: Callable[[str], None]
) -> Output | PartedOutput:
    if is_folder_name(target):
        return PartedOutput(target, "export", inputs, force)
    return Output(target, "export", inputs, force, note)


class _Section(NamedTuple):
    """One method's lists for a range of users."""

    view: View
    lists: Lists
    users: tuple[int, int]


@dataclass
class Export:
    output: Output | PartedOutput
    view: View
    chosen: Sequence[Lists]
    raw: bool
    reporter: Reporter

    @property
    def is_small(self) -> bool:
        rows = sum(lists.tensor.sizes.users * lists.n for lists in self.chosen)
        is_file = isinstance(self.output, Output)
        return is_file and rows < _ROWS_WORTH_TASKS and all(lists.is_stored for lists in self.chosen)

    def write_alone(self) -> dict[str, Any]:
        assert isinstance(self.output, Output)
        return self._told([_write_part(self.output, self._schema(), self._sections(), self.raw)])

    def write_by_tasks(self, executor: "Executor", scratch: str) -> dict[str, Any]:
        """The client only joins what they have left in `scratch`, which they must be able to reach."""
        schema, sections, cost = self._schema(), self._sections(), self._cost()
        self.view.snapshot.cache.resize(executor.share("export", cost).cache_bytes)
        run = partial(executor.run, "export", cost=cost, reporter=self.reporter)
        if isinstance(self.output, PartedOutput):
            groups = [sections[start:stop] for start, stop in spans(len(sections), _SECTIONS_IN_PART)]
            with self.output.writing(len(groups)) as parts:
                tasks = [partial(_write_part, part, schema, own, True) for part, own in zip(parts, groups, strict=True)]
                written = run(tasks)
        else:
            locations = [f"{scratch}/{number}" for number in range(len(sections))]
            write = partial(_write_section, format_of(self.output.target), schema, self.raw)
            written = run([partial(write, *own) for own in zip(locations, sections, strict=True)])
            join_sections(self.output, schema, locations)
        return self._told(written)

    def _schema(self) -> pa.Schema:
        return pa.schema(_COLUMNS | ({"item_name": pa.string()} if self.view.snapshot.holds("names/item") else {}))

    def _sections(self) -> list[_Section]:
        return [_Section(self.view, lists, users) for lists in self.chosen for users in _user_ranges(lists)]

    def _cost(self) -> Cost:
        total = _WRITING
        for lists in (own for own in self.chosen if not own.is_stored):
            from folkrec.methods.lists import cost

            total = total.beside(cost(lists.method, lists.n, lists.tensor.sizes) + Cost(task=_WRITING.task))
        return total

    def _told(self, written: Sequence[Written]) -> dict[str, Any]:
        rows, escaped = sum(own.rows for own in written), sum(own.escaped_cells for own in written)
        self.reporter.say(f"Wrote {counted(rows, 'row')} to {self.output.target}")
        if escaped:
            self.reporter.note(
                f"{counted(escaped, 'cell')} got a leading apostrophe, lest a spreadsheet run them as "
                "formulas. --raw, Parquet and JSON Lines keep ids exactly."
            )
        return {"rows": rows, "escaped_cells": escaped, "notes": self.reporter.notes}


def _default_methods(snapshot: Snapshot) -> list[str]:
    """Those of the finished runs, or else of the first. If one of them is unfinished, the export fails."""
    started = started_methods(snapshot)
    return [name for name in started if name in snapshot.manifest.request.get("n", ())] or started


def _user_ranges(lists: Lists) -> list[tuple[int, int]]:
    if lists.is_stored:
        return spans(lists.tensor.sizes.users, max(_SECTION_ROWS // lists.n, 1))
    from folkrec.methods.lists import blocks

    return blocks(lists.tensor, lists.n)


def _write_part(output: Output, schema: pa.Schema, sections: Sequence[_Section], raw: bool) -> Written:
    return write_table(output, schema, (table for own in sections for table in _tables(own, schema)), raw=raw)


def _write_section(suffix: str, schema: pa.Schema, raw: bool, location: str, section: _Section) -> Written:
    return write_section(location, suffix, schema, _tables(section, schema), raw=raw)


def _tables(section: _Section, schema: pa.Schema) -> Iterator[pa.Table]:
    with_lists, lists = section.view.stored_users(np.arange(*section.users), with_ids=False), section.lists
    ranking = lists.for_each(with_lists)
    owners, ranks = np.nonzero(ranking.indices >= 0)
    users, items, scores = with_lists.indices[owners], ranking.indices[owners, ranks], ranking.scores[owners, ranks]
    for rows in lists.tensor.text_batches(user=users, item=items):
        scored = ~np.isnan(scores[rows])
        columns = [
            text_column(lists.tensor.id_array("user"), users[rows]),
            arrow.from_numbers(ranks[rows].astype(np.int32) + 1),
            text_column(lists.tensor.id_array("item"), items[rows]),
            arrow.from_numbers(scores[rows], scored),
            arrow.from_texts(("fallback", "model")).take(arrow.from_numbers(scored.astype(np.int8))),
            pa.repeat(arrow.text(lists.name), len(scored)),
        ]
        if (names := lists.tensor.name_array("item")) is not None:
            columns.append(text_column(names, items[rows]))
        yield pa.Table.from_arrays(columns, schema=schema)
