"""The items that an allow or deny list stands for. An entry that only seems to match is an error, never a miss."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from folkrec.core.errors import InputError, Question, Reading
from folkrec.core.ids import ID_FORM, ROUNDED, as_text, spelt_otherwise
from folkrec.core.text import counted
from folkrec.files import vocabulary
from folkrec.files.wanted import Wanted
from folkrec.query import naming
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    from folkrec.files.inputs import InputFile
    from folkrec.files.reader import Reader

_BETWEEN_IDS = re.compile(r'[,;|\t\[\]"]|::|\s#')  # in an entry that holds more than its id


class ItemList(NamedTuple):
    name: str
    items: np.ndarray
    unknown: list[str]
    column: str = ""  # where it is a table
    skipped: Sequence[str] = ()  # files beside it


class Matcher(NamedTuple):
    tensor: Tensor
    every_case: bool  # whether an id that the store has only in several other cases means them all

    def typed(self, name: str, values: Sequence[Any]) -> ItemList:
        return self._checked(self._matched(name, values))

    def saved(self, source: Any, table_name: str, column: str | None) -> list[ItemList]:
        """A file, folder, glob or table. Since nobody looks over its entries, one of them at least must match."""
        from folkrec.files.finding import Finder
        from folkrec.files.frames import as_file, is_path

        files = (finder := Finder()).files(source) if is_path(source) else [as_file(source, table_name)]
        found = [self._checked(self._in_file(file, column)) for file in files]
        for lost in (own for own in found if own.unknown and not len(own.items)):
            where = f"{lost.name} ({lost.column})" if lost.column else lost.name
            raise InputError(f"Nothing in {where}, such as {lost.unknown[0]!r}, is an item of the store.")
        if is_path(source) and finder.skipped:
            found[0] = found[0]._replace(skipped=finder.skipped)
        return found

    def _in_file(self, file: "InputFile", column: str | None) -> ItemList:
        """One item a line, if a line is an item; and else a table."""
        from folkrec.files.dialect import SEPARATORS
        from folkrec.files.formats import plain_lines

        wanted = Wanted(("item",), "item_column", (column,) if column else None, encoding_option=None)
        if (lines := plain_lines(file, wanted)) is None:
            return self._in_table(file, wanted)
        with suppress(ValueError):
            if lines and lines[0].startswith("[") and isinstance(values := json.loads("\n".join(lines)), list):
                return self._matched(file.name, values)
        by_line = _without_header(self._matched(file.name, list(map(_unquoted, lines))), lines[:1])
        if len(by_line.items) or not any(mark in line for line in lines for mark in SEPARATORS):
            return by_line
        by_column = self._checked(self._in_table(file, wanted))
        if not len(by_column.items):
            self._checked(by_line)
        return by_column

    def _in_table(self, file: "InputFile", wanted: "Wanted") -> ItemList:
        from folkrec.files.formats import open_reader

        def columns_for(question: Question) -> list[ItemList]:
            readers = (open_reader(file, wanted.answered(reading.options)) for reading in question.readings)
            return [self._in_column(reader, may_be_blank=True) for reader in readers if reader]

        try:
            reader = open_reader(file, wanted)
        except Question as question:
            return self._only_column(question, columns_for(question))
        if reader is None:
            return self._matched(file.name, [])
        if len((found := self._in_column(reader)).items) or wanted.given:
            return found
        # The column with the usual name has none of the store's items, but another may.
        readings = [Reading({"item_column": str(k + 1)}, label) for k, label in enumerate(reader.layout.labels)]
        columns = columns_for(doubt := Question("", reader.head().shown(), readings))
        return self._only_column(doubt, columns) if any(len(own.items) for own in columns) else found

    def _in_column(self, reader: "Reader", *, may_be_blank: bool = False) -> ItemList:
        from folkrec.files.whole import read_columns

        values, label = read_columns(reader)["item"].to_pylist(), reader.layout.sources()["item"]
        if not may_be_blank and not reader.file.from_table and (blanks := sum(not own.strip() for own in values)):
            raise InputError(f"{reader.file.name}: {label} is blank or missing in {counted(blanks, 'row')}.")
        if reader.repeats_header and self._is_item(label):
            values.append(label)  # what passed for a header is the first row
        found = self._matched(reader.file.name, values)._replace(column=label)
        return found if reader.layout.has_header else _without_header(found, values[:1])

    def _is_item(self, label: str) -> bool:
        if vocabulary.is_usual(label):
            return naming.by_id(self.tensor, "item", [label])[0] >= 0
        return bool(len(self._matched("", [label]).items))

    def _only_column(self, question: Question, columns: Sequence[ItemList]) -> ItemList:
        """The store settles what the names do not: a column that has none of its items is not meant."""
        if not columns:
            raise question
        fitting: list[tuple[Reading, ItemList]] = [
            (reading, own)
            for reading, own in zip(question.readings, columns, strict=True)
            if len(own.items) or vocabulary.mentions(own.column, "item") or self._misspelt(own)
        ]
        if len({tuple(own.items) for _, own in fitting}) > 1:
            labels = " and ".join(own.column for _, own in fitting)
            doubt = f"{columns[0].name}: {labels} could each hold the items."
            raise Question(doubt, question.rows, [reading for reading, _ in fitting])
        return fitting[0][1] if fitting else columns[0]._replace(column="")

    def _matched(self, name: str, values: Sequence[Any]) -> ItemList:
        """An id comes before a name, and both before an id in another case."""
        tensor, texts = self.tensor, list(filter(None, dict.fromkeys(ID_FORM.of(as_text(own)) for own in values)))
        found = naming.by_id(tensor, "item", texts)
        others = [texts[k] for k in np.flatnonzero(found < 0)]
        items, unknown = found[found >= 0].tolist(), []
        named, recased = naming.by_name(tensor, "item", others), naming.by_id_in_any_case(tensor, "item", others)
        for text, by_name, by_case in zip(others, named, recased, strict=True):
            if not by_name and not by_case:
                unknown.append(text)
            elif by_name or not self.every_case:
                items.append(naming.only_one(tensor, "item", text, by_name or by_case))
            else:
                items += by_case
        return ItemList(name, np.unique(np.array(items, np.int64)), unknown)

    def _checked(self, found: ItemList) -> ItemList:
        for text in (text for text in found.unknown if re.match(ROUNDED, text)):
            raise InputError(f"{found.name} has {text!r}, an id that a spreadsheet has rounded. Save the ids as text.")
        if pair := self._misspelt(found):
            raise spelt_otherwise(found.name, "item", *pair)
        return found

    def _misspelt(self, found: ItemList) -> tuple[str, str] | None:
        """An unknown entry, and the id that it seems to mean and that the list lacks."""
        pieces = [
            (text, piece) for text in found.unknown if not text.startswith(("# ", "name:")) for piece in _pieces(text)
        ]
        alike, listed = naming.ids_like(self.tensor, "item", [piece for _, piece in pieces]), set(found.items.tolist())
        for (text, _), ids in zip(pieces, alike, strict=True):
            if ids and listed.isdisjoint(ids):
                return text, next(iter(ids.values()))
        return None


def _pieces(text: str) -> list[str]:
    """What of an entry may be an id: all of it, a field of it, or a word."""
    first, *others = text.split()
    words = [first, *others] if all(word.isdecimal() for word in (first, *others)) else []
    if re.search(r"[\d/]", first):  # a plain first word may be a title's
        words.append(re.sub(r"(?<=\d)#.*", "", first))
    return list(dict.fromkeys([text, *map(str.strip, _BETWEEN_IDS.split(text)), *words]))


def _unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"') if re.fullmatch('"(?:[^"]|"")*"', line) else line


def _without_header(found: ItemList, first: Sequence[str]) -> ItemList:
    names = {_unquoted(text) for text in first if vocabulary.is_usual(text) or vocabulary.mentions(text, "item")}
    return found._replace(unknown=[text for text in found.unknown if text not in names])
