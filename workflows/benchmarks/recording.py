"""Runs a folkrec command on one core, and saves the time, needs and requests of every task: recording.py OUT ARGS…"""

import pickle
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

FIRST, LAST = "start", "end"  # what the client does before and after the stages


@dataclass
class Work:
    """A task, something that tasks load into the cache, or a stretch of the client's own work."""

    seconds: float = 0.0  # without its loads
    requests: int = 0  # to the store
    round_trips: float = 0.0  # the same, where those that are made at once count as one
    loads: dict[Hashable, None] = field(default_factory=dict)
    needs: Sequence[Hashable] = ()


@dataclass
class Strand:
    """A stage. The client's work and its graphs take turns."""

    needs: Sequence[str]
    turns: list[Work | dict[Hashable, Work]] = field(default_factory=list)


@dataclass
class Recording:
    strands: dict[str, Strand] = field(default_factory=dict)
    loads: dict[Hashable, Work] = field(default_factory=dict)


class Recorder:
    def __init__(self) -> None:
        self.recording, self.at_once = Recording(), 1
        self._open: list[Work] = []  # the innermost is charged
        self._clock = time.perf_counter() - (time.time() - psutil.Process().create_time())
        self.begin(FIRST, ())

    def begin(self, name: str, needs: Sequence[str]) -> None:
        self._strand = self.recording.strands[name] = Strand(needs)
        self._client_turn()

    def charge(self) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self._open[-1].seconds += self._clock - before

    def request(self) -> None:
        self._open[-1].requests += 1
        self._open[-1].round_trips += 1 / self.at_once

    def graph(self, nodes: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Run them in their order, which has each after its needs."""
        results, tasks = dict[Hashable, Any](), {key: Work(needs=node.needs) for key, node in nodes.items()}
        for key, node in nodes.items():
            with self._within(tasks[key]):
                results[key] = node.work(*(results[need] for need in node.needs))
        self._strand.turns.append(tasks)
        self._client_turn()
        return results

    def use(self, key: Hashable) -> None:
        if key in self.recording.loads:
            self._open[-1].loads[key] = None

    def load(self, key: Hashable, load: Callable[[], Any]) -> Any:
        with self._within(self.recording.loads.setdefault(key, Work())):
            return load()

    def _client_turn(self) -> None:
        if self._open:
            self.charge()
        self._open[:1] = [Work()]
        self._strand.turns.append(self._open[0])

    @contextmanager
    def _within(self, work: Work) -> Iterator[None]:
        self.charge()
        self._open.append(work)
        yield
        self.charge()
        self._open.pop()


def _instrument(recorder: Recorder, stack: ExitStack) -> None:
    import folkrec.api.running  # noqa: F401  (so that every user of `each_at_once` is loaded)
    from folkrec.runtime.executor import Threads
    from folkrec.runtime.pipeline import Pipeline
    from folkrec.store import fence, objects
    from folkrec.store.bucket import REQUESTS_AT_ONCE
    from folkrec.store.cache import Cache

    def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        real = getattr(owner, name)
        stack.enter_context(mock.patch.object(owner, name, lambda *given, **named: wrapper(real, *given, **named)))

    def build(real: Any, pipeline: Any, unbuilt: Any, stage: Any, share: Any) -> Any:
        recorder.begin(stage.name, [FIRST, *(need.name for need in stage.needs)])
        return real(pipeline, unbuilt, stage, share)

    def update(real: Any, *given: Any, **named: Any) -> Any:
        found = real(*given, **named)
        recorder.begin(LAST, list(recorder.recording.strands))
        return found

    def cached(real: Any, cache: Any, key: Hashable, load: Callable[[], Any]) -> Any:
        found = real(cache, key, lambda: recorder.load(hash((cache.name, key)), load))
        recorder.use(hash((cache.name, key)))
        return found

    def peek(real: Any, cache: Any, key: Hashable) -> Any:
        if (found := real(cache, key)) is not None:
            recorder.use(hash((cache.name, key)))
        return found

    def request(real: Any, *given: Any) -> Any:
        recorder.request()
        return real(*given)

    def at_once(real: Any, work: Any, arguments: Sequence[Any], remote: bool) -> Any:
        usual, recorder.at_once = recorder.at_once, max(min(len(arguments), REQUESTS_AT_ONCE), recorder.at_once)
        found = real(work, arguments, remote=remote)
        recorder.at_once = usual
        return found

    around(Threads, "_results", lambda _, __, graph, *___: recorder.graph(graph.nodes))
    around(Pipeline, "_build", build)
    around(Pipeline, "update", update)
    around(Cache, "get", cached)
    around(Cache, "held", cached)
    around(Cache, "peek", peek)
    around(objects.Objects, "get", request)
    around(fence._DiskFence, "put", request)
    for module in [own for own in sys.modules.values() if "each_at_once" in vars(own) and own is not objects]:
        around(module, "each_at_once", at_once)


def main() -> None:
    import folkrec.cli

    file, *words = sys.argv[1:]
    sys.argv[1:] = [*words, "--workers", "1"]
    recorder = Recorder()
    with ExitStack() as stack:
        folkrec.cli.spare_the_collector()
        _instrument(recorder, stack)
        stack.callback(lambda: Path(file).write_bytes(pickle.dumps(recorder.recording)))
        stack.callback(recorder.charge)
        folkrec.cli.main()


if __name__ == "__main__":
    import recording  # under its own name, by which the pickle knows its classes

    recording.main()
