"""Notes and progress bars, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from folkrec.core.text import format_seconds, printable

_LOG_SECONDS = 15.0


class Reporter:
    """Bars on a terminal; in a log, a line now and then for a long step."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.notes: list[str] = []
        self.compile_seconds = 0.0

    def say(self, line: str) -> None:
        if not self.quiet:
            print(printable(line), file=sys.stderr, flush=True)

    def note(self, line: str) -> None:
        """Say something that also belongs in the run's result."""
        if line not in self.notes:
            self.notes.append(line)
            self.say(line)

    @contextmanager
    def track(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Gives a function to call once for each finished task."""
        if self.quiet or total < 3 or not sys.stderr.isatty():
            yield self._logger(label, total)
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
        )
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
            bar = bars.add_task(label, total=total)
            yield lambda: bars.advance(bar)

    def _logger(self, label: str, total: int) -> Callable[[], None]:
        started = logged = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal done, logged
            done += 1
            if (now := time.monotonic()) - logged > _LOG_SECONDS:
                logged = now
                self.say(f"{label}: {done}/{total}, {format_seconds((now - started) / done * (total - done))} left")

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
