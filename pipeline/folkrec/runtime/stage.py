"""A stage, and the job through which it runs its tasks and writes its arrays."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from folkrec.core.digests import source_digest
from folkrec.core.indexing import spans
from folkrec.core.sizes import Sizes
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.identity import identify
from folkrec.runtime.progress import Reporter
from folkrec.store import pieces
from folkrec.store.arrays import NewArray, are_in_place
from folkrec.store.chunked import CHUNKS_AT_ONCE, Chunked, Matrix
from folkrec.store.fence import Fence
from folkrec.store.manifest import Layout
from folkrec.store.pieces import LostPieceError, Slot
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Specs

if TYPE_CHECKING:
    from folkrec.runtime.executor import Executor

A = TypeVar("A")
R = TypeVar("R")
Facts = dict[str, Any]  # what a stage found, for its record. Its "notes" are told to the user.
Written = dict[str, str]  # the digest of each chunk that a task wrote, under its key


@dataclass(frozen=True, eq=False)
class Stage:
    """A unit of work that is reused as a whole.

    A stage without needs is the source of all that are built on it. Only it can know the data's sizes, so it
    calls `Job.admit` before it stores anything, and keeps them in its facts as "sizes".

    Attributes
    ----------
    cost
        Estimates the stage before any heavy work, and raises `InputError` for data that it cannot serve.
    arrays
        All that it may store.
    settings
        What the result depends on. A store with other values is changed only under ``--force``.
    adjustable
        The same, for what may change without asking.
    defaults
        What a setting is taken to have been in a result that was stored before the setting existed.
    labels
        Words for the settings whose values would mean nothing to a user.
    version
        Raise it when the algorithm changes. Results of another version are neither computed with nor replaced unasked.
    """

    name: str
    build: Callable[["Job"], Facts]
    cost: Callable[[Sizes], Cost]
    needs: tuple["Stage", ...] = ()
    _: KW_ONLY
    arrays: Specs = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    adjustable: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    version: int = 1


def in_order(stages: Iterable[Stage]) -> list[Stage]:
    """These stages and all that they need, each once and after its needs."""
    ordered: dict[str, Stage] = {}
    for stage in stages:
        for member in (*in_order(stage.needs), stage):
            ordered.setdefault(member.name, member)
    return list(ordered.values())


@dataclass
class Job:
    """One stage at work.

    A stage is an ordinary function that calls `map` for each parallel step. Every finished task leaves a
    piece, and a task whose piece is there, sound and made from the same inputs is not done again. So a stage
    resumes by simply being run again.
    """

    stage: Stage
    snapshot: Snapshot
    fence: Fence
    folder: str  # of its pieces
    executor: "Executor"
    reporter: Reporter
    share: Share
    admit: Callable[[Sizes], None]
    claim: Callable[[Iterable[str]], None]  # puts on record that the stage may have begun these arrays
    layouts: dict[str, Layout] = field(default_factory=dict)  # the arrays that it has stored

    def __post_init__(self) -> None:
        self._earlier = self.fence.objects.sizes(self.folder).keys()
        self._steps: set[str] = set()
        self._part = ""

    def part(self, name: str) -> "Job":
        """The same job, with this before the names of its steps: for work that a stage does several times."""
        other = copy.copy(self)
        other._part = f"{self._part}{name}, "
        return other

    def map(self, step: str, task: Callable[[A], R], arguments: Iterable[A]) -> list[R]:
        """Run `task` on each argument as one Dask graph. Results are what `store.pieces` can save."""
        return self.map_with_slot(step, partial(_without_slot, task), arguments)

    def one(self, step: str, task: Callable[[A], R], argument: A) -> R:
        return self.map(step, task, [argument])[0]

    def map_with_slot(
        self,
        step: str,
        task: Callable[[A, Slot], R],
        arguments: Iterable[A],
        still_holds: Callable[[R], bool] | None = None,
    ) -> list[R]:
        """`map` for a task that writes more than its result. `still_holds` checks that on resuming."""
        step = self._part + step
        if step in self._steps:
            raise ValueError(f"the {self.stage.name} stage has two steps called {step!r}")
        self._steps.add(step)
        shared, tasks = identify(source_digest("**/*.py"), task), []
        for number, argument in enumerate(arguments):
            key = f"{self.folder}/{step.replace(' ', '-')}.{number}"
            slot = Slot(self.fence, self.snapshot.cache, key, identify(shared, argument))
            work = partial(_perform, task, argument, slot)
            tasks.append(partial(_resume, slot, still_holds, work) if key in self._earlier else work)
        with self.reporter.track(f"{self.stage.name}: {step}", len(tasks)) as advance:
            return self.executor.run(tasks, self.share, advance) if tasks else []

    def discard(self, results: Any) -> None:
        """Free the disk that results take, once every step that reads their bulk is done."""
        pieces.free(self.fence, results)

    def forget(self) -> None:
        """Throw away the stage's finished steps."""
        self.fence.delete_folder(self.folder)

    def declare(self, arrays: Specs) -> None:
        """Add to the stage's arrays some that it could not name beforehand."""
        self.claim(arrays)
        self.stage = replace(self.stage, arrays={**self.stage.arrays, **arrays})

    def publish(self, contents: Mapping[str, Chunked | Matrix]) -> None:
        """Copy results into the stage's arrays."""
        sources: dict[str, Chunked] = {}
        for path, content in contents.items():
            if isinstance(content, Matrix):
                sources |= {f"{path}/{name}": part for name, part in content._asdict().items()}
            else:
                sources[path] = content
        targets, parts = [], []
        for path, source in sources.items():
            targets.append(target := self.new_array(path, source.shape, self.stage.arrays[path].chunks_for(source)))
            parts += [(source, target, span) for span in spans(len(source), CHUNKS_AT_ONCE * target.chunks[0])]
        self.write(targets, _copy, parts)

    def new_array(self, path: str, shape: Sequence[int], chunks: Sequence[int]) -> NewArray:
        return NewArray(self.fence, path, self.stage.arrays[path].layout(shape, chunks))

    def write(self, targets: Sequence[NewArray], task: Callable[[A], Written], arguments: Iterable[A]) -> None:
        """Fill arrays by tasks that each own whole chunks."""
        in_place = partial(are_in_place, self.fence.objects)
        results = self.map_with_slot("store", partial(_without_slot, task), arguments, in_place)
        written = {key: found for result in results for key, found in result.items()}
        if len(written) < sum(map(len, results)):
            raise ValueError(f"two tasks of the {self.stage.name} stage wrote one chunk")
        for target in targets:
            self.layouts[target.path] = target.finish(self.stage.arrays[target.path].meaning, written)


def _without_slot(task: Callable[[A], R], argument: A, _: Slot) -> R:
    return task(argument)


def _perform(task: Callable[[A, Slot], R], argument: A, slot: Slot) -> R:
    return slot.save(task(argument, slot))


def _resume(slot: Slot, still_holds: Callable[[R], bool] | None, redo: Callable[[], R]) -> R:
    with suppress(LostPieceError):
        result = slot.load()
        if still_holds is None or still_holds(result):
            return result
    return redo()


def _copy(part: tuple[Chunked, NewArray, tuple[int, int]]) -> Written:
    source, target, span = part
    return target.write((slice(*span),), source.read(*span))
