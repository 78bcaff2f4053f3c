"""The user's inputs, and the stage that makes a tensor of them."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from folkrec.core.errors import InputError
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB, counted, listing
from folkrec.files.finding import Finder
from folkrec.files.frames import is_path
from folkrec.files.inputs import DIGEST_BYTES, InputFile
from folkrec.files.marks import mark_of
from folkrec.files.outputs import Output
from folkrec.files.reader import Reader
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.tensor import building, telling
from folkrec.tensor.extras import extras_of
from folkrec.tensor.ids import READING_RULES
from folkrec.tensor.log import log_arrays
from folkrec.tensor.merge import merge
from folkrec.tensor.opening import open_all
from folkrec.tensor.options import DataOptions
from folkrec.tensor.parse import ParsedFile, parse
from folkrec.tensor.tables import spill

_RULES = {READING_RULES: 2}


@dataclass
class Dataset:
    """Inputs of tags, of untagged posts and of pairs that were only seen.

    Making one opens every file, so that a bad one fails at once.
    """

    inputs: Mapping[str, Sequence[Any]]  # under "tags", "posts" and "seen"
    options: DataOptions
    owns_options: bool = True  # false for test pairs, which need not have the columns that the options name
    files: list[InputFile] = field(init=False, default_factory=list)
    readers: list[Reader] = field(init=False, default_factory=list)
    finder: Finder = field(init=False, default_factory=Finder)
    _given_as: dict[str, str] = field(init=False, default_factory=dict)  # the input that each file belongs to

    def __post_init__(self) -> None:
        if not self.inputs.get("tags") and not self.inputs.get("posts"):
            raise InputError("There is no input. Give tagging files, or files of posts with `--posts`.")
        found: dict[str, dict[str, InputFile]] = {kind: {} for kind in self.inputs}
        for kind, given in self.inputs.items():
            for path in filter(is_path, given):
                for file in self.finder.files(path):
                    found[kind].setdefault(file.location, file)
                    self._given_as[file.location] = os.fspath(path)
        as_pairs = {location for kind, own in found.items() if kind != "tags" for location in own}
        found["tags"] = {location: file for location, file in found.get("tags", {}).items() if location not in as_pairs}
        self._add([(file, kind) for kind, own in found.items() for file in own.values()])

    def _add(self, found: Sequence[tuple[InputFile, str]]) -> None:
        wanted = {kind: self.options.wanted(kind, owns_options=self.owns_options) for _, kind in found}
        self.files += [file for file, _ in found]
        self.readers += filter(None, open_all([(file, wanted[kind]) for file, kind in found]))

    def has(self, extra: str) -> bool:
        return any(extra in extras_of(reader) for reader in self.readers if not reader.wanted.only_seen)

    def stage(self, pipeline: Pipeline, bad_rows: Output | None = None, *, keeps_log: bool = False) -> Stage:
        """Fingerprint the content, and return the stage that ingests it. A log is kept only of input with times."""
        self._announce(pipeline)
        fence = pipeline.writer.fence
        for kind, given in self.inputs.items():
            for number, table in enumerate(given, 1):
                if not is_path(table):
                    name = f"{kind} table {number}".removeprefix("tags ")
                    files = spill(table, name, fence, pipeline.executor)
                    self._given_as |= {file.location: name for file in files}
                    self._add([(file, kind) for file in files])
        self._check_extras()
        try:
            sizes = [(file.location, file.size) for file in self.files]
            pipeline.executor.check_access(sizes, pipeline.snapshot.location, fence.holder)
        except InputError:
            for file in self.files:
                file.check_unchanged()  # in which case the workers are not to blame
            raise
        contents = fingerprints([reader.file for reader in self.readers], pipeline)
        digests = [f"{_kind_of(reader)} {own}{reader.user}" for reader, own in zip(self.readers, contents, strict=True)]
        # Resuming relies on parts being numbered alike, whatever the order of the files.
        order = sorted(range(len(digests)), key=digests.__getitem__)
        content = hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()[:24]
        # What counts of the columns' options is what they lead to, so a store that was made without them still fits.
        settings = {key: value for key, value in self.options.flat().items() if not key.endswith("_column")}
        layouts = [reader.layout for reader in self.readers]
        extras = sorted({f"{role} from {own.labels[k]}" for own in layouts for role, k in own.extras.items()})
        settings |= {"input": content, "extras": extras, **_RULES}
        keeps_log = keeps_log and self.has("time")
        return building.stage(
            partial(self._ingest, [self.readers[k] for k in order], bad_rows, keeps_log),
            partial(self._cost, keeps_log),
            settings=settings | ({"log": True} if keeps_log else {}),
            # What earlier rules have read stays as it is, until the user allows it to be replaced.
            defaults={**DataOptions.defaults(), "extras": [], **({} if pipeline.force else _RULES)},
            labels={
                "input": "the input's content",
                "log": "a split by time needs each row's own time, which it has not kept",
                "extras": "which times, ratings or weights are read (see `--time-column none`, `--rating-column none`)",
            },
        )

    def _announce(self, pipeline: Pipeline) -> None:
        reporter, snapshot = pipeline.reporter, pipeline.snapshot
        if self.files:
            reporter.say(f"Reading {listing([file.name for file in self.files])}")
        if skipped := sorted(set(self.finder.skipped)):
            reporter.note(f"Skipped, as no input: {listing(skipped)}.")
        opened = {reader.file.location for reader in self.readers}
        if empty := [file.name for file in self.files if file.location not in opened]:
            reporter.note(f"No rows in {listing(empty)}.")
        if snapshot.has("tensor") and READING_RULES not in snapshot.record("tensor").settings and not pipeline.force:
            reporter.note("Release 0.1.0 read this store's input, by looser rules. --force reads it again.")

    def _check_extras(self) -> None:
        """A column that was asked for must be in some input."""
        asked = {role: f"`--{role}-column {name}`" for role, name in self.options.extras().items() if name}
        if self.options.liked_from is not None:
            asked.setdefault("rating", "`--liked-from` needs ratings")
        for role, words in asked.items():
            if self.owns_options and not self.has(role):
                raise InputError(f"{words}: no input has such a column.")

    def _cost(self, keeps_log: bool, sizes: Sizes) -> Cost:
        """Until the rows are counted, `sizes` is empty and the input's bytes have to do."""
        plain_bytes = sum(reader.plain_bytes() for reader in self.readers)
        cost = building.cost(sizes, id_bytes=plain_bytes / 20)
        reading = Cost(
            scratch={"runs, where they take more": max(0.75 * plain_bytes - cost.scratch_bytes, 0)},
            stored={"the log": 28 * (sizes.assignments + sizes.posts) * keeps_log},
            seconds={"parsing": 6e-9 * plain_bytes, "merging": 3e-7 * sizes.assignments},
        )
        return cost + reading

    def _ingest(self, readers: list[Reader], bad_rows: Output | None, keeps_log: bool, job: Job) -> Facts:
        try:
            parsed, notes = parse(job, readers, self.options, bad_rows)
            runs = [run for file in parsed for run in file.runs]
            marks = [mark_of(file) for file in self.files]  # which also notices if an empty one has changed
            if not runs:
                raise InputError("The input holds no rows.")
            draft = merge(job, runs, self._seen_runs(parsed))
        except InputError:
            job.forget()
            raise
        accounts = telling.accounts(parsed)
        log, log_facts = log_arrays(job, draft) if keeps_log else (None, None)
        facts = building.store_tensor(job, draft, self.options, log)
        if facts["times"]:
            notes.append("Times run from {} to {}.".format(*facts["times"]))
        rows = sum(run.rows_read for run in runs)
        duplicates = sum(run.entries for run in runs) - facts["distinct_rows"]
        held = ", ".join(counted(count, name[:-1]) for name, count in Sizes(**facts["sizes"]).counts().items())
        facts["notes"] = [
            *(line for account in accounts for line in account["in_words"]),
            *notes,
            f"Read {counted(rows, 'row')}; merged {counted(duplicates, 'duplicate')}.",
            *facts["notes"],
            f"{held}; {counted(facts['untagged_posts'], 'post')} untagged.",
        ]
        return facts | {"log": log_facts, "rows": rows, "duplicates": duplicates, "inputs": marks, "read": accounts}

    def _seen_runs(self, parsed: Sequence[ParsedFile]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for number, reader in enumerate(file.reader for file in parsed for _ in file.runs):
            if reader.wanted.only_seen:
                found.setdefault(self._given_as[reader.file.location], []).append(number)
        return found


def _kind_of(reader: Reader) -> str:
    return "seen" if reader.wanted.only_seen else str(len(reader.wanted.roles))


def fingerprints(found: Sequence[InputFile], pipeline: Pipeline) -> list[str]:
    """A hash of each file's content, computed in parallel."""
    starts = [range(0, file.size, DIGEST_BYTES) for file in found]
    tasks = [partial(file.digest, start) for file, own in zip(found, starts, strict=True) for start in own]
    digests = iter(pipeline.run("fingerprint", tasks, Cost(task={"a buffer": 4 * MIB})))
    return [hashlib.sha256("".join(next(digests) for _ in own).encode()).hexdigest() for own in starts]
