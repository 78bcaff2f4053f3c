"""Reusing, refusing, resuming and budgeting, within one process."""

import errno
import itertools
import os
import threading

import folkrec
import numpy as np
import pytest
from folkrec import FolkrecError, InputError
from folkrec.runtime import budget
from folkrec.store import lease
from folkrec.store.cache import Cache
from folkrec.store.objects import Objects
from folkrec.store.pieces import Slot
from folkrec.store.writer import writing
from support import random_rows, run, wait_for, write


@pytest.fixture
def go(tmp_path):
    """Run into one store, and give the stages that were built."""

    def go(source=write(tmp_path / "in.csv", random_rows(0)), out=tmp_path / "store", **options):  # noqa: B008
        found = folkrec.run(source, out, quiet=True, **options)
        return {name for name, stage in found["stages"].items() if not stage["reused"]}

    return go


def test_only_what_changed_is_built(go, tmp_path):
    assert len(go(method="trpr")) == 7
    assert go(write(tmp_path / "renamed.csv", random_rows(0)), method="trpr", workers=1, memory="2G") == set()
    assert go(method="hooi") == {"recommendations/hooi"}
    assert go(method="trpr", n=5) == set() and len(folkrec.recommend(tmp_path / "store", "u020")) == 5
    assert go(method="trpr", n=15) == go(method="trpr", n=70) == {"recommendations/trpr"}
    assert go(method="trpr", n=16) == set()
    assert go(method="trpr", n=16, force=True, set={"tensor.candidates": 20}) == {
        "hooi/candidates",
        "recommendations/trpr",
    }
    assert folkrec.open(tmp_path / "store").methods == ["trpr"]
    assert not (tmp_path / "store/_scratch").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"set": {"tensor.rank": 3}}, r"tensor\.rank"),
        ({"seed": 1}, r"seed \(0, now 1\)"),
        ({"min_posts": 2}, "min_posts"),
        ({}, "input's content"),
    ],
)
def test_a_change_is_refused_by_name(go, tmp_path, change, message):
    go(method="trpr")
    before = folkrec.inspect(tmp_path / "store")
    source = write(tmp_path / "next.csv", random_rows(0 if change else 1))
    with pytest.raises(InputError, match=f"{message}.*force=True.*in place"):
        go(source, method="trpr", **change)
    assert folkrec.inspect(tmp_path / "store") == before


@pytest.mark.parametrize(("last_row", "options"), [(("", "i", "t"), {}), (("u", "i", "t"), {"memory": "100M"})])
def test_a_refused_force_loses_nothing(go, tmp_path, last_row, options):
    go()
    before = folkrec.recommend(tmp_path / "store")
    with pytest.raises(InputError):
        go(write(tmp_path / "next.csv", [*random_rows(1), last_row]), force=True, **options)
    assert folkrec.recommend(tmp_path / "store") == before


def test_a_disk_that_fills_at_any_write_leaves_a_store_that_resumes(go, tmp_path, monkeypatch):
    """Each attempt under --force gets a little further. Readers see the old lists, the new ones, or an error."""
    options = {"method": ["diffusion", "trpr", "blend"], "set": {"tensor.rank": 3, "tensor.sweeps": 3}}
    source, put = write(tmp_path / "next.csv", random_rows(1)), os.replace
    go(source, tmp_path / "fresh", **options)
    go(**options)
    old, new = (
        {method: folkrec.recommend(tmp_path / name, method=method) for method in options["method"]}
        for name in ("store", "fresh")
    )
    for attempt in itertools.count(1):
        writes = itertools.count()

        def failing(*arguments, writes=writes, allowed=6 + attempt, **more):
            if next(writes) >= allowed:
                raise OSError(errno.ENOSPC, "No space left on device")
            return put(*arguments, **more)

        monkeypatch.setattr(os, "replace", failing)
        try:
            go(source, force=True, **options)
            break
        except FolkrecError as error:
            assert "is full" in str(error)
        ages = set()
        for method in options["method"]:
            try:
                rows = folkrec.recommend(tmp_path / "store", method=method)
                ages.add({True: "old", False: "new"}[rows == old[method]])
                assert rows in (old[method], new[method])
            except FolkrecError as error:
                assert "unfinished" in str(error)
        assert len(ages) < 2
    assert attempt > 5
    assert {method: folkrec.recommend(tmp_path / "store", method=method) for method in new} == new


def test_an_interrupted_stage_repeats_no_finished_task(go, tmp_path, monkeypatch):
    performed, save = [], Slot.save

    def counting(slot, result):
        if "sweep-4" in slot.key and "stop" not in performed:
            performed.append("stop")
            raise KeyboardInterrupt
        performed.append(slot.key)
        return save(slot, result)

    monkeypatch.setattr(Slot, "save", counting)
    options = {"method": "trpr", "workers": 1, "set": {"tensor.rank": 4, "tensor.sweeps": 6, "tensor.tolerance": 0}}
    with pytest.raises(KeyboardInterrupt):
        go(**options)
    with pytest.raises(FolkrecError, match="unfinished"):
        folkrec.recommend(tmp_path / "store", "u000")
    assert "hooi" in go(**options) and len(performed) == len(set(performed))


def test_a_job_that_cannot_fit_is_refused_before_its_heavy_work(go, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"needs [\d.]+ MiB of memory.*Raise `memory`"):
        go(memory="300M")
    monkeypatch.setattr(Objects, "free_bytes", lambda _: 60_000)
    with pytest.raises(InputError, match=r"of disk, most of it for hooi/reconstruction.*reconstruct=never"):
        go(method="trpr", set={"tensor.rank": 2, "tensor.reconstruct": "always"})
    assert not (tmp_path / "store/zarr.json").exists()


def test_plan_estimates_each_stage_that_run_builds(go, tmp_path):
    plan = folkrec.plan(tmp_path / "in.csv", tmp_path / "store", method=["trpr", "blend"], memory="2G", quiet=True)
    assert set(plan["stages"]) - {"tensor"} == go(method=["trpr", "blend"])
    assert 0 < plan["memory_bytes"] <= 2 << 30 and plan["seconds"] > 0 and not plan["problems"]


def test_the_budget_limits_tasks_and_cache():
    cost = budget.Cost(task={"a block": 1 << 30}, reusable={"everything": 1 << 40})
    shares = [budget.share("s", cost, size << 30, threads=4) for size in (2, 3, 16)]
    assert [share.tasks_at_once for share in shares] == [1, 2, 4]
    assert all(share.peak_bytes <= size << 30 for share, size in zip(shares, (2, 3, 16), strict=True))


def test_results_do_not_depend_on_the_cache(go, tmp_path, monkeypatch, small_blocks):
    options = {"method": ["blend", "diffusion", "trpr", "cts"], "set": {"tensor.rank": 3, "tensor.sweeps": 2}}
    go(out=tmp_path / "roomy", export=tmp_path / "roomy.csv", **options)
    monkeypatch.setattr(budget, "_CACHE_SHARE", 0)
    go(export=tmp_path / "tight.csv", **options)
    assert (tmp_path / "roomy.csv").read_bytes() == (tmp_path / "tight.csv").read_bytes()


def test_the_cache_is_bounded_and_shares_what_is_in_use():
    cache, loads = Cache(), []
    cache.resize(2000)

    def get(key):
        return cache.get(key, lambda: loads.append(key) or np.zeros(100))

    held = get("held")
    for key in "abca":
        get(key)
    assert get("held") is held and loads == ["held", "a", "b", "c", "a"]


def test_two_writers_are_kept_apart(go, tmp_path):
    with writing(str(tmp_path / "store"), Cache()), pytest.raises(FolkrecError, match="Another folkrec"):
        go()
    assert go()


def test_a_writer_on_another_host_is_dead_once_its_lease_lapses(go, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.1)
    (folder := tmp_path / "store" / lease.LEASES / ("a" * 32)).mkdir(parents=True)
    (folder / "holder").write_bytes(lease._Holder.now()._replace(host="elsewhere").encoded())
    assert go() and not folder.exists()


def test_a_refusal_names_what_force_would_delete(tmp_path):
    run(tmp_path, random_rows(0), method="probs")
    with pytest.raises(InputError, match="deletes probs, recommendations/probs"):
        run(tmp_path, random_rows(1), method="popular")


def test_a_live_writer_on_a_cloned_machine_is_not_taken_for_dead(go, tmp_path, monkeypatch):
    """The clone has our host name, and a process id that is free here."""
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.02)
    now, ours = lease._Holder.now, threading.current_thread()

    def holder():
        cloned = threading.current_thread() is not ours
        return now()._replace(machine="another boot", pid=2**22) if cloned else now()

    monkeypatch.setattr(lease._Holder, "now", holder)
    with writing(str(tmp_path / "store"), Cache()) as writer:
        wait_for(lambda: b"another boot" in writer.objects.find(writer.fence.holder))
        with pytest.raises(FolkrecError, match="Another folkrec"):
            go()


def test_a_repeated_step_name_is_refused(go, monkeypatch):
    monkeypatch.setattr("folkrec.tensor.transposes._build", lambda job: [job.one("twice", abs, k) for k in (1, 2)])
    with pytest.raises(ValueError, match="two steps called 'twice'"):
        go()
