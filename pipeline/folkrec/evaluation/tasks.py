"""What is predicted, and what it is measured by."""

from collections.abc import Sequence
from typing import NamedTuple

ACCURACY = ("precision", "recall", "f1", "ndcg", "map", "mrr", "hit_rate")
VARIETY = ("inter_diversity", "intra_similarity", "coverage", "novelty")
OF_ALL_LISTS = ("inter_diversity", "coverage")  # the others belong to users
LOWER_IS_BETTER = ("intra_similarity", "ranking_score")
TITLES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "ndcg": "nDCG",
    "map": "MAP",
    "mrr": "MRR",
    "hit_rate": "Hit rate",
    "inter_diversity": "Inter-diversity",
    "intra_similarity": "Intra-similarity",
    "coverage": "Coverage",
    "novelty": "Novelty",
    "ranking_score": "Ranking score",
}


class Task(NamedTuple):
    axis: str  # of what is listed
    n: int  # by default
    headline: str
    by_length: Sequence[str]
    of_any_length: Sequence[str] = ()

    def metrics(self, lengths: Sequence[int]) -> list[str]:
        return [*(f"{name}@{n}" for name in self.by_length for n in lengths), *self.of_any_length]


TASKS = {
    "items": Task("item", n=10, headline="ndcg", by_length=(*ACCURACY, *VARIETY), of_any_length=("ranking_score",)),
    "tags": Task("tag", n=5, headline="f1", by_length=ACCURACY),
}


def accuracy_at(n: int, headline: str) -> list[str]:
    """In the order in which tables show them."""
    return [f"{name}@{n}" for name in dict.fromkeys((headline, "ndcg", "f1", *ACCURACY))]


def title(metric: str) -> str:
    name, at, n = metric.partition("@")
    return TITLES[name] + at + n
