"""The options that `run`, `plan` and `evaluate` share, checked and merged with the config file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar

from folkrec.core.arguments import PathLike, list_length, listed
from folkrec.core.errors import InputError
from folkrec.core.lazy import lazy
from folkrec.core.settings import Section, Settings, flatten, read_toml
from folkrec.evaluation.options import EvaluateOptions
from folkrec.files.frames import as_file
from folkrec.files.inputs import InputFile, named_file
from folkrec.files.marks import mark_of
from folkrec.files.outputs import Output
from folkrec.files.parted import PartedOutput
from folkrec.files.temporary import temporary_folder
from folkrec.methods import registry
from folkrec.methods.base import Method
from folkrec.query.exporting import export_output
from folkrec.runtime import reuse
from folkrec.runtime.compute import executing
from folkrec.runtime.executor import Executor
from folkrec.runtime.pipeline import Pipeline, opened
from folkrec.runtime.progress import Reporter
from folkrec.runtime.stage import Stage
from folkrec.store.objects import resolve
from folkrec.tensor import aliases, names
from folkrec.tensor.changes import Changes, Kind
from folkrec.tensor.dataset import Dataset, fingerprints
from folkrec.tensor.ingest import TagRules
from folkrec.tensor.options import DataOptions, TagSettings

Target = TypeVar("Target", bound=Output | PartedOutput)


class Options(TypedDict, total=False):
    """Each is the command-line option of the same name."""

    method: Any
    n: int
    posts: Any
    seen: Any
    item_tags: Any
    item_tag_columns: str | Sequence[str | int]
    item_tag_separator: str
    tag_aliases: Any
    time_column: str | int
    date_order: str
    rating_column: str | int
    liked_from: float
    weight_column: str | int
    min_posts: int
    core: bool
    columns: str | Sequence[str | int]
    post_columns: str | Sequence[str | int]
    header: bool
    quotes: str
    tag_separator: str
    keep_tag_case: bool
    encoding: str
    null: str
    sheet: str
    private_bookmarks: str
    bad_rows: PathLike
    item_names: Any
    item_names_encoding: str
    tag_names: Any
    tag_names_encoding: str
    config: PathLike
    set: Mapping[str, Any]
    seed: int
    workers: int
    memory: str | int
    cluster: Any
    force: bool
    quiet: bool


_PLAIN_KEYS = ("method", "n", "workers", "memory", "cluster")  # what a config file can hold beside settings


_FURTHER_INPUTS = {Kind.POSTS: "posts", Kind.SEEN: "seen", Kind.ITEM_TAGS: "item_tags"}


class SiteInput(NamedTuple):
    """What a site adds to a request."""

    changes: Changes
    remove: Any
    inherited: Mapping[str, Any]  # the current store's settings, methods and `n`, which all else overrides


class Request:
    """Options override ``set``, which overrides the config file."""

    def __init__(self, inputs: Any, options: Options, site: SiteInput | None = None) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected option {sorted(unknown)[0]!r}")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        values = flatten(read_toml(given["config"])) if "config" in given else {}
        values = {**(site.inherited if site else {}), **values}
        self.given = {key: values.pop(key) for key in _PLAIN_KEYS if key in values} | given
        self.site = site
        self.method_names, of_instances = _method_names(self.given.get("method"))
        self.set = of_instances | flatten(given.get("set", {}))
        values |= self.set
        values |= {f"data.{name}": given[name] for name in DataOptions.model_fields if name in given}
        self.settings = Settings(values | {key: given[key] for key in ("seed",) if key in given})
        self.check(self.settings)
        self.n = list_length(self.given.get("n", 10))
        self.force = given.get("force", False)
        self.reporter = Reporter(quiet=given.get("quiet", False))
        self.inputs = listed(inputs)
        self.names = {
            axis: names.open_names(
                axis,
                as_file(source, f"{axis}_names"),
                given.get(f"{axis}_names_encoding", given.get("encoding", "utf-8")),
            )
            for axis in ("item", "tag")
            if (source := given.get(f"{axis}_names")) is not None
        }
        self.files = [reader.file for reader in self.names.values()]
        self._aliases = None
        if "tag_aliases" in given:
            self.files.append(file := as_file(given["tag_aliases"], "tag_aliases"))
            self._aliases = aliases.open_aliases(file, self.settings.of(DataOptions).encoding)
        self.dataset = self.dataset_under(self.settings)
        self.files += self.dataset.files
        if "config" in given and Path(given["config"]).is_file():
            self.files.append(named_file(os.fspath(given["config"])))
        self._targets: list[str] = []

    @lazy
    def methods(self) -> list[type[Method]]:
        for name in self.method_names:
            registry.check_installed(name)
        return [registry.load(name) for name in self.method_names or [registry.DEFAULT]]

    def check(self, settings: Settings) -> None:
        """Refuse unknown keys and bad values, loading the methods only if there are keys for them."""
        sections: list[type[Section]] = [DataOptions, TagSettings, EvaluateOptions]
        if {key.partition(".")[0] for key in settings.values} - {"seed", *(own.section for own in sections)}:
            sections += registry.sections(self.method_names)
        settings.check(sections)
        _ = settings.seed

    def dataset_under(self, settings: Settings) -> Dataset:
        given = {kind: listed(self.given.get(option)) for kind, option in _FURTHER_INPUTS.items()}
        given = {Kind.TAGS: self.inputs, **given, Kind.REMOVE: listed(self.site.remove) if self.site else []}
        changes = self.site.changes if self.site else None
        return Dataset(given, settings.of(DataOptions), changes=changes, tags=self.tag_rules(settings))

    def tag_rules(self, settings: Settings) -> TagRules:
        """Where tags have names, the aliases and the catalogue may use those."""
        form, has_catalogue = settings.of(DataOptions).tag_form, "item_tags" in self.given
        is_named = "tag" in self.names and (has_catalogue or self._aliases)
        by_name = aliases.ids_by_name(self.names["tag"], form) if is_named else {}
        return TagRules(
            aliases=aliases.read_aliases(self._aliases, form, by_name) if self._aliases else aliases.NO_ALIASES,
            ids_by_name=by_name if has_catalogue else {},
            clusters=settings.of(TagSettings).clusters,
            files=[self._aliases.file] if self._aliases else [],
        )

    def also_reads(self, files: Iterable[InputFile]) -> None:
        """To be called before any `output`."""
        self.files += files

    @lazy
    def _input_marks(self) -> set[str]:
        return set(map(mark_of, self.files))

    def output(self, target: PathLike, kind: str) -> Output:
        """A bad path is refused here, before any work is done."""
        return self._claimed(Output(target, kind, self._input_marks, self.force, self.reporter.note))

    def export_output(self, target: PathLike) -> Output | PartedOutput:
        return self._claimed(export_output(target, self._input_marks, self.force, self.reporter.note))

    def _claimed(self, output: Target) -> Target:
        if output.location in self._targets and not (isinstance(output, Output) and output.is_device):
            raise InputError(f"{output.target} is named for two outputs.")
        self._targets.append(output.location)
        return output

    def optional_output(self, target: PathLike | None, kind: str) -> Output | None:
        return None if target is None else self.output(target, kind)

    def bad_rows(self) -> Output | None:
        return self.optional_output(self.given.get("bad_rows"), "bad rows")

    @contextmanager
    def executing(self) -> Iterator[Executor]:
        compute = (self.given.get(key) for key in ("cluster", "workers", "memory"))
        with self.reporter.watching_compiler(), executing(*compute) as executor:
            yield executor

    @contextmanager
    def pipeline(self, out: PathLike | None) -> Iterator[Pipeline]:
        """Of the store `out`, or of a temporary one."""
        if out is None:
            cluster = self.given.get("cluster")
            if cluster is not None and not (isinstance(cluster, str) and cluster == "local"):
                raise InputError("A cluster needs `--out`: a place that every worker can write to.")
            with temporary_folder() as folder, self.pipeline(folder / "store") as pipeline:
                yield pipeline
            return
        location = resolve(out)
        if inside := [target for target in self._targets if f"{target}/".startswith(f"{location}/")]:
            raise InputError(f"{inside[0]} lies inside the store. Choose a place beside it.")
        if around := [target for target in self._targets if location.startswith(f"{target}/")]:
            raise InputError(f"The store would lie inside {around[0]}. Choose a place beside it.")
        force = self.force or self.site is not None  # nobody reads a night before it is published
        with self.executing() as executor, opened(location, executor, self.reporter, force=force) as pipeline:
            yield pipeline

    def name_stages(self, tensor: Stage, pipeline: Pipeline) -> list[Stage]:
        digests = fingerprints([reader.file for reader in self.names.values()], pipeline)
        stages = []
        for (axis, reader), digest in zip(self.names.items(), digests, strict=True):
            stages.append(stage := names.stage(axis, reader, digest, tensor))
            if not reuse.is_current(stage, pipeline.snapshot):
                names.check(axis, reader, tensor, pipeline)
        return stages


def _method_names(given: Any) -> tuple[list[str], dict[str, Any]]:
    """Their names, and the settings of those that are instances."""
    names: list[str] = []
    settings: dict[str, Any] = {}
    for method in listed(given):
        if isinstance(method, str):
            names += [name.strip() for name in method.split(",")]
            continue
        if (name := registry.name_of(method)) in names:
            raise InputError(f"Two methods are called {name}. Compare settings with `--sweep`, or rename a class.")
        names.append(name)
        if not isinstance(method, type):
            from folkrec.methods.own.adapter import settings_of

            settings |= settings_of(method, name)
    return list(dict.fromkeys(names)), settings
