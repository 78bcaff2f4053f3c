"""Keeps two writers of one store apart, on a local disk, a shared one or S3 alike.

A writer opens a fence of its own under the store and renews it while it lives. It goes ahead only if it then
finds no other live one. A dead writer is recognised at once on its own host, and from elsewhere by going unrenewed
for `LAPSE_SECONDS`. Its fence is then revoked, so a wrong verdict stops a run and never harms the store.
"""

import json
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from folkrec.core.errors import FolkrecError
from folkrec.store.fence import Fence
from folkrec.store.objects import Objects
from folkrec.store.pieces import SCRATCH

RENEW_SECONDS = 2.0
LAPSE_SECONDS = 30.0
LEASES = f"{SCRATCH}/leases"
_ATTEMPTS = 4  # two writers that start together both step back, for different times
_CLOCK_DRIFT_SECONDS = 2.0  # in a process's starting time, as two readers see it


class _Holder(NamedTuple):
    host: str
    machine: str  # clones share a host name and containers a boot, but no two share both a boot and their pids
    pid: int
    started: float
    renewed: float

    @classmethod
    def now(cls) -> Self:
        boot, pids = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
        machine = f"{boot.read_text().strip()} {pids.stat().st_ino}" if boot.exists() and pids.exists() else ""
        return cls(socket.gethostname(), machine, os.getpid(), psutil.Process().create_time(), time.time())

    @classmethod
    def read(cls, content: bytes) -> Self | None:
        with suppress(ValueError, TypeError):
            return cls(**json.loads(content))
        return None

    def encoded(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    def is_local(self) -> bool:
        own = _Holder.now()
        return (self.host, self.machine) == (own.host, own.machine)

    def is_running(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started) < _CLOCK_DRIFT_SECONDS
            return same and process.status() != psutil.STATUS_ZOMBIE
        return False


@contextmanager
def leased(objects: Objects, on_waiting: Callable[[], None] | None = None) -> Iterator[Fence]:
    """The fence of the place's only writer. With `on_waiting`, a live rival is waited for."""
    fence, released = _acquired(objects, on_waiting), threading.Event()
    renewer = threading.Thread(target=_renew, args=(fence, released), daemon=True)
    renewer.start()
    try:
        yield fence
    finally:
        released.set()
        renewer.join()
        _release(fence)


def _acquired(objects: Objects, on_waiting: Callable[[], None] | None) -> Fence:
    for _ in count() if on_waiting else range(_ATTEMPTS):
        fence = Fence.at(objects, f"{LEASES}/{uuid.uuid4().hex}")
        try:
            fence.open(_Holder.now().encoded())
            names = (name for name in objects.children(LEASES) if re.fullmatch("[0-9a-f]{32}", name))
            others = (Fence.at(objects, f"{LEASES}/{name}") for name in names)
            rival = next(filter(None, (_live_writer(other) for other in others if other != fence)), None)
        except BaseException:
            _release(fence)
            raise
        if rival is None and fence.is_open():
            return fence
        _release(fence)
        if on_waiting:
            on_waiting()
        time.sleep(random.uniform(0.01, 0.2))
    raise FolkrecError(f"Another folkrec{rival or ''} is writing {objects.location}. Wait for it to finish.")


def _release(fence: Fence) -> None:
    fence.revoke()
    fence.prune(LEASES, SCRATCH)


def _renew(fence: Fence, released: threading.Event) -> None:
    while not released.wait(RENEW_SECONDS):
        with suppress(FolkrecError):  # a storage fault reaches the user through the run's own writes
            fence.renew(_Holder.now().encoded())


def _live_writer(fence: Fence) -> str | None:
    """Words for who holds this fence, or None once it is found dead and revoked."""
    content = fence.objects.find(fence.holder)
    holder = _Holder.read(content or b"")
    if holder is None:  # damaged or not yet written, which a live writer's next renewal puts right
        alive = _changes(fence, content, min(LAPSE_SECONDS, 1.5 * RENEW_SECONDS))
    else:
        alive = holder.is_running() if holder.is_local() else _changes(fence, content, LAPSE_SECONDS)
    if alive:
        return f" (process {holder.pid} on {holder.host})" if holder else " process"
    fence.revoke()
    return None


def _changes(fence: Fence, content: bytes | None, seconds: float) -> bool:
    """Whether the holder's file is renewed within this time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(min(RENEW_SECONDS, seconds) / 4)
        if (latest := fence.objects.find(fence.holder)) != content:
            return latest is not None
    return False
