"""Keeps the allocators' slack small, so that the memory budget can be a promise."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's mallopt parameters


def _glibc(function: str, *arguments: int) -> None:
    with suppress(OSError, AttributeError, TypeError):  # another C library has no such habits
        getattr(ctypes.CDLL(None), function)(*arguments)


@contextmanager
def frugal(threads: int) -> Iterator[None]:
    """Let all threads and Arrow reuse each other's freed memory. With arenas of their own, the peak doubles."""
    _glibc("mallopt", _ARENA_MAX, max(threads // 2, 1))
    _glibc("mallopt", _MMAP_THRESHOLD, 32 << 20)  # Dask's nanny lowers these two, and every array then faults anew
    _glibc("mallopt", _TRIM_THRESHOLD, 64 << 20)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)


def give_back() -> None:
    """Return freed memory to the system."""
    _glibc("malloc_trim", 0)
