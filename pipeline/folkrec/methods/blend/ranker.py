"""A linear softmax ranker over the signals, drawn towards sound prior weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from folkrec.core.csr import power
from folkrec.methods.blend.candidates import Candidates
from folkrec.methods.blend.graph import Given
from folkrec.methods.blend.signals import SIGNALS, Curve, Signal
from folkrec.methods.blend.sources import usable
from folkrec.methods.blend.traits import TRAITS, Pairs, Trait
from folkrec.methods.softmax import maximise

Weights = dict[str, dict[str, float]]  # by signal or group of traits, and then by name
_PRIOR_STRENGTH, _PRIOR_STRENGTH_BY_TIME = 12.0, 4.0  # data sets differ more in what time means to them
_TRUST_BY_TIME = 0.7  # what knows nothing of time says less of the future than of a post drawn by lot
_SOFTNESS = 0.05  # the share below which a signal's logarithm flattens out
_MOST_SHARE = 1.5  # an item from outside the usual candidates can pass their best
_LOG_SCALE = 4  # brings the logarithms to about the range of the shares


@cache
def prior(given: Given) -> Weights:
    """Its order is that of the `features`. Callers never alter it."""

    def trust(declared: Signal | Trait) -> float:
        return _TRUST_BY_TIME if Given.TIMES in given and Given.TIMES not in declared.needs else 1

    weights: Weights = {}
    for signal in usable(SIGNALS, given):
        weights[signal.name] = {name: weight * trust(signal) for name, weight in signal.prior._asdict().items()}
    for trait in usable(TRAITS, given):
        weights.setdefault(trait.group, {})[trait.name] = trait.prior * trust(trait)
    return weights


@dataclass(frozen=True)
class Ranker:
    weights: Weights
    scales: dict[str, float]  # each signal's typical value; zero if unknown

    def contributions(self, candidates: Candidates) -> dict[str, np.ndarray]:
        """Each signal's and each group's part of the scores. What the ranker has no weight for plays no part."""
        rows, start, parts = features(candidates, self.scales), 0, {}
        for group, names in prior(candidates.given).items():
            weights = np.array([self.weights.get(group, {}).get(name, 0) for name in names], np.float32)
            parts[group] = np.einsum("f,fuc->uc", weights, rows[start : start + len(names)])
            start += len(names)
        return parts

    def shifted(self, trait: Trait, amount: float) -> "Ranker":
        """With this much more weight on a trait."""
        group = self.weights[trait.group] | {trait.name: self.weights[trait.group][trait.name] + amount}
        return replace(self, weights=self.weights | {trait.group: group})


def total(contributions: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.sum(list(contributions.values()), axis=0, dtype=float)


def features(candidates: Candidates, scales: Mapping[str, float]) -> np.ndarray:
    """As float32 (features, users, width). A signal that is silent on an item gives zeros."""
    pairs, signals = Pairs(candidates.items_traits, candidates.habits), usable(SIGNALS, candidates.given)
    inverse_scales = power(np.array([scales.get(signal.name, 0) for signal in signals]) * _SOFTNESS, -1)
    names = [(group, name) for group, own in prior(candidates.given).items() for name in own]
    found = np.empty((len(names), *candidates.items.shape), np.float32)
    by_signal = found[: len(signals) * len(Curve._fields)].reshape(len(signals), len(Curve._fields), *found.shape[1:])
    curves = Curve(*by_signal.swapaxes(0, 1))  # views, each as (signals, users, width)
    np.minimum(candidates.values / np.maximum(candidates.best, 1e-30), _MOST_SHARE, out=curves.share)
    np.divide(np.log(1 + candidates.values * inverse_scales[:, None, None]), _LOG_SCALE, out=curves.strength)
    np.multiply(curves.strength, pairs.rarity, out=curves.strength_if_rare)
    np.multiply(np.log(1 + curves.share / _SOFTNESS), pairs.experience / _LOG_SCALE, out=curves.share_by_experience)
    for trait in usable(TRAITS, candidates.given):
        found[names.index((trait.group, trait.name))] = trait.value(pairs)
    return found


def fit(candidates: Candidates, targets: np.ndarray) -> Ranker:
    """Fit to `targets`, the weight of each candidate that was held out. With none, the prior stands."""
    weights = prior(candidates.given)
    scales = {
        signal.name: float(values.sum(dtype=float)) / max(int(np.count_nonzero(values)), 1)
        for signal, values in zip(usable(SIGNALS, candidates.given), candidates.values, strict=True)
    }
    if not targets.any():
        return Ranker(weights, scales)
    real = candidates.items >= 0
    start = np.array([weight for group in weights.values() for weight in group.values()])
    rows = features(candidates, scales).reshape(len(start), -1).compress(real.ravel(), axis=1)
    strength = _PRIOR_STRENGTH_BY_TIME if Given.TIMES in candidates.given else _PRIOR_STRENGTH
    fitted = iter(maximise(rows, targets[real], real.sum(axis=1), start, strength).tolist())
    return Ranker({group: {name: next(fitted) for name in names} for group, names in weights.items()}, scales)
