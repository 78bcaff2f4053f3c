"""What a site adds to an input: the rows of an earlier store, the journal, and the users who are never to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from folkrec.core import arrow
from folkrec.core.forgetting import Forgotten
from folkrec.core.sizes import AXES
from folkrec.files import spellings
from folkrec.runtime.stage import Job
from folkrec.store.cache import Cache
from folkrec.store.chunked import Chunked
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.drafts import Source
from folkrec.tensor.log import Log
from folkrec.tensor.numbering import IdRun, IdRuns
from folkrec.tensor.rows import MISSING, Rows
from folkrec.tensor.stored import Block, Tensor
from folkrec.tensor.texts import sampled_run


class Kind(StrEnum):
    """Where rows come from."""

    TAGS = "tags"
    ITEM_TAGS = "item tags"  # the catalogue
    POSTS = "posts"
    SEEN = "seen"
    REMOVE = "remove"  # pairs to take out of the earlier store
    EARLIER = "earlier"
    JOURNAL = "journal"  # posts that were sent to the site
    UNPOSTED = "unposted"  # all pairs that were deleted there. The journal has only the posts that came after.
    LATELY_UNPOSTED = "lately unposted"  # those that were deleted since the earlier store was made


REMOVED_BY = {
    Kind.EARLIER: (Kind.REMOVE, Kind.LATELY_UNPOSTED),
    Kind.JOURNAL: (Kind.REMOVE,),
    **dict.fromkeys((Kind.TAGS, Kind.POSTS, Kind.SEEN), (Kind.UNPOSTED,)),
}
REMOVALS = (Kind.REMOVE, Kind.UNPOSTED, Kind.LATELY_UNPOSTED)
FROM_JOURNAL = (Kind.JOURNAL, Kind.UNPOSTED, Kind.LATELY_UNPOSTED)


class Earlier:
    """All the rows that a store was made of: in its log, or in its tensor if that has lost none of them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.tensor = Tensor.of(snapshot)
        self.log = Log(snapshot) if self.tensor.record.facts.get("log") else None
        self.identity = self.tensor.record.fingerprint
        self.extras = (
            self.log.extras if self.log else ["time"] * bool(self.tensor.sizes.timed_posts) + self.tensor.row_extras
        )

    def within(self, cache: Cache) -> "Earlier":
        """The same, read through a run's cache and so within its budget."""
        snapshot = self.tensor.snapshot
        return Earlier(Snapshot(snapshot.objects, snapshot.manifest, cache))

    def id_runs(self, job: Job) -> IdRuns:
        arrays = {axis: (self.log or self.tensor).id_array(axis) for axis in AXES}
        return {axis: job.map(f"earlier {axis}s", partial(_id_run, ids), ids.spans()) for axis, ids in arrays.items()}

    def spellings(self) -> dict[str, str | None]:
        """As far as the first and the last chunk of the sorted ids show them."""
        arrays = {axis: ids for axis in AXES if len(ids := self.tensor.id_array(axis))}
        ends = {axis: [*ids.chunk(0), *ids.chunk(ids.n_chunks - 1)] for axis, ids in arrays.items()}
        return {axis: spellings.of(arrow.from_texts(own)) for axis, own in ends.items()}

    def sources(self, extras: Sequence[str]) -> list[Source]:
        return [partial(self._rows, extras, block) for block in (self.log or self.tensor).blocks()]

    def _rows(self, extras: Sequence[str], block: Block) -> Rows:
        rows = self.log.rows(block) if self.log else self.tensor.all_rows(block)
        absent = {name: np.full(len(rows.user), MISSING[name]) for name in extras if name not in rows.extras}
        return rows._replace(extras={name: absent[name] if name in absent else rows.extras[name] for name in extras})


def _id_run(ids: Chunked, span: tuple[int, int]) -> IdRun:
    return sampled_run(arrow.from_texts(ids.read(*span)))


@dataclass(frozen=True)
class Changes:
    earlier: Earlier | None
    journal: Mapping[Kind, Any]  # a table of each of the kinds `FROM_JOURNAL` that has rows
    forgotten: Forgotten
