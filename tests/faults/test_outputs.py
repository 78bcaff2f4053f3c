"""Output files, and what a stopped command leaves behind."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import folkrec
import pytest
from folkrec import InputError
from folkrec.cli import execute
from support import COMMAND, ROOT, at_step, command, needs_linux, random_rows, run

pytestmark = needs_linux
ROWS = random_rows(0)


@pytest.fixture
def device(tmp_path):
    """A terminal of our own, so that a fault here could not cost the machine its /dev/null."""
    ours, theirs = os.openpty()
    yield ours, Path(os.ttyname(theirs))
    os.close(ours), os.close(theirs)


def test_a_device_is_written_through(tmp_path, device):
    screen, path = device
    run(tmp_path, [*ROWS, ("short",)], method="popular", bad_rows=path)
    assert path.is_char_device() and b"expected 3 fields" in os.read(screen, 4096)


@pytest.mark.parametrize("option", ["bad_rows", "report"])
def test_a_pipe_is_refused(generated, tmp_path, option):
    os.mkfifo(pipe := tmp_path / "pipe")
    done = subprocess.run(
        [*COMMAND, "evaluate", generated, f"--{option.replace('_', '-')}", pipe], capture_output=True, timeout=60
    )
    assert done.returncode == 2 and b"is a pipe" in done.stderr and pipe.is_fifo()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_an_export_keeps_its_mode(tmp_path, suffix):
    store = run(tmp_path, ROWS, method="popular", export=(file := tmp_path / f"lists.{suffix}"))
    file.chmod(0o600)
    store.export(file, n=3, quiet=True)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("saving", ["in place", "under a new name that is then moved"])
def test_an_edited_export_needs_force(tmp_path, saving):
    store = run(tmp_path, ROWS, method="popular", export=(file := tmp_path / "lists.csv"))
    edited = file.read_text().replace("u015,5,i0", "u015,5,X0")
    (draft := file if saving == "in place" else tmp_path / "draft").write_text(edited)
    draft.replace(file)
    for export in (lambda: store.export(file), lambda: run(tmp_path, ROWS, method="popular", export=file)):
        with pytest.raises(InputError, match=r"changed since.*force=True"):
            export()
    assert file.read_text() == edited
    store.export(file, force=True, quiet=True)
    run(tmp_path, random_rows(1), "next night", method="popular", export=file)
    assert "X0" not in file.read_text()


def test_an_export_that_is_edited_during_the_run_is_spared(tmp_path):
    run(tmp_path, ROWS, method="popular", export=(file := tmp_path / "lists.csv"))
    with pytest.raises(InputError, match="changed since"), at_step("probs: weights", lambda: file.write_text("mine")):
        run(tmp_path, ROWS, method="probs", export=file)
    assert file.read_text() == "mine"


def test_an_edited_export_on_s3_needs_force(tmp_path, s3):
    store = run(tmp_path, ROWS, method="popular", export="s3://bucket/lists.csv")
    store.export("s3://bucket/lists.csv", n=2, quiet=True)
    content = s3.get_object(Bucket="bucket", Key="lists.csv")["Body"].read()
    s3.put_object(Bucket="bucket", Key="lists.csv", Body=content + b"mine,1,x,,,\n")
    with pytest.raises(InputError, match="changed since"):
        store.export("s3://bucket/lists.csv")


def test_an_export_without_a_receipt_is_replaced_and_kept(tmp_path):
    store = run(tmp_path, ROWS, method="popular", export=tmp_path / "lists.csv")
    (copy := tmp_path / "copy.csv").write_text(edited := (tmp_path / "lists.csv").read_text() + "mine,1,x,,,\n")
    (note,) = store.export(copy, quiet=True)["notes"]
    (kept,) = tmp_path.glob("copy.csv.*.bak")
    assert kept.read_text() == edited != copy.read_text() and kept.name in note


@pytest.mark.parametrize("obstacle", ["plots", "plots/accuracy.svg"])
def test_plots_are_checked_before_the_evaluation(generated, tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).write_text("mine")
    with pytest.raises(InputError):
        folkrec.evaluate(generated, tmp_path / "out", method="popular", plots=tmp_path / "plots", quiet=True)
    assert not (tmp_path / "out").exists()


def signalled(number, step, *arguments, **options):
    """The command, in a process that gets this signal as this step starts."""
    script = f"""
import os, folkrec.cli, support
with support.at_step({step!r}, lambda: os.kill(os.getpid(), {int(number)})):
    folkrec.cli.main()
"""
    words = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(words, cwd=ROOT / "tests", capture_output=True, text=True, **options)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_nothing_temporary_outlives_the_next_command(generated, tmp_path, monkeypatch, number):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = signalled(number, "transposes", "evaluate", generated, env=environment)
    assert len(list(tmp_path.iterdir())) == (number == signal.SIGKILL) and "continues" not in done.stderr
    assert command("plan", generated, "--method", "popular", env=environment).returncode == 0
    assert not list(tmp_path.iterdir())


def test_a_killed_export_leaves_nothing_after_the_next(store, tmp_path):
    arguments = "export", store.location, tmp_path / "lists.csv", "--method", "popular", "--deny", "jazz-guide"
    assert signalled(signal.SIGKILL, "export", *arguments).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("*.partial"))) == 1
    done = signalled(signal.SIGTERM, "export", *arguments)
    assert done.returncode == 130 and done.stderr == "folkrec: interrupted.\n" and not list(tmp_path.iterdir())


def test_a_draft_in_use_is_not_cleared_away(store, tmp_path):
    with at_step("export", lambda: store.export(tmp_path / "b.csv", method="popular", quiet=True)):
        store.export(tmp_path / "a.csv", method="popular", deny=[], quiet=True)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


@pytest.mark.parametrize("arguments", [["inspect"], ["recommend"], ["recommend", "--json", "--user", "user-1"]])
def test_a_full_stdout_is_one_line(store, arguments):
    with Path("/dev/full").open("w") as full:
        done = command(*arguments, store.location, stdout=full)
    assert (done.returncode, done.stderr) == (1, "folkrec: Cannot write the result: No space left on device.\n")


def test_streamed_output_is_that_of_the_whole(store, small_blocks, capsys):
    execute(["recommend", store.location, "--json"])
    assert capsys.readouterr().out == json.dumps(store.recommend(), indent=2) + "\n"
    execute(["recommend", store.location])
    assert [line.split()[2] for line in capsys.readouterr().out.splitlines()] == [
        "item",
        *(row["item"] for row in store.recommend()),
    ]
