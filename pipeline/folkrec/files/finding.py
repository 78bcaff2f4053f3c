"""The files that a path, folder or glob stands for. One walk serves a disk and S3, so both give the same."""

import glob
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from folkrec.core.arguments import PathLike
from folkrec.core.errors import FolkrecError, InputError
from folkrec.files.clutter import is_clutter, is_set_aside
from folkrec.files.inputs import InputFile, named_file
from folkrec.files.marks import PARQUET_MAGIC, kind_of
from folkrec.files.outputs import is_as_written
from folkrec.store.objects import Objects, each_at_once, is_remote, resolve, stamp_of

# A table of each format keeps its removed rows in files beside the others. It is known by a folder, and a file in it.
_TABLE_FORMATS = {
    "_delta_log": ("Delta Lake", "*", "deltalake"),
    ".hoodie": ("Hudi", "*", "hudi"),
    "metadata": ("Iceberg", "*.metadata.json*", "pyiceberg"),
}


class Finder:
    """Each file that it comes across is found, or is named in `skipped`, or raises `InputError`."""

    def __init__(self) -> None:
        self.skipped: list[str] = []
        self._listings: dict[str, dict[str, bool]] = {}

    def files(self, given: PathLike) -> list[InputFile]:
        pattern = os.fspath(given)
        path = resolve(pattern) if is_remote(pattern) else Path(pattern).expanduser().as_posix()
        if self._is_folder(path):
            found = self._data_among(self._below(path, ()))
        elif glob.has_magic(path) and stamp_of(resolve(path)) is None:
            found = self._data_among(self._matching(*_split_at_wildcard(path)))
        else:
            found = [named_file(pattern)]
        if not found:
            raise InputError(f"{pattern} matches no data file.")
        for folder in {posixpath.dirname(file.location) for file in found if file.location.endswith(".parquet")}:
            self._refuse_part_of_table(folder)
        return found

    def _children(self, folder: str) -> dict[str, bool]:
        location = resolve(folder or ".")
        if location not in self._listings:
            self._listings[location] = dict(sorted(Objects(location).children().items()))
        return self._listings[location]

    def _is_folder(self, path: str) -> bool:
        return bool(self._children(path)) if is_remote(path) else Path(path).is_dir()

    def _is_skipped(self, path: str, *, folder: bool) -> bool:
        skipped = is_clutter(posixpath.basename(path), folder=folder) or (
            folder and "zarr.json" in self._children(path)
        )
        if skipped:
            self.skipped.append(path)
        return skipped

    def _entries(self, folder: str, pattern: str = "*") -> Iterator[tuple[str, bool]]:
        """The path of each child that fits and is not skipped, and whether it is a folder."""
        children = self._children(folder)
        for mark in _TABLE_FORMATS.keys() & children.keys():
            self._refuse_table(folder, mark)
        for name, is_folder in children.items():
            path = posixpath.join(folder, name)
            if name == pattern or (fnmatchcase(name, pattern) and not self._is_skipped(path, folder=is_folder)):
                yield path, is_folder

    def _below(self, folder: str, above: tuple[str, ...]) -> Iterator[str]:
        if (location := resolve(folder or ".")) in above:  # a link to a folder that holds it
            return
        for path, is_folder in self._entries(folder):
            if is_set_aside(posixpath.basename(path)) and (is_folder or not _is_output(named_file(path))):
                raise InputError(
                    f"{path} is named like a backup, or like something that is not meant to be read. "
                    "Move it away or rename it, or give the inputs by a glob."
                )
            yield from self._below(path, (*above, location)) if is_folder else [path]

    def _matching(self, folder: str, patterns: Sequence[str], above: tuple[str, ...] = ()) -> Iterator[str]:
        """Each pattern is one level's, but ``**`` is that of any number. A folder that matches stands for its files."""
        if not patterns:
            yield from self._below(folder, ())
            return
        pattern, *deeper = patterns
        if pattern != "**":
            for path, is_folder in self._entries(folder, pattern):
                yield from self._matching(path, deeper) if is_folder else [] if deeper else [path]
        elif (location := resolve(folder or ".")) not in above:
            yield from self._matching(folder, deeper)
            for name, is_folder in self._children(folder).items():
                if is_folder and not self._is_skipped(path := posixpath.join(folder, name), folder=True):
                    yield from self._matching(path, patterns, (*above, location))

    def _data_among(self, paths: Iterator[str]) -> list[InputFile]:
        def looked_at(path: str) -> tuple[InputFile, bool]:
            return (file := named_file(path)), _is_output(file)

        found, names = [], sorted(set(paths))
        for file, is_output in each_at_once(looked_at, names, remote=any(map(is_remote, names))):
            if is_output:
                self.skipped.append(file.name)
            else:
                found.append(file)
        return found

    def _refuse_part_of_table(self, folder: str) -> None:
        """A shell's glob, too, may reach into a table."""
        for mark in _TABLE_FORMATS.keys() & self._listings.get(folder, _TABLE_FORMATS).keys():
            self._refuse_table(folder, mark)
        if (parent := posixpath.dirname(folder)) not in (folder, "s3:"):
            self._refuse_part_of_table(parent)

    def _refuse_table(self, folder: str, mark: str) -> None:
        table_format, pattern, library = _TABLE_FORMATS[mark]
        names: dict[str, bool] = {}
        with suppress(FolkrecError):  # we may not be allowed to look there
            names = self._children(posixpath.join(folder, mark))
        if any(fnmatchcase(name, pattern) for name in names):
            raise InputError(
                f"{folder or '.'} is a table of the {table_format} format, whose files also hold the rows that were "
                f"deleted. Read it with {library} and pass the rows to folkrec.run, or export it as plain Parquet."
            )


def _split_at_wildcard(path: str) -> tuple[str, list[str]]:
    """The last folder that is plainly named, and the patterns below it."""
    folder, patterns = path, list[str]()
    while glob.has_magic(folder):
        folder, pattern = posixpath.split(folder)
        patterns.insert(0, pattern)
    return folder, patterns


def _is_output(file: InputFile) -> bool:
    """Parquet keeps our mark when a user makes other data of it, so there only the receipt can tell."""
    kind = kind_of(file)
    if kind in (None, "generated"):
        return False
    with file.raw() as raw:
        is_parquet = raw.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
    if is_parquet and not is_as_written(file):
        raise InputError(
            f"{file.name} began as a folkrec {kind} file, and may have been edited since. "
            "Move it away or, to have it read, give the inputs one by one."
        )
    return True
