"""Metrics of a block of users' lists.

Every metric that belongs to a user is kept as a sum and a count, so that blocks add up exactly and the
comparison can see how users vary. Items numbered from `n_items` on are absent from training.
"""

from collections.abc import Sequence

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.ranking import ndcg
from folkrec.kernels.metrics import pair_similarities
from folkrec.kernels.top import own_entries

Ratio = tuple[np.ndarray, np.ndarray]  # for each user, a sum and how many things it is over
NEW_USERS = "new users' "  # before a metric's name, where they are kept apart
TRAINING_POSTS = "training posts"  # of the user: a measure that is no metric
_GROUP_STARTS = (0, 1, 5, 20, 100)
GROUPS = ("0", "1–4", "5–19", "20–99", "100+")  # of users or items, by their training posts


def group_of(posts: np.ndarray) -> np.ndarray:
    return np.searchsorted(_GROUP_STARTS, posts, "right") - 1


def accuracy(lists: np.ndarray, held: Csr, lengths: Sequence[int]) -> dict[str, Ratio]:
    """At each length. As in trec_eval, average precision divides by all that is held out, however much that is."""
    hits = own_entries(held, lists).astype(float)
    found, wanted, one = np.cumsum(hits, axis=1), held.lengths(), np.ones(len(lists))
    ranks = np.arange(1, hits.shape[1] + 1)
    precisions, reciprocal = np.cumsum(hits * found / ranks, axis=1), np.maximum.accumulate(hits / ranks, axis=1)
    metrics = {}
    for n in lengths:
        last = min(n, hits.shape[1]) - 1
        metrics[f"precision@{n}"] = found[:, last] / n, one
        metrics[f"recall@{n}"] = found[:, last] / wanted, one
        metrics[f"ndcg@{n}"] = ndcg(hits, wanted, n), one
        metrics[f"map@{n}"] = precisions[:, last] / wanted, one
        metrics[f"mrr@{n}"] = reciprocal[:, last], one
        metrics[f"hit_rate@{n}"] = (found[:, last] > 0).astype(float), one
    return metrics


def by_popularity(lists: np.ndarray, held: Csr, item_posts: np.ndarray) -> dict[str, Ratio]:
    """For each of the `GROUPS` of items: the hits among its held-out posts, and its entries among the lists'."""

    def groups(items: np.ndarray) -> np.ndarray:
        return group_of(np.where(items < len(item_posts), item_posts[np.minimum(items, len(item_posts) - 1)], 0))

    hits, is_listed = own_entries(held, lists) > 0, lists >= 0
    of_listed, of_held, metrics = groups(lists), groups(held.indices), {}
    for number, group in enumerate(GROUPS):
        own = is_listed & (of_listed == number)
        metrics[f"hits in {group}"] = (hits & own).sum(axis=1), held.with_values(of_held == number).sums()
        metrics[f"entries in {group}"] = own.sum(axis=1), is_listed.sum(axis=1)
    return metrics


def variety(lists: np.ndarray, item_users: Csr, n_users: int, lengths: Sequence[int]) -> dict[str, Ratio]:
    """Intra-similarity and novelty at each length. `item_users` has the training posts of the listed items."""
    known = np.where(lists < item_users.n_rows, lists, -1)
    pairs = pair_similarities(known, item_users, n_users)
    posts = np.where(known >= 0, item_users.indptr[known + 1] - item_users.indptr[known], n_users)
    metrics = {}
    for n in lengths:
        listed = (lists[:, :n] >= 0).sum(axis=1)
        mean = 2 * pairs[:, :n][:, -1] / np.maximum(listed * (listed - 1), 1)
        metrics[f"intra_similarity@{n}"] = mean, (listed > 1).astype(float)
        metrics[f"novelty@{n}"] = (
            np.log2(n_users / np.maximum(posts[:, :n], 1)).sum(axis=1),
            (known[:, :n] >= 0).sum(axis=1),
        )
    return metrics


def relative_positions(scores: np.ndarray, seen: np.ndarray, held: np.ndarray, n_absent: int) -> float:
    """The sum over one user's held-out items of position / unposted items. Ties and the unscored share a mid-position.

    `scores` has NaN for unscored items, and is overwritten.
    """
    scores[seen] = np.nan
    ranked, unposted = np.sort(scores[~np.isnan(scores)]), len(scores) + n_absent - len(seen)
    own = scores[held[held < len(scores)]]
    own = own[~np.isnan(own)]
    below, not_above = np.searchsorted(ranked, own, "left"), np.searchsorted(ranked, own, "right")
    positions = (len(ranked) - not_above + (not_above - below + 1) / 2).sum()
    return (positions + (len(held) - len(own)) * (len(ranked) + unposted + 1) / 2) / unposted


def spread(times_listed: np.ndarray, n_items: int, n_lists: int, n: int) -> dict[str, float | None]:
    """Inter-diversity and coverage, from how often each item is among the first `n` of a list."""
    overlap, pairs = float(times_listed @ (times_listed - 1.0)), n_lists * (n_lists - 1)
    return {
        f"inter_diversity@{n}": 1 - overlap / (pairs * n) if pairs else None,
        f"coverage@{n}": int(np.count_nonzero(times_listed[:n_items])) / n_items,
    }
