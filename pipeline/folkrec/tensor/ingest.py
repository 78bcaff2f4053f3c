"""The work of the tensor's stage: parse, merge, store, and say what was read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from folkrec.core.errors import InputError
from folkrec.core.forgetting import Forgotten
from folkrec.core.sizes import Sizes
from folkrec.core.text import counted
from folkrec.files import spellings
from folkrec.files.inputs import InputFile
from folkrec.files.marks import mark_of
from folkrec.files.outputs import Output
from folkrec.files.reader import Reader
from folkrec.runtime.stage import Facts, Job
from folkrec.tensor import building, telling
from folkrec.tensor.changes import FROM_JOURNAL, REMOVALS, Changes, Earlier, Kind
from folkrec.tensor.counting import Draft
from folkrec.tensor.extras import extras_of
from folkrec.tensor.merge import Sorted, merge
from folkrec.tensor.options import DataOptions
from folkrec.tensor.parse import ParsedFile, parse


class Input(NamedTuple):
    reader: Reader
    kind: Kind
    name: str  # of the path, folder, glob or table that it belongs to


@dataclass(frozen=True)
class Ingest:
    inputs: Sequence[Input]
    files: Sequence[InputFile]  # the empty ones too
    options: DataOptions
    bad_rows: Output | None
    keeps_log: bool
    changes: Changes | None

    @property
    def earlier(self) -> Earlier | None:
        return self.changes.earlier if self.changes else None

    @property
    def forgotten(self) -> Forgotten:
        return self.changes.forgotten if self.changes else Forgotten()

    @property
    def extras(self) -> list[str]:
        found = set(self.earlier.extras if self.earlier else ())
        return sorted(found.union(*(extras_of(own.reader) for own in self.inputs)))

    def needs_log(self, sizes: Sizes) -> bool:
        """A site's store needs one where its tensor has lost something that an update could depend on."""
        loses_rows = (
            self.options.min_posts > 1
            or "rating" in self.extras
            or ("time" in self.extras and not sizes.timed_posts)
            or any(own.kind == Kind.SEEN for own in self.inputs)
            or bool(self.earlier and self.earlier.log)
        )
        return self.keeps_log or (self.changes is not None and loses_rows)

    def build(self, job: Job) -> Facts:
        try:
            parsed, notes = parse(job, [own.reader for own in self.inputs], self.options, self.extras, self.bad_rows)
            marks = [mark_of(file) for file in self.files]  # which also notices if an empty one has changed
            draft = self._merged(job, parsed)
        except InputError:
            job.forget()
            raise
        facts = building.store_tensor(job, draft, self.options, self.needs_log)
        kinds = [own.kind for own in self.inputs]
        accounts = telling.accounts(list(zip(parsed, kinds, strict=True)), self.forgotten)
        runs = [run for file, kind in zip(parsed, kinds, strict=True) if kind not in REMOVALS for run in file.runs]
        rows = sum(run.rows_read for run in runs)
        if facts["times"]:
            notes.append("Times run from {} to {}.".format(*facts["times"]))
        if self.earlier or self.forgotten.digests or Kind.UNPOSTED in kinds:  # other rows came and went too
            duplicates = None
            notes.append(f"Read {counted(rows, 'new row' if self.earlier else 'row')}.")
        else:
            duplicates = sum(run.entries for run in runs) - facts["distinct_rows"]
            notes.append(f"Read {counted(rows, 'row')}; merged {counted(duplicates, 'duplicate')}.")
        held = ", ".join(counted(count, name[:-1]) for name, count in Sizes(**facts["sizes"]).counts().items())
        facts["notes"] = [
            *(line for account in accounts for line in account["in_words"]),
            *notes,
            *facts["notes"],
            f"{held}; {counted(facts['untagged_posts'], 'post')} untagged.",
        ]
        return facts | {"rows": rows, "duplicates": duplicates, "inputs": marks, "read": accounts}

    def _merged(self, job: Job, parsed: Sequence[ParsedFile]) -> Draft:
        files = list(zip(self.inputs, parsed, strict=True))
        spelt = {
            own.reader.file.name: spellings.common(run.spellings for run in file.runs)
            for own, file in files
            if own.kind not in FROM_JOURNAL  # which nobody could mend
        }
        runs = [Sorted.of(own.kind, own.name, run) for own, file in files for run in file.runs]
        if self.earlier:
            spelt["the current store"] = self.earlier.spellings()
            runs.append(Sorted(Kind.EARLIER, "", self.earlier.id_runs(job), self.earlier.sources(self.extras)))
        spellings.check(spelt)
        if all(own.kind in (Kind.JOURNAL, *REMOVALS) for own in runs):
            raise InputError("The input holds no rows.")
        return merge(job, runs, self.forgotten)
