"""Reads every part of every file in parallel, and deals with the rows that cannot be used."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from folkrec.core.errors import InputError, Question, Reading
from folkrec.core.text import counted
from folkrec.core.wording import for_shell
from folkrec.files.batch import Doubts, Problem, all_doubts
from folkrec.files.outputs import Output
from folkrec.files.reader import Part, Reader
from folkrec.runtime.executor import stop_if_abandoned
from folkrec.runtime.stage import Job
from folkrec.store.pieces import Bulk, Slot
from folkrec.tensor.encode import Encoding, Run, encode


class _Parsed(NamedTuple):
    """One part of a file."""

    runs: list[Run]
    line_count: int
    doubts: Doubts
    problems: Bulk  # as JSON
    problem_count: int


class ParsedFile(NamedTuple):
    """One way of reading a file."""

    reader: Reader
    parts: list[_Parsed]

    @property
    def runs(self) -> list[Run]:
        return [run for part in self.parts for run in part.runs]

    @property
    def doubts(self) -> Doubts:
        return all_doubts([part.doubts for part in self.parts])

    @property
    def problem_count(self) -> int:
        return sum(part.problem_count for part in self.parts)

    def problems(self) -> Iterator[Problem]:
        line = self.reader.first_line
        for part in self.parts:
            for found in map(Problem._make, json.loads(part.problems.read().tobytes()) if part.problem_count else ()):
                yield found._replace(line=line + found.line)
            line += part.line_count

    def first_bad_line(self) -> float:
        return next((problem.line for problem in self.problems()), float("inf"))


def parse(
    job: Job, readers: Sequence[Reader], encoding: Encoding, bad_rows: Output | None
) -> tuple[list[ParsedFile], list[str]]:
    """Each file's sorted runs, and notes. A bad row stops the job unless there is a file for `bad_rows`."""
    task = partial(_read_part, encoding, bad_rows is not None)

    def read(step: str, readers: Sequence[Reader]) -> list[ParsedFile]:
        parts = [[(reader, part) for part in reader.parts()] for reader in readers]
        parsed = iter(job.map_with_slot(step, task, chain.from_iterable(parts)))
        return [ParsedFile(reader, [next(parsed) for _ in own]) for reader, own in zip(readers, parts, strict=True)]

    readings, notes = [], []
    for number, first in enumerate(read("read", readers), 1):
        tried = [first]
        while other := tried[-1].reader.fallback(tried[-1].doubts):
            tried += read(f"read file {number} again, try {len(tried)}", [other])
        sound = [reading for reading in tried if not reading.doubts.spoil_rows]
        best = min(sound, key=lambda reading: reading.problem_count if bad_rows else -reading.first_bad_line())
        for problem in best.problems():
            if problem.fatal or not bad_rows:
                remedy = "mend the row, or set bad rows aside with `--bad-rows bad.jsonl`"
                raise first.reader.error(problem, "" if problem.fatal else remedy)
        if _date_order(best) != (best.reader.wanted.date_order or "dmy"):
            (best,) = read(f"read file {number} again, month first", [best.reader.wanting(date_order="mdy")])
        readings.append(best)
    if untimed := sum(run.untimed for own in readings if own.reader.wanted.has_posts for run in own.runs):
        notes.append(f"No usable time in {counted(untimed, 'row')}. A post that has none counts as the oldest.")
    if bad_rows:
        _set_aside(readings, bad_rows)
        if count := sum(reading.problem_count for reading in readings):
            notes.append(f"Set {counted(count, 'bad row')} aside in {bad_rows.target}.")
            if not any(run.rows_read for reading in readings for run in reading.runs):
                raise InputError(f"Every row is bad. {bad_rows.target} has their causes.")
    return readings, notes


def _date_order(reading: ParsedFile) -> str:
    """The one that was given, or else the only one that suits all the file's dates."""
    dates = [run.dates for run in reading.runs if run.dates.example]
    orders = [order for order in ("dmy", "mdy") if all(order in own.orders for own in dates)]
    given, name = reading.reader.wanted.date_order, reading.reader.file.name
    if not dates or given in orders:
        return given or "dmy"
    if len(orders) == 1 and not given:
        return orders[0]
    if len(orders) == 2:
        meanings = {"dmy": "the day first", "mdy": "the month first"}
        doubt = f"{name}: dates such as {dates[0].example!r} could be day-first or month-first."
        raise Question(doubt, [], [Reading({"date_order": order}, meanings[order]) for order in orders])
    remedy = f"All suit `--date-order {orders[0]}`" if orders else "Write them one way, or use `--time-column none`"
    raise InputError(f"{name}: some dates are not {given or 'day-first, and others not month-first'}. {remedy}.")


def _set_aside(readings: Iterable[ParsedFile], output: Output) -> None:
    with output.writing() as sink:
        for reading in readings:
            for found in reading.problems():
                cause = for_shell(found.cause)
                row = {"file": reading.reader.file.name, "line": found.line, "cause": cause, "row": found.text}
                sink.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode())


def _read_part(encoding: Encoding, go_on: bool, source: tuple[Reader, Part], slot: Slot) -> _Parsed:
    reader, part = source
    runs: list[Run] = []
    problems: list[Problem] = []
    line_count, doubts = 0, Doubts()
    with closing(reader.read(part)) as batches:  # closing is when a file that has changed says so
        for batch in batches:
            stop_if_abandoned()
            if batch.problems and not go_on and batch.doubts.quotings:  # its rows will not be used
                found = batch.problems
            else:
                run, found = encode(batch, reader, encoding)
                runs.append(slot.beside(len(runs)).save(run))
            problems += [problem._replace(line=line_count + problem.line) for problem in found]
            line_count, doubts = line_count + batch.line_count, doubts.beside(batch.doubts)
            if problems and not go_on:
                del problems[1:]
                break
    return _Parsed(
        runs=runs,
        line_count=line_count,
        doubts=doubts,
        problems=Bulk(np.frombuffer(json.dumps(problems).encode(), np.uint8)),
        problem_count=len(problems),
    )
