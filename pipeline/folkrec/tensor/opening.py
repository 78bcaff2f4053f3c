"""Opens the input's files, and settles what only several of them together can show."""

from collections.abc import Sequence
from contextlib import suppress

from folkrec.core.errors import InputError, Question, Reading
from folkrec.files.formats import open_reader
from folkrec.files.inputs import InputFile
from folkrec.files.reader import Reader
from folkrec.files.wanted import Wanted


def open_all(sources: Sequence[tuple[InputFile, Wanted]]) -> list[Reader | None]:
    """Each file's reader, or None for one with nothing in it.

    Positions in the options are for the files that need them, where there are any: the others keep their own names.
    """
    has_positions = any(wanted != wanted.without_positions() for _, wanted in sources)
    by_name = [_by_name(*source) if has_positions else None for source in sources]
    if all(by_name):
        by_name = [None] * len(sources)
    readers = [reader or open_reader(*source) for reader, source in zip(by_name, sources, strict=True)]
    _refuse_other_order(list(filter(None, readers)))
    _refuse_namesakes(list(filter(None, readers)))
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


def _refuse_namesakes(readers: Sequence[Reader]) -> None:
    """Files called ann/bookmarks.html and bob/bookmarks.html would be one user's."""
    first: dict[tuple[str, bool], Reader] = {}
    for reader in (own for own in readers if own.user):
        if (other := first.setdefault((reader.user, reader.wanted.only_seen), reader)) is not reader:
            raise InputError(
                f"{other.file.name} and {reader.file.name} would both be the bookmarks of {reader.user!r}. "
                "Give each user one file, named after them."
            )
