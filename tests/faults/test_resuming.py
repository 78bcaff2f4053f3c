"""A run never builds on input that has changed, or on a checkpoint that is not exactly what it needs."""

import csv
import gzip
import itertools
import signal
import threading
from unittest import mock

import folkrec
import pytest
from folkrec import InputError
from folkrec.runtime.progress import Reporter
from support import at_step, interrupt, random_rows, run, stopped_after, triples, write

OPTIONS = {"method": "probs", "workers": 1}


def append(file, rows):
    with file.open("a", newline="") as sink:
        csv.writer(sink).writerows(rows)


@pytest.mark.parametrize("step", ["fingerprint", "tensor: read"])
def test_input_that_grows_after_it_was_listed(tmp_path, step):
    rows = random_rows(0, untagged=0)
    source = write(tmp_path / "in.csv", rows[:250])
    say = Reporter.say

    def growing(self, line):  # the files have been listed by the time they are named
        if line.startswith("Reading") and step == "fingerprint":
            append(source, rows[250:])
        say(self, line)

    grow = (lambda: append(source, rows[250:])) if step != "fingerprint" else (lambda: None)
    with (
        pytest.raises(InputError, match="changed while it was read"),
        at_step(step, grow),
        mock.patch.object(Reporter, "say", growing),
    ):
        folkrec.run(source, tmp_path / "s", quiet=True, **OPTIONS)
    folkrec.run(source, tmp_path / "s", quiet=True, **OPTIONS)
    assert triples(tmp_path / "s") == set(rows)


def test_input_that_is_other_for_a_moment_leaves_no_checkpoint(tmp_path):
    rows = random_rows(0, untagged=0)
    source = write(tmp_path / "in.csv", rows)
    with (
        pytest.raises((InputError, KeyboardInterrupt)),
        at_step("tensor: read", lambda: write(source, random_rows(1, untagged=0))),
        at_step("tensor: read", interrupt, after=True),
    ):
        folkrec.run(source, tmp_path / "s", quiet=True, **OPTIONS)
    folkrec.run(write(source, rows), tmp_path / "s", quiet=True, **OPTIONS)
    assert triples(tmp_path / "s") == set(rows)


def test_input_that_is_replaced_on_s3(tmp_path, s3):
    def upload(seed):
        s3.upload_file(str(write(tmp_path / "in.csv", random_rows(seed, untagged=0))), "bucket", "in.csv")

    upload(0)
    with pytest.raises(InputError, match="changed while it was read"), at_step("tensor: read", lambda: upload(1)):
        folkrec.run("s3://bucket/in.csv", tmp_path / "s", quiet=True, **OPTIONS)


def test_a_part_that_stopped_at_a_bad_row_is_not_taken_for_the_whole(tmp_path, small_blocks):
    rows = random_rows(0, untagged=0)
    for name, own in (("a", [rows[0], ("short",), *rows[1:300]]), ("b", rows[300:])):
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(write(tmp_path / name, own).read_bytes()))
    sources = [tmp_path / "a.csv.gz", tmp_path / "b.csv.gz"]
    stopped_after("tensor: read", sources, tmp_path / "s", **OPTIONS)
    folkrec.run(sources, tmp_path / "s", bad_rows=tmp_path / "bad.jsonl", quiet=True, **OPTIONS)
    assert triples(tmp_path / "s") == set(rows)


HARM = {
    "zeroed": lambda content, _: bytes(min(4096, len(content) // 2)) + content[min(4096, len(content) // 2) :],
    "cut": lambda content, _: content[: len(content) // 2],
    "emptied": lambda content, _: b"",
    "swapped": lambda _, other: other,
}


@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("step", ["tensor: count", "recommendations/probs: lists"])
def test_only_the_task_of_a_damaged_piece_is_redone(tmp_path, small_blocks, step, harm):
    source = write(tmp_path / "in.csv", random_rows(0))
    folkrec.run(source, tmp_path / "clean", export=tmp_path / "clean.csv", quiet=True, **OPTIONS)
    stopped_after(step, source, tmp_path / "s", **OPTIONS)
    piece, other, *_ = sorted((tmp_path / "s/_scratch").glob(f"*/{step.split(': ')[1].replace(' ', '-')}.*"))
    sound, untouched = piece.read_bytes(), other.stat().st_ino
    piece.write_bytes(HARM[harm](sound, other.read_bytes()))
    stopped_after(step, source, tmp_path / "s", **OPTIONS)
    assert piece.read_bytes() == sound and other.stat().st_ino == untouched
    folkrec.run(source, tmp_path / "s", export=tmp_path / "lists.csv", quiet=True, **OPTIONS)
    assert (tmp_path / "lists.csv").read_bytes() == (tmp_path / "clean.csv").read_bytes()


def test_a_piece_that_is_damaged_during_the_run_restarts_its_stage(tmp_path):
    def zero():
        (piece,) = (tmp_path / "store/_scratch").glob("*/lists.0")
        piece.write_bytes(HARM["zeroed"](piece.read_bytes(), None))

    with at_step("recommendations/probs: lists", zero, after=True):
        found = run(tmp_path, random_rows(0), **OPTIONS).recommend()
    assert found == run(tmp_path, random_rows(0), "clean", **OPTIONS).recommend()


def test_a_chunk_that_was_lost_before_its_commit_is_written_again(tmp_path):
    source = write(tmp_path / "in.csv", rows := random_rows(0, untagged=0))
    stopped_after("tensor: store", source, tmp_path / "s", **OPTIONS)
    (tmp_path / "s/tensor/item/c/0").write_bytes(b"")
    folkrec.run(source, tmp_path / "s", quiet=True, **OPTIONS)
    assert triples(tmp_path / "s") == set(rows)


def test_an_empty_lease_is_no_obstacle(tmp_path, monkeypatch):
    monkeypatch.setattr("folkrec.store.lease.LAPSE_SECONDS", 0.1)
    (folder := tmp_path / "store/_scratch/leases" / ("a" * 32)).mkdir(parents=True)
    (folder / "holder").touch()
    assert run(tmp_path, random_rows(0), **OPTIONS).recommend("u000") and not folder.exists()


def test_an_interrupt_does_not_wait_for_the_end_of_a_stream(tmp_path, small_blocks, monkeypatch):
    rows = random_rows(0, count=30_000)
    (source := tmp_path / "in.csv.gz").write_bytes(gzip.compress(write(tmp_path / "in.csv", rows).read_bytes()))
    reads, read = itertools.count(), gzip.GzipFile.read1
    armed, handled = threading.Event(), threading.Event()

    def reading(self, *size):
        if armed.is_set() and next(reads) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            handled.wait(60)
        return read(self, *size)

    monkeypatch.setattr(gzip.GzipFile, "read1", reading)
    usual = signal.signal(signal.SIGUSR1, lambda *_: handled.set() or interrupt())
    with pytest.raises(KeyboardInterrupt), at_step("tensor: read", armed.set):
        folkrec.run(source, tmp_path / "s", quiet=True, **OPTIONS)
    signal.signal(signal.SIGUSR1, usual)
    assert next(reads) < (tmp_path / "in.csv").stat().st_size / 8192 / 2
