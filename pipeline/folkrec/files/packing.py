"""Compressed files, and zip archives of one file."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.text import listing
from folkrec.files.clutter import is_clutter
from folkrec.files.inputs import InputFile

_MAGIC = {
    **{f"BZh{level}1AY".encode(): "bzip2" for level in range(1, 10)},
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    b"PK\x03\x04": "zip",
}
SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".zst": "zstd", ".zstd": "zstd", ".xz": "xz", ".zip": "zip"}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # of .xlsx, .xlsb and .ods
_OLD_WORKBOOK_MAGIC = b"\xd0\xcf\x11\xe0"
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def packing_of(file: InputFile) -> str | None:
    """One of the `SUFFIXES`' kinds, or "workbook"."""
    with file.raw() as raw:
        start = raw.read(8)
        if start.startswith(_OLD_WORKBOOK_MAGIC):
            return "workbook"
        packing = next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)
        if packing == "zip":
            with _damage_named(file):
                return "workbook" if _WORKBOOK_MEMBERS & set(zipfile.ZipFile(raw).namelist()) else "zip"
    return packing or SUFFIXES.get(PurePosixPath(file.name).suffix.lower())


@contextmanager
def unpacked(file: InputFile, packing: str | None) -> Iterator[Any]:
    with file.raw() as raw, _damage_named(file):
        match packing:
            case "gzip":
                yield gzip.GzipFile(fileobj=raw)
            case "bzip2":
                yield bz2.BZ2File(raw)
            case "xz":
                yield lzma.LZMAFile(raw)  # noqa: SIM115
            case "zstd":
                yield io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
            case "zip":
                yield _only_member(zipfile.ZipFile(raw), file)
            case _:
                yield raw


@contextmanager
def _damage_named(file: InputFile) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise file.damaged(error) from None


def _only_member(archive: zipfile.ZipFile, file: InputFile) -> IO[bytes]:
    def holds_data(member: str) -> bool:
        *folders, name = member.split("/")
        return bool(name) and not is_clutter(name) and not any(is_clutter(own, folder=True) for own in folders)

    members = list(filter(holds_data, archive.namelist()))
    if len(members) != 1:
        held = f"{len(members):,} files ({listing(members, 5)})" if members else "no data file"
        raise InputError(f"{file.name} is a zip archive of {held}. Unpack it, and name the files to read.")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise InputError(f"{file.name} cannot be unpacked here: {error}. Unpack it first.") from None
