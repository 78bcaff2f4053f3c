"""Reads a stored decomposition, and computes any part of its reconstruction."""

from dataclasses import dataclass

import numpy as np

from folkrec.store.arrays import Array
from folkrec.store.snapshot import Snapshot


@dataclass(frozen=True)
class Factors:
    """The model that the stage `name` stored: hooi, hosvd or cp."""

    snapshot: Snapshot
    name: str

    @property
    def core(self) -> np.ndarray:
        return self.snapshot.array(f"{self.name}/core").whole()

    def factor(self, axis: str) -> Array:
        return self.snapshot.array(f"{self.name}/{axis}_factor")

    def slabs(self, user_rows: np.ndarray) -> np.ndarray:
        """G = core ×₁ (user row), as (users, item rank, tag rank)."""
        return np.tensordot(user_rows, self.core, 1)

    def mixed(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The paper's Ŷ₂, the core times the user and item factors, as (users, items, tag rank)."""
        return self.factor("item").gather(items) @ self.slabs(self.factor("user").gather(users))

    def stripe(self, mixed: np.ndarray, tags: np.ndarray) -> np.ndarray:
        """Ŷ for these tags, as (users, items, tags)."""
        cells = mixed.reshape(-1, mixed.shape[2]) @ self.factor("tag").gather(tags).T
        return cells.reshape(*mixed.shape[:2], len(tags))

    def cells(self, users: np.ndarray, items: np.ndarray, tags: np.ndarray) -> np.ndarray:
        return self.stripe(self.mixed(users, items), tags)
