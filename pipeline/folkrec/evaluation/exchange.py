"""Comparing with another tool: the split goes out to it, and its lists come back."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.indexing import major_of, minor_of, pair_keys, run_starts
from folkrec.core.sizes import AXES
from folkrec.core.text import counted
from folkrec.core.times import NO_TIME
from folkrec.evaluation.scoring import Listed
from folkrec.evaluation.splits import Split
from folkrec.files.columns import Wanted
from folkrec.files.formats import open_reader, read_columns
from folkrec.files.inputs import InputFile
from folkrec.files.outputs import Output
from folkrec.files.reader import Reader
from folkrec.files.strings import ids_of
from folkrec.files.tabular import write_table
from folkrec.runtime.stage import Job
from folkrec.store.pieces import Bulk
from folkrec.tensor.ids import Ids
from folkrec.tensor.labels import text_column
from folkrec.tensor.rows import REMOVED
from folkrec.tensor.stored import Block, Tensor

SPLIT_FILES = ("train.parquet", "test.parquet")
_TIMESTAMP = pa.timestamp("us", "UTC")


class _Entries(NamedTuple):
    """A file's lists, user by user and best first. Users and items are numbered by their places among its ids."""

    user_ids: list[str]
    item_ids: list[str]
    users: np.ndarray
    items: np.ndarray


class _Theirs(NamedTuple):
    lists: Bulk  # as (test users, ranks)
    masked: int  # entries that were training posts
    unknown: int  # entries on neither side of the split
    short: int  # lists


def save_split(training: Tensor, split: Split, train: Output, test: Output) -> None:
    """Training triples, with a null tag for an untagged post and any times, and test pairs."""

    def triples(block: Block) -> tuple[dict[str, np.ndarray], dict[str, pa.Array]]:
        profiles = training.block(block)
        rows = training.rows(block, profiles)
        rows = rows.take((rows.tag != REMOVED) & (rows.extras.get("rating", 1) != 0))
        times = {}
        if training.sizes.timed_posts:
            of_posts = training.snapshot.array("tensor/posts/time").slice(
                *training.posts.indptr.gather(np.array(block))
            )
            own = of_posts[np.searchsorted(pair_keys(profiles.owners(), profiles.posts.indices), rows.post_keys())]
            times["timestamp"] = arrow.from_numbers(own, own != NO_TIME).cast(_TIMESTAMP)
        return dict(zip(AXES, rows.axes, strict=True)), times

    def pairs(block: Block) -> tuple[dict[str, np.ndarray], dict[str, pa.Array]]:
        keys = split.test_posts(block, training)
        return {"user": major_of(keys), "item": minor_of(keys)}, {}

    def tables(ids: Ids, blocks: Iterable[tuple[dict[str, np.ndarray], dict[str, pa.Array]]]) -> Iterator[pa.Table]:
        for indices, others in blocks:
            for rows in ids.text_batches(**indices):
                columns = {axis: text_column(ids.id_array(axis), own[rows]) for axis, own in indices.items()}
                yield pa.table(columns | {name: own[rows] for name, own in others.items()})

    texts = dict.fromkeys(AXES, pa.string())
    schema = pa.schema(texts | ({"timestamp": _TIMESTAMP} if training.sizes.timed_posts else {}))
    write_table(train, schema, tables(training, map(triples, training.blocks())))
    write_table(
        test, pa.schema(dict.fromkeys(AXES[:2], pa.string())), tables(split.source, map(pairs, split.source.blocks()))
    )


def open_lists(file: InputFile, encoding: str) -> Reader:
    """Lists are ordered by a rank column, or else by a score column, or else as their rows come."""
    for order in (("rank",), ("score",), ()):
        try:
            reader = open_reader(file, Wanted(("user", "item", *order), option="", encoding=encoding))
        except InputError:
            if not order:
                raise
        else:
            if reader is not None and (reader.names or not order):
                return reader
    raise InputError(f"{file.name} holds no rows.")


def foreign_lists(reader: Reader, split: Split, width: int, job: Job) -> Listed:
    found = job.one("read lists", partial(_read_lists, split.source, Tensor.of(job.snapshot), width), reader)
    name, notes = reader.file.name, []
    if found.masked:
        notes.append(f"{name}: {counted(found.masked, 'training post')} left the lists, as for every method.")
    if found.unknown:
        notes.append(f"{name}: {counted(found.unknown, 'listed item')} in neither side of the split count as misses.")
    if found.short:
        notes.append(f"{name}: popular items fill up {counted(found.short, 'list')} to {width}, the largest of --at.")
    return Listed(found.lists, by_training_user=False, notes=notes)


def _located(tensor: Ids, axis: str, ids: list[str]) -> np.ndarray:
    """An id may still have the apostrophe that made it safe in a CSV export."""
    found = tensor.locate(axis, ids)
    escaped = [k for k in np.flatnonzero(found < 0) if ids[k].startswith("'")]
    found[escaped] = tensor.locate(axis, (ids[k][1:] for k in escaped))
    return found


def _read_lists(source: Ids, training: Tensor, width: int, reader: Reader) -> _Theirs:
    entries = _entries(reader)
    test_users = training.snapshot.array("heldout/source_user").whole()
    row_of_user = np.full(len(source.id_array("user")) + 1, -1)  # the last entry is for a user whom the data lacks
    row_of_user[test_users] = np.arange(len(test_users))
    rows = row_of_user[_located(source, "user", entries.user_ids)][entries.users]
    tested = rows >= 0
    if not tested.any():
        raise InputError(f"{reader.file.name} has a list for none of the test users. Was it made from this split?")
    rows, items = rows[tested], _numbered_items(source, training, entries.item_ids)[entries.items[tested]]

    seen = _are_seen(training, training.snapshot.array("heldout/user").whole()[rows], items)
    rows, items = rows[~seen], items[~seen]
    starts = run_starts(rows)
    ranks = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
    lists, fits = np.full((len(test_users), width), -1, np.int32), ranks < width
    lists[rows[fits], ranks[fits]] = items[fits]
    return _Theirs(
        lists=Bulk(lists),
        masked=int(seen.sum()),
        unknown=int(np.count_nonzero(lists >= training.sizes.items + len(source.id_array("item")))),
        short=int(np.count_nonzero(lists[:, -1] < 0)),
    )


def _entries(reader: Reader) -> _Entries:
    user_column, item_column, *order = read_columns(reader)
    (users, user_ids), (items, item_ids) = ids_of(user_column, fold=False), ids_of(item_column, fold=False)
    places = _places(reader, order[0]) if order else np.arange(len(users))
    by_place = np.lexsort((places, users))
    users, items, places = users[by_place], items[by_place], places[by_place]
    tied = "rank" in reader.wanted.roles and ((np.diff(places) == 0) & (np.diff(users) == 0)).any()
    if tied or len(np.unique(pair_keys(users, items))) < len(users):
        raise InputError(f"{reader.file.name} repeats an item or a rank within a user's list. Give one method a file.")
    return _Entries(user_ids.to_pylist(), item_ids.to_pylist(), users, items)


def _places(reader: Reader, column: pa.Array) -> np.ndarray:
    """Ranks or scores as numbers that rise down a list. Blanks come last."""
    role, text = reader.wanted.roles[-1], pc.utf8_trim_whitespace(column)
    try:
        numbers = arrow.to_numbers(pc.if_else(pc.equal(text, ""), "nan", text).cast(pa.float64()))
    except pa.ArrowInvalid as error:
        raise InputError(f"{reader.file.name}: the {role} column must hold numbers ({error}).") from None
    return numbers if role == "rank" else -numbers


def _numbered_items(source: Ids, training: Tensor, ids: list[str]) -> np.ndarray:
    """Training's own numbers; past those, the held-out posts' numbers; and past those, any for the unknown."""
    in_training, in_source = _located(training, "item", ids), _located(source, "item", ids)
    absent = np.where(in_source >= 0, in_source, len(source.id_array("item")) + np.arange(len(ids)))
    return np.where(in_training >= 0, in_training, training.sizes.items + absent)


def _are_seen(training: Tensor, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    seen = np.zeros(len(users), bool)
    for start, stop in training.blocks():
        inside = np.flatnonzero((users >= start) & (users < stop))
        seen[inside] = np.isin(
            pair_keys(users[inside] - start, items[inside]), training.block((start, stop)).seen.keys()
        )
    return seen
