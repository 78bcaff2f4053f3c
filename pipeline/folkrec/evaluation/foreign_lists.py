"""Another tool's lists: reads them, checks that they were made for this split, and numbers them as ours are."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.ids import ID_FORM
from folkrec.core.indexing import pair_keys, run_starts
from folkrec.core.text import counted
from folkrec.evaluation.item_marking import ItemMarker
from folkrec.evaluation.scoring import Marking, Scheme
from folkrec.evaluation.sides import are_returning
from folkrec.files import strings
from folkrec.files.formats import open_reader
from folkrec.files.inputs import InputFile
from folkrec.files.reader import Reader
from folkrec.files.times import numbers_of
from folkrec.files.wanted import PAIR, Wanted
from folkrec.files.whole import read_columns
from folkrec.runtime.stage import Job
from folkrec.store.pieces import Bulk
from folkrec.tensor.ids import Ids
from folkrec.tensor.matching import check_listed
from folkrec.tensor.stored import Tensor

_ORDERS = ("rank", "score")  # the first that a file has counts
_MANY_TRAINING_POSTS = 10
_CLEARLY_MORE = 1.5
_REMAKE = "Make them from the train.parquet that `--save-split` writes for this input and seed."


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


def open_lists(file: InputFile, encoding: str) -> Reader:
    """Lists are ordered by a rank column, or else by a score column, or else as their rows come."""
    reader = open_reader(file, Wanted(PAIR, extras=dict.fromkeys(_ORDERS), encoding=encoding))
    if reader is None:
        raise InputError(f"{file.name} holds no rows.")
    layout = reader.layout
    if layout.extras or not layout.unused_numbers:
        return reader
    # It must then agree with the order of the rows.
    others = {layout.labels[k]: str(k + 1) for k in layout.unused_numbers}
    return open_reader(file, Wanted(PAIR, extras=others, encoding=encoding)) or reader


def marking(reader: Reader, scheme: Scheme, job: Job) -> Marking:
    training, width = Tensor.of(job.snapshot), max(scheme.lengths)
    found = job.one("read lists", partial(_read_lists, scheme.split.source, training, width), reader)
    name, sources = reader.file.name, reader.layout.sources()
    order = next((f"{role} from {sources[role]}" for role in _ORDERS if role in sources), "best first as the rows come")
    notes = [f"{name}: user from {sources['user']}, item from {sources['item']}, {order}."]
    if found.masked:
        notes.append(f"{name}: {counted(found.masked, 'training post')} left the lists, as for every method.")
    if found.unknown:
        notes.append(f"{name}: {counted(found.unknown, 'listed item')} in neither side of the split count as misses.")
    if found.short:
        notes.append(f"{name}: popular items fill up {counted(found.short, 'list')} to {width}, the largest of --at.")
    return Marking(ItemMarker(training, scheme, found.lists, by_training_user=False), notes)


def _read_lists(source: Ids, training: Tensor, width: int, reader: Reader) -> _Theirs:
    entries, name = _entries(reader), reader.file.name
    user_ids, item_ids = _unescaped(source, "user", entries.user_ids), _unescaped(source, "item", entries.item_ids)
    check_listed(name, "user", user_ids, source, must_match=True)
    check_listed(name, "item", item_ids, source, must_match=True)
    test_users = training.snapshot.array("heldout/source_user").whole()
    row_of_user = np.full(len(source.id_array("user")) + 1, -1)  # the last entry is for a user whom the data lacks
    row_of_user[test_users] = np.arange(len(test_users))
    rows = row_of_user[source.locate("user", user_ids)][entries.users]
    tested = rows >= 0
    rows, items = rows[tested], _numbered_items(source, training, item_ids)[entries.items[tested]]

    users = training.snapshot.array("heldout/user").whole()
    seen = _are_seen(training, users[rows], items)
    _refuse_other_split(name, training, rows, items, seen)
    rows, items = rows[~seen], items[~seen]
    _refuse_missing_lists(name, are_returning(training, users), rows)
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


def _refuse_other_split(name: str, training: Tensor, rows: np.ndarray, items: np.ndarray, seen: np.ndarray) -> None:
    """A tool that was trained on another split cannot tell this one's training posts from its test posts.

    One that was trained on this split lists no training post or, if it does not leave them out, a clearly larger
    share of them than of the test posts.
    """
    masked = int(seen.sum())
    if not masked or (masked < _MANY_TRAINING_POSTS and 2 * masked < len(rows)):
        return
    held, listed = training.snapshot.matrix("heldout/posts").read(), np.unique(rows)
    hits = int(np.isin(pair_keys(rows, items), held.keys()).sum())
    users = training.snapshot.array("heldout/user").whole()[listed]
    share_of_training = masked / max(training.posts.lengths()[users[users >= 0]].sum(), 1)
    most_hits = hits + 2 * math.sqrt(hits) + 1  # that chance could have made these of
    share_of_test = most_hits / held.lengths_of(listed).sum()
    if 2 * masked >= hits and share_of_training <= _CLEARLY_MORE * share_of_test:
        raise InputError(
            f"{name} lists {counted(masked, 'training post')} and {counted(hits, 'test post')}, as lists for another "
            f"split do. {_REMAKE} Have the tool leave the training posts out."
        )


def _refuse_missing_lists(name: str, returning: np.ndarray, rows: np.ndarray) -> None:
    """No tool can have lists for the test users that are absent from training."""
    missing = int(returning.sum() - returning[np.unique(rows)].sum())
    if not len(rows) or 2 * missing > returning.sum():
        raise InputError(f"{name} has no list for {missing:,} of {counted(returning.sum(), 'test user')}. {_REMAKE}")


def _unescaped(data: Ids, axis: str, ids: list[str]) -> list[str]:
    """An id may still have the apostrophe that made it safe in a CSV export."""
    marked = [text for text in ids if text.startswith("'")]
    escaped = {text for text, index in zip(marked, data.locate(axis, marked), strict=True) if index < 0}
    return [text[1:] if text in escaped else text for text in ids]


def _entries(reader: Reader) -> _Entries:
    columns, name = read_columns(reader), reader.file.name
    (users, user_ids), (items, item_ids) = (strings.ids_of(columns.pop(axis), ID_FORM) for axis in PAIR)
    order = next((role for role in _ORDERS if role in columns), None)
    places = _places(name, order, columns[order]) if order else np.arange(len(users))
    by_place = np.lexsort((places, users))
    users, items, places = users[by_place], items[by_place], places[by_place]
    same_user = np.diff(users) == 0
    for label, column in {} if order else columns.items():
        steps = np.diff(numbers_of(column)[by_place])[same_user]
        if not _follows_rows(steps):
            raise InputError(
                f"{name}: the numbers in {label} may say which items are best, and the rows do not seem to follow "
                "them. Give it a header that calls them rank or score, or leave them out."
            )
    tied = order == "rank" and ((np.diff(places) == 0) & same_user).any()
    if tied or len(np.unique(pair_keys(users, items))) < len(users):
        raise InputError(f"{name} repeats an item or a rank within a user's list. Give one method a file.")
    return _Entries(user_ids.to_pylist(), item_ids.to_pylist(), users, items)


def _follows_rows(steps: np.ndarray) -> bool:
    """Whether numbers that change so from row to row count up as ranks do, or fall as scores do and no ranks."""
    return bool((steps == 1).all() or ((steps <= 0).all() and not (steps == -1).all()))


def _places(name: str, role: str, column: pa.Array) -> np.ndarray:
    """Ranks or scores as numbers that rise down a list. Blanks come last."""
    numbers = numbers_of(column)
    strays = column.filter(arrow.from_numbers(np.isnan(numbers).view(np.int8)).cast(pa.bool_()))
    if len(strays := strays.filter(pc.invert(pc.match_substring_regex(strays, r"(?i)^\s*(nan?)?\s*$")))):
        raise InputError(f"{name}: the {role} column must hold numbers, and has {strays[0].as_py()!r}.")
    if role == "rank" and (np.nan_to_num(numbers) % 1).any():
        raise InputError(f"{name}: the rank column must hold whole numbers. If these are scores, call it score.")
    return numbers if role == "rank" else -numbers


def _numbered_items(source: Ids, training: Tensor, ids: list[str]) -> np.ndarray:
    """Training's own numbers; past those, the held-out posts' numbers; and past those, any for the unknown."""
    in_training, in_source = training.locate("item", ids), source.locate("item", ids)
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
