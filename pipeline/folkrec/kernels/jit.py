"""The one place that says how kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

# numba notices a change to a kernel's own file only, so the files that all kernels share name the cache.
_SHARED = b"".join((Path(__file__).parent / name).read_bytes() for name in ("jit.py", "top.py"))
_ROOT = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
_CACHE = os.path.expanduser(f"{_ROOT}/folkrec/{hashlib.sha256(_SHARED).hexdigest()[:12]}")  # noqa: PTH111
_compile: Any = numba.njit
# Dask owns the threads. Under fastmath no kernel may meet a NaN or an infinity.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile at the first call, and keep the code on disk if any cache folder can be written."""
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, _CACHE
    try:
        return _compile(function, cache=True, **_OPTIONS)
    except RuntimeError:
        return _compile(function, **_OPTIONS)
    finally:
        config.CACHE_DIR = usual


def helper(function: F) -> F:
    """A function that only kernels call, and that allocates nothing. It is compiled and cached as part of them.

    Without numba's runtime it does not count references to its arrays, which is atomic and would dwarf its work.
    """
    return _compile(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
