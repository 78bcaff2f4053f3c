"""Drops the ids that no row is left with. An id is in use if its entry in `uses` is above zero."""

import numpy as np

from folkrec.core import arrow
from folkrec.runtime.graph import Later, later
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked
from folkrec.store.pieces import Bulk
from folkrec.tensor.texts import JoinedTexts, Texts


def new_indices(uses: Bulk) -> np.ndarray:
    """Each id's index among those in use, or -1."""

    def number() -> np.ndarray:
        used = uses.read() > 0
        return np.where(used, np.cumsum(used, dtype=np.int32) - 1, -1)

    return uses.derived("new indices", number)


class Compacted(Chunked):
    """Indices of ids that are in use, as their `new_indices`."""

    def __init__(self, indices: Chunked, uses: Bulk) -> None:
        self.indices, self.uses, self.cache, self.is_remote = indices, uses, indices.cache, indices.is_remote
        self.key, self.shape, self.dtype = f"{indices.key} among {uses.key}", indices.shape, indices.dtype

    def _read(self, start: int, stop: int) -> np.ndarray:
        return new_indices(self.uses)[self.indices.read(start, stop)]


def ids_in_use(job: Job, axis: str, ids: Chunked, uses: Bulk) -> Chunked | Later[Chunked]:
    return later(JoinedTexts, job.start(f"{axis} ids", _used_ids, ids, uses, each=ids.spans())) if len(ids) else ids


def _used_ids(ids: Chunked, uses: Bulk, span: tuple[int, int]) -> Texts:
    return Texts.of(arrow.from_texts(ids.read(*span)[uses.read(*span) > 0]))
