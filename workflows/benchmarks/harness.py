"""What the benchmarks share: data sets, timing, and Markdown tables."""

import argparse
import json
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import folkrec
import psutil
from dask.system import CPU_COUNT

SHAPES: dict[str, dict[str, Any]] = {
    "paper": {"users": 10_000, "items": 290_000, "tags": 136_000, "assignments": 5_300_000},
    "many users": {"users": 200_000, "items": 5_000, "tags": 20_000, "assignments": 3_000_000, "seed": 1},
    "few users": {"users": 500, "items": 400_000, "tags": 50_000, "assignments": 3_000_000, "seed": 2},
    "flat": {"users": 20_000, "items": 100_000, "tags": 50_000, "assignments": 3_000_000, "skew": 0, "seed": 3},
    "a million users": {"users": 1_000_000, "items": 50_000, "tags": 20_000, "assignments": 16_000_000, "seed": 4},
    "tenth": {"users": 10_000, "items": 290_000, "tags": 140_000, "assignments": 5_000_000, "urls": True},
    "large": {"users": 100_000, "items": 2_900_000, "tags": 1_400_000, "assignments": 50_000_000, "urls": True},
}
SHAPES["paper with times"] = SHAPES["paper"] | {"times": True}


class Timed(NamedTuple):
    seconds: float
    answer: Any = None
    peak_bytes: int = 0


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int  # of the process and its children together
    output: str


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.work, self.runs, self.lastfm = options.work, options.runs, options.lastfm
        self.work.mkdir(parents=True, exist_ok=True)

    def data(self, name: str) -> Path:
        """Last.fm's tagging file, or a generated one that is kept for the next benchmark."""
        if name == "Last.fm":
            return self.lastfm / "user_taggedartists.dat"
        file = self.work / f"{name.replace(' ', '-')}.csv"
        if not file.exists():
            folkrec.generate(file, **SHAPES[name])
        return file

    def available(self, *names: str) -> list[str]:
        return [name for name in names if name != "Last.fm" or self.lastfm]

    def fresh(self, name: str = "store") -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name

    def race(self, *sides: Callable[[], Timed]) -> list[Timed]:
        """Each side's median. They take turns, so that a slow spell of the machine hits all alike."""
        rounds = [[side() for side in sides] for _ in range(self.runs)]
        return [
            runs[-1]._replace(seconds=statistics.median(run.seconds for run in runs))
            for runs in zip(*rounds, strict=True)
        ]


def parser(description: str | None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument("--lastfm", type=Path, help="the folder of HetRec 2011 Last.fm; its rows are skipped without")
    found.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "folkrec-bench"), help="for data")
    found.add_argument("--runs", type=int, default=3)
    return found


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> Timed:
    started = time.perf_counter()
    answer = work(*arguments, **options)
    return Timed(time.perf_counter() - started, answer)


def python(*arguments: Any, env: dict[str, str] | None = None) -> Finished:
    """Run a new interpreter to its end."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output, env=env)
        family = [process]
        for tick in range(sys.maxsize):
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)] if tick % 100 == 99 else family
                peak = max(peak, sum(member.memory_info().rss for member in family))
            if process.poll() is not None:
                break
            time.sleep(0.01)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Finished(time.perf_counter() - started, peak, output.read())


def command(*arguments: Any, env: dict[str, str] | None = None) -> Finished:
    return python("-m", "folkrec", *arguments, env=env)


def answer(*arguments: Any) -> tuple[Any, Finished]:
    """A command's JSON result."""
    finished = command(*arguments, "--json", "--quiet")
    return json.loads(finished.output), finished


def require(agreed: Any, what: str) -> None:
    if not agreed:
        raise SystemExit(f"The two sides disagree: {what}.")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Each row is printed as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{CPU_COUNT} cores ({platform.machine()}), {memory:.0f} GiB, Python {platform.python_version()}"
