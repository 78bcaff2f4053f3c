"""Knows a file by its edges: as an input that has moved, or as a kind of folkrec output."""

import hashlib
import re

from folkrec.files.inputs import InputFile

PARQUET_MAGIC = b"PAR1"
# How each kind of output starts or, in Parquet's footer, how it is marked.
_SIGNATURES = {
    "export": rb"\A(\xef\xbb\xbf)?\W*user\W+rank\W+item\W+score\W+source\W+method"
    rb'|\A\{"user": ?".*?", ?"rank": ?\d+, ?"item": ?".*"source"',
    "bad rows": rb'\A\{"file": ".*", "line": \d+, "cause": ',
    "per-user results": rb'\A\W*method\W+repeat\W+user\W|\A\{"method": ?".*?", ?"repeat": ?\d+, ?"user"',
    "report": rb'\A<!DOCTYPE html>\s*<html lang="en" data-generator="folkrec"',
    "config": rb"\A# Chosen by folkrec",
    "plot": rb"(?s)\A(<\?xml|\x89PNG).*folkrec",
}
_PARQUET_MARK = re.compile(rb"folkrec output: ([a-z -]+);")


def parquet_mark(kind: str) -> dict[str, str]:
    return {"written by": f"folkrec output: {kind};"}


def kind_of(file: InputFile) -> str | None:
    """Which kind of folkrec output it looks like, if any."""
    start, end = file.edges
    if start.startswith(PARQUET_MAGIC):
        mark = _PARQUET_MARK.search(end)
        return mark[1].decode() if mark else None
    return next((kind for kind, signature in _SIGNATURES.items() if re.search(signature, start)), None)


def mark_of(file: InputFile) -> str:
    """A cheap mark of its content, by which a store knows its inputs wherever they have moved."""
    return f"{file.size} {hashlib.sha256(b''.join(file.edges)).hexdigest()[:16]}"
