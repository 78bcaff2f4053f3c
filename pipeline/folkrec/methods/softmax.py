"""Fits a linear softmax ranker by Newton's method, drawn towards prior weights."""

import numpy as np

from folkrec.core.indexing import offsets

_NEWTON_STEPS = 12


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
