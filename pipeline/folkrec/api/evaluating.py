"""`evaluate`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any, Unpack

from folkrec.api import provenance
from folkrec.api.request import Options, Request
from folkrec.core.arguments import PathLike, listed
from folkrec.core.errors import InputError
from folkrec.core.text import MIB
from folkrec.evaluation import exchange, foreign_lists, sweeps, tables
from folkrec.evaluation.designs import Design
from folkrec.evaluation.experiment import Experiment
from folkrec.evaluation.options import EvaluateOptions
from folkrec.evaluation.tasks import TASKS
from folkrec.files.frames import as_file
from folkrec.files.outputs import Output
from folkrec.files.tabular import format_of, write_table
from folkrec.files.wanted import NO_COLUMN, PAIR
from folkrec.methods import registry
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.tensor.changes import Kind
from folkrec.tensor.dataset import Dataset
from folkrec.tensor.ids import Ids
from folkrec.tensor.ingest import TagRules
from folkrec.tensor.log import Log
from folkrec.tensor.matching import check_listed
from folkrec.tensor.options import DataOptions
from folkrec.tensor.stored import Tensor


def evaluate(
    inputs: Any = None,
    out: PathLike | None = None,
    *,
    task: str | None = None,
    split: str | None = None,
    test: Any = None,
    validation: Any = None,
    repeats: int | None = None,
    windows: int | None = None,
    at: Sequence[int] | str | None = None,
    ranking_score: bool | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    choose: str | bool | None = None,
    lists: Mapping[str, Any] | None = None,
    save_config: PathLike | None = None,
    save_split: PathLike | None = None,
    per_user: PathLike | None = None,
    table: PathLike | None = None,
    report: PathLike | None = None,
    plots: PathLike | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Compare methods on held-out posts. Each argument is the command-line option of the same name.

    Returns
    -------
    dict
        ``verdict``; ``methods[name][metric]``, with keys such as ``ndcg@10``; ``intervals`` alike; paired
        ``comparisons``; ``by_activity`` and ``by_popularity``; each split's counts in ``splits``; ``choice``, if a
        sweep was used to choose; and ``notes``.
        By time, ``methods`` is of returning users, and ``new_users`` has the others' accuracy.
    """
    arguments = {name: value for name, value in locals().items() if name not in ("inputs", "options")}
    request = Request(inputs, options)
    design, n = _design(request, arguments)
    variants = _variants(request, design)
    groups: dict[DataOptions, list[sweeps.Variant]] = {}
    for variant in variants:
        groups.setdefault(variant.settings.of(DataOptions), []).append(variant)
    pairs = _given_sides(request, design, {"test": test, "validation": validation})
    encoding = request.settings.of(DataOptions).encoding
    foreign = {
        name: [
            foreign_lists.open_lists(as_file(own, f"the table of lists {name!r}"), encoding) for own in listed(files)
        ]
        for name, files in (lists or {}).items()
    }
    _refuse_conflicts(design, arguments, variants, len(groups))
    implied_count = max(map(len, foreign.values()), default=1 if "test" in pairs or save_split else None)

    request.also_reads(file for dataset in pairs.values() for file in dataset.files)
    request.also_reads(reader.file for readers in foreign.values() for reader in readers)
    if per_user is not None:
        format_of(per_user)
    if table is not None:
        tables.check_name(table)
    bad_rows = request.bad_rows()
    page, table_file = request.optional_output(report, "report"), request.optional_output(table, "table")
    config_file = request.optional_output(save_config, "config")
    per_user_file = request.optional_output(per_user, "per-user results")
    plot_files = _plot_files(request, plots, design.sweep)
    split_files = _split_files(request, save_split, design.count(design.split or "time", implied_count))
    experiment = Experiment(design, n, foreign, split_files)

    with request.pipeline(out) as pipeline, ExitStack() as stack:
        held = {name: _ingested(stack.enter_context(pipeline.nested(name)), dataset) for name, dataset in pairs.items()}
        splitting = partial(
            Design, design, request.settings.seed, implied_count, held.get("test"), held.get("validation")
        )
        for number, (data_options, own) in enumerate(groups.items(), 1):
            place = pipeline if len(groups) == 1 else stack.enter_context(pipeline.nested(f"data-{number}"))
            dataset = request.dataset_under(own[0].settings.updated({"tags.clusters": 0}))  # each split has its own
            stage = dataset.stage(place, bad_rows, keeps_log=design.split in (None, "time"))
            place.update([stage, *request.name_stages(stage, place)])
            data = Tensor.of(place.snapshot)
            for name, tensor in held.items():
                _check_pairs(f"`--{name}`", tensor, data, place)
            kind, folds = splitting(data_options).folds(place)
            experiment.run(place, own, folds)
        if design.sweep and not design.choose:
            request.reporter.note("Every variant is scored on the test posts. To pick one fairly, add --choose.")
        summary = {"split": kind, "counts": data.sizes.counts(), **experiment.summary()}
        summary |= {
            "names": provenance.names_in(summary["examples"], TASKS[design.task].axis, data),
            "inputs": [{"name": file.name, "bytes": file.size} for file in request.files],
            "version": version("folkrec"),
            "command": provenance.command_of("evaluate", inputs, {**options, "set": request.set, **arguments}),
            "notes": request.reporter.notes,
        }
        if per_user_file is not None:
            write_table(per_user_file, *experiment.per_user())
    if config_file is not None:
        sweeps.save_config(config_file, experiment.best(), f"the best {design.choose} on validation posts.")
    if table_file is not None:
        tables.write_paper_table(table_file, summary)
    if page is not None or plot_files:
        from folkrec.evaluation.report import write_report

        write_report(summary, page, plot_files)
    return summary


def _design(request: Request, arguments: Mapping[str, Any]) -> tuple[EvaluateOptions, int]:
    """The options with what they imply, and the length of a list."""
    given = {name: value for name in EvaluateOptions.model_fields if (value := arguments.get(name)) is not None}
    choose = given.pop("choose", None)
    design = request.settings.updated({"evaluate": given}).of(EvaluateOptions)
    task, has_test = TASKS[design.task], arguments["test"] is not None
    n, implied = request.n if "n" in request.given else task.n, {}
    if isinstance(choose, str) and choose:
        implied["choose"] = choose
    elif choose or arguments["save_config"] or arguments["validation"] is not None:
        implied["choose"] = design.choose or f"{task.headline}@{n}"
    if not design.split and (design.repeats or design.windows or has_test):
        implied["split"] = "time" if design.windows and not has_test else "posts"
    return design.model_copy(update=implied), n


def _variants(request: Request, design: EvaluateOptions) -> list[sweeps.Variant]:
    for key, values in design.sweep.items():
        for value in values or [None]:
            request.check(request.settings.updated({key: value}))
    if design.task == "items":
        return sweeps.variants(request.methods, request.settings, design.sweep)
    methods = [registry.load_for_tags(name) for name in request.method_names or registry.TAG_METHODS]
    return sweeps.variants(methods, request.settings, design.sweep)


def _given_sides(request: Request, design: EvaluateOptions, given: Mapping[str, Any]) -> dict[str, Dataset]:
    """They are not filtered, and need no time or weight. Their ratings count, if they have any."""
    settings = request.settings.updated({"data.min_posts": 1})
    options = settings.of(DataOptions).model_copy(update={"time_column": NO_COLUMN, "weight_column": None})
    kind, tags = Kind.TAGS if design.task == "tags" else Kind.POSTS, TagRules(request.dataset.tags.aliases)
    return {
        name: Dataset({kind: listed(files)}, options, owns_options=False, tags=tags)
        for name, files in given.items()
        if files is not None
    }


def _refuse_conflicts(
    design: EvaluateOptions, arguments: Mapping[str, Any], variants: Sequence[sweeps.Variant], data_sets: int
) -> None:
    has_test, lists = arguments["test"] is not None, arguments["lists"] or {}
    exchanges = lists or arguments["save_split"]
    for conflict, message in (
        (has_test and (arguments["split"] or design.split == "time"), "`--test` replaces `--split`. Give one of them."),
        (design.windows and design.split != "time", "`--windows` goes with `--split time`."),
        (design.repeats and design.split == "time", "A split by time has `--windows`, and no `--repeats`."),
        (has_test and (design.repeats or 1) > 1, "`--test` fixes one split, so there are no `--repeats`."),
        (
            arguments["validation"] is not None and not has_test,
            "`--validation` goes with `--test`. Random splits make their own.",
        ),
        (
            data_sets > 1 and (design.choose or exchanges),
            "A sweep over data settings changes the test posts, so it cannot choose, take `--lists` or save a split.",
        ),
        (
            lists.keys() & {name for own in variants for name in (own.label, own.method.name)},
            "`--lists` needs a name that no method has.",
        ),
        (
            design.task == "tags" and (exchanges or arguments["save_config"] or design.split == "untagged"),
            "`--lists`, `--save-split`, `--save-config` and `--split untagged` go with `--task items`.",
        ),
        (
            design.task == "tags" and any(own.clusters for own in variants),
            "With tags.clusters no method could suggest the tags that were given, so it goes with `--task items`.",
        ),
    ):
        if conflict:
            raise InputError(message)


def _plot_files(request: Request, folder: PathLike | None, swept: Iterable[str]) -> dict[str, Output]:
    if folder is None:
        return {}
    from folkrec.evaluation.plots import figure_names

    return {name: request.output(f"{os.fspath(folder)}/{name}.svg", "plot") for name in figure_names(swept)}


def _split_files(request: Request, folder: PathLike | None, repeats: int) -> list[list[Output]]:
    if folder is None:
        return []
    folders = [os.fspath(folder), *(f"{os.fspath(folder)}/repeat-{number}" for number in range(2, repeats + 1))]
    return [[request.output(f"{own}/{name}", "split") for name in exchange.SPLIT_FILES] for own in folders]


def _check_pairs(name: str, pairs: Tensor, data: Tensor, pipeline: Pipeline) -> None:
    """All the users may be new, since a test of that is a fair one. All the items may not."""
    ids = Log(data.snapshot) if data.record.facts.get("log") else data
    tasks = [partial(_check_axis, name, axis, pairs, ids) for axis in PAIR]
    pipeline.run("match ids", tasks, Cost(task={"the ids": 256 * (pairs.sizes.users + pairs.sizes.items) + 16 * MIB}))


def _check_axis(name: str, axis: str, pairs: Ids, data: Ids) -> None:
    check_listed(name, axis, pairs.id_array(axis).read().tolist(), data, must_match=axis == "item")


def _ingested(pipeline: Pipeline, dataset: Dataset) -> Tensor:
    pipeline.update([dataset.stage(pipeline)], varying=True)
    return Tensor.of(pipeline.snapshot)
