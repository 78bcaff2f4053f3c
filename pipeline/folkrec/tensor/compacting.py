"""Drops the ids that no row is left with. An id is in use if its entry in `uses` is above zero."""

from functools import partial

import numpy as np

from folkrec.core import arrow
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


def ids_in_use(job: Job, axis: str, ids: Chunked, uses: Bulk) -> Chunked:
    if not len(ids):
        return ids
    return JoinedTexts(job.map(f"{axis} ids", partial(_used_ids, ids, uses), ids.spans()))


def _used_ids(ids: Chunked, uses: Bulk, span: tuple[int, int]) -> Texts:
    return Texts.of(arrow.from_texts(ids.read(*span)[uses.read(*span) > 0]))
