"""The command line: it parses, calls the function of the same name, and prints."""

import atexit
import gc
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import folkrec
from folkrec.cli.parser import build_parser
from folkrec.core.errors import FolkrecError
from folkrec.core.text import printable


def execute(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = vars(build_parser().parse_args(arguments))
    verb, as_json = options.pop("verb").replace("-", "_"), options.pop("json", False)
    try:
        result = getattr(folkrec, verb)(**options)
        if as_json:
            print(json.dumps(result, indent=2))
        else:
            from folkrec.cli import display

            for line in getattr(display, verb)(result):
                print(printable(line))
        sys.stdout.flush()
    except FolkrecError as error:
        print(f"folkrec: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("folkrec: interrupted. The same command continues where this one stopped.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return int(verb == "inspect" and "damaged" in result and (bool(result["damaged"]) or not result["complete"]))


def main() -> NoReturn:
    """The command's own process, where start-up and exit can be made quick at no one else's expense."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tasks use one each, so no pool need be started
    gc.set_threshold(200_000)  # the imports make that many objects, and no garbage
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a batch system's notice stops us as Ctrl-C does
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(execute())
