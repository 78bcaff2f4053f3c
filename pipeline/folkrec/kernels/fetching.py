"""Loops that jump from row to row mostly wait for memory. These ask for the rows that come next in good time."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from folkrec.core.csr import Csr
from folkrec.kernels.jit import helper

_SPARSE_ROWS_AHEAD, _DENSE_ROWS_AHEAD = 3, 12
_LINE_ENTRIES = 16  # of four bytes, in one line of the cache
_FETCHED_ENTRIES = 48  # of a sparse row's start. The processor itself sees the rest coming.


def _prefetch_typed(_: Any, array: Any, index: Any) -> Any:
    """``_prefetch(array, flat index)`` does not wait, and an index out of range is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        for_reading, to_keep, as_data = map(cgutils.int32_t, (0, 3, 1))
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, for_reading, to_keep, as_data])

    return numba.void(array, numba.int64), emit


_prefetch: Any = intrinsic(_prefetch_typed)


@helper
def fetch_ahead(matrix: Csr, rows: np.ndarray, place: int) -> None:
    """For a loop that is at `rows[place]`."""
    if place + 2 * _SPARSE_ROWS_AHEAD < len(rows):
        _prefetch(matrix.indptr, rows[place + 2 * _SPARSE_ROWS_AHEAD])
        first = matrix.indptr[max(rows[place + _SPARSE_ROWS_AHEAD], 0)]
        for k in range(first, first + _FETCHED_ENTRIES, _LINE_ENTRIES):
            _prefetch(matrix.indices, k)
            _prefetch(matrix.values, k)


@helper
def fetch_row_ahead(dense: np.ndarray, rows: np.ndarray, place: int) -> None:
    """The same for a dense matrix."""
    ahead = np.uint64(min(place + _DENSE_ROWS_AHEAD, len(rows) - 1))
    first, done = rows[ahead] * dense.shape[1], 0
    while done < dense.shape[1]:
        _prefetch(dense, first + done)
        done += _LINE_ENTRIES
