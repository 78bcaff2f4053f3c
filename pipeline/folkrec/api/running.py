"""`run` and `plan`."""

import time
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any, Unpack

from folkrec.api.request import Options, Request
from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.core.sizes import Sizes
from folkrec.files.outputs import Output
from folkrec.kernels.top import EVERYTHING
from folkrec.methods import lists, newcomers
from folkrec.methods.tagging.suggester import Suggester
from folkrec.query.exporting import Export, check_name
from folkrec.query.handles import Opened
from folkrec.query.lists import Lists
from folkrec.runtime import reuse
from folkrec.runtime.budget import Cost, peak_disk_bytes
from folkrec.runtime.pipeline import Pipeline
from folkrec.runtime.stage import Stage, in_order
from folkrec.tensor import transposes
from folkrec.tensor.stored import Tensor, block_count

_STARTING_SECONDS = 1.0  # imports, and loading the kernels


def run(
    inputs: Any = None,
    out: PathLike | None = None,
    *,
    export: PathLike | None = None,
    raw: bool = False,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Make top-N lists for every user, in the store `out`.

    Parameters
    ----------
    inputs
        Paths, folders, globs, or pandas, Arrow or Dask tables; one or a list.
    export
        A ``.csv``, ``.parquet`` or ``.jsonl`` file for the lists or, ending in a slash, a folder of Parquet parts.
        With `raw`, CSV cells are left as they are.

    Returns
    -------
    dict
        ``store``, ``counts``, ``notes``, ``seconds``, and in ``stages`` each one's ``seconds`` and ``reused``.
    """
    started = time.perf_counter()
    if out is None:
        raise InputError("Say where the store goes with `--out`.")
    request = Request(inputs, options)
    names = [method.name for method in request.methods]
    if export is not None:
        check_name(export)
    bad_rows, output = request.bad_rows(), None if export is None else request.export_output(export)
    with request.pipeline(out) as pipeline:
        stages = build(request, pipeline, bad_rows)
        tensor = Tensor.of(pipeline.snapshot)
        if output is not None:
            view = Opened.of(pipeline.snapshot).view()
            chosen = [Lists.of(view, name, None, EVERYTHING, request.reporter) for name in names]
            work = Export(output, view, chosen, raw, request.reporter)
            if work.is_small:
                work.write_alone()
            else:
                work.write_by_tasks(pipeline.executor, f"{pipeline.writer.private_folder}/export")
    return {
        "store": tensor.snapshot.location,
        "counts": tensor.sizes.counts(),
        "stages": stages,
        "notes": request.reporter.notes,
        "seconds": time.perf_counter() - started,
    }


def build(request: Request, pipeline: Pipeline, bad_rows: Output | None) -> dict[str, Any]:
    """Bring the store up to the request. Returns each stage's timing."""
    stages = pipeline.update(_stages(request, request.dataset.stage(pipeline, bad_rows), pipeline))
    names = [method.name for method in request.methods]
    lengths = pipeline.snapshot.manifest.request.get("n", {}) | dict.fromkeys(names, request.n)
    pipeline.remember({"method": names[0], "n": lengths})
    return stages


def plan(inputs: Any = None, out: PathLike | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """Estimate each stage's memory, disk and time.

    Estimates need exact counts, so the input is ingested: into `out`, where `run` will reuse it, or else into a
    temporary folder. Nothing in `out` is replaced: with `force`, other input is ingested beside it.

    Returns
    -------
    dict
        ``counts``; ``stages``, each with ``memory_bytes``, ``disk_bytes``, ``scratch_bytes``, ``seconds`` and
        ``tasks_at_once``; the whole run's ``memory_bytes``, ``disk_bytes`` and ``seconds``; ``workers``, the number
        beyond which each is idle more than half the time; and ``problems``, the reasons for which `run` would refuse.
    """
    request = Request(inputs, options)
    bad_rows = request.bad_rows()
    with request.pipeline(out) as pipeline:
        tensor = request.dataset.stage(pipeline, bad_rows)
        stages = in_order(_stages(request, tensor, pipeline))
        sizes, problems, rows = _ingested_sizes(tensor, pipeline), [], {}
        costs = {stage.name: stage.cost(sizes) for stage in stages}
        for name, cost in costs.items():
            try:
                share = pipeline.executor.share(name, cost)
                at_once, memory = min(share.tasks_at_once, pipeline.executor.cores), share.peak_bytes
            except InputError as refusal:
                at_once, memory = 1, int(cost.least_bytes)
                problems += refusal.shell_lines()
            rows[name] = {
                "memory_bytes": memory,
                "disk_bytes": int(cost.stored_bytes),
                "scratch_bytes": int(cost.scratch_bytes),
                "seconds": cost.seconds_on(at_once),
                "tasks_at_once": at_once,
            }
        try:
            unbuilt = [stage.name for stage in stages if not reuse.is_current(stage, pipeline.snapshot)]
            pipeline.check_disk({name: costs[name] for name in unbuilt}, pipeline.snapshot.manifest.dependents(unbuilt))
        except InputError as refusal:
            problems += refusal.shell_lines()
    return {
        "counts": sizes.counts(),
        "stages": rows,
        "memory_bytes": max(row["memory_bytes"] for row in rows.values()),
        "disk_bytes": int(peak_disk_bytes(costs.values())),
        "seconds": sum(row["seconds"] for row in rows.values()),
        "workers": _workers_worth_having(costs.values(), block_count(sizes)),
        "problems": problems,
    }


def _workers_worth_having(costs: Collection[Cost], blocks: int) -> int:
    """With so many, the time that they can share has shrunk to the time that they cannot."""
    least = _STARTING_SECONDS + sum(cost.seconds_on(blocks) for cost in costs)
    return max(round(sum(cost.core_seconds for cost in costs) / least), 1)


def _ingested_sizes(tensor: Stage, pipeline: Pipeline) -> Sizes:
    with ExitStack() as stack:
        if reuse.would_replace(tensor, pipeline.snapshot):
            pipeline.refuse_changes([tensor])
            pipeline = stack.enter_context(pipeline.nested(f"{pipeline.writer.fence.folder}/plan"))
        pipeline.update([tensor])
        return Tensor.of(pipeline.snapshot).sizes


def _stages(request: Request, tensor: Stage, pipeline: Pipeline) -> list[Stage]:
    orders, snapshot, wanted = transposes.stage(tensor), pipeline.snapshot, []
    for method in (kind(request.settings) for kind in request.methods):
        n = method.with_spare(request.n) if request.site else request.n
        wanted.append(lists.stage(method, tensor, orders, n, snapshot))
    fallback = [newcomers.stage(tensor)] if request.dataset.has("time") else []
    is_without = reuse.is_current(orders, snapshot) and Suggester.name not in snapshot.stages  # until it is upgraded
    suggester = () if is_without else Suggester(request.settings).stages(tensor, orders)
    return [*request.name_stages(tensor, pipeline), *fallback, *wanted, *suggester]
