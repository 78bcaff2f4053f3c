"""`export`: every user's list, streamed to one file."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.core.arguments import PathLike, listed
from folkrec.core.indexing import spans
from folkrec.core.ranking import Ranking
from folkrec.core.text import counted
from folkrec.files.finding import Finder
from folkrec.files.frames import is_path
from folkrec.files.marks import mark_of
from folkrec.files.outputs import Output
from folkrec.files.tabular import format_of, write_table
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

_COLUMNS = {
    "user": pa.string(),
    "rank": pa.int32(),
    "item": pa.string(),
    "score": pa.float64(),
    "source": pa.string(),
    "method": pa.string(),
}
_ROWS_AT_ONCE = 1 << 18
_BLOCKS_PER_CORE = 4  # of lists that are computed before any is written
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

    With filters, or a longer `n` than is stored, the lists are computed afresh on this machine.
    Returns ``rows``, ``escaped_cells`` and ``notes``.
    """
    format_of(file)
    view, reporter = unshared_view(store), Reporter(quiet=quiet)
    tensor = view.tensor
    try:
        allowed = allowed_items(tensor, filters, reporter)
        inputs = tensor.snapshot.input_marks()
        lists_of_items = [*listed(filters.get("allow_file")), *listed(filters.get("deny_file"))]
        inputs += [mark_of(file) for path in filter(is_path, lists_of_items) for file in Finder().files(path)]
        output = Output(file, "export", inputs, force, reporter.note)
        names = dict.fromkeys(listed(method) or _default_methods(tensor.snapshot) or [None])
        chosen = [Lists.of(view, name, n, allowed, reporter) for name in names]
        return write_lists(output, view, chosen, raw=raw, workers=workers, memory=memory, reporter=reporter)
    finally:
        tensor.snapshot.cache.clear()


def write_lists(
    output: Output,
    view: View,
    chosen: Sequence[Lists],
    *,
    raw: bool,
    workers: int | None,
    memory: str | int | None,
    reporter: Reporter,
) -> dict[str, Any]:
    has_names = chosen[0].tensor.snapshot.holds("names/item")
    schema = pa.schema(_COLUMNS | ({"item_name": pa.string()} if has_names else {}))
    tables = (
        table
        for lists in chosen
        for users, ranking in (
            _stored(view, lists, memory) if lists.is_stored else _computed(view, lists, workers, memory, reporter)
        )
        for table in _tables(lists, users, ranking, schema)
    )
    written = write_table(output, schema, tables, raw=raw)
    reporter.say(f"Wrote {counted(written.rows, 'row')} to {output.target}")
    if written.escaped_cells:
        reporter.note(
            f"{counted(written.escaped_cells, 'cell')} got a leading apostrophe, lest a spreadsheet run them as "
            "formulas. --raw, Parquet and JSON Lines keep ids exactly."
        )
    return {"rows": written.rows, "escaped_cells": written.escaped_cells, "notes": reporter.notes}


def _default_methods(snapshot: Snapshot) -> list[str]:
    """Those of the finished runs, or else of the first. If one of them is unfinished, the export fails."""
    started = started_methods(snapshot)
    return [name for name in started if name in snapshot.manifest.request.get("n", ())] or started


def _stored(view: View, lists: Lists, memory: str | int | None) -> Iterator[tuple[np.ndarray, Ranking]]:
    share = budget.share("export", _WRITING, budget.budget_of(memory), threads=1)
    lists.tensor.snapshot.cache.resize(share.cache_bytes)
    for span in spans(lists.tensor.sizes.users, max(_ROWS_AT_ONCE // lists.n, 1)):
        yield _of_users(view, lists, np.arange(*span))


def _of_users(view: View, lists: Lists, indices: np.ndarray) -> tuple[np.ndarray, Ranking]:
    users = view.stored_users(indices, with_ids=False)
    return users.indices, lists.for_each(users)


def _computed(
    view: View, lists: Lists, workers: int | None, memory: str | int | None, reporter: Reporter
) -> Iterator[tuple[np.ndarray, Ranking]]:
    """A few blocks at a time, so that the lists are never all in memory."""
    from folkrec.methods.lists import blocks, cost
    from folkrec.runtime.compute import executing

    groups = [np.arange(*block) for block in blocks(lists.tensor, lists.n)]
    with executing(None, workers, memory) as executor, reporter.track(f"{lists.name}: lists", len(groups)) as advance:
        share = executor.share("export", cost(lists.method, lists.n, lists.tensor.sizes) + _WRITING)
        lists.tensor.snapshot.cache.resize(share.cache_bytes)
        for start, stop in spans(len(groups), _BLOCKS_PER_CORE * executor.cores):
            tasks = [partial(_of_users, view, lists, users) for users in groups[start:stop]]
            yield from executor.run(tasks, share, advance)


def _tables(lists: Lists, users: np.ndarray, ranking: Ranking, schema: pa.Schema) -> Iterator[pa.Table]:
    owners, ranks = np.nonzero(ranking.indices >= 0)
    users, items, scores = users[owners], ranking.indices[owners, ranks], ranking.scores[owners, ranks]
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
