"""Which of a batch's rows are no posts, and why. Its ids come by axis, sorted and normalised."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.ids import ID_FORM, ROUNDED, IdForm
from folkrec.core.sizes import AXES
from folkrec.files import strings
from folkrec.files.reader import Reader
from folkrec.tensor.ids import MAX_ID_BYTES
from folkrec.tensor.rows import Rows

Fault = tuple[str, np.ndarray]  # a cause, and a mask of what it spoils
OTHER_HEADER = "this is a header with the columns in another order, so give its rows as a file of their own"
_WHOLE_NUMBER = r"^-?\d*$"
_WITH_POINT = r"^-?\d+\.0$|^\d(\.\d+)?e\+\d\d$"  # a whole number as pandas and R may write one
_FIRST_IDS = 8  # in sorted order, among which one of dashes would be


def faults(rows: Rows, texts: Sequence[pa.Array], reader: Reader) -> Iterator[Fault]:
    for axis, codes, text in zip(AXES, rows.axes, texts, strict=True):
        yield from ((cause, spoilt[codes]) for cause, spoilt in id_faults(axis, text))
        if axis != "tag" and reader.wanted.option and (pointed := _among_whole_numbers(text)) is not None:
            yield f"the {axis} is a whole number that is written unlike the others", pointed[codes]
    if reader.repeats_header:
        labels = [label.strip() for label in reader.layout.labels]
        for cause, (users, items) in {
            OTHER_HEADER: [_places(text, labels) for text in texts[:2]],
            "this is a rule, and no row": [_dashes(text) for text in texts[:2]],
        }.items():
            if users and items:
                yield cause, np.isin(rows.user, users) & np.isin(rows.item, items)


def id_faults(axis: str, text: pa.Array) -> Iterator[Fault]:
    """Those that an id has by itself, wherever it stands."""
    lengths = arrow.to_numbers(pc.binary_length(text))
    if axis != "tag" and not lengths.all():
        yield f"the {axis} is missing", lengths == 0
    if axis != "tag" and strings.may_hold(text, "+"):
        yield f"a spreadsheet has rounded the {axis}, which must be saved as text", _matching(text, ROUNDED)
    if lengths.max(initial=0) > MAX_ID_BYTES:
        yield f"the {axis} is longer than the limit, {MAX_ID_BYTES:,} bytes", lengths > MAX_ID_BYTES


def repeated_header(rows: Rows, texts: Sequence[pa.Array], reader: Reader, tag_form: IdForm) -> np.ndarray:
    """The rows that repeat the header, as they do in files joined end to end."""
    same = np.full(len(rows.user), reader.repeats_header)
    for role, codes, text in zip(AXES, rows.axes, texts, strict=True):
        if role in reader.wanted.roles and same.any():
            name = (tag_form if role == "tag" else ID_FORM).of(reader.layout.name_of(role))
            same &= np.isin(codes, _places(text, [name]))
    return same


def _among_whole_numbers(text: pa.Array) -> np.ndarray | None:
    """Which ids are written `_WITH_POINT`, if all the others are plain whole numbers and there are any."""
    if not len(text) or not text[-1].as_py()[:1].isdecimal() or not any(strings.may_hold(text, mark) for mark in ".+"):
        return None
    plain, pointed = _matching(text, _WHOLE_NUMBER), _matching(text, _WITH_POINT)
    has_blank = text[0].as_py() == ""
    return pointed if plain.sum() > has_blank and (plain | pointed).all() else None


def _matching(text: pa.Array, pattern: str) -> np.ndarray:
    return arrow.to_numbers(pc.match_substring_regex(text, pattern)).astype(bool)


def _dashes(text: pa.Array) -> list[int]:
    return [
        k for k, value in enumerate(text[:_FIRST_IDS].to_pylist()) if value.startswith("---") and not value.strip("-")
    ]


def _places(text: pa.Array, values: Sequence[str]) -> list[int]:
    places = ((bisect_left(text, value, key=lambda own: own.as_py()), value) for value in values)
    return [place for place, value in places if place < len(text) and text[place].as_py() == value]
