"""Records a run on one core, and replays its tasks on more: on threads, on a cluster, and on a cluster with S3.

The replay keeps every edge, the client's own work, and what a task and a graph cost the scheduler here. It knows
nothing of Python's global lock, nor of the bandwidth of memory, disks and networks.
"""

import heapq
import pickle
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from folkrec.runtime.budget import Cost
from folkrec.runtime.compute import executing
from folkrec.runtime.graph import Step
from folkrec.runtime.progress import Reporter
from harness import Bench, answer, command, machine, parser, python, table, timed
from recording import Recording, Work

CORES = (1, 2, 16, 64)
S3_SECONDS = 0.025  # for a request
_PROBE_TASKS = 64


class Platform(NamedTuple):
    name: str
    task_seconds: float  # of the scheduler, which handles one task at a time
    graph_seconds: float
    shares_cache: bool
    request_seconds: float = 0.0


class Node(NamedTuple):
    work: Work
    needs: list[Hashable]
    is_client: bool


def measured(name: str, cluster: str | None) -> Platform:
    """By graphs of tasks that do nothing, each of which is a node of its own."""
    with executing(cluster) as executor:
        share, quiet = executor.share("probe", Cost()), Reporter(quiet=True)

        def seconds(tasks: int) -> float:
            graphs = ([Step(f"probe {k}", [int], 1) for k in range(tasks)] for _ in range(15))
            return statistics.median(timed(executor.finish, steps, share, quiet).seconds for steps in graphs)

        one, many = seconds(1), seconds(_PROBE_TASKS)
    return Platform(name, (many - one) / (_PROBE_TASKS - 1), one, shares_cache=cluster is None)


def as_one_graph(recording: Recording, platform: Platform) -> dict[Hashable, Node]:
    nodes: dict[Hashable, Node] = {}
    ends: dict[str, list[Hashable]] = {}
    for name, strand in recording.strands.items():
        before = [key for need in strand.needs for key in ends[need]]
        for number, turn in enumerate(strand.turns):
            if isinstance(turn, Work):
                nodes[name, number] = Node(turn, before, is_client=True)
                before = [(name, number)]
            else:
                nodes[name, number] = Node(Work(platform.graph_seconds), before, is_client=True)
                nodes |= {key: Node(work, [(name, number), *work.needs], False) for key, work in turn.items()}
                before = list(turn)
        ends[name] = before
    return nodes


@dataclass
class Replay:
    """Each node goes, in the order in which they become ready, to the core that is free first."""

    recording: Recording
    platform: Platform
    cores: int
    ends: dict[Hashable, float] = field(default_factory=dict)
    _loaded: dict[Hashable, float] = field(default_factory=dict)  # when each load ends, in each process

    def seconds(self) -> float:
        nodes, followers, order = as_one_graph(self.recording, self.platform), defaultdict(list), count()
        waiting = Counter({key: len(node.needs) for key, node in nodes.items()})
        for key, node in nodes.items():
            for need in node.needs:
                followers[need].append(key)
        ready = [(0.0, next(order), key) for key in nodes if not waiting[key]]
        free, client, scheduler = [(0.0, core) for core in range(self.cores)], 0.0, 0.0
        while ready:
            now, _, key = heapq.heappop(ready)
            if nodes[key].is_client and self.cores > 1:
                begins = max(now, client)
                client = begins + nodes[key].work.seconds  # its threads wait for storage side by side
                self.ends[key] = self._end(nodes[key].work, begins, "client")
            else:
                scheduler = max(now, scheduler) + self.platform.task_seconds
                free_at, core = heapq.heappop(free)
                self.ends[key] = self._end(nodes[key].work, max(scheduler, free_at), core)
                heapq.heappush(free, (self.ends[key], core))
            for follower in followers[key]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, (max(map(self.ends.get, nodes[follower].needs)), next(order), follower))
        return max(self.ends.values())

    def _end(self, work: Work, now: float, process: Hashable) -> float:
        for load in work.loads:
            key = load if self.platform.shares_cache else (process, load)
            if key not in self._loaded:
                self._loaded[key] = now
                self._loaded[key] = self._end(self.recording.loads[load], now, process)
            now = max(now, self._loaded[key])
        return now + work.seconds + work.round_trips * self.platform.request_seconds


def profile(recording: Recording, platform: Platform, cores: int) -> Iterator[tuple[str, ...]]:
    """For each stage: its graphs, tasks and requests, its seconds on one core, and when it ends on many."""
    replay = Replay(recording, platform, cores)
    replay.seconds()
    for name, strand in recording.strands.items():
        graphs = [turn for turn in strand.turns if isinstance(turn, dict)]
        client, tasks = [own for own in strand.turns if isinstance(own, Work)], [t for g in graphs for t in g.values()]
        counts = len(graphs), len(tasks), sum(own.requests for own in (*client, *tasks))
        seconds = (sum(own.seconds for own in works) for works in (tasks, client))
        yield name, *map(str, counts), *(f"{own:.2f}" for own in (*seconds, replay.ends[name, len(strand.turns) - 1]))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", default="large")
    arguments.add_argument("--method", default="blend")
    arguments.add_argument("--check", action="store_true", help="also time real runs on one and two threads")
    options = arguments.parse_args()
    bench, file = Bench(options), options.work / "recording.pickle"

    def words() -> tuple[object, ...]:
        export = "--export", bench.work / "replay.csv", "--force"
        return "run", bench.data(options.data), "--out", bench.fresh(), "--method", options.method, *export, "--quiet"

    command("demo", "--quiet")  # compiles the kernels
    python(Path(__file__).with_name("recording.py"), file, *words())
    recording = pickle.loads(file.read_bytes())
    planned, _ = answer("plan", bench.data(options.data), "--out", bench.work / "store", "--method", options.method)
    threads, cluster = measured("threads", None), measured("a cluster", "local")
    platforms = threads, cluster, cluster._replace(name="a cluster on S3", request_seconds=S3_SECONDS)
    print(f"{machine()}; `plan` says that {planned['workers']} workers are worth asking for")
    rows = []
    for platform in platforms:
        seconds = [Replay(recording, platform, cores).seconds() for cores in CORES]
        costs = (f"{1000 * own:.1f} ms" for own in (platform.task_seconds, platform.graph_seconds))
        rows.append((platform.name, *costs, *(f"{own:.1f} s, {seconds[0] / own:.1f}×" for own in seconds)))
    if options.check:
        real = [command(*words(), "--workers", cores).seconds for cores in (1, 2)]
        rows.append(("threads, really", "", "", *(f"{own:.1f} s, {real[0] / own:.1f}×" for own in real), "", ""))
    table(("On", "A task", "A graph", *(f"{cores} cores" for cores in CORES)), rows)
    header = "Stage", "Graphs", "Tasks", "Requests", "Seconds in tasks", "In the client", f"Ends on {CORES[-1]} threads"
    table(header, profile(recording, threads, CORES[-1]))
    bench.fresh()


if __name__ == "__main__":
    main()
