"""The user's inputs, and the stage that makes a tensor of them."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from folkrec.core.errors import InputError
from folkrec.core.sizes import Sizes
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
    """Tagging inputs and inputs of untagged posts. Making one opens every file, so that a bad one fails at once."""

    tagged: Sequence[Any]
    untagged: Sequence[Any]
    options: DataOptions

    files: list[InputFile] = field(init=False, default_factory=list)
    readers: list[Reader] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        if not self.tagged and not self.untagged:
            raise InputError("There is no input. Give tagging files, or files of posts with --posts.")
        untagged = find_files(self.untagged)
        given_as_posts = {file.location for file in untagged}
        self._add([file for file in find_files(self.tagged) if file.location not in given_as_posts], True)
        self._add(untagged, False)

    def wanted(self, tagged: bool) -> Wanted:
        options = self.options
        common = Wanted(
            ("user", "item", "tag"),
            options.columns,
            "--columns",
            options.encoding,
            header=options.header,
            quotes=options.quotes,
        )
        if tagged:
            return common
        inherited = options.columns[:2] if options.columns and not common.positions else None
        return replace(common, roles=("user", "item"), given=options.post_columns or inherited, option="--post-columns")

    def _add(self, found: Sequence[InputFile], tagged: bool) -> None:
        self.files += found
        self.readers += filter(None, (open_reader(file, self.wanted(tagged)) for file in found))

    def stage(self, pipeline: Pipeline, bad_rows: Output | None = None) -> Stage:
        """Fingerprint the content, and return the stage that ingests it."""
        names = [file.name for file in self.files]
        if names:
            more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
            pipeline.reporter.say(f"Reading {', '.join(names[:20])}{more}")
        fence = pipeline.writer.fence
        for tagged, given in ((True, self.tagged), (False, self.untagged)):
            for number, table in enumerate(given, 1):
                if not isinstance(table, str | os.PathLike):
                    name = f"{'table' if tagged else 'posts table'} {number}"
                    self._add(spill(table, name, fence, pipeline.executor), tagged)
        try:
            sizes = [(file.location, file.size) for file in self.files]
            pipeline.executor.check_access(sizes, pipeline.snapshot.location, fence.holder)
        except InputError:
            for file in self.files:
                file.check_unchanged()  # in which case the workers are not to blame
            raise
        contents = fingerprints([reader.file for reader in self.readers], pipeline)
        digests = [f"{len(reader.wanted.roles)} {own}" for reader, own in zip(self.readers, contents, strict=True)]
        # Resuming relies on parts being numbered alike, whatever the order of the files.
        order = sorted(range(len(digests)), key=digests.__getitem__)
        content = hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()[:24]
        return building.stage(
            partial(self._ingest, [self.readers[k] for k in order], bad_rows),
            self._cost,
            settings={"input": content, **self.options.flat()},
            defaults=DataOptions.defaults(),
            labels={"input": "the input's content"},
        )

    def _cost(self, sizes: Sizes) -> Cost:
        """Until the rows are counted, `sizes` is empty and the input's bytes have to do."""
        plain_bytes = sum(reader.plain_bytes() for reader in self.readers)
        cost = building.cost(sizes, id_bytes=plain_bytes / 20)
        reading = Cost(
            scratch={"runs, where they take more": max(0.75 * plain_bytes - cost.scratch_bytes, 0)},
            seconds={"parsing": 6e-9 * plain_bytes, "merging": 3e-7 * sizes.assignments},
        )
        return cost + reading

    def _ingest(self, readers: list[Reader], bad_rows: Output | None, job: Job) -> Facts:
        try:
            runs, notes = parse(job, readers, self.options, bad_rows)
            marks = [mark_of(file) for file in self.files]  # which also notices if an empty one has changed
            if not runs:
                raise InputError("The input holds no rows.")
        except InputError:
            job.forget()
            raise
        facts = building.store_tensor(job, merge(job, runs), min_posts=self.options.min_posts, core=self.options.core)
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
