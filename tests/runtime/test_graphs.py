"""Steps join into graphs with true edges, and stages run side by side where they fit."""

import operator
import threading
from contextlib import suppress

import folkrec
import numpy as np
import pytest
from folkrec.core.text import MIB
from folkrec.runtime.budget import PROCESS_BYTES, Cost
from folkrec.runtime.executor import Threads
from folkrec.runtime.graph import later, value_of
from folkrec.runtime.pipeline import opened
from folkrec.runtime.progress import Reporter
from folkrec.runtime.stage import Stage
from folkrec.store.pieces import Bulk


def source_stage(build=lambda _: None):
    def building(job):
        job.admit(sizes := folkrec.core.sizes.Sizes(users=1))
        return {"sizes": vars(sizes), "found": build(job)}

    return Stage("source", building, lambda _: Cost())


def update(folder, stages, budget_bytes=1 << 40):
    with opened(str(folder / "store"), Threads(2, budget_bytes), Reporter(quiet=True)) as pipeline:
        pipeline.update(stages)
        return {name: record.facts for name, record in pipeline.snapshot.stages.items()}


@pytest.fixture
def graphs(monkeypatch):
    found, results = [], Threads._results
    monkeypatch.setattr(Threads, "_results", lambda self, own, *rest: found.append(own) or results(self, own, *rest))
    return found


@pytest.mark.parametrize("about", [1, 3, 50])
def test_a_step_may_take_its_arguments_from_others(tmp_path, graphs, about):
    def build(job):
        squares = job.start("squares", pow, 2, each=range(4))
        job.start("unwanted", operator.truediv, 1, each=[0])
        shifted = job.start(
            "shifted", operator.add, later(sum, squares), each=later(range, squares.item(3)), about=about
        )
        return job.wait(later(dict, values=shifted))

    assert update(tmp_path, [source_stage(build)])["source"]["found"] == {"values": list(range(15, 23))}
    assert len(graphs) == 1


def test_the_default_run_has_graphs_with_edges_and_readable_names(generated, tmp_path, graphs):
    folkrec.run(generated, tmp_path / "store", quiet=True)
    (blend,) = (own for own in graphs if any(name.startswith("blend: basis pass-") for name, _ in own.nodes))
    assert len(blend.keys) > 20 and sum(bool(node.needs) for node in blend.nodes.values()) > len(blend.nodes) - 5
    assert len(graphs) < 22


def test_a_task_that_dask_repeats_after_its_input_was_freed_finds_its_own_piece(tmp_path):
    def build(job):
        large = job.start("large", Bulk, each=[np.ones(MIB)])
        (ones,) = job.wait(large)
        total = job.start("total", lambda own: float(own.read().sum()), each=[ones])
        (task,) = value_of(total.tasks)
        job.discard(large, after=total)
        return [*job.wait(total), task()]

    assert update(tmp_path, [source_stage(build)])["source"]["found"] == [MIB, MIB]


@pytest.mark.parametrize(("budget_mib", "overlap"), [(2000, True), (600, False)])
def test_stages_overlap_only_within_the_budget(tmp_path, budget_mib, overlap):
    meeting, source = threading.Barrier(2), source_stage()

    def meet(_):
        with suppress(threading.BrokenBarrierError):
            meeting.wait(20 if overlap else 0.2)
        return {}

    stages = [Stage(name, meet, lambda _: Cost(resident={"a model": 300 * MIB}), (source,)) for name in "ab"]
    update(tmp_path, stages, PROCESS_BYTES + budget_mib * MIB)
    assert meeting.broken != overlap


def test_a_failure_stops_the_stage_beside_it(tmp_path):
    source, begun = source_stage(), threading.Event()

    def endless(job):
        for number in range(100_000):
            job.one(f"step {number}", abs, number)
            begun.set()

    def failing(_):
        begun.wait(60)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        update(tmp_path, [Stage(own.__name__, own, lambda _: Cost(), (source,)) for own in (endless, failing)])
    assert 0 < len(list(tmp_path.glob("store/_scratch/*/step-*"))) < 100_000
