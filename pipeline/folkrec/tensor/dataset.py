"""The user's inputs, and the stage that makes a tensor of them."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from folkrec.core.errors import InputError
from folkrec.core.sizes import Sizes
from folkrec.core.text import counted
from folkrec.files import inputs, spellings
from folkrec.files.columns import Wanted
from folkrec.files.formats import open_reader
from folkrec.files.inputs import DIGEST_BYTES, InputFile
from folkrec.files.outputs import kind_of, mark_of
from folkrec.files.reader import Reader
from folkrec.runtime.budget import MIB, Cost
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
                if outright or kind_of(file.location) is None:
                    found.setdefault(file.location, file)
    return list(found.values())


@dataclass
class Dataset:
    """Tagging inputs and inputs of untagged posts. Making one opens every file, so that a bad one fails at once."""

    tagged: Sequence[Any]
    untagged: Sequence[Any]
    options: DataOptions
    bad_rows: str | None = None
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

    def stage(self, pipeline: Pipeline) -> Stage:
        """Fingerprint the content, and return the stage that ingests it."""
        names = [file.name for file in self.files]
        if names:
            more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
            pipeline.reporter.say(f"Reading {', '.join(names[:20])}{more}")
        for tagged, given in ((True, self.tagged), (False, self.untagged)):
            for number, table in enumerate(given):
                if not isinstance(table, str | os.PathLike):
                    name, folder = (
                        f"{'table' if tagged else 'posts table'} {number + 1}",
                        f"{pipeline.lease.folder}/{tagged}-{number}",
                    )
                    self._add(spill(table, name, pipeline.store.objects, folder, pipeline.executor), tagged)
        stamps = [reader.file.stamp() for reader in self.readers]
        sizes = [(file.location, file.size) for file in self.files]
        pipeline.executor.check_access(sizes, pipeline.store.location, pipeline.lease.key)
        digests = [
            f"{len(reader.wanted.roles)} {digest}"
            for reader, digest in zip(self.readers, fingerprints([r.file for r in self.readers], pipeline), strict=True)
        ]
        # Resuming relies on parts being numbered alike, whatever the order of the files.
        order = sorted(range(len(digests)), key=digests.__getitem__)
        content = hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()[:24]
        build = partial(self._ingest, [self.readers[k] for k in order], [stamps[k] for k in order])
        return Stage("tensor", build, self._cost, settings={"input": content, **self.options.flat()})

    def _cost(self, sizes: Sizes) -> Cost:
        """Until the rows are counted, `sizes` is empty and the input's bytes have to do."""
        plain_bytes = sum(reader.file.size * (1 if reader.is_plain() else 4) for reader in self.readers)
        cost = building.cost(sizes, plain_bytes / 20)
        return replace(
            cost,
            scratch_bytes=max(cost.scratch_bytes, 0.75 * plain_bytes),
            core_seconds=cost.core_seconds + 6e-9 * plain_bytes + 3e-7 * sizes.assignments,
        )

    def _ingest(self, readers: list[Reader], stamps: list[tuple[int, int]], job: Job) -> Facts:
        try:
            runs, notes = parse(job, readers, self.options, self.bad_rows)
            for reader, stamp in zip(readers, stamps, strict=True):
                if reader.file.stamp() != stamp:
                    raise InputError(f"{reader.file.name} changed while it was read. Run again once it is complete.")
            if not runs:
                raise InputError("The input holds no rows.")
        except InputError:
            job.forget()
            raise
        facts = building.store_tensor(job, merge(job, runs), min_posts=self.options.min_posts, core=self.options.core)
        rows, sizes = sum(run["rows"] for run in runs), facts["sizes"]
        duplicates = sum(run["entries"] for run in runs) - facts["distinct_rows"]
        held = ", ".join(counted(sizes[f"{noun}s"], noun) for noun in ("user", "item", "tag", "post", "assignment"))
        facts["notes"] = [
            *notes,
            f"Read {counted(rows, 'row')}; merged {counted(duplicates, 'duplicate')}.",
            *facts["notes"],
            f"{held}; {counted(facts['untagged_posts'], 'post')} untagged.",
        ]
        return facts | {
            "rows": rows,
            "duplicates": duplicates,
            "spellings": spellings.common(run["spellings"] for run in runs),
            "inputs": [mark_of(file.location) for file in self.files],
        }


def fingerprints(found: Sequence[InputFile], pipeline: Pipeline) -> list[str]:
    """A hash of each file's content, computed in parallel."""
    starts = [range(0, file.size, DIGEST_BYTES) for file in found]
    tasks = [partial(file.digest, start) for file, own in zip(found, starts, strict=True) for start in own]
    digests = iter(pipeline.run("fingerprint", tasks, Cost(4 * MIB)))
    return [hashlib.sha256("".join(next(digests) for _ in own).encode()).hexdigest() for own in starts]
