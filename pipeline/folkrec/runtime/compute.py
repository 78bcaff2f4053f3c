"""From the compute options to an executor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dask.system import CPU_COUNT

from folkrec.core.errors import InputError
from folkrec.runtime import tuning
from folkrec.runtime.budget import budget_of
from folkrec.runtime.executor import Executor, Threads


@contextmanager
def executing(cluster: Any = None, workers: int | None = None, memory: str | int | None = None) -> Iterator[Executor]:
    if workers is not None and workers < 1:
        raise InputError(f"`--workers {workers}`: give 1 or more.")
    budget_bytes = budget_of(memory)
    if cluster is None:
        tuning.share_arenas(workers or CPU_COUNT)
        with tuning.borrowed():
            yield Threads(workers or CPU_COUNT, budget_bytes)
    else:
        from folkrec.runtime.connecting import connected

        with connected(cluster, workers, budget_bytes) as executor, tuning.borrowed():
            yield executor
