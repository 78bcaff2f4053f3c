"""Brings a store up to date with a set of stages: reuses, refuses, rebuilds or resumes each."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from folkrec.core.errors import DamagedStoreError, InputError
from folkrec.core.sizes import Sizes
from folkrec.core.text import format_bytes, format_seconds
from folkrec.runtime import reuse
from folkrec.runtime.audit import audit
from folkrec.runtime.budget import Cost, Share, peak_disk_bytes
from folkrec.runtime.executor import Executor
from folkrec.runtime.overlap import Overlap, Timing
from folkrec.runtime.progress import Reporter
from folkrec.runtime.stage import Job, Stage, in_order
from folkrec.store import commits
from folkrec.store.cache import Cache
from folkrec.store.manifest import FORMAT, Record
from folkrec.store.pieces import SCRATCH, LostPieceError
from folkrec.store.snapshot import Snapshot
from folkrec.store.writer import Writer, writing

T = TypeVar("T")


@dataclass
class Pipeline:
    writer: Writer
    executor: Executor
    reporter: Reporter
    force: bool = False  # whether the user allows finished results to be replaced
    _sound: set[str] = field(default_factory=set)  # fingerprints of what this run has built or verified
    _told: set[str] = field(default_factory=set)
    _recording: threading.Lock = field(default_factory=threading.Lock)

    @property
    def snapshot(self) -> Snapshot:
        return self.writer.snapshot

    def update(self, wanted: Iterable[Stage], *, varying: bool = False) -> dict[str, dict[str, float | bool]]:
        """Complete the stages. Returns each one's seconds and whether it was reused.

        With `varying`, settings replace each other without the user's leave, as those of a sweep do.
        """
        stages = in_order(wanted)
        self.refuse_changes(stages, varying=varying)
        self.mend_documents()
        self._verify(stages)
        unbuilt = {stage: self.fingerprint(stage) for stage in stages if not self._is_done(stage)}
        self.clear_scratch(unbuilt.values())
        source = stages[0]
        if unbuilt and source not in unbuilt:
            self._admit(unbuilt, self._sizes(source))
        for stage in stages:
            if stage not in unbuilt:
                self._report(stage, reused=True)
        if source in unbuilt:
            self.check_disk({source.name: (cost := source.cost(Sizes()))})
            self._build_all({source: cost}, unbuilt)
        self._build_all({stage: stage.cost(self._sizes(source)) for stage in unbuilt if stage is not source}, unbuilt)
        for note in (note for stage in stages for note in self.snapshot.record(stage.name).facts.get("notes", ())):
            self.reporter.keep_last(note)
        seconds = {stage: self.snapshot.record(stage.name).seconds for stage in unbuilt}
        return {stage.name: {"seconds": seconds.get(stage, 0.0), "reused": stage not in unbuilt} for stage in stages}

    def refuse_changes(self, stages: Sequence[Stage], *, varying: bool = False) -> None:
        """Unless the user has allowed it, refuse stages that would cost a finished result."""
        if not self.force:
            reuse.refuse_other_versions(stages, self.snapshot)
        if not self.force and not varying:
            reuse.refuse_other_settings(stages, self.snapshot)

    def fingerprint(self, stage: Stage) -> str:
        return reuse.fingerprint(stage, self.snapshot)

    def is_sound(self, stage: Stage) -> bool:
        """Whether `update` would reuse this stage."""
        self._verify([stage])
        return self._is_done(stage)

    def run(self, label: str, tasks: Sequence[Callable[[], T]], cost: Cost) -> list[T]:
        """Run tasks that belong to no stage and leave no pieces."""
        return self.executor.run(label, tasks, cost, self.reporter)

    def remember(self, request: Mapping[str, Any]) -> None:
        if request != self.snapshot.manifest.request:
            self.adopt_format()
            self.writer.commit(request=request)

    def adopt_format(self, *, unless_damaged: bool = False) -> None:
        """Give a store of an older format its digests. No array changes, and a damaged chunk stays known as such."""
        snapshot = self.snapshot
        if snapshot.manifest.format == FORMAT:
            return
        found = audit(snapshot, snapshot.stages, self.executor, self.reporter)
        for faults in found.faults.values() if unless_damaged else ():
            raise DamagedStoreError(
                f"{faults[0]} in {snapshot.location} is missing or damaged. "
                "The `folkrec run` command that made the store mends it."
            )
        stages = {}
        for name, record in snapshot.stages.items():
            arrays = {path: replace(layout, digests=found.digests[path]) for path, layout in record.arrays.items()}
            stages[name] = replace(record, arrays=arrays)
        self.writer.commit(stages)
        self.reporter.note(f"{snapshot.location} now has store format {FORMAT}. Its results are as they were.")

    def mend_documents(self) -> None:
        if faulty := commits.faulty_documents(self.writer.objects, self.snapshot.manifest):
            self.reporter.note(f"{faulty[0]} was missing, damaged or out of date, and is written again.")
            self.adopt_format()
            self.writer.mend_documents()

    def check_disk(self, costs: Mapping[str, Cost], replaced: Iterable[str] = ()) -> None:
        objects, records = self.writer.objects, self.snapshot.stages
        need, free = peak_disk_bytes(costs.values()), objects.free_bytes()
        if need > free:
            paths = [path for name in replaced if name in records for path in records[name].unfinished().claims]
            free += sum(sum(objects.sizes(path).values()) for path in [*paths, SCRATCH])
        if need > free:
            largest = max(costs, key=lambda name: costs[name].stored_bytes + costs[name].scratch_bytes)
            raise InputError(
                f"The run needs about {format_bytes(need)} of disk, most of it for {largest}, and {objects.location} "
                f"has {format_bytes(free)}. Free some space, use another `--out`, or {costs[largest].disk_remedy}."
            )

    def _sizes(self, source: Stage) -> Sizes:
        return Sizes(**self.snapshot.record(source.name).facts["sizes"])

    def _is_done(self, stage: Stage) -> bool:
        return reuse.is_current(stage, self.snapshot) and self.fingerprint(stage) in self._sound

    def _verify(self, stages: list[Stage]) -> None:
        unchecked = [stage for stage in stages if reuse.is_current(stage, self.snapshot) and not self._is_done(stage)]
        faults = audit(self.snapshot, [stage.name for stage in unchecked], self.executor, self.reporter).faults
        for name, files in faults.items():
            self.reporter.note(f"{files[0]} is missing or damaged, so the {name} stage is rebuilt.")
        self._sound |= {self.fingerprint(stage) for stage in unchecked if stage.name not in faults}

    def _admit(self, unbuilt: Mapping[Stage, str], sizes: Sizes) -> None:
        """Refuse what cannot fit. Only then give up the old results, all at once, so that none mixes with new ones."""
        costs = {stage.name: stage.cost(sizes) for stage in unbuilt}
        for name, cost in costs.items():
            self.executor.share(name, cost)
        changed = [stage.name for stage in unbuilt if reuse.would_replace(stage, self.snapshot)]
        outdated = self.snapshot.manifest.dependents(changed)
        self.check_disk(costs, outdated | costs.keys())
        if lost := sorted(filter(self.snapshot.has, outdated - costs.keys())):
            self.reporter.note(f"Removed what was built on the old results: {', '.join(lost)}.")
        started = {}
        for stage, fingerprint in unbuilt.items():
            needs, settings = [need.name for need in stage.needs], {**stage.settings, **stage.adjustable}
            started[stage.name] = Record(fingerprint, stage.version, needs, settings, claims=list(stage.arrays))
        self.adopt_format()
        self.writer.start(started, outdated)
        self.clear_scratch(unbuilt.values())

    def _claim(self, name: str, paths: Iterable[str]) -> None:
        self._amend(name, claims=[*self.snapshot.stages[name].claims, *paths])

    def _amend(self, name: str, **changes: Any) -> None:
        with self._recording:
            self.writer.commit({**self.snapshot.stages, name: replace(self.snapshot.stages[name], **changes)})

    def _build_all(self, costs: Mapping[Stage, Cost], unbuilt: Mapping[Stage, str]) -> None:
        def tidy(stage: Stage) -> None:
            self.writer.fence.delete_folder(f"{SCRATCH}/{unbuilt[stage]}")

        if costs:
            context = self.executor, self.reporter, self.snapshot.cache, self.writer.objects.free_bytes
            Overlap(*context, partial(self._build, unbuilt), self._commit, tidy).run(costs)

    def _build(self, unbuilt: Mapping[Stage, str], stage: Stage, share: Share) -> dict[str, Any]:
        """Returns what its record gains."""
        context = self.writer.fence, f"{SCRATCH}/{unbuilt[stage]}", self.executor, self.reporter, share
        callbacks = partial(self._admit, unbuilt), partial(self._claim, stage.name)
        new_job = partial(Job, stage, self.snapshot, *context, *callbacks)
        try:
            facts = stage.build(job := new_job())
        except LostPieceError:  # what it was made from may have been freed since, so only a fresh start is sure
            job.forget()
            self.reporter.say(f"{stage.name}: a checkpoint is lost, so the stage starts afresh.")
            facts = stage.build(job := new_job())
        return {"facts": facts, "arrays": job.layouts}

    def _commit(self, stage: Stage, built: Mapping[str, Any], timing: Timing) -> None:
        self._amend(stage.name, complete=True, claims=(), **built, **vars(timing))
        self._sound.add(self.snapshot.record(stage.name).fingerprint)
        self._report(stage, reused=False)

    def _report(self, stage: Stage, *, reused: bool) -> None:
        record = self.snapshot.record(stage.name)
        if not reused or record.fingerprint not in self._told:
            self.reporter.say(f"{stage.name}: {'reused' if reused else format_seconds(record.seconds)}")
        self._told.add(record.fingerprint)
        for note in record.facts.get("notes", ()):
            self.reporter.note(note)

    def clear_scratch(self, unbuilt: Iterable[str]) -> None:
        """Keep only the pieces of work that can still be resumed."""
        unfinished = (record.fingerprint for record in self.snapshot.stages.values() if not record.complete)
        self.writer.clear_scratch({*unbuilt, *unfinished})

    @contextmanager
    def nested(self, name: str) -> Iterator["Pipeline"]:
        """The pipeline of a store inside this one."""
        with writing(f"{self.snapshot.location}/{name}", self.snapshot.cache) as writer:
            yield Pipeline(writer, self.executor, self.reporter, self.force)


@contextmanager
def opened(location: str, executor: Executor, reporter: Reporter, *, force: bool = False) -> Iterator[Pipeline]:
    """The pipeline of the store at a resolved location, which is made if need be and locked meanwhile."""
    cache = Cache()
    try:
        with writing(location, cache) as writer:
            yield Pipeline(writer, executor, reporter, force)
    finally:
        cache.clear()
