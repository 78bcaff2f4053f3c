"""Opens the input's files, and settles what only several of them together can show."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations

from folkrec.core.errors import InputError, Question, Reading
from folkrec.files.formats import open_reader
from folkrec.files.inputs import InputFile
from folkrec.files.reader import Reader
from folkrec.files.tag_lists import WHOLE
from folkrec.files.wanted import Wanted
from folkrec.store.objects import each_at_once, is_remote

_MOST_HEADERS = 50  # different ones, that are compared with each other


def open_all(sources: Sequence[tuple[InputFile, Wanted]]) -> list[Reader | None]:
    """Each file's reader, or None for one with nothing in it.

    Positions in the options are for the files that need them, where there are any: the others keep their own names.
    """
    each = partial(each_at_once, remote=any(is_remote(file.location) for file, _ in sources))
    has_positions = any(wanted != wanted.without_positions() for _, wanted in sources)
    by_name = each(lambda source: _by_name(*source) if has_positions else None, sources)
    if all(by_name):
        by_name = [None] * len(sources)
    readers = each(lambda k: by_name[k] or open_reader(*sources[k]), range(len(sources)))
    for settle in (_refuse_other_order, _refuse_other_names, _refuse_namesakes, _share_lists):
        settle(list(filter(None, readers)))
    return readers


def _by_name(file: InputFile, wanted: Wanted) -> Reader | None:
    with suppress(InputError):
        reader = open_reader(file, wanted.without_positions())
        return reader if reader and reader.layout.has_header else None
    return None


def _refuse_other_order(readers: Sequence[Reader]) -> None:
    """Of the parts that a file was cut into, only the first has the header."""
    named = {_shape(reader): reader for reader in readers if reader.layout.has_header}
    for reader in (own for own in readers if not own.layout.has_header and not own.wanted.given):
        other = named.get(_shape(reader))
        if other and other.layout.columns != reader.layout.columns:
            raise Question(
                f"{reader.file.name} has no header, and {other.file.name} has as many columns in an unusual order.",
                reader.head().shown(),
                [
                    _reading(reader, other, f"the order of {other.file.name}"),
                    _reading(reader, reader, "the usual order"),
                ],
            )


def _shape(reader: Reader) -> tuple[tuple[str, ...], int]:
    return reader.wanted.roles, len(reader.layout.labels)


def _reading(reader: Reader, like: Reader, meaning: str) -> Reading:
    return Reading({str(reader.wanted.option): ",".join(str(k + 1) for k in like.layout.columns.values())}, meaning)


def _refuse_other_names(readers: Sequence[Reader]) -> None:
    """One file's ``tag_id`` and another's ``tag`` cannot match, if the first has both."""
    by_names = {(own.wanted.roles, tuple(own.layout.labels)): own for own in readers if own.layout.has_header}
    for reader, other in permutations(list(by_names.values())[:_MOST_HEADERS], 2):
        ours, theirs = reader.layout.sources(), other.layout.sources()
        roles = [role for role in reader.wanted.roles if role in theirs and ours[role] != theirs[role]]
        roles = [
            role for role in roles if theirs[role] in reader.layout.unused() and ours[role] not in other.layout.labels
        ]
        if roles and not reader.wanted.given:
            names = ",".join(theirs[role] if role in roles else ours[role] for role in reader.wanted.roles)
            raise Question(
                f"{reader.file.name} has {ours[roles[0]]!r} and {theirs[roles[0]]!r}, "
                f"and {other.file.name} only the latter.",
                reader.head().shown(),
                [Reading({str(reader.wanted.option): names}, "the columns that both have")],
            )


def _share_lists(readers: Sequence[Reader]) -> None:
    """A small file may not show the syntax of lists that the others with its columns do."""
    forms = {
        tuple(own.layout.labels): own.layout.tag_lists for own in readers if own.layout.tag_lists not in (None, WHOLE)
    }
    for reader in (own for own in readers if "tag" in own.wanted.roles and own.layout.tag_lists is None):
        form = forms.get(tuple(reader.layout.labels))
        if form and all(
            form.elements(value) is not None for value in reader.head().column(reader.layout.columns["tag"])
        ):
            reader.layout = reader.layout._replace(tag_lists=form)


def _refuse_namesakes(readers: Sequence[Reader]) -> None:
    """Files called ann/bookmarks.html and bob/bookmarks.html would be one user's."""
    first: dict[tuple[str, bool], Reader] = {}
    for reader in (own for own in readers if own.user):
        if (other := first.setdefault((reader.user, reader.wanted.only_seen), reader)) is not reader:
            raise InputError(
                f"{other.file.name} and {reader.file.name} would both be the bookmarks of {reader.user!r}. "
                "Give each user one file, named after them."
            )
