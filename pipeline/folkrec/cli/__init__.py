"""The command line: it parses, calls the function of the same name, and prints."""

import json
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, NoReturn

import folkrec
from folkrec.cli import display
from folkrec.cli.parser import build_parser
from folkrec.core.errors import FolkrecError
from folkrec.core.startup import spare_the_collector
from folkrec.core.text import printable

_LINES_AT_ONCE = 1024
_RESUMING = ("run", "plan", "evaluate")  # when they have an --out


def execute(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = vars(build_parser().parse_args(arguments))
    verb, as_json = options.pop("verb").replace("-", "_"), options.pop("json", False)
    try:
        if verb == "recommend":
            _print(_recommendations(options, as_json))
            return 0
        result = getattr(folkrec, verb)(**options)
        _print(json.dumps(result, indent=2).splitlines() if as_json else getattr(display, verb)(result))
    except FolkrecError as error:
        print("folkrec:", "\n".join(map(printable, error.shell_lines())), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        resumes = verb in ("upgrade", "publish", "update", "forget") or (verb in _RESUMING and "out" in options)
        print(
            f"folkrec: interrupted.{' The same command continues where this one stopped.' * resumes}", file=sys.stderr
        )
        return 130
    except BrokenPipeError:
        return 1
    return int(verb == "inspect" and "damaged" in result and (bool(result["damaged"]) or not result["complete"]))


def _recommendations(options: dict[str, Any], as_json: bool) -> Iterator[str]:
    """The one result that can be too large to hold."""
    from folkrec.query.recommending import in_batches

    return (display.json_rows if as_json else display.ranked_rows)(in_batches(**options))


def _print(lines: Iterable[str]) -> None:
    lines = iter(lines)
    while some := list(islice(lines, _LINES_AT_ONCE)):
        with _stdout() as out:
            out.write("\n".join([*map(printable, some), ""]))
            out.flush()


@contextmanager
def _stdout() -> Iterator[IO[str]]:
    try:
        yield sys.stdout
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):
            raise
        raise FolkrecError(f"Cannot write the result: {error.strerror}.") from None


def main() -> NoReturn:
    """The command's own process, where start-up and exit can be made quick at no one else's expense."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tasks use one each, so no pool need be started
    spare_the_collector()
    # A batch system's notice, or a closed terminal, stops us as Ctrl-C does. Under nohup the latter stays ignored.
    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(execute())
