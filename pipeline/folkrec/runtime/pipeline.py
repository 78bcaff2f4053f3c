"""Brings a store up to date with a set of stages: reuses, refuses, rebuilds or resumes each."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from folkrec.core.errors import InputError
from folkrec.core.sizes import Sizes
from folkrec.core.text import format_bytes, format_seconds
from folkrec.runtime import allocator
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.executor import Executor
from folkrec.runtime.progress import Reporter
from folkrec.runtime.stage import Job, Stage
from folkrec.store.arrays import Array
from folkrec.store.cache import CACHE
from folkrec.store.lease import LEASES, Lease, writing
from folkrec.store.scratch import SCRATCH
from folkrec.store.store import Record, Store

T = TypeVar("T")


def in_order(stages: Iterable[Stage]) -> list[Stage]:
    """These stages and all that they need, each once and after its needs."""
    ordered: dict[str, Stage] = {}
    for stage in stages:
        for member in (*in_order(stage.needs), stage):
            ordered.setdefault(member.name, member)
    return list(ordered.values())


def run_tasks(
    executor: Executor, reporter: Reporter, label: str, tasks: Sequence[Callable[[], T]], cost: Cost
) -> list[T]:
    """Run tasks that belong to no stage and leave no pieces."""
    with reporter.track(label, len(tasks)) as advance:
        return executor.run(tasks, executor.share(label, cost), advance) if tasks else []


def find_damage(store: Store, stages: Iterable[str], executor: Executor, reporter: Reporter) -> dict[str, list[str]]:
    """Read every chunk of these stages. Returns the faulty files of each stage that has any."""
    owners, tasks = [], []
    for stage in stages:
        for array in map(store.array, store.stages[stage].arrays):
            shares = array.nbytes // (64 * MIB) + 1
            owners += [stage] * shares
            tasks += [partial(Array.faults, array, share, shares) for share in range(shares)]
    damage: dict[str, list[str]] = {}
    results = run_tasks(executor, reporter, "verify", tasks, Cost(32 * MIB))
    for stage, faults in zip(owners, results, strict=True):
        if faults:
            damage.setdefault(stage, []).extend(faults)
    return damage


@dataclass
class Pipeline:
    store: Store
    lease: Lease
    executor: Executor
    reporter: Reporter
    _sound: set[str] = field(default_factory=set)  # fingerprints of what this run has built or verified

    def update(self, wanted: Iterable[Stage], *, force: bool = False) -> dict[str, dict[str, float | bool]]:
        """Complete the stages. Returns each one's seconds and whether it was reused."""
        stages = in_order(wanted)
        if not force:
            self._refuse_changes(stages)
        self._clear_scratch(stages)
        self._verify(stages)
        todo = [stage for stage in stages if not self.is_current(stage)]
        sizes = None
        if todo and todo[0].name != "tensor":
            sizes = Sizes(**self.store.record(stages[0].name).facts["sizes"])
            self._admit(todo, sizes)
        timings = {}
        for stage in stages:
            reused = stage not in todo
            if not reused:
                self._build(stage, todo, sizes or Sizes(0, 0, 0, 0, 0))
                sizes = Sizes(**self.store.record(stages[0].name).facts["sizes"])
            record = self.store.stages[stage.name]
            timings[stage.name] = {"seconds": 0.0 if reused else record.seconds, "reused": reused}
            if stage.fingerprint not in self._sound or not reused:
                self.reporter.say(f"{stage.name}: {'reused' if reused else format_seconds(record.seconds)}")
            self._sound.add(stage.fingerprint)
            for note in record.facts.get("notes", ()):
                self.reporter.note(note)
        return timings

    def run(self, label: str, tasks: Sequence[Callable[[], T]], cost: Cost) -> list[T]:
        return run_tasks(self.executor, self.reporter, label, tasks, cost)

    def is_sound(self, stage: Stage) -> bool:
        """Whether `update` would reuse this stage."""
        self._verify([stage])
        return self.is_current(stage)

    def _verify(self, stages: list[Stage]) -> None:
        unchecked = [s.name for s in stages if self.is_current(s) and s.fingerprint not in self._sound]
        for name, faults in find_damage(self.store, unchecked, self.executor, self.reporter).items():
            self.reporter.note(f"{faults[0]} is missing or damaged, so the {name} stage is rebuilt.")
            self.store.objects.delete(f"{SCRATCH}/{self.store.stages[name].fingerprint}")
            self.store.stages[name].complete = False

    def save(self) -> None:
        self.lease.check()
        self.store.save()

    def is_current(self, stage: Stage) -> bool:
        return self.store.has(stage.name) and self.store.stages[stage.name].fingerprint == stage.fingerprint

    def _refuse_changes(self, stages: list[Stage]) -> None:
        changes, changed = {}, set()
        for stage in stages:
            stored = self.store.stages[stage.name].settings if self.store.has(stage.name) else {}
            for key, new in stage.settings.items():
                if stored.get(key, new) != new:
                    changed.add(stage.name)
                    changes[key] = "the input's content" if key == "input" else f"{key} ({stored[key]}, now {new})"
        if changes:
            lost = ", ".join(sorted(self.store.dependents(changed) - {stage.name for stage in stages}))
            lost = lost and f" and deletes {lost}"
            raise InputError(
                f"{self.store.location} was made otherwise. What differs: {'; '.join(changes.values())}. "
                f"Use another --out, or --force, which replaces the affected results in place{lost}."
            )

    def _admit(self, todo: list[Stage], sizes: Sizes) -> None:
        """Refuse what cannot fit. Only then give up the old results, all at once, so that none mixes with new ones."""
        costs = {stage.name: stage.cost(sizes) for stage in todo}
        for name, cost in costs.items():
            self.executor.share(name, cost)
        records = self.store.stages
        changed = [s.name for s in todo if s.name in records and records[s.name].fingerprint != s.fingerprint]
        outdated = self.store.dependents(changed)
        self.check_disk(costs, outdated | costs.keys())
        if lost := sorted(name for name in outdated - costs.keys() if self.store.has(name)):
            self.reporter.note(f"Removed what was built on the old results: {', '.join(lost)}.")
        self.lease.check()
        self.store.drop(outdated)
        for stage in todo:
            needs = [need.name for need in stage.needs]
            records.setdefault(stage.name, Record(stage.fingerprint, needs, {**stage.settings, **stage.adjustable}))
        self.save()
        self._clear_scratch(todo)

    def check_disk(self, costs: dict[str, Cost], replaced: Iterable[str]) -> None:
        need = peak_disk_bytes(costs.values())
        free = self.store.objects.free_bytes()
        if need > free:
            paths = [path for name in replaced if name in self.store.stages for path in self.store.stages[name].arrays]
            free += sum(sum(self.store.objects.sizes(path).values()) for path in [*paths, SCRATCH])
        if need > free:
            largest = max(costs, key=lambda name: costs[name].stored_bytes + costs[name].scratch_bytes)
            remedy = "set tensor.reconstruct=never" if "reconstruction" in largest else "raise --min-posts"
            raise InputError(
                f"The run needs about {format_bytes(need)} of disk, most of it for {largest}, and "
                f"{self.store.location} has {format_bytes(free)}. Free some space, use another --out, or {remedy}."
            )

    def _build(self, stage: Stage, todo: list[Stage], sizes: Sizes) -> None:
        started, compiled = time.perf_counter(), self.reporter.compile_seconds
        cost = stage.cost(sizes)
        if stage.name == "tensor":
            self.check_disk({stage.name: cost}, ())
        share = self.executor.share(stage.name, cost)
        facts = stage.build(Job(stage, self.store, self.executor, self.reporter, share, partial(self._admit, todo)))
        record = self.store.stages[stage.name]
        record.facts, record.complete, record.seconds = facts, True, time.perf_counter() - started
        record.compile_seconds = self.reporter.compile_seconds - compiled
        self.save()
        self.store.objects.delete(f"{SCRATCH}/{stage.fingerprint}")
        CACHE.resize(0)
        allocator.give_back()

    def _clear_scratch(self, stages: list[Stage]) -> None:
        """Keep only the pieces of work that can still be resumed."""
        live = {stage.fingerprint for stage in stages if not self.is_current(stage)}
        live |= {record.fingerprint for record in self.store.stages.values() if not record.complete}
        for folder in self.store.objects.children(SCRATCH):
            if folder != LEASES and folder.removeprefix(f"{SCRATCH}/") not in live:
                self.store.objects.delete(folder)


@contextmanager
def opened(location: str, executor: Executor, reporter: Reporter) -> Iterator[Pipeline]:
    """The pipeline of the store at a resolved location, which is made if need be and locked meanwhile."""
    with writing(location) as (store, lease):
        yield Pipeline(store, lease, executor, reporter)


def peak_disk_bytes(costs: Iterable[Cost]) -> float:
    """Stages run in turn, and each one's scratch goes when it is complete."""
    stored = peak = 0.0
    for cost in costs:
        stored += cost.stored_bytes
        peak = max(peak, stored + cost.scratch_bytes)
    return peak
