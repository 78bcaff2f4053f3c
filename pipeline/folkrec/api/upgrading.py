"""`upgrade`."""

from typing import Any

from folkrec.core.arguments import PathLike
from folkrec.core.settings import Settings
from folkrec.methods import lists, registry
from folkrec.methods.tagging.suggester import Suggester
from folkrec.query.lists import started_methods
from folkrec.runtime import reuse
from folkrec.runtime.compute import executing
from folkrec.runtime.pipeline import Pipeline, opened
from folkrec.runtime.progress import Reporter
from folkrec.runtime.stage import in_order
from folkrec.store import commits
from folkrec.store.commits import COMMITS, ROOT
from folkrec.store.manifest import FORMAT
from folkrec.store.objects import Objects, resolve
from folkrec.store.pieces import SCRATCH


def upgrade(
    store: PathLike,
    *,
    workers: int | None = None,
    memory: str | int | None = None,
    cluster: Any = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Bring a store, and an evaluation's splits inside it, to today's format and today's version of each method.

    It needs no input file, and continues if it was stopped. Returns ``store``, ``format``, the stages that were
    ``redone``, and ``notes``.
    """
    objects, reporter = Objects(resolve(store)), Reporter(quiet=quiet)
    if commits.recovered(objects) is None:
        raise commits.no_store(objects)
    with (
        reporter.watching_compiler(),
        executing(cluster, workers, memory) as executor,
        opened(objects.location, executor, reporter, force=True) as pipeline,
    ):
        _adopt_format(pipeline)
        redone = _redo_outdated(pipeline)
    return {"store": objects.location, "format": FORMAT, "redone": redone, "notes": reporter.notes}


def _adopt_format(pipeline: Pipeline) -> None:
    pipeline.adopt_format(unless_damaged=True)
    pipeline.mend_documents()
    objects = pipeline.writer.objects
    for name in sorted(set(objects.children()) - pipeline.snapshot.manifest.groups() - {ROOT, COMMITS, SCRATCH}):
        if commits.recovered(Objects(f"{objects.location}/{name}")) is not None:
            with pipeline.nested(name) as inner:
                _adopt_format(inner)


def _redo_outdated(pipeline: Pipeline) -> list[str]:
    """All at once, so that lists which are given up stay on record as still to be made."""
    snapshot, wanted = pipeline.snapshot, []
    names = started_methods(snapshot) if snapshot.has("transposes") else []
    stages = [lists.as_stored(name, snapshot)[1] for name in names if registry.find(name)]
    if names:
        stages += Suggester(Settings()).stages(*(reuse.as_stored(name, snapshot) for name in ("tensor", "transposes")))
    for stage in stages:
        if not reuse.is_current(stage, snapshot):
            reuse.refuse_later_versions(in_order([stage]), snapshot)
            wanted.append(stage)
    pipeline.clear_scratch(())
    timings = pipeline.update(wanted) if wanted else {}
    return [name for name, timing in timings.items() if not timing["reused"]]
