"""`run` and `plan`."""

import tempfile
import time
from contextlib import ExitStack
from typing import Any, Unpack

from folkrec.api.request import Options, Request
from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.files.tabular import format_of
from folkrec.methods import lists
from folkrec.query.exporting import export as export_lists
from folkrec.query.inspecting import counts
from folkrec.runtime.pipeline import Pipeline, in_order, peak_disk_bytes
from folkrec.runtime.stage import Stage
from folkrec.tensor import transposes
from folkrec.tensor.stored import Tensor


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
        A ``.csv``, ``.parquet`` or ``.jsonl`` file for the lists. With `raw`, CSV cells are left as they are.

    Returns
    -------
    dict
        ``store``, ``counts``, ``notes``, ``seconds``, and in ``stages`` each one's ``seconds`` and ``reused``.
    """
    started = time.perf_counter()
    if out is None:
        raise InputError("Say where the store goes with --out.")
    request = Request(inputs, options)
    if export is not None:
        format_of(export)
        request.check_output(export, "export")
    names = [method.name for method in request.methods]
    with request.pipeline(out) as pipeline:
        stages = pipeline.update(_stages(request, pipeline), force=request.force)
        lengths = pipeline.store.request.get("n", {}) | dict.fromkeys(names, request.n)
        pipeline.store.request = {"method": names[0], "n": lengths}
        pipeline.save()
        if export is not None:
            written = export_lists(
                out, export, method=names, raw=raw, force=request.force, quiet=request.reporter.quiet
            )
            request.reporter.notes += written["notes"]
    return {
        "store": pipeline.store.location,
        "counts": counts(pipeline.store),
        "stages": stages,
        "notes": request.reporter.notes,
        "seconds": time.perf_counter() - started,
    }


def plan(inputs: Any = None, out: PathLike | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """Estimate each stage's memory, disk and time.

    Estimates need exact counts, so the input is ingested: into `out`, where `run` will reuse it, or else into a
    temporary folder.

    Returns
    -------
    dict
        ``counts``; ``stages``, each with ``memory_bytes``, ``disk_bytes``, ``scratch_bytes``, ``seconds`` and
        ``tasks_at_once``; the whole run's ``memory_bytes``, ``disk_bytes`` and ``seconds``; and ``problems``,
        the reasons for which `run` would refuse.
    """
    request = Request(inputs, options)
    with ExitStack() as stack:
        pipeline = stack.enter_context(request.pipeline(out or scratch_folder(stack, request)))
        stages = in_order(_stages(request, pipeline))
        pipeline.update(stages[:1], force=request.force)
        sizes, problems, rows = Tensor(pipeline.store).sizes, [], {}
        costs = {stage.name: stage.cost(sizes) for stage in stages}
        for name, cost in costs.items():
            try:
                share = pipeline.executor.share(name, cost)
                at_once, memory = min(share.tasks_at_once, pipeline.executor.cores), share.peak_bytes
            except InputError as refusal:
                at_once, memory = 1, int(cost.least_bytes)
                problems.append(str(refusal))
            rows[name] = {
                "memory_bytes": memory,
                "disk_bytes": int(cost.stored_bytes),
                "scratch_bytes": int(cost.scratch_bytes),
                "seconds": cost.core_seconds / at_once,
                "tasks_at_once": at_once,
            }
        try:
            pipeline.check_disk({name: cost for name, cost in costs.items() if not pipeline.store.has(name)}, ())
        except InputError as refusal:
            problems.append(str(refusal))
    return {
        "counts": counts(pipeline.store),
        "stages": rows,
        "memory_bytes": max(row["memory_bytes"] for row in rows.values()),
        "disk_bytes": int(peak_disk_bytes(costs.values())),
        "seconds": sum(row["seconds"] for row in rows.values()),
        "problems": problems,
    }


def scratch_folder(stack: ExitStack, request: Request) -> str:
    """A store's place that lasts as long as `stack`."""
    cluster = request.given.get("cluster")
    if cluster is not None and not (isinstance(cluster, str) and cluster == "local"):
        raise InputError("A cluster needs --out: a place that every worker can write to.")
    return f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='folkrec-'))}/store"


def _stages(request: Request, pipeline: Pipeline) -> list[Stage]:
    tensor = request.dataset.stage(pipeline)
    orders = transposes.stage(tensor)
    wanted = [
        lists.stage(method(request.settings), tensor, orders, request.n, pipeline.store) for method in request.methods
    ]
    return [*request.name_stages(tensor, pipeline), *wanted]
