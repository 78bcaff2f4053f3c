"""Sets a process up for running tasks, and puts it back afterwards.

BLAS gets one thread: Dask owns the cores, and a sum that is split among threads would make results depend on them.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import pyarrow as pa
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_OPENMP = ("openblas", "openmp")
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's mallopt parameters


class _ProcessWide:
    """Settings that are made by the first run or task to come, and undone by the last to leave."""

    def __init__(self) -> None:
        self._lock, self._borrowers, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._borrowers:
                for library in _blas(by_thread=False):
                    self._undo.callback(_set_threads, library, library.num_threads)
                    _set_threads(library, 1)
                # Arrow then reuses what NumPy has freed. With a pool of its own, the peak doubles.
                self._undo.callback(pa.set_memory_pool, pa.default_memory_pool())
                pa.set_memory_pool(pa.system_memory_pool())
            self._borrowers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._borrowers -= 1
            if not self._borrowers:
                self._undo.close()


_process_wide = _ProcessWide()


@contextmanager
def borrowed() -> Iterator[None]:
    """The process, and the calling thread."""
    with _process_wide, ExitStack() as undo:
        for library in _blas(by_thread=True):
            undo.callback(library.set_num_threads, library.num_threads)
            library.set_num_threads(1)
        yield


@cache
def _blas(*, by_thread: bool) -> list[LibController]:
    """The libraries that keep a limit for each thread, or those that keep one for all."""
    import scipy.linalg  # noqa: F401  (the kernels' BLAS must be loaded before it can be limited)

    def is_by_thread(library: LibController) -> bool:
        return (
            library.internal_api == "mkl" or (library.internal_api, getattr(library, "threading_layer", "")) == _OPENMP
        )

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if is_by_thread(library) == by_thread]


def _set_threads(library: LibController, count: int) -> None:
    """threadpoolctl silently ignores all threads but the first that set a limit, unless it is told to forget that."""
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


def share_arenas(threads: int) -> None:
    """Let threads reuse each other's freed memory, so that the budget can be a promise. glibc cannot undo this."""
    _glibc("mallopt", _ARENA_MAX, max(threads // 2, 1))
    _glibc("mallopt", _MMAP_THRESHOLD, 32 << 20)  # Dask's nanny lowers these two, and every array then faults anew
    _glibc("mallopt", _TRIM_THRESHOLD, 64 << 20)


def give_back() -> None:
    """Return freed memory to the system."""
    _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> None:
    with suppress(OSError, AttributeError, TypeError):  # another C library has no such habits
        getattr(ctypes.CDLL(None), function)(*arguments)
