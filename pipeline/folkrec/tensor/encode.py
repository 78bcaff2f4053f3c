"""Turns a batch of any format into a sorted run: normalised, checked, and numbered by its own dictionaries."""

import ast
import json
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.sizes import AXES
from folkrec.core.text import normal
from folkrec.core.times import NO_TIME
from folkrec.files import spellings, strings
from folkrec.files.columns import is_plural
from folkrec.files.reader import Batch, Problem, Reader, readable
from folkrec.files.strings import ids_of
from folkrec.files.times import Times
from folkrec.runtime.shuffle import Samples
from folkrec.tensor.extras import read_extras
from folkrec.tensor.ids import MAX_ID_BYTES
from folkrec.tensor.options import DataOptions
from folkrec.tensor.rows import REMOVED, UNTAGGED, BulkRows, Rows
from folkrec.tensor.texts import Texts, sampled_run

WHOLE_TAGS = "none"  # the --tag-separator that says that values are never lists
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class Run(NamedTuple):
    """A batch's good rows, tidy, and numbered by the batch's own sorted ids."""

    rows: BulkRows
    ids: dict[str, tuple[Texts, Samples]]  # by axis
    spellings: dict[str, str | None]
    rows_read: int
    untimed: int  # rows whose time is missing, unreadable or absurd
    dates: Times  # without the values
    entries: int  # before duplicates were merged; a row with a list has one for each tag


def encode(batch: Batch, reader: Reader, options: DataOptions, extras: Collection[str]) -> tuple[Run, list[Problem]]:
    """The batch's good rows as a run with these extras, and its bad rows in order."""
    codes, texts = [], []
    owners = None  # the row that each tag came from, when a row holds several
    for axis, column in zip(reader.wanted.roles, batch.columns, strict=False):
        with readable(reader, axis):
            if axis == "tag":
                owners, column = _single_tags(column, reader, options.tag_separator)
            numbered, text = ids_of(column, fold=axis == "tag" and not options.keep_tag_case)
        codes.append(numbered)
        texts.append(text)
    if len(codes) == 2:
        codes.append(np.zeros(len(codes[0]), np.int32))
        texts.append(arrow.from_texts([""]))
    elif owners is not None:
        codes[:2] = (numbered[owners] for numbered in codes[:2])
    found = read_extras(batch, reader, extras)
    user, item, tag = codes
    rows = Rows(user, item, tag, {name: own if owners is None else own[owners] for name, own in found.values.items()})

    problems = list(batch.problems)
    unusable = _repeated_header(rows, texts, reader)
    origin = np.arange(len(rows.user)) if owners is None else owners
    for cause, faulty in [*_faults(rows, texts), *((cause, own[origin]) for cause, own in found.faults)]:
        for place in np.flatnonzero(faulty & ~unusable):
            row = int(origin[place])
            if not unusable[place]:
                values = json.dumps([column[row].as_py() for column in batch.columns], ensure_ascii=False, default=str)
                problems.append(Problem(row if batch.lines is None else int(batch.lines[row]), cause, values))
                unusable[slice(*np.searchsorted(origin, [row, row + 1]))] = True
    if unusable.any():
        rows = rows.take(~unusable)
    used = np.zeros(len(batch.columns[0]), bool)
    used[origin[~unusable]] = True

    if len(texts[2]) and not texts[2][0].as_py():  # a blank tag sorts first
        rows, texts[2] = rows._replace(tag=rows.tag + UNTAGGED), texts[2][1:]
    if reader.wanted.only_seen:
        rows = rows._replace(tag=np.full_like(rows.tag, REMOVED))
    by_axis = dict(zip(AXES, texts, strict=True))
    run = Run(
        rows=rows.tidy().bulk(),
        ids={axis: sampled_run(text) for axis, text in by_axis.items()},
        spellings={axis: spellings.of(text) for axis, text in by_axis.items() if len(text)},
        rows_read=int(used.sum()),
        untimed=int(np.count_nonzero(found.values["time"][used] == NO_TIME)) if "time" in extras else 0,
        dates=found.dates,
        entries=len(rows.user),
    )
    return run, sorted(problems)


def _faults(rows: Rows, texts: list[pa.Array]) -> Iterator[tuple[str, np.ndarray]]:
    """Each cause that spoils some rows, and which."""
    for axis, codes, text in zip(AXES, rows.axes, texts, strict=True):
        lengths = arrow.to_numbers(pc.binary_length(text))
        if axis != "tag" and not lengths.all():
            yield f"the {axis} is missing", (lengths == 0)[codes]
        if lengths.max(initial=0) > MAX_ID_BYTES:
            yield (f"the {axis} is longer than the limit, {MAX_ID_BYTES:,} bytes", (lengths > MAX_ID_BYTES)[codes])


def _repeated_header(rows: Rows, texts: list[pa.Array], reader: Reader) -> np.ndarray:
    """The rows that repeat the header, as they do in files joined end to end."""
    same = np.full(len(rows.user), reader.repeats_header)
    for codes, text, name in zip(rows.axes, texts, reader.names or (), strict=False):
        if same.any():
            forms = {normal(name), normal(name, fold=text is texts[2])}
            places = (bisect_left(text, form, key=lambda value: value.as_py()) for form in forms)
            same &= np.isin(codes, [k for k in places if k < len(text) and text[k].as_py() in forms])
    return same


def _single_tags(
    column: pa.Array | pa.ChunkedArray, reader: Reader, separator: str | None
) -> tuple[np.ndarray | None, pa.Array | pa.ChunkedArray]:
    """Unpack lists of tags. Returns the row of each tag, or None if rows hold one each, and the tags."""
    if not isinstance(column.type, _LIST_TYPES):
        name = reader.names[2] if reader.names else ""
        if separator == WHOLE_TAGS or (separator is None and not is_plural(name)):
            return None, column
        codes, distinct = strings.encoded(column)
        lists = _as_lists(strings.as_ids(distinct), separator, f"{reader.file.name}: the column {name!r}")
        if lists is None:
            return None, column
        column = lists.take(arrow.from_numbers(codes))
    lengths = arrow.to_numbers(pc.list_value_length(column).fill_null(0))
    owners = np.r_[np.repeat(np.arange(len(column)), lengths), np.flatnonzero(lengths == 0)]
    tags = pc.list_flatten(column)
    tags = pa.chunked_array([*getattr(tags, "chunks", [tags]), pa.nulls(len(owners) - len(tags), tags.type)])
    order = np.argsort(owners, kind="stable")
    return owners[order], tags.take(arrow.from_numbers(order))


def _as_lists(text: pa.Array, separator: str | None, where: str) -> pa.Array | None:
    """Text such as ``a|b`` or ``['a', 'b']`` as lists, or None if the values are plainly single tags."""
    if pc.all(pc.match_substring_regex(text, r"""^\s*(\[\s*(['"].*['"])?\s*\])?\s*$""")).as_py():
        with suppress(ValueError, SyntaxError, pa.ArrowException):
            return pa.array([_literal(value.strip() or "[]") for value in text.to_pylist()], pa.list_(pa.string()))
    if separator is not None:
        return pc.split_pattern(text, separator)
    listed = text.filter(pc.match_substring_regex(text, "[|,;]"))
    spaced = text.filter(pc.match_substring_regex(text, r"\S \S"))
    if len(listed) or 2 * len(spaced) > len(text):
        example = (listed if len(listed) else spaced)[0].as_py()
        mark = next(mark for mark in "|;, " if mark in example)
        raise InputError(
            f"{where} seems to hold lists, such as {example[:60]!r}. Split them with --tag-separator '{mark}', "
            f"or keep each value as one tag with --tag-separator {WHOLE_TAGS}."
        )
    return None


def _literal(written: str) -> list[str]:
    """A list as JSON or Python writes it."""
    with suppress(ValueError):
        return json.loads(written)
    if "' '" in written and "', '" not in written:
        raise ValueError("Python would join these strings")
    return ast.literal_eval(written)
