"""Where tasks run. This module has Dask's threads; `cluster` has the distributed scheduler."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import dask.threaded

from folkrec.core.errors import FolkrecError
from folkrec.runtime import budget, tuning
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.graph import Graph, Key, Step, value_of
from folkrec.runtime.progress import Reporter

T = TypeVar("T")
Results = dict[Key, Any]

_thread = threading.local()  # in a pool's threads: the events that say that their graph was given up


class AbandonedError(FolkrecError):
    def __init__(self) -> None:
        super().__init__("The step was given up.")


def stop_if_abandoned() -> None:
    """For a long task to call now and then. It raises once another task has failed or the user has interrupted."""
    if any(event.is_set() for event in getattr(_thread, "abandoned", ())):
        raise AbandonedError


class Executor(ABC):
    """Several threads may each run a graph at the same time."""

    cores: int

    def __init__(self) -> None:
        self.abandoned = threading.Event()  # while it is set, every graph ends with an `AbandonedError`

    @abstractmethod
    def share(self, stage: str, cost: Cost) -> Share:
        """What the memory allows this stage. Raises `InputError` if not even one task fits."""

    def finish(self, steps: Sequence[Step], share: Share, reporter: Reporter) -> None:
        """Run these steps as one graph. Each comes after its needs."""
        graph = Graph(steps, self._node_count)
        with ExitStack() as stack:
            advance = {step: stack.enter_context(reporter.track(step.label, len(graph.keys[step]))) for step in steps}
            on_done = {key: advance[step] for key, step in graph.outputs.items()}
            graph.finish(self._results(graph, share, on_done) if graph.nodes else {})

    def run(self, label: str, tasks: Sequence[Callable[[], T]], cost: Cost, reporter: Reporter) -> list[T]:
        """Each task's result, in order. They belong to no stage, and leave no pieces."""
        if not tasks:
            return []
        self.finish([step := Step[T](label, tasks, len(tasks))], self.share(label, cost), reporter)
        return value_of(step)

    def _node_count(self, tasks: int) -> int:
        return tasks

    @abstractmethod
    def _results(self, graph: Graph, share: Share, on_done: Mapping[Key, Callable[[], None]]) -> Results:
        """Of the nodes that have something to call `on_done`."""

    @abstractmethod
    def compute(self, delayed: Sequence[Any]) -> Sequence[Any]:
        """The results of graphs that the caller built."""

    def check_access(self, files: Sequence[tuple[str, int]], folder: str, key: str) -> None:  # noqa: B027
        """Refuse workers that cannot see these files at these sizes, or this key in the store's folder."""


class Threads(Executor):
    def __init__(self, cores: int, budget_bytes: int) -> None:
        super().__init__()
        self.cores, self.budget_bytes = cores, budget_bytes
        self._free_cores = threading.Semaphore(cores)

    def share(self, stage: str, cost: Cost) -> Share:
        return budget.share(stage, cost, self.budget_bytes, threads=self.cores)

    def _results(self, graph: Graph, share: Share, on_done: Mapping[Key, Callable[[], None]]) -> Results:
        def advance(key: Key, *_: object) -> None:
            if key in on_done:
                on_done[key]()

        failed, keys = threading.Event(), list(on_done)
        tasks = {key: (partial(self._in_pool, node.work, failed), *node.needs) for key, node in graph.nodes.items()}
        # Leaving the pool waits for running tasks, so that none writes on after another has failed.
        with ThreadPoolExecutor(share.tasks_at_once) as pool:
            try:
                found = dask.threaded.get(tasks, keys, pool=pool, callbacks=[(None, None, None, advance, None)])
            finally:
                failed.set()
        return dict(zip(keys, found, strict=True))

    def _in_pool(self, work: Callable[..., T], failed: threading.Event, *inputs: Any) -> T:
        _thread.abandoned = failed, self.abandoned
        with self._free_cores, tuning.borrowed():
            stop_if_abandoned()
            return work(*inputs)

    def compute(self, delayed: Sequence[Any]) -> Sequence[Any]:
        return dask.compute(*delayed, scheduler="threads", num_workers=self.cores)
