"""The failures that folkrec expects. Each message gives the cause and the remedy, with options marked for `wording`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from folkrec.core import wording

_ROW_CHARACTERS = 160  # that are shown


class FolkrecError(Exception):
    """A job that could not be done. As text it names Python's arguments."""

    exit_status = 1

    @property
    def message(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return "\n".join([wording.for_python(self.message), *self._details(wording.as_arguments)])

    def shell_lines(self) -> list[str]:
        return [wording.for_shell(self.message), *self._details(wording.as_flags)]

    def _details(self, spelt: Callable[[Mapping[str, Any]], str]) -> Iterator[str]:
        return iter(())


class InputError(FolkrecError):
    """Wrong usage, or input that cannot be read as it is."""

    exit_status = 2


class Reading(NamedTuple):
    """One way to understand a file, and the options that choose it."""

    options: dict[str, Any]
    meaning: str = ""


class Question(InputError):
    """A file that has several plausible `readings`, or none that is sure. The likeliest comes first."""

    def __init__(self, message: str, rows: Sequence[str], readings: Sequence[Reading]) -> None:
        super().__init__(message, rows, readings)
        self.rows, self.readings = rows, readings

    def _details(self, spelt: Callable[[Mapping[str, Any]], str]) -> Iterator[str]:
        yield from (f"  | {row[:_ROW_CHARACTERS]}" for row in self.rows)
        if self.readings:
            yield "Add the options of the right reading."
        for reading in self.readings:
            yield f"  For {reading.meaning}:"
            yield f"    {spelt(reading.options)}"


class DamagedStoreError(FolkrecError):
    """A part of a store is missing, or is not what was committed."""
