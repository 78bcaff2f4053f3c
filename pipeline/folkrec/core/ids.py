"""Ids are text: the form in which they are kept, and the other forms that they turn up in."""

import math
import re
import unicodedata
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from folkrec.core.errors import InputError

# Exports of fixed width pad with the first, and files that were joined leave the second.
BLANKS = "\0\ufeff" + "".join(filter(str.isspace, map(chr, range(0x3001))))
_GROUPED_DIGITS = re.compile(r"\d{1,3}([,' ]\d{3})+")
_DECIMAL = re.compile(r"\d{1,40}([.,]\d{1,40})?(e\+\d\d?)?")
_UUID_CHARACTERS = 36
ROUNDED = r"^\d[.,]\d+E\+\d\d$"  # as a spreadsheet writes a long number, of which it has kept the first digits


def as_text(value: Any) -> str:
    """One of Python's values as an id. A missing one is blank, and a whole number has no point."""
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, Real | Decimal) and not isinstance(value, Integral):
        if math.isnan(value):
            return ""
        return str(math.floor(value)) if math.isfinite(value) and value == math.floor(value) else str(value)
    return str(value)


class IdForm(NamedTuple):
    """The form in which ids are kept, beside being trimmed."""

    unicode_form: Literal["NFC", "NFKC"]
    folds_case: bool

    def of(self, text: str) -> str:
        text = unicodedata.normalize(self.unicode_form, text).strip(BLANKS)
        return unicodedata.normalize(self.unicode_form, text.casefold()) if self.folds_case else text


ID_FORM = IdForm("NFC", folds_case=False)  # of users, items and names
TAG_FORM = IdForm("NFKC", folds_case=True)  # a tag is a word, however wide its letters or its blanks are


def loose(text: str) -> str:
    """What an id has in common with itself after a spreadsheet, a data frame or a typist has had it."""
    text = text.lower() if text.isascii() else TAG_FORM.of(text)
    if not text.isalnum():
        if "%" in text or "&" in text:
            text = TAG_FORM.of(unquote(text).replace("&amp;", "&"))
        text = text.strip("'\"=[](). \u200b").removeprefix("https://").removeprefix("http://").removeprefix("www.")
        text = text.replace("-", "") if len(text) == _UUID_CHARACTERS else text.rstrip("/")
        if text[:1].isdecimal():
            text = _as_whole_number(text)
    return text.lstrip("0") if text.isdecimal() else text


def _as_whole_number(text: str) -> str:
    if _GROUPED_DIGITS.fullmatch(text):
        return re.sub(r"\D", "", text)
    if _DECIMAL.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == int(number):
        return str(int(number))
    return text


def spelt_otherwise(name: str, axis: str, listed: str, known: str) -> InputError:
    return InputError(
        f"{name} has the {axis} {listed!r} where the data has {known!r}. Ids are text, so they do not match. "
        "Spell them as the data does."
    )
