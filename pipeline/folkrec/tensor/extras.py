"""A batch's times, ratings and weights."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.files.batch import Batch
from folkrec.files.reader import Reader
from folkrec.files.times import Times, numbers_of, times_of, times_of_days, times_of_parts
from folkrec.files.vocabulary import DATE_PARTS
from folkrec.files.wanted import NO_COLUMN
from folkrec.tensor.rows import MISSING

_NO_VALUE = r"(?i)^\s*(|-|na|n/a|nan|null|none|\\N)\s*$"


class Extras(NamedTuple):
    values: dict[str, np.ndarray]  # a value for each row, `MISSING` where there is none
    faults: list[tuple[str, np.ndarray]]  # each cause that spoils some rows, and which
    dates: Times  # without the values


def extras_of(reader: Reader) -> set[str]:
    return {"time" if role in DATE_PARTS else role for role in reader.layout.extras}


def read_extras(batch: Batch, reader: Reader, names: Collection[str]) -> Extras:
    """All these extras, whether or not this file has them."""
    columns = dict(zip(reader.layout.extras, batch.columns[len(reader.wanted.roles) :], strict=True))
    values = {name: np.full(len(batch.columns[0]), MISSING[name]) for name in names}
    faults: list[tuple[str, np.ndarray]] = []
    dates = Times(np.empty(0))
    for role, column in columns.items():
        try:
            if role == "time" and reader.layout.counts_days:
                values["time"] = times_of_days(column)
            elif role == "time":
                dates = times_of(column, reader.wanted.date_order or "dmy")
                values["time"] = dates.values
            elif role == DATE_PARTS[0]:
                values["time"] = times_of_parts(*(columns[part] for part in DATE_PARTS))
            elif role in names:
                values[role] = numbers_of(column).astype(np.float32)
                faults += _faults(role, column, values[role])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            name = reader.layout.sources()[role]
            raise InputError(
                f"{reader.file.name}: the column {name!r} holds {column.type}, and no {role}s. "
                f"Name another with `--{role}-column`, or {NO_COLUMN}."
            ) from None
    return Extras(values, faults, dates._replace(values=np.empty(0)))


def _faults(role: str, column: pa.Array | pa.ChunkedArray, numbers: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if not np.isfinite(numbers).all():
        text = column.cast(pa.string()).fill_null(arrow.text(""))
        blank = arrow.to_numbers(pc.match_substring_regex(text, _NO_VALUE)).astype(bool)
        yield (
            f"the {role} is no number (`--{role}-column {NO_COLUMN}` ignores them all)",
            ~np.isfinite(numbers) & ~blank,
        )
    if role == "weight":
        yield "the weight is negative", numbers < 0
