"""`evaluate`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Unpack

from folkrec.api.request import Options, Request, check
from folkrec.core.arguments import PathLike, listed
from folkrec.core.errors import InputError
from folkrec.core.text import MIB
from folkrec.evaluation import exchange, foreign_lists, sweeps
from folkrec.evaluation.designs import Design
from folkrec.evaluation.experiment import Experiment
from folkrec.evaluation.options import EvaluateOptions
from folkrec.files.frames import as_file
from folkrec.files.outputs import Output
from folkrec.files.tabular import format_of, write_table
from folkrec.files.wanted import NO_COLUMN, PAIR
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.tensor.changes import Kind
from folkrec.tensor.dataset import Dataset
from folkrec.tensor.ids import Ids
from folkrec.tensor.log import Log
from folkrec.tensor.matching import check_listed
from folkrec.tensor.options import DataOptions
from folkrec.tensor.stored import Tensor


def evaluate(
    inputs: Any = None,
    out: PathLike | None = None,
    *,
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
    report: PathLike | None = None,
    plots: PathLike | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Compare methods on held-out posts. Each argument is the command-line option of the same name.

    Returns
    -------
    dict
        ``methods[name][metric]``, with keys such as ``ndcg@10``; ``intervals`` alike; paired ``comparisons``;
        each split's counts in ``splits``; ``choice``, if a sweep was used to choose; and ``notes``.
        By time, ``methods`` is of returning users, and ``new_users`` has the others' accuracy.
    """
    request = Request(inputs, options)
    if choose is True or (not choose and (save_config or validation is not None)):
        choose = request.settings.values.get("evaluate.choose", f"ndcg@{request.n}")
    given = {
        "split": split,
        "repeats": repeats,
        "windows": windows,
        "at": at,
        "ranking_score": ranking_score,
        "choose": choose or None,
        "sweep": sweep,
    }
    design = request.settings.updated({"evaluate": {k: v for k, v in given.items() if v is not None}}).of(
        EvaluateOptions
    )
    for key, values in design.sweep.items():
        for value in values or [None]:
            check(request.settings.updated({key: value}))
    variants = sweeps.variants(request.methods, request.settings, design.sweep)
    groups: dict[DataOptions, list[sweeps.Variant]] = {}
    for variant in variants:
        groups.setdefault(variant.settings.of(DataOptions), []).append(variant)

    unfiltered = request.settings.updated({"data.min_posts": 1}).of(DataOptions)
    pairs = {
        name: Dataset({Kind.POSTS: listed(given)}, _for_pairs(unfiltered), owns_options=False)
        for name, given in (("test", test), ("validation", validation))
        if given is not None
    }
    foreign = {
        name: foreign_lists.open_lists(as_file(source, f"the table of lists {name!r}"), unfiltered.encoding)
        for name, source in (lists or {}).items()
    }
    single = bool("test" in pairs or foreign or save_split)
    if design.windows and not design.split and test is None:
        design = design.model_copy(update={"split": "time"})
    if (design.repeats or test is not None) and not design.split:
        design = design.model_copy(update={"split": "posts"})
    count = design.count(design.split or "time", single=single)
    for conflict, message in (
        (
            test is not None and (split is not None or design.split == "time"),
            "`--test` replaces `--split`. Give one of them.",
        ),
        (design.windows and design.split != "time", "`--windows` goes with `--split time`."),
        (design.repeats and design.split == "time", "A split by time has `--windows`, and no `--repeats`."),
        (
            count > 1 and (test is not None or foreign),
            "`--test` and `--lists` fix one split, so there are no `--repeats` or `--windows`.",
        ),
        (validation is not None and test is None, "`--validation` goes with `--test`. Random splits make their own."),
        (
            len(groups) > 1 and (design.choose or foreign or save_split),
            "A sweep over data settings changes the test posts, so it cannot choose, take `--lists` or save a split.",
        ),
        (
            foreign.keys() & {name for v in variants for name in (v.label, v.method.name)},
            "`--lists` needs a name that no method has.",
        ),
    ):
        if conflict:
            raise InputError(message)

    request.also_reads(file for dataset in pairs.values() for file in dataset.files)
    request.also_reads(reader.file for reader in foreign.values())
    if per_user is not None:
        format_of(per_user)
    bad_rows = request.bad_rows()
    page = request.optional_output(report, "report")
    config_file = request.optional_output(save_config, "config")
    per_user_file = request.optional_output(per_user, "per-user results")
    plot_files = _plot_files(request, plots, design.sweep)
    split_files = _split_files(request, save_split, count)
    experiment = Experiment(design, request.n, foreign, split_files)

    with request.pipeline(out) as pipeline, ExitStack() as stack:
        held = {
            name: _ingested(stack.enter_context(pipeline.nested(name)), dataset, varying=True)
            for name, dataset in pairs.items()
        }
        splitting = Design(design, request.settings.seed, single, held.get("test"), held.get("validation"))
        for number, (data_options, own) in enumerate(groups.items(), 1):
            place = pipeline if len(groups) == 1 else stack.enter_context(pipeline.nested(f"data-{number}"))
            data = _ingested(
                place, request.dataset_under(own[0].settings), bad_rows, keeps_log=design.split in (None, "time")
            )
            for name, tensor in held.items():
                _check_pairs(f"`--{name}`", tensor, data, place)
            kind, folds = splitting.folds(place, data_options)
            experiment.run(place, own, folds)
        if design.sweep and not design.choose:
            request.reporter.note("Every variant is scored on the test posts. To pick one fairly, add --choose.")
        described = {"split": kind, "counts": data.sizes.counts()}
        summary = described | experiment.summary() | {"notes": request.reporter.notes}
        if per_user_file is not None:
            write_table(per_user_file, *experiment.per_user())
    if config_file is not None:
        sweeps.save_config(config_file, experiment.best(), f"the best {design.choose} on validation posts.")
    if page is not None or plot_files:
        from folkrec.evaluation.report import write_report

        write_report(summary, page, plot_files)
    return summary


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


def _for_pairs(options: DataOptions) -> DataOptions:
    """Test pairs need no time or weight. Their ratings count, if they have any."""
    return options.model_copy(update={"time_column": NO_COLUMN, "weight_column": None})


def _ingested(
    pipeline: Pipeline,
    dataset: Dataset,
    bad_rows: Output | None = None,
    *,
    varying: bool = False,
    keeps_log: bool = False,
) -> Tensor:
    pipeline.update([dataset.stage(pipeline, bad_rows, keeps_log=keeps_log)], varying=varying)
    return Tensor.of(pipeline.snapshot)
