"""Tasks on the distributed scheduler."""

import pickle
import queue
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import distributed
from distributed import Client
from distributed.protocol.pickle import dumps

from folkrec.core.digests import source_digest
from folkrec.core.errors import FolkrecError, InputError
from folkrec.runtime import budget, tuning
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.executor import AbandonedError, Executor, Results
from folkrec.runtime.graph import Graph, Key
from folkrec.store.cache import drop_twins
from folkrec.store.objects import Objects, stamp_of

WAIT_SECONDS = 30.0  # for the first worker, and again should all be lost
_NODES_PER_CORE, _MOST_TASKS_IN_NODE = 2, 8
_PACKAGES = ("numba", "numpy", "pyarrow", "zarr")
_GATHERING_SECONDS = 30  # far more than the small results of some nodes take
_PATIENCE_SECONDS = 0.5  # without a finished task, before looking whether it is still worth waiting


def _on_worker(pickled_work: bytes, own_worker: bool, *inputs: Any) -> Any:
    """The work travels as bytes, so that the scheduler passes it on without opening it."""
    if own_worker:
        tuning.share_arenas(distributed.get_worker().state.nthreads)
    with tuning.borrowed():
        return pickle.loads(pickled_work)(*inputs)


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
        super().__init__()
        self.client, self.local_budget_bytes, self.wait_seconds = client, local_budget_bytes, wait_seconds
        self.own_workers = own_workers
        self._await_workers()
        self._check_versions()

    def share(self, stage: str, cost: Cost) -> Share:
        workers = self._await_workers()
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

    def _node_count(self, tasks: int) -> int:
        """Dask spends milliseconds on a node, so one holds several tasks. Each still leaves its own checkpoint."""
        return min(tasks, max(_NODES_PER_CORE * self.cores, -(-tasks // _MOST_TASKS_IN_NODE)))

    def _results(self, graph: Graph, share: Share, on_done: Mapping[Key, Callable[[], None]]) -> Results:
        tasks = {
            key: (partial(_on_worker, dumps(node.work), self.own_workers), *node.needs)
            for key, node in graph.nodes.items()
        }
        # Only a local cluster has fewer tasks at once than cores, and its workers are called 0, 1, …
        workers = list(range(share.tasks_at_once)) if share.tasks_at_once < self.cores else None
        futures: list[Any] = []
        results = Results()
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            futures = self.client.get(tasks, list(on_done), sync=False, workers=workers)
            for future in futures:
                future.add_done_callback(done.put)
            while len(results) < len(futures):
                finished = self._drained(done)
                for future, found in zip(finished, self._gathered(finished), strict=True):
                    results[future.key] = found
                    on_done[future.key]()
        except distributed.KilledWorker:
            raise FolkrecError(
                "One task ended several workers in a row, most likely for lack of memory. "
                "Give them more and run the same command again."
            ) from None
        except (distributed.CancelledError, distributed.comm.CommClosedError):
            raise FolkrecError("The scheduler was lost. Run the same command again to continue.") from None
        finally:
            if len(results) < len(futures):
                with suppress(Exception):
                    self.client.cancel(futures)
        return results

    def _drained(self, done: queue.SimpleQueue[distributed.Future]) -> list[Any]:
        """The next nodes to finish. Dask itself would wait for ever on a cluster without workers."""
        while not self.abandoned.is_set():
            with suppress(queue.Empty):
                return [done.get(timeout=_PATIENCE_SECONDS), *(done.get() for _ in range(done.qsize()))]
            self._await_workers()
        raise AbandonedError

    def _gathered(self, futures: list[Any]) -> list[Any]:
        """Their worker may have been lost just now, and been the last."""

        async def gather() -> list[Any]:
            return await self.client.gather(futures, asynchronous=True)

        while True:
            with suppress(TimeoutError):
                return self.client.sync(gather, callback_timeout=_GATHERING_SECONDS)
            self._await_workers()

    def release_workers(self) -> None:
        """Free what the tasks have cached on workers that outlive the run."""
        if not self.own_workers:
            with suppress(Exception):  # a lost cluster holds nothing, and the run has reported it
                self.client.run(drop_twins)

    def compute(self, delayed: Sequence[Any]) -> Sequence[Any]:
        return self.client.compute(list(delayed), sync=True)

    def check_access(self, files: Sequence[tuple[str, int]], folder: str, key: str) -> None:
        for worker, unseen in self._ask_each(_unseen, files, folder, key).items():
            if unseen:
                raise InputError(
                    f"The worker at {worker} cannot see {unseen}. Put inputs and the store on a file system "
                    "that every host mounts at the same path, or on S3 with credentials in the workers' environment."
                )

    def _ask_each(self, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Each worker's answer. One that is lost meanwhile has none."""
        answers = self.client.run(question, *arguments, on_error="return")
        for answer in answers.values():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise answer
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}

    def _await_workers(self) -> list[dict[str, Any]]:
        """Those that take tasks, once there is one. It also brings `cores` up to date."""
        deadline = time.monotonic() + self.wait_seconds
        while not self.abandoned.is_set():
            workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
            if running := [worker for worker in workers if worker["status"] == "running"]:
                self.cores = sum(worker["nthreads"] for worker in running)
                return running
            if time.monotonic() > deadline:
                is_paused = any(worker["status"] == "paused" for worker in workers)
                raise FolkrecError(
                    f"Dask has paused every worker for lack of memory, for {self.wait_seconds:.0f} s. "
                    "Restart them, or give them more, and run the same command again."
                    if is_paused
                    else f"The cluster has had no worker for {self.wait_seconds:.0f} s. "
                    "Start some and run the same command again."
                )
            time.sleep(0.1)
        raise AbandonedError

    def _check_versions(self) -> None:
        if self.local_budget_bytes is not None:
            return
        own = _versions()
        try:
            theirs = self._ask_each(_versions)
        except (ImportError, AttributeError) as error:
            raise InputError(f"A worker cannot load this folkrec ({error}). Install it everywhere.") from None
        for worker, found in theirs.items():
            for package in (package for package in own if found.get(package) != own[package]):
                raise InputError(
                    f"The worker at {worker} has {package} {found.get(package)}, and this machine has {own[package]}. "
                    "Install the same versions everywhere."
                )
