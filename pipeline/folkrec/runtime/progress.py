"""Notes and progress bars, on stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from folkrec.core.text import format_seconds, printable

_LOG_SECONDS = 15.0


class Reporter:
    """Bars on a terminal; in a log, a line now and then for a long step."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.notes: list[str] = []
        self.compile_seconds = 0.0
        self._bars: Any = None  # which all the steps that are under way share
        self._lock = threading.Lock()

    def say(self, line: str) -> None:
        if not self.quiet:
            print(printable(line), file=sys.stderr, flush=True)

    def note(self, line: str) -> None:
        """Say something that also belongs in the run's result."""
        if line not in self.notes:
            self.notes.append(line)
            self.say(line)

    def keep_last(self, line: str) -> None:
        """Move a note to the end, for an order that does not depend on which stage finished first."""
        self.notes.remove(line)
        self.notes.append(line)

    @contextmanager
    def track(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Gives a function to call once for each finished task. A step shows from its first to its last."""
        if self.quiet or total < 3 or not sys.stderr.isatty():
            yield self._logger(label, total)
            return
        with self._lock:
            bars = self._bars = self._bars or _started_bars()
            bar, left = bars.add_task(label, total=total, visible=False), iter(range(total - 1, -1, -1))
        try:
            yield lambda: bars.update(bar, advance=1, visible=(more := next(left)) > 0, refresh=more == total - 1)
        finally:
            with self._lock:
                bars.remove_task(bar)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None

    def _logger(self, label: str, total: int) -> Callable[[], None]:
        first = logged = 0.0
        done = 0

        def advance() -> None:
            nonlocal done, first, logged
            done, now = done + 1, time.monotonic()
            if done == 1:
                first = logged = now
            elif now - logged > _LOG_SECONDS:
                logged = now
                self.say(f"{label}: {done}/{total}, {format_seconds((now - first) / (done - 1) * (total - done))} left")

        return advance

    @contextmanager
    def watching_compiler(self) -> Iterator[None]:
        """Say once that kernels are compiling, and add the time that it takes to `compile_seconds`."""
        from numba.core import event

        reporter = self

        class Listener(event.Listener):
            depth, started = 0, None  # compilations nest, and numba runs one at a time

            def on_start(self, _: object) -> None:
                if self.started is None:
                    reporter.say("Compiling kernels for this machine. Later runs reuse them.")
                self.started = self.started if self.depth else time.perf_counter()
                self.depth += 1

            def on_end(self, _: object) -> None:
                self.depth -= 1
                if not self.depth and self.started:
                    reporter.compile_seconds += time.perf_counter() - self.started

        with event.install_listener("numba:compile", Listener()):
            yield


def _started_bars() -> Any:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    bars = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bars.start()
    return bars
