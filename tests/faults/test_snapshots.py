"""A reader gets one commit's data or a named error, and a writer changes only its own store."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import folkrec
import psutil
import pytest
from folkrec import DamagedStoreError, FolkrecError, InputError
from folkrec.store.objects import Objects
from support import ROOT, files_in, needs_linux, random_rows, run, stopped_after, wait_for, write


def mirrored(rows):
    """Other data of the very same shape."""
    return [(user, item[::-1], tag) for user, item, tag in rows]


def exported(store):
    folkrec.export(store, file := Path(store).with_name("out.csv"), force=True, quiet=True)
    return file.read_bytes()


@pytest.mark.parametrize("path", ["recommendations/probs/item", "ids/user"])
@pytest.mark.parametrize("source", ["the same array", "another store"])
def test_a_sound_chunk_in_the_wrong_place_is_damage(tmp_path, small_blocks, path, source):
    rows = random_rows(0)
    run(tmp_path, [(f"x{user}", *rest) for user, *rest in mirrored(rows)], "other", method="probs")
    clean = exported(run(tmp_path, rows, method="probs"))
    first, second, *_ = sorted(file for file in (tmp_path / "store" / path / "c").rglob("*") if file.is_file())
    key = first.relative_to(tmp_path / "store")
    shutil.copy(second if source == "the same array" else tmp_path / "other" / key, first)
    assert folkrec.inspect(tmp_path / "store", verify=True)["damaged"] == [str(key)]
    for read in (exported, folkrec.recommend):
        with pytest.raises(DamagedStoreError, match="mends"):
            read(tmp_path / "store")
    assert exported(run(tmp_path, rows, method="probs")) == clean


@pytest.mark.parametrize("edit", [('"users": 30', '"users": 5'), ('"items"', '"itmes"'), ("{", "\0")])
@pytest.mark.parametrize("pattern", ["zarr.json", "_commits/*/zarr.json", "**/zarr.json"])
def test_an_edited_manifest_is_damage(tmp_path, edit, pattern):
    clean = exported(run(tmp_path, random_rows(0), method="probs"))
    for file in (tmp_path / "store").glob(pattern):
        file.write_text(file.read_text().replace(*edit))
    for read in (exported, folkrec.recommend, folkrec.inspect):
        with pytest.raises(DamagedStoreError, match="mends"):
            read(tmp_path / "store")
    assert exported(store := run(tmp_path, random_rows(0), method="probs")) == clean
    assert store.inspect(verify=True)["damaged"] == []


def test_an_export_that_a_forced_run_overtakes_gives_the_old_lists_or_an_error(tmp_path, small_blocks, monkeypatch):
    rows = random_rows(0)
    store = run(tmp_path, rows, method="probs")
    get, pending = Objects.get, [lambda: run(tmp_path, mirrored(rows), method="probs", force=True)]

    def overtaken(self, key, *span):
        if key.startswith("recommendations/probs/item/c/2") and pending:
            (other := threading.Thread(target=pending.pop())).start()
            other.join()
        return get(self, key, *span)

    monkeypatch.setattr(Objects, "get", overtaken)
    with pytest.raises(FolkrecError, match="changed while it was read"):
        exported(store)
    assert not (tmp_path / "out.csv").exists()


def test_an_export_of_an_unfinished_run_is_an_error_and_not_a_part(tmp_path):
    source = write(tmp_path / "in.csv", random_rows(0))
    stopped_after("probs: weights", source, tmp_path / "s", method=["popular", "probs"])
    with pytest.raises(FolkrecError, match="unfinished"):
        exported(tmp_path / "s")


@needs_linux
def test_a_stalled_writer_stops_and_its_successors_store_stands(generated, tmp_path, monkeypatch):
    monkeypatch.setattr("folkrec.store.lease.LAPSE_SECONDS", 0.1)
    script = f"""
import os, signal, folkrec
from support import at_step
with at_step("transposes: merge tag users", lambda: os.kill(os.getpid(), signal.SIGSTOP), after=True):
    folkrec.run({str(generated)!r}, {str(tmp_path / "store")!r}, method="probs")
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT / "tests", stderr=subprocess.PIPE, text=True
    ) as first:
        try:
            wait_for(lambda: psutil.Process(first.pid).status() == psutil.STATUS_STOPPED)
            (holder,) = (tmp_path / "store/_scratch/leases").glob("*/holder")
            holder.write_text(json.dumps(json.loads(holder.read_text()) | {"host": "elsewhere"}))
            run(tmp_path, random_rows(0), method="probs", force=True)
            before = files_in(tmp_path / "store")
        finally:
            first.send_signal(signal.SIGCONT)
        assert "took over" in first.communicate()[1]
    assert files_in(tmp_path / "store") == before


@pytest.mark.parametrize("content", ["nothing", "draft#1", "a dangling link", "an empty folder"])
def test_bad_input_deletes_nothing_of_the_users(tmp_path, content):
    (out := tmp_path / "store").mkdir()
    if content == "a dangling link":
        (out / content).symlink_to("nowhere")
    elif content != "nothing":
        (out / content).mkdir() if "folder" in content else (out / content).write_text("mine")
    before = list(out.iterdir())
    with pytest.raises(InputError):
        run(tmp_path, [("a", "x", "t"), ("", "y", "t")])
    assert list(out.iterdir()) == before


def test_force_spares_the_users_files_in_a_store(tmp_path):
    run(tmp_path, random_rows(0), method="probs")
    mine = [tmp_path / "store" / folder / "notes.txt" for folder in (".", "probs", "tensor/user", "_scratch/mine")]
    for file in mine:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    run(tmp_path, random_rows(1), method="popular", force=True)
    assert all(file.read_text() == "mine" for file in mine) and not (tmp_path / "store/probs/shares").exists()


@pytest.mark.parametrize("change", [{"min_posts": 3}, {"set": {"diffusion.epsilon": 1}}])
def test_plan_destroys_nothing(tmp_path, change):
    store = run(tmp_path, random_rows(0), method="diffusion")
    before = files_in(tmp_path / "store")
    found = folkrec.plan(tmp_path / "store.csv", store, method="diffusion", force=True, quiet=True, **change)
    assert files_in(tmp_path / "store") == before
    assert found["counts"] == run(tmp_path, random_rows(0), "other", method="diffusion", **change).counts
