"""A linear softmax ranker over the signals, fitted by Newton's method and drawn towards sound prior weights."""

from dataclasses import dataclass

import numpy as np

from folkrec.core.csr import power
from folkrec.core.indexing import offsets
from folkrec.methods.blend.signals import SIGNALS, Candidates

GROUPS = (*SIGNALS, "popularity", "item traits")
# A row for each group and a column for each of its `features`: round figures of what validation data favours.
PRIOR = np.array(
    [
        [0.5, 0.2, -0.2, -0.1],
        [0.8, 0.2, -0.3, 0.0],
        [0.6, 1.3, 0.3, 0.0],
        [0.0, 0.7, 0.1, -0.4],
        [0.1, -0.1, 0.0, -0.1],
        [0.2, 0.3, 0.0, 0.1],
        [0.1, 0.4, 0.0, 0.1],
        [0.4, 0.4, 0.1, 0.0],
        [0.1, 0.7, 0.3, 0.0],
        [0.4, 0.0, -0.1, -0.2],
        [-0.1, -0.1, 0.0, -0.1],
    ]
)
_PRIOR_STRENGTH = 12.0
_SOFTNESS = 0.05  # the share below which a signal's logarithm flattens out
_NEWTON_STEPS = 12


@dataclass(frozen=True)
class Ranker:
    weights: np.ndarray  # (groups, features)
    scales: np.ndarray  # each signal's typical value; zero if unknown

    def contributions(self, candidates: Candidates, item_traits: np.ndarray) -> np.ndarray:
        """Each group's part of each score, as (groups, users, width)."""
        return np.einsum(
            "gf,gfuc->guc", self.weights.astype(np.float32), features(candidates, item_traits, self.scales)
        )


def features(candidates: Candidates, item_traits: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """As (groups, features, users, width). A signal that is silent on an item gives zeros."""
    items, values, best, (log_posts, mainstream) = candidates
    posts, activity, tags, assignments, tag_popularity, _ = np.moveaxis(item_traits.take(items, axis=0), 2, 0)
    popularity, rarity, experience = np.log1p(posts), 1 / np.maximum(posts, 1), (log_posts - 2.5) / 1.5
    share = np.minimum(values / np.maximum(best, 1e-30), 1.5)
    strength = np.log(1 + values * power(scales * _SOFTNESS, -1)[:, None, None]) / 4
    found = np.empty((*PRIOR.shape, *items.shape), np.float32)
    found[:-2, 0], found[:-2, 1], found[:-2, 2] = share, strength, strength * rarity
    found[:-2, 3] = np.log(1 + share / _SOFTNESS) * (experience / 4)
    found[-2] = popularity, rarity, popularity * experience, np.abs(popularity - mainstream)
    found[-1] = activity, np.log1p(tags), np.log1p(assignments), tag_popularity
    return found


def fit(candidates: Candidates, item_traits: np.ndarray, targets: np.ndarray) -> Ranker:
    """Fit to `targets`, the weight of each candidate that was held out. With none, the prior stands."""
    values = candidates.values.reshape(len(SIGNALS), -1)
    scales = values.sum(axis=1, dtype=float) / np.maximum(np.count_nonzero(values, axis=1), 1)
    if not targets.any():
        return Ranker(PRIOR, scales)
    real = candidates.items >= 0
    rows = features(candidates, item_traits, scales).reshape(PRIOR.size, -1).compress(real.ravel(), axis=1)
    return Ranker(
        maximise(rows, targets[real], real.sum(axis=1), PRIOR.ravel(), _PRIOR_STRENGTH).reshape(PRIOR.shape), scales
    )


def maximise(
    rows: np.ndarray, targets: np.ndarray, lengths: np.ndarray, prior: np.ndarray, strength: float
) -> np.ndarray:
    """The weights that maximise Σ target · log softmax - strength / 2 · ‖weights - prior‖².

    `rows` is (features, candidates), with each user's `lengths` candidates side by side.
    """
    starts = offsets(lengths)[:-1]
    rows = rows - rows.mean(axis=1, keepdims=True)  # changes no softmax, and keeps float32 accurate
    totals = np.add.reduceat(targets, starts)

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (weights.astype(np.float32) @ rows).astype(float)
        scores -= np.repeat(np.maximum.reduceat(scores, starts), lengths)
        scores -= np.repeat(np.log(np.add.reduceat(np.exp(scores), starts)), lengths)
        return targets @ scores - strength / 2 * np.square(weights - prior).sum(), np.exp(scores)

    weights = prior
    objective, chances = evaluate(weights)
    for _ in range(_NEWTON_STEPS):
        expected = chances * np.repeat(totals, lengths)
        slope = rows @ (targets - expected).astype(np.float32) - strength * (weights - prior)
        weighted = rows * expected.astype(np.float32)
        sums = np.add.reduceat(weighted, starts, axis=1)
        step = np.linalg.solve(weighted @ rows.T - (sums / totals) @ sums.T + strength * np.eye(len(prior)), slope)
        while (trial := evaluate(weights + step))[0] < objective and slope @ step > 1e-3:
            step /= 2
        weights, (objective, chances) = weights + step, trial
        if slope @ step < 0.1:
            break
    return weights
