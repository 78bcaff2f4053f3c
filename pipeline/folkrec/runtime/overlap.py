"""Builds stages side by side, as far as their needs, the memory and the disk allow."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from folkrec.core.errors import InputError
from folkrec.runtime import tuning
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.executor import Executor
from folkrec.runtime.progress import Reporter
from folkrec.runtime.stage import Stage
from folkrec.store.cache import Cache


@dataclass
class Timing:
    """Stages that run side by side share the time equally, so that their seconds add up to the run's."""

    seconds: float = 0.0
    compile_seconds: float = 0.0


@dataclass
class Overlap:
    """Each stage's function has a thread of the client, in which it mostly waits for its graphs.

    What a stage has cached stays until no stage is running. So a stage joins others only if all that have run since
    then fit together, with every core busy and nothing left uncached.
    """

    executor: Executor
    reporter: Reporter
    cache: Cache
    free_disk_bytes: Callable[[], float]
    build: Callable[[Stage, Share], Any]  # in the stage's thread
    commit: Callable[[Stage, Any, Timing], None]  # in the caller's, given what `build` has returned
    tidy: Callable[[Stage], None]  # which the stages that come next need not wait for
    _running: dict[Future, tuple[Stage, Timing]] = field(default_factory=dict)
    _company: Cost = field(default_factory=Cost)
    _clock: Timing = field(default_factory=Timing)  # when the running stages were last charged

    def run(self, costs: Mapping[Stage, Cost]) -> None:
        """Stages come after their needs."""
        waiting, tidying = dict(costs), list[Future]()
        with self._threads(2 * len(costs)) as pool:
            while waiting or self._running:
                if not self._running and not self._has_disk_for(sum(waiting.values(), Cost())):
                    wait(tidying)
                self._start_ready(waiting, pool)
                tidying += [pool.submit(self.tidy, stage) for stage in self._await_any()]
            self._settle()
            for future in tidying:
                future.result()

    @contextmanager
    def _threads(self, count: int) -> Iterator[ThreadPoolExecutor]:
        """If one stage fails, or the user interrupts, the others stop at their next task."""
        with ThreadPoolExecutor(count) as pool:
            try:
                yield pool
            except BaseException:
                self.executor.abandoned.set()
                pool.shutdown()
                self.executor.abandoned.clear()
                raise

    def _start_ready(self, waiting: dict[Stage, Cost], pool: ThreadPoolExecutor) -> None:
        unfinished = {stage.name for stage in (*waiting, *(stage for stage, _ in self._running.values()))}
        for stage in [own for own in waiting if unfinished.isdisjoint(need.name for need in own.needs)]:
            if not self._running:
                self._settle()
            company = self._company.beside(waiting[stage])
            share = self._share_among(company) if self._running else self.executor.share(stage.name, company)
            if share:
                del waiting[stage]
                self._charge()
                self._company = company
                self.cache.resize(share.cache_bytes)
                self._running[pool.submit(self.build, stage, share)] = stage, Timing()

    def _share_among(self, company: Cost) -> Share | None:
        with suppress(InputError):
            share, cores = self.executor.share("next", company), self.executor.cores
            has_memory = share.tasks_at_once >= cores and share.cache_bytes >= company.cacheable_bytes
            return share if cores > 1 and has_memory and self._has_disk_for(company) else None
        return None

    def _has_disk_for(self, cost: Cost) -> bool:
        return cost.stored_bytes + cost.scratch_bytes <= self.free_disk_bytes()

    def _await_any(self) -> list[Stage]:
        done, _ = wait(self._running, return_when=FIRST_COMPLETED)
        self._charge()
        finished = []
        for future in [own for own in self._running if own in done]:
            stage, timing = self._running.pop(future)
            self.commit(stage, future.result(), timing)
            finished.append(stage)
        return finished

    def _charge(self) -> None:
        before, now = self._clock, Timing(time.perf_counter(), self.reporter.compile_seconds)
        for _, timing in self._running.values():
            timing.seconds += (now.seconds - before.seconds) / len(self._running)
            timing.compile_seconds += (now.compile_seconds - before.compile_seconds) / len(self._running)
        self._clock = now

    def _settle(self) -> None:
        self._company = Cost()
        self.cache.clear()
        tuning.give_back()
