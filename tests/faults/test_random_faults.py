"""Random faults in a store and its checkpoints give a clean run's export, or a named error that `run` mends.

FOLKREC_FAULT_CASES sets how many seeds are tried.
"""

import itertools
import os
import random
import shutil
import threading
from contextlib import contextmanager, suppress
from unittest import mock

import folkrec
import pytest
from folkrec import FolkrecError, InputError
from folkrec.store import lease
from folkrec.store.objects import Objects
from support import files_in, random_rows, write

METHODS = (["blend"], ["diffusion", "popular"], ["trpr"], ["cts", "probs"])
SETTINGS = {"tensor.rank": 3, "tensor.sweeps": 2}
HARMS = ("cut", "zero", "swap", "stale copy", "delete")


class Case:
    """One store, and two inputs of the very same shape that take turns in it."""

    def __init__(self, folder, seed):
        self.folder, self.store, self.chance = folder, folder / "store", random.Random(seed)
        self.methods, self.log = METHODS[seed % len(METHODS)], []
        rows = random_rows(seed)
        self.inputs = [write(folder / "0.csv", rows), write(folder / "1.csv", [(u, i[::-1], t) for u, i, t in rows])]
        self.copies = [folder / "clean-0", folder / "clean-1"]  # of the store in other states
        with self.counting("replace") as writes:
            self.exports = [self.run(number, copy) for number, copy in enumerate(self.copies)]
        self.writes_in_a_run = next(writes) // 2
        self.wanted, self.possible = 0, {0}  # the input of the latest run, and those that the store may answer for
        if self.chance.random() < 0.7:
            shutil.copytree(self.copies[0], self.store)

    def run(self, number, store=None, force=True):
        options = {"method": self.methods, "set": SETTINGS, "workers": 1, "force": force, "quiet": True}
        (export := self.folder / f"run-{number}.csv").unlink(missing_ok=True)
        folkrec.run(self.inputs[number], store or self.store, export=export, **options)
        return export.read_bytes()

    @contextmanager
    def counting(self, operation, at=None, action=None):
        """Count this operation on files, and act just before one of them."""
        owner, count = (Objects if operation == "get" else os), itertools.count()
        real = getattr(owner, operation)

        def counted(*arguments):
            if next(count) == at:
                (other := threading.Thread(target=action)).start()
                other.join()
            return real(*arguments)

        with mock.patch.object(owner, operation, counted):
            yield count

    def during_a_forced_run(self, action):
        """Switch to the other input, and act before a random write or deletion. Returns the export, or the error."""
        self.wanted = 1 - self.wanted
        self.possible.add(self.wanted)
        operation, most = self.chance.choice([("replace", self.writes_in_a_run)] * 3 + [("rename", 100)])
        with self.counting(operation, self.chance.randrange(most), action):
            try:
                return self.run(self.wanted)
            except FolkrecError as error:
                return error

    def kill(self):
        """A killed run leaves the files as they are at that moment."""
        image = self.folder / f"killed-{len(self.copies)}"
        assert self.during_a_forced_run(lambda: shutil.copytree(self.store, image)) == self.exports[self.wanted]
        if image.exists():
            shutil.rmtree(self.store)
            self.copies.append(shutil.copytree(image, self.store) and image)

    def harm(self):
        files = sorted(file for file in self.store.rglob("*") if file.is_file())
        kinds = [
            [f for f in files if part in str(f.relative_to(self.store))]
            for part in ("_scratch", "/c/", "zarr.json", "_commits", "recommendations")
        ]
        kinds.append([self.store / "zarr.json"] if self.store / "zarr.json" in files else [])
        if not any(kinds):
            return
        among = self.chance.choice([kind for kind in kinds if kind])
        file, harm = self.chance.choice(among), self.chance.choice(HARMS)
        content, key = file.read_bytes(), file.relative_to(self.store)
        self.log.append((harm, str(key)))
        start = self.chance.randrange(len(content) + 1)
        if harm == "cut":
            file.write_bytes(content[:start])
        elif harm == "zero":
            file.write_bytes(content[:start] + bytes(len(content[start : start + 4096])) + content[start + 4096 :])
        elif harm == "swap":
            other = among[min(among.index(file) + 1, len(among) - 1)]
            file.write_bytes(other.read_bytes())
            other.write_bytes(content)
        elif harm == "delete":
            file.unlink()
        elif stale := [copy / key for copy in self.copies if (copy / key).is_file()]:
            shutil.copy(self.chance.choice(stale), file)

    def harm_during_a_run(self):
        found = self.during_a_forced_run(self.harm)
        assert isinstance(found, FolkrecError) or found == self.exports[self.wanted]

    def stalled_writer(self):
        standing = []

        def successor():
            self.wanted = 1 - self.wanted
            standing.extend([self.run(self.wanted), files_in(self.store)])

        first = 1 - self.wanted
        found = self.during_a_forced_run(successor)
        assert isinstance(found, FolkrecError) or found == self.exports[first]
        if self.wanted != first:
            assert standing == [self.exports[self.wanted], files_in(self.store)]
        self.possible = {self.wanted}

    def overlapping_force(self):
        def overtake():
            self.wanted = 1 - self.wanted
            self.possible.add(self.wanted)
            finished.append(self.run(self.wanted) == self.exports[self.wanted])

        finished, before = [], self.wanted
        with self.counting("get", self.chance.randrange(25), overtake):
            self.check_reading()
        assert finished == [True] * (self.wanted != before)

    def check_reading(self):
        with suppress(FolkrecError):
            computed = {"deny": []} if self.chance.random() < 0.3 else {}
            folkrec.export(self.store, file := self.folder / "read.csv", force=True, quiet=True, **computed)
            found = file.read_bytes()
            if computed:  # they agree with stored lists up to rounding
                items = [[line.split(b",")[:3] for line in own.splitlines()] for own in (found, *self.exports)]
                assert items[0] in [items[1 + number] for number in self.possible]
            else:
                assert found in [self.exports[number] for number in self.possible]

    def check_mending(self):
        try:
            found = self.run(self.wanted, force=False)
        except InputError as refusal:  # the store still has, or again has, a manifest for the other input
            assert "--force" in str(refusal) and (
                len(self.possible) > 1 or any("zarr.json" in key for _, key in self.log)
            )
            found = self.run(self.wanted)
        assert found == self.exports[self.wanted]
        verified = folkrec.inspect(self.store, verify=True, quiet=True)
        assert verified["complete"] and verified["damaged"] == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOLKREC_FAULT_CASES", 12))))
def test_random_faults(tmp_path, monkeypatch, seed):
    for name, value in {
        "tensor.stored.BLOCK_ENTRIES": 400,
        "store.chunked.CHUNK_BYTES": 4096,
        "store.pieces._WORTH_FREEING_BYTES": 0,
    }.items():
        monkeypatch.setattr(f"folkrec.{name}", value)
    # Every writer is this process, and each takes the one before it for dead.
    monkeypatch.setattr(lease._Holder, "is_running", lambda _: False)
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.01)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 1000)
    case = Case(tmp_path, seed)
    faults = [case.kill, case.kill, case.stalled_writer, case.overlapping_force, case.harm_during_a_run]
    for fault in case.chance.choices(faults, k=case.chance.randint(0, 2)) + [case.harm] * case.chance.randint(1, 4):
        fault()
        case.check_reading()
    case.check_mending()
    shutil.rmtree(tmp_path)
