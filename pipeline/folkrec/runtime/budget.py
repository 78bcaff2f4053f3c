"""What a stage costs, and how a memory budget is shared among its tasks."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from folkrec.core.errors import InputError
from folkrec.core.text import MIB, format_bytes, parse_bytes

Terms = Mapping[str, float]  # the parts of an estimate, each under what it is for
PROCESS_BYTES = 420 * MIB  # Python, the libraries, the compiler and the allocators' slack
_LEAST_CACHE_BYTES = 32 * MIB
_CACHE_SHARE = 0.8  # of what the tasks leave; the rest is for what is being loaded into it


@dataclass(frozen=True, kw_only=True)
class Cost:
    """An estimate of what a stage needs, in bytes and in seconds of one core."""

    task: Terms = field(default_factory=dict)  # the peak of one task
    resident: Terms = field(default_factory=dict)  # what a process holds once for all its tasks
    reusable: Terms = field(default_factory=dict)  # what is worth caching beyond that, if there is room
    stored: Terms = field(default_factory=dict)
    scratch: Terms = field(default_factory=dict)
    seconds: Terms = field(default_factory=dict)  # that its blocks share
    serial: Terms = field(default_factory=dict)  # and those in single tasks, which no further core shortens
    disk_remedy: str = "raise `--min-posts`"

    def __add__(self, other: "Cost") -> "Cost":
        """Both at once."""
        kinds: dict[str, Any] = {
            kind: Counter(terms) + Counter(getattr(other, kind))
            for kind, terms in vars(self).items()
            if kind != "disk_remedy"
        }
        return replace(self, **kinds)

    def beside(self, other: "Cost") -> "Cost":
        """Two stages whose tasks take turns on the same cores."""
        return replace(self + other, task=max(self, other, key=lambda own: own.task_bytes).task)

    @property
    def task_bytes(self) -> float:
        return sum(self.task.values())

    @property
    def resident_bytes(self) -> float:
        return sum(self.resident.values())

    @property
    def cacheable_bytes(self) -> float:
        return sum(self.reusable.values()) + self.resident_bytes

    @property
    def stored_bytes(self) -> float:
        return sum(self.stored.values())

    @property
    def scratch_bytes(self) -> float:
        return sum(self.scratch.values())

    @property
    def core_seconds(self) -> float:
        return sum(self.seconds.values()) + sum(self.serial.values())

    def seconds_on(self, cores: float) -> float:
        return sum(self.seconds.values()) / cores + sum(self.serial.values())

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
    remedy: str = "Raise `--memory`",
) -> Share:
    """Fit a stage into a budget that `processes` working and `idle` waiting processes have together."""
    fixed = (processes + idle) * PROCESS_BYTES + processes * (cost.resident_bytes + _LEAST_CACHE_BYTES)
    tasks = min(threads, int((budget_bytes - fixed) // max(cost.task_bytes, 1)))
    if tasks < 1:
        raise InputError(
            f"The {stage} stage needs {format_bytes(fixed + cost.task_bytes)} of memory, and there is "
            f"{format_bytes(budget_bytes)}. {remedy}, or shrink the job with `--min-posts` or a lower rank."
        )
    used = fixed + tasks * cost.task_bytes
    spare = min(cost.cacheable_bytes, _CACHE_SHARE * (budget_bytes - used) / processes)
    return Share(tasks, int(_LEAST_CACHE_BYTES + spare), int(used + processes * spare))


def peak_disk_bytes(costs: Iterable[Cost]) -> float:
    """Where the disk is short, stages run in turn. Each one's scratch goes when it is complete."""
    stored = peak = 0.0
    for cost in costs:
        stored += cost.stored_bytes
        peak = max(peak, stored + cost.scratch_bytes)
    return peak


def budget_of(memory: str | int | None) -> int:
    """The bytes that ``--memory`` allows."""
    budget_bytes = default_budget() if memory is None else parse_bytes(memory)
    if budget_bytes < MIB:
        raise InputError(f"`--memory {memory}` is a number of bytes. Write it like 4G or 512M.")
    return budget_bytes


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
