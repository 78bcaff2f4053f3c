"""The list for a user of whom nothing is known: the most posted items, or a trending list where that is surely better.

The choice is made on the users who were new in the latest windows, with all as it stood before each.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import falling_order
from folkrec.core.ranking import ndcg
from folkrec.core.sizes import Sizes
from folkrec.core.text import counted
from folkrec.kernels.top import own_entries
from folkrec.methods.popular import best_first
from folkrec.methods.timeline import Timeline, trends_of, window_cuts
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.pieces import Bulk
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Tensor, block_bytes

_ALL_TIME = 1e9  # the half-life that gives popularity
_HALF_LIVES = (_ALL_TIME, 0.001, 0.005, 0.02, 0.08, 0.3)
_WINDOWS, _LENGTH = 4, 10
_SURE_ERRORS = 1.5  # standard errors by which a trend must lead
_PATH = "newcomers/order"


def stage(tensor: Stage) -> Stage:
    arrays = {_PATH: Spec("rank", "int32", "every item, in the order in which a new user is offered them")}
    return Stage("newcomers", _build, _cost, (tensor,), arrays=arrays)


def order(tensor: Tensor) -> np.ndarray:
    chosen = "newcomers" in tensor.snapshot.stages and tensor.snapshot.record("newcomers").arrays
    return tensor.snapshot.array(_PATH).whole() if chosen else tensor.by_popularity


def _cost(sizes: Sizes) -> Cost:
    size = {"the order": 4 * sizes.items}
    task = {"a tile": block_bytes(sizes, 40), "each item's trends, sorted": 72 * sizes.items}
    return Cost(task=task, stored=size, scratch=size, seconds={"windows": 3e-7 * sizes.timed_posts})


def _build(job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    cuts = job.one("cuts", partial(window_cuts, tensor), _WINDOWS) if tensor.sizes.timed_posts else []
    windows = job.map("windows", partial(_gains, tensor), pairwise([0.0, *cuts]))
    gains = np.concatenate([np.empty((0, len(_HALF_LIVES))), *(own.read() for own in windows)])
    half_life = _surely_best(gains)
    if half_life is not None:
        job.publish({_PATH: job.one("order", partial(_ordered, tensor), half_life)})
    words = (
        "the most posted items"
        if half_life is None
        else f"what is trending, with a half-life of {half_life:.1%} of posts"
    )
    notes = (
        [f"New users get {words}: that did best for {counted(len(gains), 'recent newcomer')}."] if len(gains) else []
    )
    return {"half_life": half_life, "users": len(gains), "notes": notes}


def _surely_best(gains: np.ndarray) -> float | None:
    if len(gains) < 2:
        return None
    leads = gains - gains[:, :1]
    margins = leads.mean(axis=0) - _SURE_ERRORS * leads.std(axis=0, ddof=1) / np.sqrt(len(leads))
    return _HALF_LIVES[int(margins.argmax())] if margins.max() > 0 else None


def _gains(tensor: Tensor, window: tuple[float, float]) -> Bulk:
    """The nDCG of each half-life's list, for each user whose first post lies in this window of ages."""
    end, cut = window
    wanted = []
    for tile in tensor.post_ages.tiles():
        ages = tensor.post_ages.slice(*tile)
        is_new = ages.with_values(ages.values >= cut).sums() == 0
        posts = ages.where(is_new[ages.rows()] & (ages.values >= end)).ones()
        wanted.append(posts.select(np.flatnonzero(posts.lengths())))
    if not any(posts.n_rows for posts in wanted):
        return Bulk(np.empty((0, len(_HALF_LIVES))))
    sums = trends_of(Timeline(tensor.post_ages, cut), tensor.sizes.items, _HALF_LIVES).sums
    by_popularity = falling_order(sums[:, 0].copy())
    lists = [best_first(scores, by_popularity)[:_LENGTH] for scores in sums.T]
    return Bulk(np.concatenate([np.column_stack([_ndcg(own, posts) for own in lists]) for posts in wanted]))


def _ndcg(items: np.ndarray, wanted: Csr) -> np.ndarray:
    hits = own_entries(wanted, np.tile(items, (wanted.n_rows, 1)))
    return ndcg(hits, wanted.lengths(), len(items))


def _ordered(tensor: Tensor, half_life: float) -> Bulk:
    scores = trends_of(Timeline(tensor.post_ages), tensor.sizes.items, [half_life]).sums[:, 0]
    return Bulk(best_first(scores, tensor.by_popularity))
