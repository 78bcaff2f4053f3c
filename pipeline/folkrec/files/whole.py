"""Reads the files that are small enough to hold: names, lists of items, and other tools' lists."""

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.files import strings
from folkrec.files.batch import Batch, Problem, all_doubts
from folkrec.files.reader import Reader, readable


def read_columns(reader: Reader) -> dict[str, pa.Array]:
    """Each role's and each extra's column as text, in the file's order, under the first reading without a bad row."""
    batches = [batch for part in reader.parts() for batch in reader.read(part)]
    if other := reader.fallback(all_doubts([batch.doubts for batch in batches])):
        return read_columns(other)
    if problem := _first_problem(batches, reader.first_line):
        raise reader.error(problem)
    found = {}
    for place, role in enumerate([*reader.layout.columns, *reader.layout.extras]):
        with readable(reader, role):
            parts = [_in_order(batch, place) for batch in batches]
        found[role] = pa.chunked_array(parts, pa.large_string()).combine_chunks()
    return found


def _first_problem(batches: list[Batch], line: int) -> Problem | None:
    for batch in batches:
        if batch.problems:
            return batch.problems[0]._replace(line=line + batch.problems[0].line)
        line += batch.line_count
    return None


def _in_order(batch: Batch, place: int) -> pa.Array:
    codes, distinct = strings.encoded(batch.columns[place])
    return strings.as_ids(distinct).take(arrow.from_numbers(codes[np.argsort(batch.row_lines(), kind="stable")]))
