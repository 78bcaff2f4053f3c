"""The user's inputs, and the stage that makes a tensor of them."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from folkrec.core.errors import InputError
from folkrec.core.sizes import AXES, Sizes
from folkrec.core.text import MIB, counted
from folkrec.files import inputs, spellings
from folkrec.files.columns import Wanted
from folkrec.files.formats import open_reader
from folkrec.files.inputs import DIGEST_BYTES, InputFile
from folkrec.files.marks import kind_of, mark_of
from folkrec.files.outputs import Output
from folkrec.files.reader import Reader
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.tensor import building
from folkrec.tensor.extras import extras_of
from folkrec.tensor.log import log_arrays
from folkrec.tensor.merge import merge
from folkrec.tensor.options import DataOptions
from folkrec.tensor.parse import parse
from folkrec.tensor.tables import spill


def find_files(patterns: Sequence[Any]) -> list[InputFile]:
    """The files behind those of the inputs that are paths. Folders and globs skip what folkrec itself wrote."""
    found: dict[str, InputFile] = {}
    for pattern in patterns:
        if isinstance(pattern, str | os.PathLike):
            names, outright = inputs.matches(os.fspath(pattern))
            for file in map(inputs.named_file, names):
                if outright or kind_of(file) is None:
                    found.setdefault(file.location, file)
    return list(found.values())


@dataclass
class Dataset:
    """Inputs of tags, of untagged posts and of pairs that were only seen.

    Making one opens every file, so that a bad one fails at once.
    """

    inputs: Mapping[str, Sequence[Any]]  # under "tags", "posts" and "seen"
    options: DataOptions
    strict: bool = True  # whether a column that the options name must be there
    files: list[InputFile] = field(init=False, default_factory=list)
    readers: list[Reader] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        if not self.inputs.get("tags") and not self.inputs.get("posts"):
            raise InputError("There is no input. Give tagging files, or files of posts with --posts.")
        found = {kind: find_files(given) for kind, given in self.inputs.items()}
        as_pairs = {file.location for kind, own in found.items() if kind != "tags" for file in own}
        for kind, own in found.items():
            self._add([file for file in own if kind != "tags" or file.location not in as_pairs], kind)

    def wanted(self, kind: str) -> Wanted:
        options = self.options
        tags = Wanted(
            AXES,
            options.columns,
            "--columns",
            options.encoding,
            header=options.header,
            quotes=options.quotes,
            extras=options.extras(),
            date_order=options.date_order,
        )
        if kind == "tags":
            return tags
        inherited = options.columns[:2] if options.columns and not tags.positions else None
        pairs = replace(tags, roles=("user", "item"), given=options.post_columns or inherited, option="--post-columns")
        only_time = {role: name for role, name in pairs.extras.items() if role == "time"}
        return pairs if kind == "posts" else replace(pairs, extras=only_time, only_seen=True)

    def _add(self, found: Sequence[InputFile], kind: str) -> None:
        self.files += found
        self.readers += filter(None, (open_reader(file, self.wanted(kind)) for file in found))

    def has(self, extra: str) -> bool:
        return any(extra in extras_of(reader) for reader in self.readers if not reader.wanted.only_seen)

    def stage(self, pipeline: Pipeline, bad_rows: Output | None = None, *, keeps_log: bool = False) -> Stage:
        """Fingerprint the content, and return the stage that ingests it. A log is kept only of input with times."""
        names = [file.name for file in self.files]
        if names:
            more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
            pipeline.reporter.say(f"Reading {', '.join(names[:20])}{more}")
        fence = pipeline.writer.fence
        for kind, given in self.inputs.items():
            for number, table in enumerate(given, 1):
                if not isinstance(table, str | os.PathLike):
                    name = f"{kind} table {number}".removeprefix("tags ")
                    self._add(spill(table, name, fence, pipeline.executor), kind)
        self._check_extras()
        try:
            sizes = [(file.location, file.size) for file in self.files]
            pipeline.executor.check_access(sizes, pipeline.snapshot.location, fence.holder)
        except InputError:
            for file in self.files:
                file.check_unchanged()  # in which case the workers are not to blame
            raise
        contents = fingerprints([reader.file for reader in self.readers], pipeline)
        kinds = ("seen" if reader.wanted.only_seen else len(reader.wanted.roles) for reader in self.readers)
        digests = [f"{kind} {own}" for kind, own in zip(kinds, contents, strict=True)]
        # Resuming relies on parts being numbered alike, whatever the order of the files.
        order = sorted(range(len(digests)), key=digests.__getitem__)
        content = hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()[:24]
        # What counts of the columns' options is what they lead to, so a store that was made without them still fits.
        settings = {key: value for key, value in self.options.flat().items() if not key.endswith("_column")}
        extras = sorted({f"{role} from {name}" for reader in self.readers for role, name in reader.extras.items()})
        keeps_log = keeps_log and self.has("time")
        return building.stage(
            partial(self._ingest, [self.readers[k] for k in order], bad_rows, keeps_log),
            partial(self._cost, keeps_log),
            settings={"input": content, **settings, "extras": extras, **({"log": True} if keeps_log else {})},
            defaults={**DataOptions.defaults(), "extras": []},
            labels={
                "input": "the input's content",
                "log": "a split by time needs each row's own time, which it has not kept",
                "extras": "which times, ratings or weights are read (see --time-column none and --rating-column none)",
            },
        )

    def _check_extras(self) -> None:
        """A column that was asked for must be in some input."""
        asked = {role: f"--{role}-column {name}" for role, name in self.options.extras().items() if name}
        if self.options.liked_from is not None:
            asked.setdefault("rating", "--liked-from needs ratings")
        for role, words in asked.items():
            if self.strict and not self.has(role):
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
            runs, notes = parse(job, readers, self.options, bad_rows)
            marks = [mark_of(file) for file in self.files]  # which also notices if an empty one has changed
            if not runs:
                raise InputError("The input holds no rows.")
        except InputError:
            job.forget()
            raise
        draft = merge(job, runs)
        log, log_facts = log_arrays(job, draft) if keeps_log else (None, None)
        facts = building.store_tensor(job, draft, self.options, log)
        if facts["times"]:
            notes.append("Times run from {} to {}.".format(*facts["times"]))
        rows = sum(run.rows_read for run in runs)
        duplicates = sum(run.entries for run in runs) - facts["distinct_rows"]
        held = ", ".join(counted(count, name[:-1]) for name, count in Sizes(**facts["sizes"]).counts().items())
        facts["notes"] = [
            *notes,
            f"Read {counted(rows, 'row')}; merged {counted(duplicates, 'duplicate')}.",
            *facts["notes"],
            f"{held}; {counted(facts['untagged_posts'], 'post')} untagged.",
        ]
        return facts | {
            "log": log_facts,
            "rows": rows,
            "duplicates": duplicates,
            "spellings": spellings.common(run.spellings for run in runs),
            "inputs": marks,
        }


def fingerprints(found: Sequence[InputFile], pipeline: Pipeline) -> list[str]:
    """A hash of each file's content, computed in parallel."""
    starts = [range(0, file.size, DIGEST_BYTES) for file in found]
    tasks = [partial(file.digest, start) for file, own in zip(found, starts, strict=True) for start in own]
    digests = iter(pipeline.run("fingerprint", tasks, Cost(task={"a buffer": 4 * MIB})))
    return [hashlib.sha256("".join(next(digests) for _ in own).encode()).hexdigest() for own in starts]
