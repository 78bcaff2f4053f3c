"""Where tasks run. This module has Dask's threads; `cluster` has the distributed scheduler."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import dask.threaded

from folkrec.core.errors import FolkrecError
from folkrec.runtime import budget, tuning
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.progress import Reporter

T = TypeVar("T")


_thread = threading.local()  # in a pool's threads: the event that says that their step was given up


def stop_if_abandoned() -> None:
    """For a long task to call now and then. It raises once another task has failed or the user has interrupted."""
    if hasattr(_thread, "abandoned") and _thread.abandoned.is_set():
        raise FolkrecError("The step was given up.")


def _in_pool(task: Callable[[], T], abandoned: threading.Event) -> T:
    _thread.abandoned = abandoned
    with tuning.borrowed():
        return task()


class Executor(ABC):
    cores: int

    @abstractmethod
    def share(self, stage: str, cost: Cost) -> Share:
        """What the memory allows this stage. Raises `InputError` if not even one task fits."""

    @abstractmethod
    def run(self, tasks: Sequence[Callable[[], T]], share: Share, advance: Callable[[], None]) -> list[T]:
        """Each task's result, in order."""

    def run_tracked(self, label: str, tasks: Sequence[Callable[[], T]], cost: Cost, reporter: Reporter) -> list[T]:
        with reporter.track(label, len(tasks)) as advance:
            return self.run(tasks, self.share(label, cost), advance) if tasks else []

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
        abandoned = threading.Event()
        graph = {("task", number): (partial(_in_pool, task, abandoned),) for number, task in enumerate(tasks)}
        callbacks = [(None, None, None, lambda *_: advance(), None)]
        # Leaving the pool waits for running tasks, so that none writes on after another has failed.
        with ThreadPoolExecutor(share.tasks_at_once) as pool:
            try:
                return list(dask.threaded.get(graph, list(graph), pool=pool, callbacks=callbacks))
            finally:
                abandoned.set()

    def compute(self, delayed: Sequence[Any]) -> Sequence[Any]:
        return dask.compute(*delayed, scheduler="threads", num_workers=self.cores)
