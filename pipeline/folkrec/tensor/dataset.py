"""The user's inputs, and the stage that makes a tensor of them."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from folkrec.core.errors import InputError
from folkrec.core.sizes import AXES, Sizes
from folkrec.core.text import MIB, listing
from folkrec.files.finding import Finder
from folkrec.files.frames import is_path
from folkrec.files.inputs import DIGEST_BYTES, InputFile
from folkrec.files.outputs import Output
from folkrec.files.wanted import PAIR, Wanted
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.runtime.stage import Stage
from folkrec.tensor import building
from folkrec.tensor.aliases import Aliases
from folkrec.tensor.changes import FROM_JOURNAL, Changes, Earlier, Kind
from folkrec.tensor.extras import extras_of
from folkrec.tensor.ids import READING_RULES
from folkrec.tensor.ingest import Ingest, Input, TagRules
from folkrec.tensor.opening import open_all
from folkrec.tensor.options import DataOptions, TagSettings
from folkrec.tensor.tables import spill

_RULES = {READING_RULES: 2}


@dataclass
class Dataset:
    """Inputs of each `Kind` that a user gives. Making one opens every file, so that a bad one fails at once."""

    given: Mapping[Kind, Sequence[Any]]
    options: DataOptions
    owns_options: bool = True  # false for test pairs, which need not have the columns that the options name
    changes: Changes | None = None  # those of a site
    tags: TagRules = field(default_factory=TagRules)
    files: list[InputFile] = field(init=False, default_factory=list)
    inputs: list[Input] = field(init=False, default_factory=list)
    finder: Finder = field(init=False, default_factory=Finder)

    def __post_init__(self) -> None:
        self.earlier = self.changes.earlier if self.changes else None
        if not self.given.get(Kind.TAGS) and not self.given.get(Kind.POSTS) and not self.earlier:
            raise InputError("There is no input. Give tagging files, or files of posts with `--posts`.")
        if self.earlier:
            self._refuse_other_meaning(self.earlier)
        found: dict[tuple[Kind, str], tuple[InputFile, Kind, str]] = {}
        for kind, given in self.given.items():
            for path in filter(is_path, given):
                for file in self.finder.files(path):
                    found.setdefault((kind, file.location), (file, kind, os.fspath(path)))
        for kind, location in list(found):
            if kind in (Kind.POSTS, Kind.SEEN, Kind.ITEM_TAGS):
                found.pop((Kind.TAGS, location), None)
        self._add([own for (kind, _), own in found.items() if kind != Kind.ITEM_TAGS])
        self._add([own for (kind, _), own in found.items() if kind == Kind.ITEM_TAGS])  # whose columns are their own

    def _refuse_other_meaning(self, earlier: Earlier) -> None:
        """The earlier rows cannot be read again."""
        changed = [f"--{role}-column" for role in earlier.extras if role not in self.options.extras()]
        if self.options.keep_tag_case != earlier.tensor.record.settings.get("data.keep_tag_case", False):
            changed.append("--keep-tag-case")
        if self.tags.aliases.identity != earlier.tensor.record.settings.get("aliases"):
            changed.append("--tag-aliases")
        if changed:
            raise InputError(f"`{changed[0]}` would hold for the new rows alone. To change it, `folkrec publish` all.")

    def _add(self, found: Sequence[tuple[InputFile, Kind, str]]) -> None:
        """Each file comes with its kind, and the name of the input that it belongs to."""
        wanted = {kind: self._wanted(kind) for _, kind, _ in found}
        readers = open_all([(file, wanted[kind]) for file, kind, _ in found])
        self.files += [file for file, _, _ in found]
        self.inputs += [Input(own, kind, name) for own, (_, kind, name) in zip(readers, found, strict=True) if own]

    def _wanted(self, kind: Kind) -> Wanted:
        if kind not in FROM_JOURNAL:
            return self.options.wanted(kind, owns_options=self.owns_options)
        extras = {"time": None} if self.has("time") else {}  # a few times would only mislead where the rest has none
        return Wanted(AXES, extras=extras) if kind == Kind.JOURNAL else Wanted(PAIR, extras=extras, only_seen=True)

    def _add_tables(self, kind: Kind, tables: Iterable[tuple[str, Any]], pipeline: Pipeline) -> None:
        for name, table in tables:
            self._add([(file, kind, name) for file in spill(table, name, pipeline.writer.fence, pipeline.executor)])

    def has(self, extra: str) -> bool:
        readers = (own.reader for own in self.inputs if own.reader.wanted.has_posts)
        return any(extra in extras_of(own) for own in readers) or bool(self.earlier and extra in self.earlier.extras)

    def stage(self, pipeline: Pipeline, bad_rows: Output | None = None, *, keeps_log: bool = False) -> Stage:
        """Fingerprint the content, and return the stage that ingests it. A log is kept only of input with times."""
        self._announce(pipeline)
        for kind, given in self.given.items():
            names = (f"{kind} table {number}".removeprefix("tags ") for number in range(1, len(given) + 1))
            self._add_tables(kind, (own for own in zip(names, given, strict=True) if not is_path(own[1])), pipeline)
        for kind, table in self.changes.journal.items() if self.changes else ():
            self._add_tables(kind, [("the journal", table)], pipeline)
        self._check_extras()
        self._check_access(pipeline)
        contents = fingerprints([own.reader.file for own in self.inputs], pipeline)
        digests = [
            f"{_mark_of(own.kind)} {content}{own.reader.user}"
            for own, content in zip(self.inputs, contents, strict=True)
        ]
        # Resuming relies on parts being numbered alike, whatever the order of the files.
        inputs = [self.inputs[k] for k in sorted(range(len(digests)), key=digests.__getitem__)]
        if self.changes:
            digests += [
                f"forgotten {self.changes.forgotten.identity}",
                f"earlier {self.earlier and self.earlier.identity}",
            ]
        changes = self.changes
        if changes and changes.earlier:
            changes = replace(changes, earlier=changes.earlier.within(pipeline.snapshot.cache))
        ingest = Ingest(inputs, self.files, self.options, self.tags, bad_rows, keeps_log and self.has("time"), changes)
        return building.stage(
            ingest.build,
            partial(self._cost, ingest),
            settings=self._settings(digests) | ({"log": True} if ingest.keeps_log else {}),
            # What earlier rules have read stays as it is, until the user allows it to be replaced.
            defaults={
                **DataOptions.defaults(),
                **TagSettings.defaults(),
                "extras": [],
                **({} if pipeline.force else _RULES),
            },
            labels={
                "input": "the input's content",
                "aliases": "the tags' aliases",
                "tag names": "the names by which `--item-tags` gives tags",
                "log": "a split by time needs each row's own time, which it has not kept",
                "extras": "which times, ratings or weights are read (see `--time-column none`, `--rating-column none`)",
            },
        )

    def _settings(self, digests: Sequence[str]) -> dict[str, Any]:
        """What counts of the columns' options is what they lead to, so a store made without them still fits."""
        layouts = [own.reader.layout for own in self.inputs]
        return {
            "input": hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()[:24],
            **{key: value for key, value in self.options.flat().items() if not key.endswith("_column")},
            "extras": sorted({f"{role} from {own.labels[k]}" for own in layouts for role, k in own.extras.items()}),
            "aliases": self.tags.aliases.identity,
            "tag names": Aliases(self.tags.ids_by_name).identity,
            "tags.clusters": self.tags.clusters,
            **_RULES,
        }

    def _announce(self, pipeline: Pipeline) -> None:
        reporter, snapshot = pipeline.reporter, pipeline.snapshot
        if self.files:
            reporter.say(f"Reading {listing([file.name for file in self.files])}")
        if skipped := sorted(set(self.finder.skipped)):
            reporter.note(f"Skipped, as no input: {listing(skipped)}.")
        opened = {own.reader.file.location for own in self.inputs}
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

    def _check_access(self, pipeline: Pipeline) -> None:
        try:
            one_in_each_folder = {os.path.dirname(file.location): file for file in self.files}  # noqa: PTH120
            sizes = [(file.location, file.size) for file in one_in_each_folder.values()]
            pipeline.executor.check_access(sizes, pipeline.snapshot.location, pipeline.writer.fence.holder)
        except InputError:
            for file in self.files:
                file.check_unchanged()  # in which case the workers are not to blame
            raise

    def _cost(self, ingest: Ingest, sizes: Sizes) -> Cost:
        """Until the rows are counted, `sizes` is empty and the input's bytes have to do."""
        plain_bytes = sum(own.reader.plain_bytes() for own in self.inputs)
        cost = building.cost(sizes, id_bytes=plain_bytes / 20)
        reading = Cost(
            scratch={"runs, where they take more": max(0.75 * plain_bytes - cost.scratch_bytes, 0)},
            stored={"the log": 28 * (sizes.assignments + sizes.posts) * ingest.needs_log(sizes)},
            seconds={"parsing": 6e-9 * plain_bytes, "merging": 3e-7 * sizes.assignments},
        )
        return cost + reading


def _mark_of(kind: Kind) -> str:
    """In a fingerprint, where release 0.1.0 has the number of columns."""
    return {Kind.TAGS: "3", Kind.POSTS: "2"}.get(kind, kind)


def fingerprints(found: Sequence[InputFile], pipeline: Pipeline) -> list[str]:
    """A hash of each file's content, computed in parallel."""
    starts = [range(0, file.size, DIGEST_BYTES) for file in found]
    tasks = [partial(file.digest, start) for file, own in zip(found, starts, strict=True) for start in own]
    digests = iter(pipeline.run("fingerprint", tasks, Cost(task={"a buffer": 24 * MIB})))
    return [hashlib.sha256("".join(next(digests) for _ in own).encode()).hexdigest() for own in starts]
