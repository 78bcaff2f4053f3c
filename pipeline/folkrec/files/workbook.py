"""A sheet of a workbook, which is read as the delimited text that it would be saved as."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

from folkrec.core.errors import InputError, Question, Reading
from folkrec.core.lazy import lazy
from folkrec.core.text import listing
from folkrec.files.delimited import Delimited
from folkrec.files.inputs import InputFile
from folkrec.files.text import TextFile
from folkrec.files.wanted import Wanted

_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits


@dataclass(frozen=True)
class _Sheet(TextFile):
    name: str

    @contextmanager
    def opened(self, errors: str = "strict") -> Iterator[IO[str]]:
        yield io.StringIO(self._text)

    @lazy
    def _text(self) -> str:
        text = io.StringIO()
        with _book(self.file) as book:
            rows = book.get_sheet_by_name(self.name, load_merged_cells=False).iter_rows()
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_as_text, row) for row in rows)
        return text.getvalue()


class Workbook(Delimited):
    unit = "row"

    def __init__(self, sheet: _Sheet, wanted: Wanted) -> None:
        super().__init__(sheet, replace(wanted, quotes="double"), sheet.start(), separators=["\t"])
        self.sheet_name = sheet.name

    def manner(self) -> str:
        return f"the sheet {self.sheet_name!r}"


def open_workbook(file: InputFile, wanted: Wanted) -> Workbook | None:
    with _book(file) as book:
        names = book.sheet_names
    if wanted.sheet in names:
        names = [wanted.sheet]
    sheets = [sheet for name in names if (sheet := _Sheet(file, "workbook", "utf-8", None, name)).start().strip()]
    if len(sheets) < 2:
        return Workbook(sheets[0], wanted) if sheets else None
    doubt = f"{file.name} has several sheets with rows: {listing([repr(sheet.name) for sheet in sheets])}."
    if not wanted.takes_data_options:
        raise InputError(f"{doubt} Save the right one as a file of its own.")
    readings = [Reading({"sheet": sheet.name}) for sheet in sheets]
    raise Question(f"{doubt} To read more than one, save each as a file of its own.", [], readings)


@contextmanager
def _book(file: InputFile) -> Iterator[Any]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise InputError(f"{file.name} is a workbook. Install folkrec[excel], or save the sheet as CSV.") from None
    with file.raw() as raw:
        try:
            yield CalamineWorkbook.from_filelike(raw)
        except CalamineError as error:
            raise InputError(f"{file.name} cannot be read as a workbook: {error}.") from None


def _as_text(value: Any) -> str:
    """Every number is a float. One that has lost digits is written as a spreadsheet would, and so is no id."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < _EXACT_BELOW else f"{value:.14E}"
    return str(value)
