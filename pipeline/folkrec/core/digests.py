"""Digests that tell content apart. They guard against accidents, not against forgers."""

import hashlib
from functools import cache
from pathlib import Path
from typing import IO

import xxhash


@cache
def source_digest(*patterns: str) -> str:
    """Of those of folkrec's own source files that match. Two commits can share a version number, but not this."""
    package = Path(__file__).parent.parent
    files = sorted(file for pattern in patterns for file in package.glob(pattern))
    return digest(b"".join(file.read_bytes() for file in files))


def digest(content: bytes | memoryview) -> str:
    """XXH3 in 16 hexadecimal digits. It is several times faster than the disk cache that the content comes from."""
    return xxhash.xxh3_64_hexdigest(content)


def stream_digest(stream: IO[bytes]) -> str:
    return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()  # type: ignore[call-overload]
