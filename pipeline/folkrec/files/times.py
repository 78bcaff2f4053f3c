"""Reads a column of times, in whichever of the usual forms each value has."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.times import MICROSECONDS, NO_TIME
from folkrec.files import strings

_LATEST = 4_102_444_800 * MICROSECONDS  # the year 2100. From it on, and up to 1970, a time is a placeholder or a slip.
_UNITS = ((1e11, MICROSECONDS), (1e14, 1000), (1e17, 1))  # numbers below each bound are seconds, milliseconds, …
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DATE = (
    r"(?i)^(?P<first>\d{1,4})[-/. ](?:(?P<second>\d\d?)|(?P<month>[a-z]{3})[a-z]*\.?,?)[-/. ](?P<third>\d{1,4})"
    r"(?:,?[ T]+(?P<hour>\d\d?)(?::?(?P<minute>\d\d))?(?::?(?P<seconds>\d\d(?:[.,]\d+)?))? ?(?P<half>[AP]M)?)?"
    r" ?(?:Z|UTC|GMT)? ?(?:(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?(?: UTC)?$"
)
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_MONTH_THEN_DAY = r"(?i)^([a-z]+)\.? (\d\d?),? "
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPREADSHEET_EPOCH, _SECONDS_A_DAY = 25_569, 86_400  # the number of 1 January 1970
_CENTURY_PIVOT = 70  # two-digit years below it are in the 2000s


class Times(NamedTuple):
    values: np.ndarray  # `NO_TIME` where a time is missing, unreadable or absurd
    # For dates that end in the year: an example, and which of "dmy" and "mdy" would suit them all.
    example: str = ""
    orders: tuple[str, ...] = ("dmy", "mdy")


def times_of(column: pa.Array | pa.ChunkedArray, order: str = "dmy") -> Times:
    """Unix times from seconds to nanoseconds, dates as text, or timestamps. One without a zone is in UTC."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        zone = getattr(column.type, "tz", None)
        return Times(_plausible(_filled(column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()))))
    with suppress(pa.ArrowInvalid):
        if not pa.types.is_floating(column.type):
            return Times(_from_unix(_filled(column.cast(pa.int64()))))
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                return times_of(column.cast(kind))
    codes, distinct = strings.encoded(column)
    text = pc.utf8_trim_whitespace(distinct.cast(pa.string())).fill_null(arrow.text(""))
    dates, numbers = _from_dates(text, order), np.nan_to_num(numbers_of(text))
    values = np.where(numbers != 0, _from_unix(numbers), dates.values)
    return dates._replace(values=values[codes])


def times_of_parts(day: pa.Array, month: pa.Array, year: pa.Array) -> np.ndarray:
    return _plausible(_midnights(*(np.nan_to_num(numbers_of(part)).astype(np.int64) for part in (year, month, day))))


def times_of_days(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """From days since 30 December 1899, as spreadsheets count them, to the second."""
    seconds = np.rint((np.nan_to_num(numbers_of(column)) - _SPREADSHEET_EPOCH) * _SECONDS_A_DAY)
    return _plausible(np.clip(seconds * MICROSECONDS, 0, _LATEST).astype(np.int64))


def numbers_of(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """As float64, with NaN for what is no number. A decimal comma will do."""
    try:
        numbers = column.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.utf8_trim_whitespace(column.cast(pa.string())), ",", ".")
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, arrow.text("nan")).cast(pa.float64())
    return _filled(numbers, np.nan)


def _filled(numbers: pa.Array | pa.ChunkedArray, missing: float = 0) -> np.ndarray:
    if numbers.null_count:
        numbers = numbers.fill_null(arrow.from_numbers(np.array([missing]))[0].cast(numbers.type))
    return arrow.to_numbers(numbers)


def _plausible(times: np.ndarray) -> np.ndarray:
    return np.where((times > 0) & (times < _LATEST), times, NO_TIME)


def _from_unix(numbers: np.ndarray) -> np.ndarray:
    """Each number's size says its unit. A small one, such as a counter, passes for seconds and keeps its order."""
    numbers = np.clip(numbers, 0, _LATEST * 1000)
    times = numbers // 1000
    for bound, microseconds in reversed(_UNITS):
        if (within := numbers < bound).any():
            times[within] = numbers[within] * microseconds
    times = times.astype(np.int64, copy=False)
    if len(compact := np.flatnonzero((numbers > 1900_00_00) & (numbers < 2100_00_00))):  # 20090401
        digits = numbers[compact].astype(np.int64)
        times[compact] = _midnights(digits // 10_000, digits // 100 % 100, digits % 100)
    return _plausible(times)


def _midnights(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Zero where there is no such day."""
    months = ((np.clip(year, 0, 9999) - 1970) * 12 + np.clip(month, 1, 12) - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (np.clip(day, 0, 32) - 1)
    exists = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.where(exists, days.astype("M8[us]").view(np.int64), 0)


def _from_dates(text: pa.Array, order: str) -> Times:
    day_first = pc.replace_substring_regex(pc.replace_substring_regex(text, _WEEKDAY, ""), _MONTH_THEN_DAY, r"\2 \1 ")
    found = pc.extract_regex(day_first, _DATE)
    parts = {
        field.name: part.fill_null(arrow.text("")) for field, part in zip(found.type, found.flatten(), strict=True)
    }

    def number(name: str) -> np.ndarray:
        return np.nan_to_num(numbers_of(parts[name]))

    def says(name: str, word: str) -> np.ndarray:
        return arrow.to_numbers(pc.equal(pc.ascii_lower(parts[name]), arrow.text(word))).astype(bool)

    first, second, third = (number(name).astype(np.int64) for name in ("first", "second", "third"))
    named_month = np.select([says("month", name) for name in _MONTHS], np.arange(1, 13))
    second += named_month
    year_last = (first > 0) & (first <= 31)
    last_year = np.where(third < 100, third + np.where(third < _CENTURY_PIVOT, 2000, 1900), third)
    by_order = {"dmy": _midnights(last_year, second, first), "mdy": _midnights(last_year, first, second)}
    by_order["mdy"] = np.where(named_month, by_order["dmy"], by_order["mdy"])
    midnights = np.where(year_last, by_order[order], _midnights(first, second, third))

    hour = np.where(says("half", ""), number("hour"), number("hour") % 12 + 12 * says("half", "pm"))
    zone = (number("zone_hours") * 60 + number("zone_minutes")) * np.where(says("sign", "-"), -1, 1)
    seconds = (hour * 60 + number("minute") - zone) * 60 + number("seconds")
    times = _plausible(np.where(midnights > 0, midnights + np.rint(seconds * MICROSECONDS).astype(np.int64), 0))

    differing = np.flatnonzero(year_last & (by_order["dmy"] != by_order["mdy"]))
    orders = tuple(name for name, own in by_order.items() if own[differing].all())
    return Times(times, text[int(differing[0])].as_py() if len(differing) else "", orders)
