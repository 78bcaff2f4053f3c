"""Values that are not known yet, and the Dask graph that computes them.

A `Step` is a list of tasks. `later` applies a function to steps' results without waiting for them, and a step whose
tasks are such a value depends on those steps.
"""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import attrgetter, getitem
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T", covariant=True)
R = TypeVar("R")
Key = tuple[str, int]
Task = Callable[[], Any]


class Later(Generic[T]):
    def attribute(self, name: str) -> "Later[Any]":
        return later(getattr, self, name)

    def item(self, key: Any) -> "Later[Any]":
        return later(getitem, self, key)

    def each(self, name: str) -> "Later[list[Any]]":
        """That attribute of each of its elements."""
        return later(list, later(map, attrgetter(name), self))


@dataclass(frozen=True, eq=False)
class _Applied(Later[T]):
    function: Callable[..., T]
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class _Input(Later[Any]):
    """In a node, this stands for the results of the step with this number among those that it needs."""

    number: int


@dataclass(eq=False)
class Step(Later[list[R]]):
    label: str
    tasks: Sequence[Task] | Later[Sequence[Task]]
    size: int  # how many tasks there are, or about how many there will be
    results: list[R] | None = field(default=None, init=False)

    def finish(self, results: list[R]) -> None:
        self.results, self.tasks = results, ()  # which lets go of the steps before it


def later(function: Callable[..., T], *arguments: Any, **named: Any) -> Later[T]:
    """A call of which any argument may be `Later`. It is made wherever its value is needed, so it must be cheap."""
    if named:
        return _Applied(partial(_with_names, function, tuple(named)), (together(*named.values()), *arguments))
    return _Applied(function, arguments)


def _with_names(function: Callable[..., T], names: Sequence[str], values: Sequence[Any], *arguments: Any) -> T:
    return function(*arguments, **dict(zip(names, values, strict=True)))


def together(*values: Any) -> Later[list[Any]]:
    return later(_as_list, *values)


def value_of(value: Any, inputs: Sequence[Any] = ()) -> Any:
    """Once the steps that it needs are finished. What is not `Later` is its own value."""
    match value:
        case _Applied(function, arguments):
            return function(*(value_of(own, inputs) for own in arguments))
        case _Input(number):
            return inputs[number]
        case Step():
            return value.results
    return value


def needs_of(value: Any) -> list[Step]:
    """The unfinished steps whose results it takes."""
    if isinstance(value, _Applied):
        return list(dict.fromkeys(step for own in value.arguments for step in needs_of(own)))
    return [value] if isinstance(value, Step) and value.results is None else []


def steps_for(values: Iterable[Any]) -> list[Step]:
    """All the unfinished steps behind these values, each after its needs."""
    ordered: dict[Step, None] = {}

    def visit(value: Any) -> None:
        for step in needs_of(value):
            if step not in ordered:
                visit(step.tasks)
                ordered[step] = None

    for value in values:
        visit(value)
    return list(ordered)


class Node(NamedTuple):
    work: Callable[..., Any]  # takes the results of its `needs`
    needs: Sequence[Key] = ()


class Graph:
    """Each step is some nodes that share its tasks. If it needs other steps, one more node first makes the tasks."""

    def __init__(self, steps: Sequence[Step], node_count: Callable[[int], int]) -> None:
        self.nodes: dict[Key, Node] = {}
        self.keys: dict[Step, list[Key]] = {}  # of the nodes that have its results
        for step in steps:
            # Dask's dashboard groups by what comes before the dash. An equal key would bring back a stale result.
            kind, unique = re.sub(r" \d+", "", step.label), uuid.uuid4().hex
            if needs := needs_of(step.tasks):
                planned = self._add_plan((f"{kind} (plan)-{unique}", 0), step, needs)
                count = node_count(max(step.size, 1))
                nodes = [Node(partial(_run_share, number, count), [planned]) for number in range(count)]
            else:
                tasks = value_of(step.tasks)
                count = node_count(len(tasks))
                nodes = [Node(partial(_run, _share(number, count, tasks))) for number in range(count)]
            self.keys[step] = [(f"{kind}-{unique}", number) for number in range(len(nodes))]
            self.nodes |= zip(self.keys[step], nodes, strict=True)

    @property
    def outputs(self) -> dict[Key, Step]:
        return {key: step for step, keys in self.keys.items() for key in keys}

    def finish(self, results: Mapping[Key, list[Any]]) -> None:
        for step, keys in self.keys.items():
            step.finish([result for key in keys for result in results[key]])

    def _add_plan(self, key: Key, step: Step, needs: list[Step]) -> Key:
        counts = [len(self.keys[need]) for need in needs]
        inputs = [own for need in needs for own in self.keys[need]]
        self.nodes[key] = Node(partial(_planned, _detached(step.tasks, needs), counts), inputs)
        return key


def _detached(value: Any, needs: list[Step]) -> Any:
    """The same without its steps, so that it can travel."""
    if isinstance(value, _Applied):
        return _Applied(value.function, tuple(_detached(own, needs) for own in value.arguments))
    if isinstance(value, Step):
        return _Input(needs.index(value)) if value.results is None else value.results
    return value


def _planned(tasks: Later[Sequence[Task]], counts: Sequence[int], *shares: list[Any]) -> Sequence[Task]:
    remaining = iter(shares)
    return value_of(tasks, [list(chain.from_iterable(next(remaining) for _ in range(count))) for count in counts])


def _share(number: int, count: int, tasks: Sequence[Task]) -> Sequence[Task]:
    return tasks[len(tasks) * number // count : len(tasks) * (number + 1) // count]


def _run_share(number: int, count: int, tasks: Sequence[Task]) -> list[Any]:
    return _run(_share(number, count, tasks))


def _run(tasks: Sequence[Task]) -> list[Any]:
    return [task() for task in tasks]


def _as_list(*values: Any) -> list[Any]:
    return list(values)
