"""What a stage costs, and how a memory budget is shared among its tasks."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from folkrec.core.errors import InputError
from folkrec.core.text import format_bytes

MIB = 1 << 20
PROCESS_BYTES = 420 * MIB  # Python, the libraries, the compiler and the allocators' slack
_LEAST_CACHE_BYTES = 32 * MIB


@dataclass(frozen=True)
class Cost:
    """An estimate of what a stage needs."""

    task_bytes: float  # the peak of one task
    resident_bytes: float = 0  # what a process must hold once for all its tasks
    reusable_bytes: float = 0  # what is worth caching beyond that, if there is room
    stored_bytes: float = 0
    scratch_bytes: float = 0
    core_seconds: float = 0

    @property
    def least_bytes(self) -> float:
        """What one process needs to run one task."""
        return PROCESS_BYTES + _LEAST_CACHE_BYTES + self.resident_bytes + self.task_bytes


@dataclass(frozen=True)
class Share:
    """What the budget allows a stage. It changes how long the stage takes, never what it computes."""

    tasks_at_once: int
    cache_bytes: int  # in each process that runs tasks
    peak_bytes: int


def share(
    stage: str,
    cost: Cost,
    budget_bytes: int,
    *,
    threads: int,
    processes: int = 1,
    idle: int = 0,
    remedy: str = "Raise --memory",
) -> Share:
    """Fit a stage into a budget that `processes` working and `idle` waiting processes have together."""
    least_cache = cost.resident_bytes + _LEAST_CACHE_BYTES
    fixed = (processes + idle) * PROCESS_BYTES + processes * least_cache
    tasks = min(threads, int((budget_bytes - fixed) // max(cost.task_bytes, 1)))
    if tasks < 1:
        raise InputError(
            f"The {stage} stage needs {format_bytes(fixed + cost.task_bytes)} of memory, and there is "
            f"{format_bytes(budget_bytes)}. {remedy}, or shrink the job with --min-posts or a lower rank."
        )
    used = fixed + tasks * cost.task_bytes
    spare = min(cost.reusable_bytes, 0.8 * (budget_bytes - used) / processes)
    return Share(tasks, int(least_cache + spare), int(used + processes * spare))


def default_budget() -> int:
    """Three quarters of the machine's memory, or of the tightest container limit around this process."""
    limits = [psutil.virtual_memory().total]
    root = Path("/sys/fs/cgroup")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for file in (root / folder / "memory.max", root / "memory" / folder / "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        limits.append(int(file.read_text()))
    return min(limits) * 3 // 4
