"""Spellings that stand for other tags."""

import re
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.digests import digest
from folkrec.core.errors import InputError
from folkrec.core.ids import IdForm
from folkrec.files import strings
from folkrec.files.formats import open_reader
from folkrec.files.inputs import InputFile
from folkrec.files.reader import Reader
from folkrec.files.wanted import Wanted
from folkrec.files.whole import read_columns
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked
from folkrec.tensor.texts import JoinedTexts, Texts

_ROLES = ("spelling", "preferred tag")
_ESCAPED = re.compile(r"^'(?=[-=+@])")  # as our own CSV files are, lest a spreadsheet run a cell


class Aliases:
    """Both sides are normalised, and no tag is a spelling of another."""

    def __init__(self, tags: Mapping[str, str]) -> None:
        spellings = sorted(tags)
        self.spellings, self.tags = arrow.from_texts(spellings), arrow.from_texts(map(tags.__getitem__, spellings))
        self.identity = digest(repr(sorted(tags.items())).encode()) if tags else None  # see `runtime.identity`

    def __len__(self) -> int:
        return len(self.spellings)

    def after(self, first: Mapping[str, str]) -> Self:
        """These, for text to which the `first` have been applied."""
        own = dict(zip(self.spellings.to_pylist(), self.tags.to_pylist(), strict=True))
        return type(self)(own | {spelling: own.get(tag, tag) for spelling, tag in first.items()})

    def applied(self, codes: np.ndarray, text: pa.Array) -> tuple[np.ndarray, pa.Array, int]:
        """To what `strings.ids_of` gives. The number is that of the rows that have changed."""
        places = pc.index_in(text, self.spellings.cast(text.type))
        if places.null_count == len(places):
            return codes, text, 0
        new_codes, new_text = strings.ranked(pc.coalesce(self.tags.cast(text.type).take(places), text))
        return new_codes[codes], new_text, int(arrow.to_numbers(places.is_valid())[codes].sum())

    def arrays(self, job: Job) -> dict[str, Chunked]:
        """With which queries understand the spellings too."""
        if not len(self):
            return {}
        spellings, tags = job.one("aliases", _as_texts, self)
        return {"aliases/ids/tag": JoinedTexts([spellings]), "aliases/tag": JoinedTexts([tags])}


NO_ALIASES = Aliases({})


def open_aliases(file: InputFile, encoding: str) -> Reader | None:
    return open_reader(file, Wanted(_ROLES, encoding=encoding))


def ids_by_name(names: Reader, form: IdForm) -> dict[str, str]:
    """Of the tags in a file of names. A name that is also an id, or that several have, is left out."""
    columns = read_columns(names)
    ids, labels = (strings.normalised(columns[role], form).to_pylist() for role in ("id", "name"))
    found: dict[str, set[str]] = {}
    for tag, name in zip(ids, labels, strict=True):
        found.setdefault(name, set()).add(tag)
    taken = {*ids, ""}
    return {name: min(tags) for name, tags in found.items() if len(tags) == 1 and name not in taken}


def read_aliases(reader: Reader, form: IdForm, by_name: Mapping[str, str]) -> Aliases:
    file, columns = reader.file.name, read_columns(reader)
    direct: dict[str, str] = {}
    for cells in zip(*(columns[role].to_pylist() for role in _ROLES), strict=True):
        spelling, tag = (by_name.get(own, own) for own in (form.of(_ESCAPED.sub("", cell)) for cell in cells))
        if not spelling or not tag:
            raise InputError(f"{file} has {spelling or tag!r} beside a blank. Each row needs a spelling and a tag.")
        if spelling != tag and direct.setdefault(spelling, tag) != tag:
            raise InputError(f"{file} makes {spelling!r} a spelling of both {direct[spelling]!r} and {tag!r}.")
    return Aliases({spelling: _last_of_chain(file, direct, spelling) for spelling in direct})


def _last_of_chain(file: str, direct: Mapping[str, str], tag: str) -> str:
    passed = set()
    while tag in direct:
        if tag in passed:
            raise InputError(f"{file} leads from {tag!r} through {direct[tag]!r} back to itself.")
        passed.add(tag)
        tag = direct[tag]
    return tag


def _as_texts(aliases: Aliases) -> tuple[Texts, Texts]:
    return Texts.of(aliases.spellings), Texts.of(aliases.tags)
