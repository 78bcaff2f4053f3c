"""The stage that scores one set of lists against a split's held-out posts, block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import offsets, spans
from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB
from folkrec.evaluation import metrics
from folkrec.evaluation.metrics import NEW_USERS
from folkrec.evaluation.sides import are_returning
from folkrec.kernels.top import EVERYTHING
from folkrec.methods import newcomers
from folkrec.methods.base import Method
from folkrec.methods.lists import filled
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Chunked
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Block, Tensor, block_bytes


class Listed(NamedTuple):
    items: Chunked  # as (rows, ranks)
    by_training_user: bool  # whether a row is a training user's rather than a test user's
    notes: Sequence[str] = ()


class _Scored(NamedTuple):
    measures: list[str]
    per_user: Bulk  # a sum and a count for each of those
    lists: Bulk  # as they were scored, of the users who count for the metrics of all lists


@dataclass(frozen=True)
class _Marker:
    tensor: Tensor
    lists: Chunked
    by_training_user: bool
    lengths: Sequence[int]
    method: Method | None  # for the ranking score
    apart: bool  # whether new users are kept apart

    def __call__(self, block: Block) -> _Scored:
        tensor, snapshot, sizes = self.tensor, self.tensor.snapshot, self.tensor.sizes
        held, users = snapshot.matrix("heldout/posts").slice(*block), snapshot.array("heldout/user").slice(*block)
        present = np.flatnonzero(users >= 0)
        profiles, lengths = tensor.profiles(users[present]), np.zeros(len(users), np.int64)
        lengths[present] = profiles.seen.lengths()
        seen = Csr(offsets(lengths), *profiles.seen[1:])
        lists = np.full((len(users), min(max(self.lengths), self.lists.shape[1])), -1, np.int32)
        if self.by_training_user:
            lists[present] = self.lists.gather(users[present])[:, : lists.shape[1]]
        else:
            lists[:] = self.lists.slice(*block)
        returning = are_returning(tensor, users)
        for rows, order in ((returning, tensor.by_popularity), (~returning, newcomers.order(tensor))):
            own = Ranking(lists[rows], np.empty(0))
            n_items = max(
                len(order), int(own.indices.max(initial=0)) + 1
            )  # another tool may list items that training lacks
            lists[rows] = filled(own, order, seen.select(np.flatnonzero(rows)), EVERYTHING, n_items).indices

        item_users = tensor.transposes.item_users.covering(lists[lists < sizes.items])
        found = metrics.accuracy(lists, held, self.lengths) | metrics.variety(
            lists, item_users, sizes.users, self.lengths
        )
        if self.method is not None:
            scores, absent = (
                self.method.scorer(snapshot).scores(profiles),
                snapshot.record("heldout").facts["new_items"],
            )
            sums = [
                metrics.relative_positions(
                    next(scores) if user >= 0 else np.full(sizes.items, np.nan), seen.row(k)[0], held.row(k)[0], absent
                )
                for k, user in enumerate(users)
            ]
            found["ranking_score"] = np.array(sums), held.lengths()
        if self.apart:  # a user's sums and counts then stand under one of two names, and are zero under the other
            by_group = (("", returning), (NEW_USERS, ~returning))
            found = {mark + name: (sums * own, n * own) for mark, own in by_group for name, (sums, n) in found.items()}
            lists = lists[returning]
        per_user = np.column_stack([column for ratio in found.values() for column in ratio])
        return _Scored(list(found), Bulk(per_user), Bulk(lists))


def stage(
    key: str,
    source: Callable[[Job], Listed],
    heldout: Stage,
    lengths: Sequence[int],
    *,
    apart: bool,
    method: Method | None = None,
    seconds: Callable[[], float | None] = lambda: None,
    reading: Cost | None = None,
) -> Stage:
    """The result is named by `key` and needs only the held-out posts, so it outlives the lists in a sweep."""

    def cost(sizes: Sizes) -> Cost:
        size = {"each user's metrics": 80 * (1 + apart) * len(lengths) * sizes.users}
        own = Cost(
            task={"a block": block_bytes(sizes, 60), "a score for each item": 64 * sizes.items, "metrics": 96 * MIB},
            resident={"items by popularity": 16 * sizes.items},
            reusable={"the listed items' users": 48 * (sizes.posts + sizes.items)},
            stored=size,
            scratch=size,
        )
        return own + (reading or Cost()) + Cost(resident=method.cost(sizes).resident if method else {})

    def build(job: Job) -> Facts:
        listed = source(job)
        tensor, count = Tensor.of(job.snapshot), job.snapshot.record("heldout").facts["users"]
        step = max(min(-(-count // 8), 4096, (1 << 19) // max(lengths)), 1)
        marker = _Marker(tensor, listed.items, listed.by_training_user, lengths, method, apart)
        blocks = job.map("score", marker, spans(count, step))
        overall = job.map("spread", partial(_spread, [block.lists for block in blocks], tensor.sizes.items), lengths)
        job.publish({path: Joined(block.per_user for block in blocks)})
        return {
            "measures": blocks[0].measures,
            "overall": {name: value for found in overall for name, value in found.items()},
            "method_seconds": seconds(),
            "notes": listed.notes,
        }

    path = f"results/{key}/per_user"
    arrays = {path: Spec("test_user measure", "float64", "each test user's metrics; the record names them")}
    adjustable = {"lengths": list(lengths), "ranking_score": method is not None}
    return Stage(f"results/{key}", build, cost, (heldout,), arrays=arrays, adjustable=adjustable)


def _spread(blocks: Sequence[Bulk], n_items: int, n: int) -> dict[str, float | None]:
    times = np.zeros(n_items, np.int64)
    for lists in blocks:
        listed = lists.read()[:, :n]
        found = np.bincount(listed[listed >= 0], minlength=len(times))
        found[: len(times)] += times
        times = found
    return metrics.spread(times, n_items, sum(map(len, blocks)), n)
