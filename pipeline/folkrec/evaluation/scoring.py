"""The stage that scores one set of lists against a split's held-out posts, block by block, whatever the task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from folkrec.core.indexing import spans
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB
from folkrec.evaluation import metrics
from folkrec.evaluation.metrics import NEW_USERS, TRAINING_POSTS, Ratio
from folkrec.evaluation.splits import Split
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Block, Tensor, block_bytes

SHOWN = 5  # of each of an example's lists
_EXAMPLE_QUANTILES = (0.25, 0.5, 0.75)  # of users' training posts
_MEASURES = 2  # raise it when they change, so that stored results are scored again
Example = dict[str, Any]


class Scored(NamedTuple):
    measures: list[str]
    per_user: Bulk  # a sum and a count for each of those
    lists: Bulk | None  # as they were scored, of the users who count for the metrics of all lists
    examples: list[Example]


@dataclass(frozen=True)
class Scheme:
    """How one split is scored."""

    split: Split
    lengths: Sequence[int]
    n: int  # the length at which results are broken down

    def scored(
        self, found: Mapping[str, Ratio], posts: np.ndarray, lists: np.ndarray | None, examples: list[Example]
    ) -> Scored:
        """`posts` counts each user's training posts."""
        first_counts = next(iter(found.values()))[1]
        found = {**found, TRAINING_POSTS: (posts * first_counts, first_counts)}
        if (
            self.split.by_time
        ):  # a user's sums and counts then stand under one of two names, and are zero under the other
            by_group = (("", posts > 0), (NEW_USERS, posts == 0))
            found = {mark + name: (sums * own, n * own) for mark, own in by_group for name, (sums, n) in found.items()}
            lists = None if lists is None else lists[posts > 0]
        per_user = np.column_stack([column for ratio in found.values() for column in ratio]).astype(float)
        return Scored(list(found), Bulk(per_user), None if lists is None else Bulk(lists), examples)

    def ids(self, training: Tensor, axis: str, indices: np.ndarray) -> list[str]:
        """The first few. An index may lie past the training side's, as those of held-out posts do."""
        count, source = training.sizes.along(axis), self.split.source
        shown = indices[(indices >= 0) & (indices < count + len(source.id_array(axis)))][:SHOWN]
        return [
            training.ids(axis, own)[0] if own < count else source.ids(axis, own - count)[0] for own in shown[:, None]
        ]


def example_rows(block: Block, posts: np.ndarray) -> list[int]:
    """A few of the first block's returning users, from the less active to the more."""
    rows = np.flatnonzero(posts > 0)
    if block[0] or not len(rows):
        return []
    rows = rows[np.argsort(posts[rows], kind="stable")]
    return list(dict.fromkeys(int(rows[int(share * len(rows))]) for share in _EXAMPLE_QUANTILES))


def training_posts(training: Tensor, users: np.ndarray) -> np.ndarray:
    return np.where(users >= 0, training.posts.lengths()[users], 0)


class Marking(NamedTuple):
    mark: Callable[[Block], Scored]  # given a range of test users
    notes: Sequence[str] = ()


def stage(
    key: str,
    scheme: Scheme,
    heldout: Stage,
    marking: Callable[[Job], Marking],
    extra_cost: Callable[[Sizes], Cost],
    *,
    ranking_score: bool = False,
    seconds: Callable[[], float | None] = lambda: None,
) -> Stage:
    """The result is named by `key` and needs only the held-out posts, so it outlives the lists in a sweep."""

    def cost(sizes: Sizes) -> Cost:
        size = {"each user's metrics": 16 * (1 + scheme.split.by_time) * (8 * len(scheme.lengths) + 12) * sizes.users}
        return extra_cost(sizes) + Cost(
            task={"a block": block_bytes(sizes, 60), "a score for each item": 64 * sizes.items, "metrics": 96 * MIB},
            resident={"items by popularity": 16 * sizes.items},
            reusable={"the listed items' users": 48 * (sizes.posts + sizes.items)},
            stored=size,
            scratch=size,
        )

    def build(job: Job) -> Facts:
        mark, notes = marking(job)
        tensor, count = Tensor.of(job.snapshot), job.snapshot.record("heldout").facts["users"]
        step = max(min(-(-count // 8), 4096, (1 << 19) // max(scheme.lengths)), 1)
        blocks = job.map("score", mark, spans(count, step))
        lists = [block.lists for block in blocks if block.lists is not None]
        overall = job.map("spread", partial(_spread, lists, tensor.sizes.items), scheme.lengths if lists else ())
        job.publish({path: Joined(block.per_user for block in blocks)})
        return {
            "measures": blocks[0].measures,
            "overall": {name: value for found in overall for name, value in found.items()},
            "examples": blocks[0].examples,
            "method_seconds": seconds(),
            "notes": notes,
        }

    path = f"results/{key}/per_user"
    arrays = {path: Spec("test_user measure", "float64", "each test user's metrics; the record names them")}
    adjustable = {"lengths": list(scheme.lengths), "n": scheme.n, "ranking_score": ranking_score, "measures": _MEASURES}
    return Stage(f"results/{key}", build, cost, (heldout,), arrays=arrays, adjustable=adjustable)


def _spread(blocks: Sequence[Bulk], n_items: int, n: int) -> dict[str, float | None]:
    times = np.zeros(n_items, np.int64)
    for lists in blocks:
        listed = lists.read()[:, :n]
        found = np.bincount(listed[listed >= 0], minlength=len(times))
        found[: len(times)] += times
        times = found
    return metrics.spread(times, n_items, sum(map(len, blocks)), n)
