"""Matrices whose columns are read by name."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Columns(NamedTuple):
    names: tuple[str, ...]
    values: np.ndarray  # the last axis has one entry for each name

    def column(self, name: str) -> np.ndarray:
        return self.values[..., self.names.index(name)]

    def take(self, rows: np.ndarray) -> "Columns":
        return Columns(self.names, self.values.take(rows, axis=0))


def side_by_side(names: Sequence[str], columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """The named columns as one float32 matrix."""
    return np.column_stack([columns[name] for name in names]).astype(np.float32)
