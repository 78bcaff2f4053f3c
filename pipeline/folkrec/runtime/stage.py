"""A stage, and the job through which it runs its tasks and writes its arrays."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

from folkrec.core.csr import Csr
from folkrec.core.sizes import Sizes
from folkrec.runtime.budget import Cost, Share
from folkrec.runtime.executor import Executor
from folkrec.runtime.progress import Reporter
from folkrec.store.arrays import Array, default_chunks
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.objects import Objects
from folkrec.store.scratch import SCRATCH, Output, Piece
from folkrec.store.store import Store

T = TypeVar("T")
Facts = dict[str, Any]  # what a stage found, for its record. Its "notes" are told to the user.
_COPY_CHUNKS = 16


@dataclass(frozen=True, eq=False)
class Stage:
    """A unit of work that is reused as a whole.

    Attributes
    ----------
    cost
        Estimates the stage before any heavy work, and raises `InputError` for data that it cannot serve.
    settings
        What the result depends on. A store with other values is changed only under ``--force``.
    adjustable
        The same, for what may change without asking.
    version
        Raise it when the algorithm changes, so that stored results are rebuilt.
    """

    name: str
    build: Callable[["Job"], Facts]
    cost: Callable[[Sizes], Cost]
    needs: tuple["Stage", ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    adjustable: Mapping[str, Any] = field(default_factory=dict)
    version: int = 1

    @cached_property
    def fingerprint(self) -> str:
        parts = [self.name, self.version, self.settings, self.adjustable, [need.fingerprint for need in self.needs]]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Slot:
    """Where one task's piece goes."""

    objects: Objects
    key: str

    def save(self, output: Output, suffix: str = "") -> Piece:
        return Piece.save(self.objects, self.key + suffix, output)


def _perform(task: Callable[..., Output], argument: Any, slot: Slot, pass_slot: bool) -> Piece:
    return slot.save(task(argument, slot) if pass_slot else task(argument))


def _copy(part: tuple[Chunked, Array, int, int]) -> Output:
    source, target, start, stop = part
    target[start:stop] = source.read(start, stop)
    return Output()


class Job:
    """One stage at work.

    A stage is an ordinary function that calls `map` for each parallel step. Every finished task leaves a
    piece, and `map` skips the tasks whose piece exists. So a stage resumes by simply being run again, as
    long as it names each step once and does the same given the same summaries.
    """

    def __init__(
        self,
        stage: Stage,
        store: Store,
        executor: Executor,
        reporter: Reporter,
        share: Share,
        admit: Callable[[Sizes], None],
    ) -> None:
        self.stage, self.store, self.executor, self.reporter, self.share = (stage, store, executor, reporter, share)
        self.admit = admit  # the stage that makes the tensor calls this before it writes an array
        self._folder = f"{SCRATCH}/{stage.fingerprint}"
        self._finished = store.objects.sizes(self._folder)

    def map(
        self, step: str, task: Callable[..., Output], arguments: Iterable[T], *, pass_slot: bool = False
    ) -> list[Piece]:
        """Run `task` on each argument as one Dask graph. With `pass_slot` a task can save further pieces."""
        pieces: list[Piece | None] = []
        todo = []
        for number, argument in enumerate(arguments):
            slot = Slot(self.store.objects, f"{self._folder}/{step.replace(' ', '-')}.{number}")
            size = self._finished.get(slot.key)
            pieces.append(Piece.open(slot.objects, slot.key, size) if size else None)
            if not size:
                todo.append(partial(_perform, task, argument, slot, pass_slot))
        with self.reporter.track(f"{self.stage.name}: {step}", len(todo)) as advance:
            fresh = iter(self.executor.run(todo, self.share, advance) if todo else ())
        return [piece or next(fresh) for piece in pieces]

    def one(self, step: str, task: Callable[[T], Output], argument: T) -> Piece:
        return self.map(step, task, [argument])[0]

    def discard(self, pieces: Sequence[Piece]) -> None:
        """Free the arrays of pieces that every step that reads them is done with."""
        for piece in pieces:
            piece.discard_arrays()

    def forget(self) -> None:
        """Throw away the stage's finished steps, which must not be resumed."""
        self.store.objects.delete(self._folder)

    def create(self, path: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Array:
        """An array for tasks to write themselves, each owning whole chunks."""
        return self.store.create(self.stage.name, {path: {"shape": shape, "chunks": chunks}})[0]

    def publish(self, contents: Mapping[str, Chunked | Matrix]) -> None:
        """Copy results into Zarr arrays, in tasks that each own whole chunks."""
        sources: dict[str, Chunked] = {}
        for path, content in contents.items():
            if isinstance(content, Matrix):
                sources.update({f"{path}/{name}": getattr(content, name) for name in Csr._fields})
            else:
                sources[path] = content
        layouts = {
            path: {"shape": source.shape, "chunks": default_chunks(path, source.shape)}
            for path, source in sources.items()
        }
        parts = [
            (source, target, start, min(start + _COPY_CHUNKS * target.chunks[0], len(source)))
            for source, target in zip(sources.values(), self.store.create(self.stage.name, layouts), strict=True)
            for start in range(0, len(source), _COPY_CHUNKS * target.chunks[0])
        ]
        self.map("store", _copy, parts)
