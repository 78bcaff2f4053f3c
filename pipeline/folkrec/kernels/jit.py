"""The one place that says how kernels are compiled and cached."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import llvmlite.binding
import numba
from numba.core.caching import FunctionCache

from folkrec.core.digests import digest, source_digest

F = TypeVar("F", bound=Callable[..., Any])

# numba notices a change to a kernel's own file only, and two kinds of CPU would race for one index of compiled
# code. So all that kernels can call or take, and the CPU, name the cache's folder.
_SOURCES = source_digest("kernels/*.py", "core/csr.py", "core/ranking.py")
_CPU = f"{llvmlite.binding.get_host_cpu_name()} {llvmlite.binding.get_host_cpu_features().flatten()}"
_ROOT = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
_CACHE = os.path.expanduser(f"{_ROOT}/folkrec/{_SOURCES}-{digest(_CPU.encode())}")  # noqa: PTH111
_compile: Any = numba.njit
# Dask owns the threads. Under fastmath no kernel may meet a NaN or an infinity.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _OptionalCache(FunctionCache):
    """With numba's own, a full disk or a cut file fails the call. It has no public way to say otherwise."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def kernel(function: F) -> F:
    """Compile at the first call, and keep the code on disk if it can be kept."""
    compiled = _compile(function, **_OPTIONS)
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, _CACHE
    with suppress(RuntimeError):  # no folder can be written
        compiled._cache = _OptionalCache(function)
    config.CACHE_DIR = usual
    return compiled


def helper(function: F) -> F:
    """A function that only kernels call, and that allocates nothing. It is compiled and cached as part of them.

    Without numba's runtime it does not count references to its arrays, which is atomic and would dwarf its work.
    """
    return _compile(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
