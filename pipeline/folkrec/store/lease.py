"""Keeps two writers of one store apart, on a local disk, a shared one or S3 alike.

A writer puts a file of its own under the store and renews it while it lives. It goes ahead only if it then
finds no other live file. A dead writer's file is recognised at once on its own host, and from elsewhere
by going unrenewed for `LAPSE_SECONDS`.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from folkrec.core.errors import FolkrecError, InputError
from folkrec.store.objects import Objects, is_remote
from folkrec.store.scratch import SCRATCH
from folkrec.store.store import Store

RENEW_SECONDS = 2.0
LAPSE_SECONDS = 30.0
LEASES = f"{SCRATCH}/leases"


def _host() -> str:
    """Containers can share a host name and not their process ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"


class Lease:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.folder = f"{LEASES}/{uuid.uuid4().hex}"  # whatever else is put here goes with the lease
        self.key = f"{self.folder}/holder"
        self._holder = {"host": _host(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def acquire(self) -> None:
        for _ in range(4):  # two writers that start together both step back, for different times
            self._write()
            others = (folder for folder in self.objects.children(LEASES) if folder != self.folder)
            rival = next(filter(None, map(self._live_holder, others)), None)
            if rival is None:
                self._renewer.start()
                return
            self.objects.delete(self.folder)
            time.sleep(random.uniform(0.01, 0.2))
        raise FolkrecError(
            f"Another folkrec ({rival}) is writing {self.objects.location}. Wait for it, or use another --out."
        )

    def check(self) -> None:
        """Stop a writer that was suspended for so long that another took its place."""
        if not self._is_held():
            raise FolkrecError(f"Another folkrec took over {self.objects.location} while this one was stalled.")

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        self.objects.delete(self.folder)
        for folder in (LEASES, SCRATCH):
            with suppress(OSError):  # it stays if it holds unfinished work or the next writer's lease
                Path(self.objects.location, folder).rmdir()

    def _is_held(self) -> bool:
        return self.objects.find(self.key) is not None

    def _write(self) -> None:
        self.objects.put(self.key, json.dumps({**self._holder, "at": time.time()}).encode())

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(FolkrecError):  # a storage fault reaches the user through the run's own writes
                if self._is_held():
                    self._write()

    def _live_holder(self, folder: str) -> str | None:
        """Who holds this lease, or None once it is found dead and removed."""
        first = self.objects.find(f"{folder}/holder")
        if first is None:
            return None
        holder = json.loads(first)
        who = f"process {holder['pid']} on {holder['host'].split()[0]}"
        if holder["host"] == self._holder["host"]:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(holder["pid"])
                if abs(process.create_time() - holder["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                    return who
        else:
            deadline = time.monotonic() + LAPSE_SECONDS
            while time.monotonic() < deadline:
                time.sleep(RENEW_SECONDS / 4)
                if (latest := self.objects.find(f"{folder}/holder")) != first:
                    return who if latest else None
        self.objects.delete(folder)
        return None


@contextmanager
def writing(location: str) -> Iterator[tuple[Store, Lease]]:
    """Open or make the store at a resolved location, as its only writer."""
    objects = Objects(location)
    occupied = objects.children() not in ([], [SCRATCH]) or objects.children(SCRATCH) not in ([], [LEASES])
    if (occupied and Store.find(location) is None) or Path(location).is_file():
        raise InputError(f"{location} exists and is not a folkrec store, so it is left alone. Use another --out.")
    if not is_remote(location):
        with objects.explained():
            Path(location).mkdir(parents=True, exist_ok=True)
    lease = Lease(objects)
    lease.acquire()
    store = None
    try:
        store = Store.find(location)
        if store is None:
            store = Store(objects)
            store.save()
        yield store, lease
    except InputError:
        if store is not None and not occupied and not store.stages:
            objects.delete("")  # nothing came of the input, so no empty store is left behind
        raise
    finally:
        lease.release()
