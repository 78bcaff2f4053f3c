"""Tasks on the distributed scheduler: local processes, an existing cluster, or one submitted as batch jobs."""

import hashlib
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import dask
import distributed
from dask.system import CPU_COUNT
from distributed import Client

from folkrec.core.errors import FolkrecError, InputError
from folkrec.core.settings import read_toml
from folkrec.runtime import batch, budget
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.executor import Executor, tuned
from folkrec.store.cache import CACHE
from folkrec.store.objects import Objects, size_of

T = TypeVar("T")
WAIT_SECONDS = 30.0  # for the first worker, and again should all be lost
_BUNDLES_PER_CORE, _LARGEST_BUNDLE = 2, 8
# Sent as text, since it must run before the imports that it speeds up. It also spares the workers a slow exit.
_WORKER_START = "import atexit, gc; gc.set_threshold(200_000); atexit.register(gc.freeze)"
_PACKAGES = ("numba", "numpy", "pyarrow", "zarr")


@cache
def _tune_worker() -> ExitStack:
    """The cache keeps the stack, and so the tuning, for as long as the worker lives."""
    stack = ExitStack()
    stack.enter_context(tuned(distributed.get_worker().state.nthreads))
    return stack


def _on_worker(tasks: Sequence[Callable[[], T]], cache_bytes: int) -> list[T]:
    _tune_worker()
    CACHE.resize(cache_bytes)
    return [task() for task in tasks]


def _versions() -> dict[str, str]:
    """folkrec's own has a hash of its source, since two commits can share a version number."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    digest = hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()[:8]
    return {package: version(package) for package in _PACKAGES} | {"folkrec": f"{version('folkrec')}+{digest}"}


_own_versions = cache(_versions)


def _unseen(files: Sequence[tuple[str, int]], folder: str, key: str) -> str | None:
    """The first thing that this worker cannot see."""
    for location, size in files:
        with suppress(FolkrecError):
            if size_of(location) == size:
                continue
        return f"the input {location}"
    with suppress(FolkrecError):
        if Objects(folder).find(key) is not None:
            return None
    return f"the store {folder}"


def _local_share(stage: str, cost: Cost, budget_bytes: int, count: int) -> Share:
    remedy = "Raise --memory, lower --workers"
    return budget.share(stage, cost, budget_bytes, threads=count, processes=count, idle=1, remedy=remedy)


class Cluster(Executor):
    def __init__(self, client: Client, local_budget_bytes: int | None = None, wait_seconds: float = WAIT_SECONDS):
        self.client, self.local_budget_bytes, self.wait_seconds = client, local_budget_bytes, wait_seconds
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
            return _local_share(stage, cost, self.local_budget_bytes, count)
        shares = []
        for worker in workers:
            threads, limit = worker["nthreads"], worker["memory_limit"] or 1 << 60
            # Dask runs as many tasks as a worker has threads, and pauses it at 80% of its limit.
            together = replace(cost, task_bytes=threads * cost.task_bytes)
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
        finished = distributed.as_completed(loop=self.client.loop, with_results=True)
        try:
            while len(results) < len(bundles):
                for number, bundle in islice(waiting, window - len(running)):
                    future = self.client.submit(_on_worker, bundle, share.cache_bytes, key=(prefix, number))
                    running[future] = number
                    finished.add(future)
                future, found = self._next(finished)
                if isinstance(found, distributed.CancelledError):
                    raise found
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

    def _next(self, finished: distributed.as_completed) -> tuple[distributed.Future, Any]:
        """The next task to finish. Dask itself would wait for ever on a cluster without workers."""
        while True:
            with finished.thread_condition:
                if finished.thread_condition.wait_for(finished.has_ready, timeout=5):
                    break
            self._await_workers()
        return next(finished)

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
        own = _own_versions()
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


@contextmanager
def connected(cluster: Any, workers: int | None, budget_bytes: int) -> Iterator[Cluster]:
    """Connect to, or start, the cluster that ``--cluster`` names. A `Client` is left open."""
    with ExitStack() as stack:
        if isinstance(cluster, Client):
            yield Cluster(cluster)
        elif cluster == "local":
            count = workers or max(min(CPU_COUNT, budget_bytes // (3 * budget.PROCESS_BYTES)), 1)
            _local_share("first", Cost(0), budget_bytes, count)
            yield Cluster(_client(stack, stack.enter_context(_local(count))), budget_bytes)
        elif "://" in (name := os.fspath(cluster)):
            yield Cluster(_client(stack, name))
        elif not Path(name).is_file():
            raise InputError(f"--cluster {name}: give local, tcp://…, tls://…, a scheduler file or a .toml file.")
        elif not name.endswith(".toml"):
            yield Cluster(_client(stack, scheduler_file=name))
        else:
            yield _configured(stack, name)


def _client(stack: ExitStack, address: Any = None, **options: Any) -> Client:
    try:
        return stack.enter_context(Client(address, set_as_default=False, **options))
    except (OSError, TypeError, ValueError) as error:
        raise FolkrecError(f"Cannot connect to the scheduler: {error}") from None


@contextmanager
def _local(count: int) -> Iterator[distributed.LocalCluster]:
    """Single-threaded processes that listen on loopback only. folkrec's budget replaces Dask's memory limit."""
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=batch.LOOPBACK,
            worker_dashboard_address=batch.LOOPBACK,
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            preload=_WORKER_START,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def _configured(stack: ExitStack, file: str) -> Cluster:
    """An existing scheduler with its certificates, or batch jobs through dask-jobqueue."""
    config = read_toml(file)
    if unknown := config.keys() - {"address", "scheduler_file", "system", "jobs", "wait_seconds", "tls", "options"}:
        raise InputError(f"{file} has no use for {', '.join(sorted(unknown))}. See the examples in cluster/.")
    security = None
    if "tls" in config:
        files = {f"tls_{name}": path for name, path in config["tls"].items()}
        try:
            security = distributed.Security(require_encryption=True, **files)
        except TypeError as error:
            raise InputError(f"{file}: [tls]: {error}") from None
    if "address" in config or "scheduler_file" in config:
        client = _client(stack, config.get("address"), scheduler_file=config.get("scheduler_file"), security=security)
        return Cluster(client, wait_seconds=config.get("wait_seconds", WAIT_SECONDS))
    if config.get("system") not in batch.SYSTEMS:
        raise InputError(f"{file} needs an address, a scheduler_file, or a system: {', '.join(batch.SYSTEMS)}.")
    cluster = stack.enter_context(batch.submitted(file, config, security))
    return Cluster(_client(stack, cluster), wait_seconds=config.get("wait_seconds", 3600))
