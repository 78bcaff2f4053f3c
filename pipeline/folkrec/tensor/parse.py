"""Reads every part of every file in parallel, and deals with the rows that cannot be used."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.text import counted
from folkrec.files import spellings
from folkrec.files.outputs import replacing
from folkrec.files.reader import Part, Problem, Reader
from folkrec.runtime.stage import Job, Slot
from folkrec.store.scratch import Output, Piece
from folkrec.tensor.encode import encode
from folkrec.tensor.options import DataOptions


class _Reading(NamedTuple):
    """One way of reading a file, and the piece from each of its parts."""

    reader: Reader
    pieces: list[Piece]

    def count(self, what: str) -> int:
        return sum(piece[what] for piece in self.pieces)

    def runs(self) -> list[Piece]:
        return [run for piece in self.pieces for run in piece["runs"]]

    def problems(self) -> Iterator[Problem]:
        line = self.reader.first_line
        for piece in self.pieces:
            for found in json.loads(piece.read("problems").tobytes()) if piece["problem_count"] else ():
                yield Problem(line + found[0], *found[1:])
            line += piece["line_count"]


def parse(
    job: Job, readers: Sequence[Reader], options: DataOptions, bad_rows: str | None
) -> tuple[list[Piece], list[str]]:
    """The sorted runs of all files, and notes. A bad row stops the job unless `bad_rows` names a file for it."""
    task = partial(_read_part, options, bad_rows is not None)
    parts = [[(reader, part) for part in reader.parts()] for reader in readers]
    pieces = iter(job.map("read", task, [part for own in parts for part in own], pass_slot=True))
    readings, notes = [], []
    for number, (reader, own) in enumerate(zip(readers, parts, strict=True)):
        tried = [_Reading(reader, [next(pieces) for _ in own])]
        while (overran := tried[-1].count("overran") > 0) or tried[-1].count("quoting"):
            if (other := tried[-1].reader.fallback(overran=overran)) is None:
                break
            step = f"read file {number + 1} again, try {len(tried)}"
            tried.append(_Reading(other, job.map(step, task, [(other, p) for p in other.parts()], pass_slot=True)))
        sound = [reading for reading in tried if not reading.count("overran")]
        best = min(sound, key=lambda reading: reading.count("problem_count") if bad_rows else -_first_line(reading))
        if best is not sound[0]:
            notes.append(f"{reader.file.name}: read with --quotes {best.reader.quoting}.")
        for problem in best.problems():
            if problem.fatal or not bad_rows:
                remedy = "Mend the row, or set bad rows aside with --bad-rows FILE."
                raise reader.error(problem, "" if problem.fatal else remedy)
        readings.append(best)
    runs = [run for reading in readings for run in reading.runs()]
    spellings.check({r.reader.file.name: spellings.common(run["spellings"] for run in r.runs()) for r in readings})
    if bad_rows:
        with replacing(bad_rows) as path, path.open("w", encoding="utf-8") as file:
            for reading in readings:
                for line, cause, text, *_ in reading.problems():
                    row = {"file": reading.reader.file.name, "line": line, "cause": cause, "row": text}
                    print(json.dumps(row, ensure_ascii=False), file=file)
        if count := sum(reading.count("problem_count") for reading in readings):
            notes.append(f"Set {counted(count, 'bad row')} aside in {bad_rows}.")
            if not any(run["rows"] for run in runs):
                raise InputError(f"Every row is bad. {bad_rows} has their causes.")
    return runs, notes


def _first_line(reading: _Reading) -> float:
    return next((problem.line for problem in reading.problems()), float("inf"))


def _read_part(options: DataOptions, go_on: bool, source: tuple[Reader, Part], slot: Slot) -> Output:
    reader, part = source
    runs: list[Piece] = []
    problems: list[Problem] = []
    line_count, overran = 0, False
    for batch in reader.read(part):
        run, found = encode(batch, reader, options)
        runs.append(slot.save(run, f".{len(runs)}"))
        problems += [problem._replace(line=line_count + problem.line) for problem in found]
        line_count, overran = line_count + batch.line_count, batch.overran
        if problems and not go_on:
            del problems[1:]
            break
    summary = {
        "runs": runs,
        "line_count": line_count,
        "overran": overran,
        "problem_count": len(problems),
        "quoting": any(problem.quoting for problem in problems),
    }
    return Output({"problems": np.frombuffer(json.dumps(problems).encode(), np.uint8)}, summary)
