"""Comparing with another tool: the split goes out to it, and its lists come back."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.indexing import offsets, pair_keys
from folkrec.core.text import counted
from folkrec.evaluation.splits import Split
from folkrec.files.columns import Wanted
from folkrec.files.formats import open_reader, read_columns
from folkrec.files.inputs import InputFile
from folkrec.files.reader import Reader
from folkrec.files.strings import ids_of
from folkrec.files.tabular import write_table
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked
from folkrec.store.scratch import Joined, Output
from folkrec.tensor.rows import AXES, REMOVED, Rows
from folkrec.tensor.stored import Tensor

SPLIT_FILES = ("train.parquet", "test.parquet")


def save_split(training: Tensor, split: Split, folder: str) -> None:
    """Training triples, with a null tag for an untagged post, and test pairs."""

    def tables(tensor: Tensor, blocks: Iterator[Rows], schema: pa.Schema) -> Iterator[pa.Table]:
        for rows in blocks:
            columns = []
            for axis, indices in zip(schema.names, rows.take(rows.tag != REMOVED), strict=False):
                used, places = np.unique(indices, return_inverse=True)
                ids = [None] * np.count_nonzero(used < 0) + tensor.ids(axis, used[used >= 0]).tolist()
                columns.append(pa.array(ids, pa.string()).take(places))
            yield pa.table(columns, schema=schema)

    def test_posts() -> Iterator[Rows]:
        for held in map(split.held_posts, split.source.blocks()):
            yield Rows(held.users[held.posts.rows()], held.posts.indices, np.zeros(len(held.posts.indices)))

    sides = (
        (training, (Rows.of(training.block(block)) for block in training.blocks()), AXES),
        (split.source, test_posts(), AXES[:2]),
    )
    for name, (tensor, blocks, axes) in zip(SPLIT_FILES, sides, strict=True):
        schema = pa.schema(dict.fromkeys(axes, pa.string()))
        write_table(f"{folder}/{name}", schema, tables(tensor, blocks, schema), "split")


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


def foreign_lists(reader: Reader, split: Split, width: int, job: Job) -> tuple[Chunked, bool, list[str]]:
    piece = job.one("read lists", partial(_read_lists, split.source, Tensor(job.store), width), reader)
    name, notes = reader.file.name, []
    if piece["masked"]:
        notes.append(f"{name}: {counted(piece['masked'], 'training post')} left the lists, as for every method.")
    if piece["unknown"]:
        notes.append(
            f"{name}: {counted(piece['unknown'], 'listed item')} in neither side of the split count as misses."
        )
    if piece["short"]:
        notes.append(
            f"{name}: popular items fill up {counted(piece['short'], 'list')} to {width}, the largest of --at."
        )
    return Joined([piece], "lists"), False, notes


def _located(tensor: Tensor, axis: str, ids: list[str]) -> np.ndarray:
    """An id may still have the apostrophe that made it safe in a CSV export."""
    found = tensor.locate(axis, ids)
    escaped = [k for k in np.flatnonzero(found < 0) if ids[k].startswith("'")]
    found[escaped] = tensor.locate(axis, (ids[k][1:] for k in escaped))
    return found


def _read_lists(source: Tensor, training: Tensor, width: int, reader: Reader) -> Output:
    users, items, *order = read_columns(reader)
    (user_codes, user_ids), (item_codes, item_ids) = (ids_of(column, fold=False) for column in (users, items))
    try:
        numbers = [
            pc.if_else(pc.equal(text, ""), "nan", text).cast(pa.float64())
            for text in map(pc.utf8_trim_whitespace, order)
        ]
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{reader.file.name}: the {reader.wanted.roles[2]} column must hold numbers ({error})."
        ) from None
    places = (
        arrow.to_numbers(numbers[0]) * (1 if "rank" in reader.wanted.roles else -1) if order else np.arange(len(users))
    )
    by_place = np.lexsort((places, user_codes))
    user_codes, item_codes, places = user_codes[by_place], item_codes[by_place], places[by_place]
    tied = "rank" in reader.wanted.roles and ((np.diff(places) == 0) & (np.diff(user_codes) == 0)).any()
    if tied or len(np.unique(pair_keys(user_codes, item_codes))) < len(user_codes):
        raise InputError(f"{reader.file.name} repeats an item or a rank within a user's list. Give one method a file.")

    test_users = training.store.array("heldout/source_user").whole()
    row_of = np.full(source.sizes.users + 1, -1)
    row_of[test_users] = np.arange(len(test_users))
    rows = row_of[_located(source, "user", user_ids.to_pylist())][user_codes]
    if not (rows >= 0).any():
        raise InputError(f"{reader.file.name} has a list for none of the test users. Was it made from this split?")
    known, held = (_located(tensor, "item", item_ids.to_pylist()) for tensor in (training, source))
    absent = np.where(held >= 0, held, source.sizes.items + np.arange(len(held))) + training.sizes.items
    numbered = np.where(known >= 0, known, absent)[item_codes]

    own, keep = training.store.array("heldout/user").whole()[rows], rows >= 0
    keys = pair_keys(own, numbered)
    for block in training.blocks():
        inside = np.flatnonzero(keep & (own >= block[0]) & (own < block[1]))
        keep[inside] = ~np.isin(keys[inside] - (block[0] << 32), training.block(block).seen.keys())
    ranks = np.arange(keep.sum()) - offsets(np.bincount(user_codes[keep]))[user_codes[keep]]
    lists = np.full((len(test_users), width), -1, np.int32)
    lists[rows[keep][ranks < width], ranks[ranks < width]] = numbered[keep][ranks < width]
    summary = {
        "masked": np.count_nonzero(rows >= 0) - keep.sum(),
        "unknown": np.count_nonzero(lists >= training.sizes.items + source.sizes.items),
        "short": np.count_nonzero(lists[:, -1] < 0),
    }
    return Output({"lists": lists}, summary)
