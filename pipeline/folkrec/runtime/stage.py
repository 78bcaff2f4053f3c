"""A stage, and the job through which it runs its tasks and writes its arrays."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from folkrec.core.digests import source_digest
from folkrec.core.indexing import spans
from folkrec.core.sizes import Sizes
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.graph import Later, Step, Task, later, needs_of, steps_for, together, value_of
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
Each = Iterable[Any] | Later[Any]  # the arguments of a step's tasks
_SMALL_ARRAY_BYTES = 1 << 17  # such arrays are all stored by one task
_FREED_AT_ONCE = 16  # pieces, by one node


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

    A stage is an ordinary function that `start`s steps, and `wait`s where it needs an answer. The steps behind an
    answer run as one Dask graph. Every finished task leaves a piece, and a task whose piece is there, sound and made
    from the same inputs is not done again. So a stage resumes by simply being run again.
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
        self._earlier = frozenset(self.fence.objects.sizes(self.folder))
        self._discards: list[Step] = []
        self._steps: set[str] = set()
        self._part = ""

    def part(self, name: str) -> "Job":
        """The same job, with this before the names of its steps: for work that a stage does several times."""
        other = copy.copy(self)
        other._part = f"{self._part}{name}, "
        return other

    def start(self, step: str, task: Callable[..., R], *shared: Any, each: Each, about: int = 1) -> Step[R]:
        """``task(*shared, argument)`` for `each` argument. Results are what `store.pieces` can save.

        What is `shared` may be `Later`. So may `each`, and then `about` says how many it will hold.
        """
        return self._start(step, later(partial, _without_slot, later(partial, task, *shared)), each, about)

    def start_one(self, step: str, task: Callable[..., R], *arguments: Any) -> Later[R]:
        return self.start(step, task, *arguments[:-1], each=together(arguments[-1])).item(0)

    def wait(self, value: Later[R]) -> R:
        """Run the steps behind it, and no others."""
        if steps := steps_for([value]):
            due = [own for own in self._discards if set(needs_of(own.tasks)) <= set(steps)]
            self._discards[:] = [own for own in self._discards if own not in due]
            self.executor.finish([*steps, *due], self.share, self.reporter)
        return value_of(value)

    def map(self, step: str, task: Callable[[A], R], arguments: Iterable[A]) -> list[R]:
        return self.wait(self.start(step, task, each=arguments))

    def one(self, step: str, task: Callable[[A], R], argument: A) -> R:
        return self.map(step, task, [argument])[0]

    def map_with_slot(self, step: str, task: Callable[[A, Slot], R], arguments: Iterable[A]) -> list[R]:
        """`map` for a task that saves parts of its result as it goes."""
        return self.wait(self._start(step, task, arguments))

    def discard(self, results: Any, *, after: Step | None = None) -> None:
        """Free the disk that results take, once the last step that reads their bulk is done."""
        tasks = later(_frees, self.fence, results, after)
        nodes = after.size // _FREED_AT_ONCE + 1 if after else 1
        self._discards.append(Step(f"{self.stage.name}: free scratch", tasks, nodes))

    def _start(
        self, step: str, task: Any, each: Each, about: int = 1, still_holds: Callable[[Any], bool] | None = None
    ) -> Step[Any]:
        step = self._part + step
        if step in self._steps:
            raise ValueError(f"the {self.stage.name} stage has two steps called {step!r}")
        self._steps.add(step)
        if not isinstance(each, Later):
            about = len(each := list(each))
        slot = Slot(self.fence, self.snapshot.cache, f"{self.folder}/{step.replace(' ', '-')}", inputs="")
        earlier = frozenset(key for key in self._earlier if key.startswith(f"{slot.key}."))
        return Step(f"{self.stage.name}: {step}", later(_checkpointed, slot, earlier, still_holds, task, each), about)

    def forget(self) -> None:
        """Throw away the stage's finished steps."""
        self.fence.delete_folder(self.folder)

    def declare(self, arrays: Specs) -> None:
        """Add to the stage's arrays some that it could not name beforehand."""
        self.claim(arrays)
        self.stage = replace(self.stage, arrays={**self.stage.arrays, **arrays})

    def publish(self, contents: Mapping[str, Chunked | Matrix | Later]) -> None:
        """Copy results into the stage's arrays."""
        sources: dict[str, Chunked] = {}
        for path, content in zip(contents, self.wait(together(*contents.values())), strict=True):
            if isinstance(content, Matrix):
                sources |= {f"{path}/{name}": part for name, part in content._asdict().items()}
            else:
                sources[path] = content
        targets, copies = [], []
        for path, source in sources.items():
            targets.append(target := self.new_array(path, source.shape, self.stage.arrays[path].chunks_for(source)))
            copies += [_Copy(source, target, span) for span in spans(len(source), CHUNKS_AT_ONCE * target.chunks[0])]
        small = [own for own in copies if own.source.nbytes < _SMALL_ARRAY_BYTES]
        large = [[own] for own in copies if own.source.nbytes >= _SMALL_ARRAY_BYTES]
        self.write(targets, _copy, [*large, small] if small else large)

    def new_array(self, path: str, shape: Sequence[int], chunks: Sequence[int]) -> NewArray:
        return NewArray(self.fence, path, self.stage.arrays[path].layout(shape, chunks))

    def write(self, targets: Sequence[NewArray], task: Callable[[A], Written], arguments: Iterable[A]) -> None:
        """Fill arrays by tasks that each own whole chunks."""
        in_place = partial(are_in_place, self.fence.objects)
        results = self.wait(self._start("store", partial(_without_slot, task), arguments, still_holds=in_place))
        written = {key: found for result in results for key, found in result.items()}
        if len(written) < sum(map(len, results)):
            raise ValueError(f"two tasks of the {self.stage.name} stage wrote one chunk")
        for target in targets:
            self.layouts[target.path] = target.finish(self.stage.arrays[target.path].meaning, written)


def _without_slot(task: Callable[[A], R], argument: A, _: Slot) -> R:
    return task(argument)


@dataclass(frozen=True)
class _Checkpointed:
    """One task of a step."""

    task: Callable[[Any, Slot], Any]
    argument: Any
    slot: Slot  # whose `inputs` do not yet cover the argument
    has_piece: bool
    still_holds: Callable[[Any], bool] | None  # checks what the task has written beside its piece

    def __call__(self) -> Any:
        slot = replace(self.slot, inputs=identify(self.slot.inputs, self.argument))
        if self.has_piece:
            with suppress(LostPieceError):
                return self._loaded(slot)
        try:
            return slot.save(self.task(self.argument, slot))
        except LostPieceError:  # Dask repeats what a lost worker had finished, whose inputs may be freed by now
            with suppress(LostPieceError):
                return self._loaded(slot)
            raise

    def _loaded(self, slot: Slot) -> Any:
        result = slot.load()
        if self.still_holds and not self.still_holds(result):
            raise LostPieceError(slot.key)
        return result


def _checkpointed(
    of_step: Slot, earlier: frozenset[str], still_holds: Any, task: Any, arguments: Iterable[Any]
) -> list[_Checkpointed]:
    shared, tasks = replace(of_step, inputs=identify(source_digest("**/*.py"), task)), []
    for number, argument in enumerate(arguments):
        slot = shared.beside(number)
        tasks.append(_Checkpointed(task, argument, slot, slot.key in earlier, still_holds))
    return tasks


def _frees(fence: Fence, results: Any, _after: Any) -> list[Task]:
    return [partial(pieces.free, fence, piece) for piece in pieces.worth_freeing(results)]


class _Copy(NamedTuple):
    source: Chunked
    target: NewArray
    span: tuple[int, int]


def _copy(copies: Sequence[_Copy]) -> Written:
    written: Written = {}
    for source, target, span in copies:
        written |= target.write((slice(*span),), source.read(*span))
    return written
