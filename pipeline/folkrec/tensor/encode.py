"""Turns a batch of any format into a sorted run: normalised, checked, and numbered by its own dictionaries."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.ids import ID_FORM, IdForm
from folkrec.core.indexing import pair_keys
from folkrec.core.sizes import AXES
from folkrec.core.times import NO_TIME, format_time
from folkrec.files import spellings, strings, tag_lists
from folkrec.files.batch import Batch, Problem
from folkrec.files.head import SAMPLE_ROWS, SHARE_OF_BAD_ROWS
from folkrec.files.reader import Reader, readable
from folkrec.files.strings import ids_of
from folkrec.files.tag_lists import MARKS, WHOLE, ListForm
from folkrec.files.times import Times
from folkrec.files.vocabulary import is_plural
from folkrec.files.wanted import PAIR
from folkrec.runtime.shuffle import Samples
from folkrec.tensor import checking
from folkrec.tensor.aliases import Aliases
from folkrec.tensor.extras import read_extras
from folkrec.tensor.rows import NOBODY, REMOVED, UNTAGGED, BulkRows, Rows
from folkrec.tensor.texts import Texts, sampled_run

_EXAMPLE_TAGS = 5


class Run(NamedTuple):
    """A batch's good rows, tidy, and numbered by the batch's own sorted ids."""

    rows: BulkRows
    ids: dict[str, tuple[Texts, Samples]]  # by axis
    spellings: dict[str, str | None]
    rows_read: int
    untimed: int  # rows whose time is missing, unreadable or absurd
    dates: Times  # without the values
    entries: int  # before duplicates were merged; a row with a list has one for each tag
    example: dict[str, Any]  # one post, as it was understood
    aliased: int  # entries whose tag was a spelling of another
    tag_lists: str  # an example of their syntax, if text was split into any


class _Tags(NamedTuple):
    column: pa.Array | pa.ChunkedArray  # a single tag in each entry
    owners: np.ndarray | None = None  # the row that each came from, where a row may hold several
    form: ListForm = WHOLE
    unreadable: np.ndarray | None = None  # which rows hold no list of that form


class Encoding(NamedTuple):
    """What holds for all the files of an input."""

    tag_form: IdForm
    extras: Sequence[str]  # that every run has
    aliases: Aliases
    catalogue_aliases: Aliases  # the same, and the names of tags


def encode(batch: Batch, reader: Reader, encoding: Encoding) -> tuple[Run, list[Problem]]:
    """The batch's good rows as a run, and its bad rows in order."""
    columns = dict(zip(reader.wanted.roles, batch.columns, strict=False))
    extras, tag_form, is_catalogue = encoding.extras, encoding.tag_form, "user" not in columns
    codes, texts = [], []
    for axis in PAIR:
        if axis in columns:
            with readable(reader, axis):
                numbered, text = ids_of(columns[axis], ID_FORM)
        else:
            numbered, text = np.full(len(batch.columns[0]), NOBODY, np.int32), arrow.from_texts([])
        codes.append(numbered)
        texts.append(text)
    tags, aliased = None, 0
    if "tag" in columns:
        with readable(reader, "tag"):
            tags = _single_tags(columns["tag"], reader, partial(_repeat, *codes))
            numbered, text = ids_of(tags.column, tag_form)
    else:
        numbered, text = np.zeros(len(codes[0]), np.int32), arrow.from_texts([""])
    owners = tags.owners if tags else None
    codes = [*(own if owners is None else own[owners] for own in codes), numbered]
    texts.append(text)
    found = read_extras(batch, reader, extras)
    if tags and tags.unreadable is not None:
        found.faults.append((f"the tags are no list like {tags.form.example}, as the others are", tags.unreadable))
    user, item, tag = codes
    rows = Rows(user, item, tag, {name: own if owners is None else own[owners] for name, own in found.values.items()})

    problems = list(batch.problems)
    unusable = checking.repeated_header(rows, texts, reader, tag_form)
    origin = np.arange(len(rows.user)) if owners is None else owners
    for cause, faulty in [
        *checking.faults(rows, texts, reader),
        *((cause, own[origin]) for cause, own in found.faults),
    ]:
        for place in np.flatnonzero(faulty & ~unusable):
            row = int(origin[place])
            if not unusable[place]:
                values = json.dumps([column[row].as_py() for column in batch.columns], ensure_ascii=False, default=str)
                problems.append(
                    Problem(
                        row if batch.lines is None else int(batch.lines[row]),
                        cause,
                        values,
                        fatal=cause == checking.OTHER_HEADER,
                    )
                )
                unusable[slice(*np.searchsorted(origin, [row, row + 1]))] = True
    if unusable.any():
        rows = rows.take(~unusable)
    used = np.zeros(len(batch.columns[0]), bool)
    used[origin[~unusable]] = True

    if tags and len(aliases := encoding.catalogue_aliases if is_catalogue else encoding.aliases):
        tag, texts[2], aliased = aliases.applied(rows.tag, texts[2])
        rows = rows._replace(tag=tag)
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
        aliased=aliased,
        example=_example(rows, by_axis),
        tag_lists=tags.form.example if tags else "",
    )
    return run, sorted(problems)


def _repeat(users: np.ndarray, items: np.ndarray) -> bool:
    return len(np.unique(pair_keys(users, items))) < (1 - SHARE_OF_BAD_ROWS) * len(users)


def _single_tags(column: pa.Array | pa.ChunkedArray, reader: Reader, posts_repeat: Callable[[], bool]) -> _Tags:
    if strings.is_list(column.type):
        return _unpacked(column)
    form = reader.layout.tag_lists or _late_form(column, reader, posts_repeat)
    if form == WHOLE:
        return _Tags(column)
    codes, distinct = strings.encoded(column)
    text = strings.as_ids(distinct)
    lists = form.split(text)
    if reader.repeats_header and lists.null_count:  # a header's name for the column is no list, and no fault
        is_name = pc.equal(text, arrow.text(reader.layout.name_of("tag")).cast(text.type))
        lists = pc.if_else(is_name, WHOLE.split(text), lists)
    unreadable = arrow.to_numbers(lists.is_null()).astype(bool)[codes] if lists.null_count else None
    return _unpacked(lists.take(arrow.from_numbers(codes)))._replace(form=form, unreadable=unreadable)


def _late_form(column: pa.Array | pa.ChunkedArray, reader: Reader, posts_repeat: Callable[[], bool]) -> ListForm:
    """The file's head has shown no lists, but it may have had few tags, or posts with one tag each."""
    name = reader.layout.name_of("tag")
    if not strings.is_text(column.type):
        return WHOLE
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    column = column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
    spread = arrow.from_numbers(np.arange(0, len(column), len(column) // SAMPLE_ROWS + 1))
    values = column.take(spread).drop_null().to_pylist()
    if is_plural(name):
        distinct = pc.unique(column)
        values += distinct.filter(pc.match_substring_regex(distinct, f"[{MARKS}]"))[:SAMPLE_ROWS].to_pylist()
    return tag_lists.form_of(values, reader.file.name, name, reader.wanted, posts_repeat) or WHOLE


def _unpacked(lists: pa.Array | pa.ChunkedArray) -> _Tags:
    """Blank elements go, and a row that is left with none has a single blank tag."""
    codes, distinct = strings.encoded(pc.list_flatten(lists))
    text = strings.trimmed(strings.as_ids(distinct))
    lengths = pc.list_value_length(lists)
    lengths = lengths.fill_null(arrow.from_numbers(np.zeros(1, np.int64))[0].cast(lengths.type))
    owners = np.repeat(np.arange(len(lists)), arrow.to_numbers(lengths))
    kept = (arrow.to_numbers(pc.binary_length(text)) > 0)[codes]
    bare = np.flatnonzero(np.bincount(owners[kept], minlength=len(lists)) == 0)
    owners, codes = np.r_[owners[kept], bare], np.r_[codes[kept], np.full(len(bare), len(text))]
    order = np.argsort(owners, kind="stable")
    text = pa.concat_arrays([text, arrow.from_texts([""]).cast(text.type)])
    return _Tags(text.take(arrow.from_numbers(codes[order])), owners[order])


def _example(rows: Rows, texts: Mapping[str, pa.Array]) -> dict[str, Any]:
    """The first post that has a tag, or else the first."""
    if not len(rows.user):
        return {}
    first = int(np.argmax(rows.tag >= 0))
    post = rows.take(np.flatnonzero((rows.user == rows.user[first]) & (rows.item == rows.item[first])))
    example = {
        **({} if post.user[0] == NOBODY else {"user": texts["user"][int(post.user[0])].as_py()}),
        "item": texts["item"][int(post.item[0])].as_py(),
        "tags": [
            texts["tag"][tag].as_py() for tag in list(dict.fromkeys(post.tag[post.tag >= 0].tolist()))[:_EXAMPLE_TAGS]
        ],
    }
    for name, values in post.extras.items():
        if name == "time" and values.min() != NO_TIME:
            example[name] = format_time(int(values.min()))
        elif name != "time" and np.isfinite(values[0]):
            example[name] = float(str(values[0]))
    return example
