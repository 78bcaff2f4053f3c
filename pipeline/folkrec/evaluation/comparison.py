"""Means with intervals, and paired tests.

The unit of sampling is the user. A metric's error is the sum of its users' influences, and a user who is
tested in several repeats counts once, with the influences added up. So repeats never fake more evidence.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from folkrec.evaluation.metrics import NEW_USERS
from folkrec.store.arrays import Array

_LEVEL = 0.95


@dataclass(frozen=True)
class Result:
    """One set of lists on one split."""

    split: str  # tells it from other splits
    users: Array  # each test user's index in the data that was split
    per_user: Array  # a sum and a count for each of the measures
    facts: Mapping[str, Any]

    def ratio(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        column = 2 * list(self.facts["measures"]).index(name)
        return self.per_user.whole()[:, column], self.per_user.whole()[:, column + 1]

    def of_all(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """`ratio` for new and returning users alike. It is zero for a measure that was not taken."""
        ratios = [self.ratio(own) for own in (name, NEW_USERS + name) if own in self.facts["measures"]]
        sums, counts = sum(map(np.array, ratios), np.zeros((2, len(self.users))))
        return sums, counts

    def estimate(self, name: str) -> tuple[float | None, np.ndarray | None]:
        """A metric's value, and each user's influence on it if it belongs to users."""
        if "f1@" in name:
            if not self.ratio(name.replace("f1", "recall"))[1].any():
                return None, None
            (p, by_p), (r, by_r) = (self._mean(name.replace("f1", part)) for part in ("precision", "recall"))
            total = (p + r) or 1.0
            return 2 * p * r / total, 2 * (r * r * by_p + p * p * by_r) / total**2
        if name in self.facts["measures"] and self.ratio(name)[1].any():
            return self._mean(name)
        return self.facts["overall"].get(name), None

    def weight(self, name: str) -> float:
        """What it counts for among its fellows. Repeats count alike, and windows by what they test."""
        is_window = self.facts["measures"][-1].startswith(NEW_USERS)
        return float(self._tested(name).sum()) if is_window else float(self._tested(name).any())

    def counts_for(self, name: str) -> np.ndarray:
        """Which users are in the group that this metric is of."""
        return self._tested(name) > 0

    def _tested(self, name: str) -> np.ndarray:
        """How many lists of each user count for it."""
        mark = NEW_USERS if name.startswith(NEW_USERS) else ""
        return self.ratio(mark + self.facts["measures"][0])[1]

    def _mean(self, name: str) -> tuple[float, np.ndarray]:
        sums, counts = self.ratio(name)
        mean = float(sums.sum() / counts.sum())
        return mean, (sums - mean * counts) / counts.sum()


@dataclass(frozen=True)
class Estimate:
    """A metric over all repeats."""

    values: list[float]
    weights: np.ndarray  # of the values; they sum to one
    influences: np.ndarray | None

    @classmethod
    def of(cls, results: Sequence[Result], name: str) -> "Estimate | None":
        results = [result for result in results if result.weight(name)]
        estimates = [result.estimate(name) for result in results]
        values = [value for value, _ in estimates if value is not None]
        if not results or len(values) < len(results):
            return None
        weights = np.array([result.weight(name) for result in results])
        weights /= weights.sum()
        influences = [own * weight for (_, own), weight in zip(estimates, weights, strict=True) if own is not None]
        if not influences:
            return cls(values, weights, None)
        counted = np.concatenate([result.counts_for(name) for result in results])
        _, users = np.unique(np.concatenate([result.users.whole() for result in results])[counted], return_inverse=True)
        return cls(values, weights, np.bincount(users, np.concatenate(influences)[counted]))

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    def __sub__(self, other: "Estimate") -> "Estimate":
        by_user = None if self.influences is None or other.influences is None else self.influences - other.influences
        return Estimate(np.subtract(self.values, other.values).tolist(), self.weights, by_user)

    def _error(self) -> tuple[float, int]:
        """The standard error across users, and its degrees of freedom."""
        parts = np.zeros(1) if self.influences is None else self.influences
        return float(np.sqrt(parts @ parts * len(parts) / max(len(parts) - 1, 1))), len(parts) - 1

    def interval(self, low: float, high: float) -> list[float] | None:
        """Within these bounds. A metric of all lists has only its few values, and so it gets their range."""
        from scipy.special import stdtrit

        if self.influences is None:
            return [min(self.values), max(self.values)] if len(self.values) > 1 else None
        error, freedom = self._error()
        margin = error * float(stdtrit(max(freedom, 1), (1 + _LEVEL) / 2))
        return [max(self.mean - margin, low), min(self.mean + margin, high)] if freedom else None

    def p_value(self) -> float:
        """Of a two-sided t-test against zero."""
        from scipy.special import stdtr

        error, freedom = self._error()
        if not freedom or abs(self.mean) < 1e-12:
            return 1.0
        return float(2 * stdtr(freedom, -abs(self.mean) / error)) if error else 0.0


def paired_tests(results: Mapping[str, Sequence[Result]], metric: str) -> list[dict[str, Any]]:
    """Every pair of methods on the same splits, with p-values corrected for their number by Holm's rule."""
    estimates = {name: found for name, own in results.items() if (found := Estimate.of(own, metric))}
    tests: list[dict[str, Any]] = []
    for a, b in combinations(estimates, 2):
        if results[a][0].split == results[b][0].split:
            gap = estimates[a] - estimates[b]
            tests.append(
                {
                    "a": a,
                    "b": b,
                    "metric": metric,
                    "difference": gap.mean,
                    "interval": gap.interval(-1.0, 1.0),
                    "p": gap.p_value(),
                }
            )
    floor = 0.0
    for place, test in enumerate(sorted(tests, key=lambda test: test["p"])):
        floor = test["p_holm"] = min(max(floor, test["p"] * (len(tests) - place)), 1.0)
    return tests
