"""The log: every row of the input with its own time, before any filter. A split by time is cut from it."""

from bisect import bisect_left
from functools import partial
from itertools import pairwise

import numpy as np

from folkrec.core.indexing import offsets
from folkrec.core.sizes import AXES
from folkrec.core.times import NO_TIME
from folkrec.runtime.stage import Facts, Job
from folkrec.store.chunked import Chunked
from folkrec.store.snapshot import Snapshot
from folkrec.tensor import clock
from folkrec.tensor.counting import Draft, Source
from folkrec.tensor.ids import Ids
from folkrec.tensor.posts import post_times
from folkrec.tensor.rows import MISSING, BulkRows, Rows, joined_columns
from folkrec.tensor.stored import Block


def log_arrays(job: Job, draft: Draft) -> tuple[dict[str, Chunked], Facts]:
    """What the tensor's stage stores for a `Log`, and the facts that go with it."""
    parts, posts = zip(*job.map("log", _logged, draft.sources), strict=True)
    arrays = {f"log/{name}": column for name, column in joined_columns(parts).items()}
    arrays |= {f"log/ids/{axis}": ids for axis, ids in draft.ids.items()}
    return arrays, {"borders": offsets([len(part.user) for part in parts]).tolist(), "posts": sum(posts)}


def _logged(source: Source) -> tuple[BulkRows, int]:
    rows = source()
    return rows.bulk(), int(np.count_nonzero(post_times(rows, rows.post_starts()) != NO_TIME))


class Log(Ids):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot, "log/")
        self.record = snapshot.record("tensor")
        self.extras = [name for name in MISSING if snapshot.holds(f"log/{name}")]

    def blocks(self) -> list[Block]:
        """Ranges of rows that hold whole users."""
        users, borders = self.snapshot.array("log/user"), self.record.facts["log"]["borders"]
        user_at = partial(_value_at, users)
        cuts = {bisect_left(range(border), user_at(border), key=user_at) for border in borders if border < len(users)}
        return list(pairwise(sorted({*cuts, len(users)})))

    def rows(self, block: Block) -> Rows:
        user, item, tag = (self.snapshot.array(f"log/{axis}").read(*block) for axis in AXES)
        return Rows(user, item, tag, {name: self.snapshot.array(f"log/{name}").read(*block) for name in self.extras})

    def clock_sample(self, block: Block) -> np.ndarray:
        rows = self.rows(block)
        return clock.sampled(post_times(rows, rows.post_starts()), max(self.record.facts["log"]["posts"], 1))


def _value_at(array: Chunked, row: int) -> int:
    return int(array.slice(row, row + 1)[0])
