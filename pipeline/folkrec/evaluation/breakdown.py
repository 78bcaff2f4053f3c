"""Results by how active the users are, and by how popular the items. Both go by training posts, over all splits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from folkrec.evaluation.comparison import Result
from folkrec.evaluation.metrics import GROUPS, TRAINING_POSTS, group_of

_BY_ACTIVITY = ("ndcg", "precision", "recall")


def by_activity(results: Sequence[Result], n: int) -> dict[str, dict[str, Any]]:
    """For each group that has any: the lists that were ``tested``, and their accuracy."""

    def pooled(name: str) -> np.ndarray:
        return np.hstack([result.of_all(name) for result in results])

    posts, tested = pooled(TRAINING_POSTS)
    groups = group_of(np.rint(posts / np.maximum(tested, 1)))
    counts = np.bincount(groups, tested, len(GROUPS))
    sums = {f"{name}@{n}": np.bincount(groups, pooled(f"{name}@{n}")[0], len(GROUPS)) for name in _BY_ACTIVITY}
    return {
        GROUPS[k]: {"tested": int(counts[k]), **{name: float(own[k] / counts[k]) for name, own in sums.items()}}
        for k in np.flatnonzero(counts)
    }


def by_popularity(results: Sequence[Result], n: int) -> dict[str, dict[str, Any]]:
    """For each group: its test ``posts``, the ``hits`` and recall among those, and its share of all ``listed``."""
    found = {}
    for group in GROUPS:
        hits, posts = np.sum([np.sum(result.ratio(f"hits in {group}"), axis=1) for result in results], axis=0)
        own, entries = np.sum([np.sum(result.ratio(f"entries in {group}"), axis=1) for result in results], axis=0)
        recall, listed = float(hits / posts) if posts else None, float(own / max(entries, 1))
        found[group] = {"posts": int(posts), "hits": int(hits), f"recall@{n}": recall, "listed": listed}
    return found
