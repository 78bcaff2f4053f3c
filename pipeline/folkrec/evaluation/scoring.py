"""The stage that scores one set of lists against a split's held-out posts, block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import offsets
from folkrec.core.sizes import Sizes
from folkrec.evaluation import metrics
from folkrec.kernels.top import fill
from folkrec.methods.base import Method
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Chunked
from folkrec.store.scratch import Joined, Output, Piece
from folkrec.tensor.stored import Block, Tensor, block_bytes

# Lists as (rows, ranks), whether a row is a training user's rather than a test user's, and notes.
ListSource = Callable[[Job], tuple[Chunked, bool, list[str]]]


@dataclass(frozen=True)
class _Scorer:
    tensor: Tensor
    lists: Chunked
    by_training_user: bool
    lengths: Sequence[int]
    method: Method | None  # for the ranking score

    def __call__(self, block: Block) -> Output:
        tensor, store, sizes = self.tensor, self.tensor.store, self.tensor.sizes
        held, users = store.matrix("heldout/posts").slice(*block), store.array("heldout/user").slice(*block)
        present = np.flatnonzero(users >= 0)
        profiles, lengths = tensor.profiles(users[present]), np.zeros(len(users), np.int64)
        lengths[present] = profiles.seen.lengths()
        seen = Csr(offsets(lengths), *profiles.seen[1:])
        lists = np.full((len(users), min(max(self.lengths), self.lists.shape[1])), -1, np.int32)
        if self.by_training_user:
            lists[present] = self.lists.gather(users[present])[:, : lists.shape[1]]
        else:
            lists[:] = self.lists.slice(*block)
        fill(lists, tensor.by_popularity(), seen, max(sizes.items, int(lists.max()) + 1))

        item_users = tensor.transposes.item_users.covering(lists[lists < sizes.items])
        found = metrics.accuracy(lists, held, self.lengths) | metrics.variety(
            lists, item_users, sizes.users, self.lengths
        )
        if self.method is not None:
            scores, absent = self.method.scores(tensor, profiles), store.record("heldout").facts["new_items"]
            sums = [
                metrics.relative_positions(
                    next(scores) if user >= 0 else np.full(sizes.items, np.nan), seen.row(k)[0], held.row(k)[0], absent
                )
                for k, user in enumerate(users)
            ]
            found["ranking_score"] = np.array(sums), held.lengths()
        per_user = np.column_stack([column for ratio in found.values() for column in ratio])
        return Output({"per_user": per_user, "lists": lists}, {"measures": list(found)})


def stage(
    key: str,
    source: ListSource,
    heldout: Stage,
    lengths: Sequence[int],
    *,
    method: Method | None = None,
    seconds: Callable[[], float | None] = lambda: None,
    extra_bytes: float = 0,
) -> Stage:
    """The result is named by `key` and needs only the held-out posts, so it outlives the lists in a sweep."""

    def cost(sizes: Sizes) -> Cost:
        size, task_bytes = (80 * len(lengths) * sizes.users, block_bytes(sizes, 60) + 64 * sizes.items + 96 * MIB)
        return Cost(task_bytes + extra_bytes, 16 * sizes.items, 48 * (sizes.posts + sizes.items), size, size)

    def build(job: Job) -> Facts:
        lists, by_training_user, notes = source(job)
        tensor, count = Tensor(job.store), job.store.record("heldout").facts["users"]
        step = max(min(-(-count // 8), 4096, (1 << 19) // max(lengths)), 1)
        blocks = pairwise([*range(0, count, step), count])
        pieces = job.map("score", _Scorer(tensor, lists, by_training_user, lengths, method), blocks)
        overall = job.map("spread", partial(_spread, [piece.bare() for piece in pieces], tensor.sizes.items), lengths)
        job.publish({f"{job.stage.name}/per_user": Joined(pieces, "per_user")})
        spread = {name: value for piece in overall for name, value in piece.summary.items()}
        return {"measures": pieces[0]["measures"], "overall": spread, "method_seconds": seconds(), "notes": notes}

    adjustable = {"lengths": list(lengths), "ranking_score": method is not None}
    return Stage(f"results/{key}", build, cost, (heldout,), adjustable=adjustable)


def _spread(pieces: Sequence[Piece], n_items: int, n: int) -> Output:
    times = np.zeros(n_items, np.int64)
    for piece in pieces:
        listed = piece.read("lists")[:, :n]
        found = np.bincount(listed[listed >= 0], minlength=len(times))
        found[: len(times)] += times
        times = found
    return Output(summary=metrics.spread(times, n_items, sum(piece.length("lists") for piece in pieces), n))
