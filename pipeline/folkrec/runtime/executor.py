"""Where tasks run. This module has Dask's threads; `cluster` has the distributed scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import dask.threaded
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from folkrec.core.errors import InputError
from folkrec.core.text import parse_bytes
from folkrec.runtime import allocator, budget
from folkrec.runtime.budget import Cost, Share
from folkrec.store.cache import CACHE, IDLE_BYTES

T = TypeVar("T")


@contextmanager
def tuned(threads: int) -> Iterator[None]:
    """Set this process up for running tasks.

    Dask owns the cores, and a BLAS that splits a sum among threads would make results depend on them.
    """
    import scipy.linalg  # noqa: F401  (the kernels' BLAS must be loaded before it can be limited)

    with threadpool_limits(1, "blas"), allocator.frugal(threads):
        yield


class Executor(ABC):
    cores: int

    @abstractmethod
    def share(self, stage: str, cost: Cost) -> Share:
        """What the memory allows this stage. Raises `InputError` if not even one task fits."""

    @abstractmethod
    def run(self, tasks: Sequence[Callable[[], T]], share: Share, advance: Callable[[], None]) -> list[T]:
        """Each task's result, in order."""

    @abstractmethod
    def compute(self, delayed: Sequence[Any]) -> Sequence[Any]:
        """The results of graphs that the caller built."""

    def check_access(self, files: Sequence[tuple[str, int]], folder: str, key: str) -> None:  # noqa: B027
        """Refuse workers that cannot see these files at these sizes, or this key in the store's folder."""


class Threads(Executor):
    def __init__(self, cores: int, budget_bytes: int) -> None:
        self.cores, self.budget_bytes = cores, budget_bytes

    def share(self, stage: str, cost: Cost) -> Share:
        return budget.share(stage, cost, self.budget_bytes, threads=self.cores)

    def run(self, tasks: Sequence[Callable[[], T]], share: Share, advance: Callable[[], None]) -> list[T]:
        CACHE.resize(share.cache_bytes)
        graph = {("task", number): (task,) for number, task in enumerate(tasks)}
        callbacks = [(None, None, None, lambda *_: advance(), None)]
        # Leaving the pool waits for running tasks, so that none writes on after another has failed.
        with ThreadPoolExecutor(share.tasks_at_once) as pool:
            return list(dask.threaded.get(graph, list(graph), pool=pool, callbacks=callbacks))

    def compute(self, delayed: Sequence[Any]) -> Sequence[Any]:
        return dask.compute(*delayed, scheduler="threads", num_workers=self.cores)


@contextmanager
def executing(cluster: Any = None, workers: int | None = None, memory: str | int | None = None) -> Iterator[Executor]:
    """The executor that the compute options ask for."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers}: give 1 or more.")
    budget_bytes = budget.default_budget() if memory is None else parse_bytes(memory)
    if budget_bytes < budget.MIB:
        raise InputError(f"--memory {memory} is a number of bytes. Write it like 4G or 512M.")
    try:
        if cluster is None:
            with tuned(workers or CPU_COUNT):
                yield Threads(workers or CPU_COUNT, budget_bytes)
        else:
            from folkrec.runtime.cluster import connected

            with connected(cluster, workers, budget_bytes) as executor, tuned(1):
                yield executor
    finally:
        CACHE.resize(0)
        CACHE.resize(IDLE_BYTES)
