"""Tasks on the distributed scheduler."""

import queue
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from typing import Any, TypeVar

import distributed
from distributed import Client

from folkrec.core.digests import source_digest
from folkrec.core.errors import FolkrecError, InputError
from folkrec.runtime import budget, tuning
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.executor import Executor
from folkrec.store.cache import drop_twins
from folkrec.store.objects import Objects, stamp_of

T = TypeVar("T")
WAIT_SECONDS = 30.0  # for the first worker, and again should all be lost
_BUNDLES_PER_CORE, _LARGEST_BUNDLE = 2, 8
_PACKAGES = ("numba", "numpy", "pyarrow", "zarr")
_PATIENCE_SECONDS = 5  # without a finished task, before looking whether there are still workers


def _on_worker(tasks: Sequence[Callable[[], T]], own_worker: bool) -> list[T]:
    if own_worker:
        tuning.share_arenas(distributed.get_worker().state.nthreads)
    with tuning.borrowed():
        return [task() for task in tasks]


def _versions() -> dict[str, str]:
    own = f"{version('folkrec')}+{source_digest('**/*.py')[:8]}"
    return {package: version(package) for package in _PACKAGES} | {"folkrec": own}


def _unseen(files: Sequence[tuple[str, int]], folder: str, key: str) -> str | None:
    """The first thing that this worker cannot see."""
    for location, size in files:
        with suppress(FolkrecError):
            if (stamp := stamp_of(location)) and stamp.size == size:
                continue
        return f"the input {location}"
    with suppress(FolkrecError):
        if Objects(folder).find(key) is not None:
            return None
    return f"the store {folder}"


def local_share(stage: str, cost: Cost, budget_bytes: int, count: int) -> Share:
    remedy = "Raise `--memory`, lower `--workers`"
    return budget.share(stage, cost, budget_bytes, threads=count, processes=count, idle=1, remedy=remedy)


class Cluster(Executor):
    def __init__(
        self,
        client: Client,
        local_budget_bytes: int | None = None,
        wait_seconds: float = WAIT_SECONDS,
        own_workers: bool = False,  # they were started for this run, and end with it
    ) -> None:
        self.client, self.local_budget_bytes, self.wait_seconds = client, local_budget_bytes, wait_seconds
        self.own_workers = own_workers
        self._await_workers()
        self._check_versions()

    @property
    def cores(self) -> int:  # type: ignore[override]
        return max(sum(self.client.nthreads().values()), 1)

    def share(self, stage: str, cost: Cost) -> Share:
        self._await_workers()
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()

        if self.local_budget_bytes is not None:
            count = len(self.client.cluster.worker_spec)
            return local_share(stage, cost, self.local_budget_bytes, count)
        shares = []
        for worker in workers:
            threads, limit = worker["nthreads"], worker["memory_limit"] or 1 << 60
            # Dask runs as many tasks as a worker has threads, and pauses it at 80% of its limit.
            together = replace(cost, task={"a task in each thread": threads * cost.task_bytes})
            remedy = f"That is 80% of the limit of worker {worker['name']}. Give it more memory or fewer threads"
            shares.append(budget.share(stage, together, int(0.8 * limit), threads=1, remedy=remedy))
        tightest = min(shares, key=lambda share: share.cache_bytes)
        return Share(1 << 16, tightest.cache_bytes, tightest.peak_bytes)

    def run(self, tasks: Sequence[Callable[[], T]], share: Share, advance: Callable[[], None]) -> list[T]:
        # Dask spends milliseconds on a task, so they travel in bundles. Each still leaves its own checkpoint.
        cores = self.cores
        size = min(-(-len(tasks) // (_BUNDLES_PER_CORE * cores)), _LARGEST_BUNDLE)
        bundles = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        # Keys are never reused, since an equal key would bring back a stale result.
        prefix, waiting = f"folkrec-{uuid.uuid4().hex}", iter(enumerate(bundles))
        window = share.tasks_at_once if share.tasks_at_once < cores else len(bundles)
        running: dict[distributed.Future, int] = {}
        results: dict[int, list[T]] = {}
        done: queue.SimpleQueue[distributed.Future] = queue.SimpleQueue()

        try:
            while len(results) < len(bundles):
                for number, bundle in islice(waiting, window - len(running)):
                    future = self.client.submit(_on_worker, bundle, self.own_workers, key=(prefix, number))
                    running[future] = number
                    future.add_done_callback(done.put)
                finished = self._drained(done)
                for future, found in zip(finished, self.client.gather(finished), strict=True):
                    results[running.pop(future)] = found
                    for _ in found:
                        advance()
        except distributed.KilledWorker:
            raise FolkrecError(
                "One task ended several workers in a row, most likely for lack of memory. "
                "Give them more and run the same command again."
            ) from None
        except (distributed.CancelledError, distributed.comm.CommClosedError):
            raise FolkrecError("The scheduler was lost. Run the same command again to continue.") from None
        finally:
            if running:
                with suppress(Exception):
                    self.client.cancel(list(running))
        return [result for number in range(len(bundles)) for result in results[number]]

    def _drained(self, done: queue.SimpleQueue[distributed.Future]) -> list[distributed.Future]:
        """The next tasks to finish. Dask itself would wait for ever on a cluster without workers."""
        while True:
            with suppress(queue.Empty):
                return [done.get(timeout=_PATIENCE_SECONDS), *(done.get() for _ in range(done.qsize()))]
            self._await_workers()

    def release_workers(self) -> None:
        """Free what the tasks have cached on workers that outlive the run."""
        if not self.own_workers:
            with suppress(Exception):  # a lost cluster holds nothing, and the run has reported it
                self.client.run(drop_twins)

    def compute(self, delayed: Sequence[Any]) -> Sequence[Any]:
        return self.client.compute(list(delayed), sync=True)

    def check_access(self, files: Sequence[tuple[str, int]], folder: str, key: str) -> None:
        for worker, unseen in self.client.run(_unseen, files, folder, key).items():
            if unseen:
                raise InputError(
                    f"The worker at {worker} cannot see {unseen}. Put inputs and the store on a file system "
                    "that every host mounts at the same path, or on S3 with credentials in the workers' environment."
                )

    def _await_workers(self) -> None:
        deadline = time.monotonic() + self.wait_seconds
        while not self.client.nthreads():
            if time.monotonic() > deadline:
                raise FolkrecError(
                    f"The cluster has had no worker for {self.wait_seconds:.0f} s. "
                    "Start some and run the same command again."
                )
            time.sleep(0.1)

    def _check_versions(self) -> None:
        if self.local_budget_bytes is not None:
            return
        own = _versions()
        try:
            theirs = self.client.run(_versions)
        except (ImportError, AttributeError) as error:
            raise InputError(f"A worker cannot load this folkrec ({error}). Install it everywhere.") from None
        for worker, found in theirs.items():
            for package in (package for package in own if found.get(package) != own[package]):
                raise InputError(
                    f"The worker at {worker} has {package} {found.get(package)}, and this machine has {own[package]}. "
                    "Install the same versions everywhere."
                )
