"""How a stage declares the arrays that it stores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from folkrec.store import chunked
from folkrec.store.chunked import Chunked
from folkrec.store.manifest import Layout


class Spec(NamedTuple):
    dimensions: str
    dtype: str
    meaning: str
    columns: tuple[str, ...] = ()  # names for the entries of the last dimension
    looked_up: bool = False  # it is read a row at a time, so it comes in smaller chunks

    def layout(self, shape: Sequence[int], chunks: Sequence[int]) -> Layout:
        return Layout(tuple(shape), tuple(chunks), self.dtype, tuple(self.dimensions.split()), self.columns)

    def chunks_for(self, content: Chunked) -> tuple[int, ...]:
        """Whole rows."""
        rows = content.chunk_rows(chunked.CHUNK_BYTES // (8 if self.looked_up else 1))
        return tuple(max(length, 1) for length in (min(rows, len(content)), *content.shape[1:]))


Specs = Mapping[str, Spec]  # by path


def matrix_specs(path: str, row: str, column: str, value: str) -> dict[str, Spec]:
    """The three arrays of a sparse matrix."""
    return {
        f"{path}/indptr": Spec(f"{row}_border", "int64", f"where each {row}'s entries start"),
        f"{path}/indices": Spec("entry", "int32", f"the {column} of each entry"),
        f"{path}/values": Spec("entry", "float32", value),
    }
