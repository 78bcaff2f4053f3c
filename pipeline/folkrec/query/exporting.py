"""`export`: every user's list, streamed to one file."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.core.arguments import PathLike, listed
from folkrec.core.ranking import Ranking
from folkrec.core.text import counted
from folkrec.files.outputs import check_writable, mark_of
from folkrec.files.tabular import format_of, write_table
from folkrec.query.filters import Filters, allowed_items
from folkrec.query.lists import Lists, stored_methods
from folkrec.runtime.progress import Reporter
from folkrec.store.objects import resolve
from folkrec.store.store import Store
from folkrec.tensor.stored import Tensor

_COLUMNS = {
    "user": pa.string(),
    "rank": pa.int32(),
    "item": pa.string(),
    "score": pa.float64(),
    "source": pa.string(),
    "method": pa.string(),
}
_ROWS_AT_ONCE = 1 << 18


def export(
    store: PathLike,
    file: PathLike,
    *,
    method: str | Sequence[str] | None = None,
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
    tensor, reporter = Tensor(Store.open(store)), Reporter(quiet=quiet)
    allowed = allowed_items(tensor, filters, reporter)
    inputs = [mark for record in tensor.store.stages.values() for mark in record.facts.get("inputs", ())]
    inputs += [mark_of(resolve(path)) for path in (filters.get("allow_file"), filters.get("deny_file")) if path]
    check_writable(file, "export", inputs=inputs, force=force)
    names = dict.fromkeys(listed(method) or stored_methods(tensor.store) or [None])
    chosen = [Lists.of(tensor, name, n, allowed, reporter) for name in names]
    schema = pa.schema(_COLUMNS | ({"item_name": pa.string()} if tensor.store.holds("names/item") else {}))
    tables = (
        _table(lists, users, ranking, schema)
        for lists in chosen
        for users, ranking in (_stored(lists) if lists.is_stored else _computed(lists, workers, memory, reporter))
    )
    written = write_table(file, schema, tables, "export", raw=raw)
    reporter.say(f"Wrote {counted(written.rows, 'row')} to {file}")
    if written.escaped_cells:
        reporter.note(
            f"{counted(written.escaped_cells, 'cell')} got a leading apostrophe, lest a spreadsheet run them as "
            "formulas. --raw, Parquet and JSON Lines keep ids exactly."
        )
    return {"rows": written.rows, "escaped_cells": written.escaped_cells, "notes": reporter.notes}


def _stored(lists: Lists) -> Iterator[tuple[np.ndarray, Ranking]]:
    count, step = lists.tensor.sizes.users, max(_ROWS_AT_ONCE // lists.n, 1)
    for start in range(0, count, step):
        users = np.arange(start, min(start + step, count))
        yield users, lists.for_users(users)


def _computed(
    lists: Lists, workers: int | None, memory: str | int | None, reporter: Reporter
) -> Iterator[tuple[np.ndarray, Ranking]]:
    """A few blocks at a time, so that the lists are never all in memory."""
    from folkrec.methods.lists import blocks, cost
    from folkrec.runtime.executor import executing

    groups = [np.arange(*block) for block in blocks(lists.tensor, lists.n)]
    with executing(None, workers, memory) as executor, reporter.track(f"{lists.name}: lists", len(groups)) as advance:
        share = executor.share("export", cost(lists.method, lists.n, lists.tensor.sizes))
        for start in range(0, len(groups), 4 * executor.cores):
            wave = groups[start : start + 4 * executor.cores]
            yield from zip(
                wave, executor.run([partial(lists.for_users, users) for users in wave], share, advance), strict=True
            )


def _table(lists: Lists, users: np.ndarray, ranking: Ranking, schema: pa.Schema) -> pa.Table:
    tensor = lists.tensor
    owners, ranks = np.nonzero(ranking.indices >= 0)
    items, places = np.unique(ranking.indices[owners, ranks], return_inverse=True)
    scores = ranking.scores[owners, ranks]
    scored = ~np.isnan(scores)

    def column(texts: Iterable[str], rows: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
        return arrow.from_texts(texts).take(arrow.from_numbers(rows.astype(np.int32), present))

    columns = [
        column(tensor.ids("user", users), owners),
        arrow.from_numbers(ranks.astype(np.int32) + 1),
        column(tensor.ids("item", items), places),
        arrow.from_numbers(scores, scored),
        column(("fallback", "model"), scored),
        column([lists.name], np.zeros_like(owners)),
    ]
    if (names := tensor.names("item", items)) is not None:
        columns.append(column(names, places, (names != "")[places]))
    return pa.Table.from_arrays(columns, schema=schema)
