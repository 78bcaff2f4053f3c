"""The work of the tensor's stage: parse, merge, store, and say what was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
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
from folkrec.tensor.aliases import NO_ALIASES, Aliases
from folkrec.tensor.changes import FROM_JOURNAL, REMOVALS, Changes, Earlier, Kind
from folkrec.tensor.drafts import Draft
from folkrec.tensor.encode import Encoding
from folkrec.tensor.extras import extras_of
from folkrec.tensor.merge import Sorted, merge
from folkrec.tensor.options import DataOptions
from folkrec.tensor.parse import ParsedFile, parse


class Input(NamedTuple):
    reader: Reader
    kind: Kind
    name: str  # of the path, folder, glob or table that it belongs to


class TagRules(NamedTuple):
    """What becomes of the tags that are read."""

    aliases: Aliases = NO_ALIASES
    ids_by_name: Mapping[str, str] = MappingProxyType({})  # by which the catalogue may give tags
    clusters: int = 0
    files: Sequence[InputFile] = ()  # that they were read from


@dataclass(frozen=True)
class Ingest:
    inputs: Sequence[Input]
    files: Sequence[InputFile]  # the empty ones too
    options: DataOptions
    tags: TagRules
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

    @property
    def loses_rows(self) -> bool:
        """Whether the tensor will lack something that the input has, whatever its times are."""
        return (
            self.options.min_posts > 1
            or "rating" in self.extras
            or any(own.kind in (Kind.SEEN, Kind.ITEM_TAGS) for own in self.inputs)
            or bool(self.tags.clusters)
            or bool(self.earlier and self.earlier.log)
        )

    def needs_log(self, sizes: Sizes) -> bool:
        """A site's store needs one where its tensor has lost something that an update could depend on."""
        loses_times = "time" in self.extras and not sizes.timed_posts
        return self.keeps_log or (self.changes is not None and (self.loses_rows or loses_times))

    def build(self, job: Job) -> Facts:
        aliases = self.tags.aliases
        encoding = Encoding(self.options.tag_form, self.extras, aliases, aliases.after(self.tags.ids_by_name))
        try:
            parsed, notes = parse(job, [own.reader for own in self.inputs], encoding, self.bad_rows)
            read = {own.reader.file for own in self.inputs}
            for file in (*(own for own in self.files if own not in read), *self.tags.files):
                file.check_unchanged()
            draft = self._merged(job, parsed)
        except InputError:
            job.forget()
            raise
        facts = building.store_tensor(
            job, draft, self.options, clusters=self.tags.clusters, aliases=aliases, needs_log=self.needs_log
        )
        kinds = [own.kind for own in self.inputs]
        accounts = telling.accounts(list(zip(parsed, kinds, strict=True)), self.forgotten)
        of_users = (file for file, kind in zip(parsed, kinds, strict=True) if kind not in (*REMOVALS, Kind.ITEM_TAGS))
        runs = [run for file in of_users for run in file.runs]
        rows = sum(run.rows_read for run in runs)
        if len(aliases):
            notes.append(f"--tag-aliases changed the tag in {counted(sum(run.aliased for run in runs), 'row')}.")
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
        marks = [mark_of(file) for file in (*self.files, *self.tags.files)]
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
        if all(own.kind in (Kind.JOURNAL, Kind.ITEM_TAGS, *REMOVALS) for own in runs):
            raise InputError("The input holds no rows.")
        return merge(job, runs, self.forgotten, for_one_pass=not (self.keeps_log or self.loses_rows))
