"""The log: every row of the input with its own time, before any filter. Splits by time and updates start from it."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from folkrec.core.indexing import offsets
from folkrec.core.sizes import AXES
from folkrec.core.times import NO_TIME
from folkrec.runtime.stage import Facts, Job
from folkrec.store.chunked import Chunked
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.tensor import clock
from folkrec.tensor.assembling import Contents
from folkrec.tensor.compacting import ids_in_use, new_indices
from folkrec.tensor.drafts import Draft, Source
from folkrec.tensor.ids import Ids
from folkrec.tensor.posts import post_times
from folkrec.tensor.rows import MISSING, NOBODY, BulkRows, Rows, joined_columns
from folkrec.tensor.stored import Block


class _Logged(NamedTuple):
    rows: BulkRows
    timed_posts: int


def log_arrays(job: Job, draft: Draft) -> tuple[Contents, Facts]:
    """What the tensor's stage stores for a `Log`, and the facts that go with it. An id without a row is left out."""
    in_use = job.start_one("ids of the log", _used_ids, draft)
    parts, used = job.wait(job.start("log", _logged, in_use, each=draft.sources)), job.wait(in_use)
    arrays: Contents = {f"log/{name}": own for name, own in joined_columns([part.rows for part in parts]).items()}
    arrays |= {f"log/ids/{axis}": ids_in_use(job.part("log"), axis, draft.ids[axis], used[axis]) for axis in AXES}
    borders = offsets([len(part.rows.user) for part in parts]).tolist()
    return arrays, {"borders": borders, "posts": sum(part.timed_posts for part in parts)}


def _used_ids(draft: Draft) -> dict[str, Bulk]:
    used = {axis: np.zeros(len(draft.ids[axis]), bool) for axis in AXES}
    for source in draft.sources:
        for axis, indices in zip(AXES, source().axes, strict=True):
            used[axis][indices[indices >= 0]] = True
    return {axis: Bulk(mask) for axis, mask in used.items()}


def _logged(used: Mapping[str, Bulk], source: Source) -> _Logged:
    rows = source().renumbered(*(new_indices(used[axis]) for axis in AXES))
    timed = post_times(rows, rows.post_starts()) != NO_TIME if "time" in rows.extras else []
    return _Logged(rows.bulk(), int(np.count_nonzero(timed)))


class Log(Ids):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot, "log/")
        self.record = snapshot.record("tensor")
        self.extras = [name for name in MISSING if snapshot.holds(f"log/{name}")]

    def blocks(self) -> list[Block]:
        """Ranges of rows that hold whole users."""
        users, borders = self.snapshot.array("log/user"), self.record.facts["log"]["borders"]
        user_at = partial(_value_at, users)
        cuts = {
            border if user_at(border) == NOBODY else bisect_left(range(border), user_at(border), key=user_at)
            for border in borders
            if border < len(users)
        }
        return list(pairwise(sorted({*cuts, len(users)})))

    def rows(self, block: Block) -> Rows:
        user, item, tag = (self.snapshot.array(f"log/{axis}").read(*block) for axis in AXES)
        return Rows(user, item, tag, {name: self.snapshot.array(f"log/{name}").read(*block) for name in self.extras})

    def clock_sample(self, block: Block) -> np.ndarray:
        rows = self.rows(block)
        return clock.sampled(post_times(rows, rows.post_starts()), max(self.record.facts["log"]["posts"], 1))


def _value_at(array: Chunked, row: int) -> int:
    return int(array.slice(row, row + 1)[0])
