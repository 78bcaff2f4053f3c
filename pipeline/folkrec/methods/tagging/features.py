"""How the suggester sees a candidate tag. Each feature is one declaration of its value and its prior weight."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core import scratch
from folkrec.core.columns import Columns
from folkrec.core.csr import Csr
from folkrec.core.indexing import pair_keys
from folkrec.core.lazy import lazy
from folkrec.kernels.tagging import EVIDENCE, evidence
from folkrec.methods.tagging.base import Asked
from folkrec.tensor.stored import Tensor

CANDIDATES = 48
_SOFTNESS = 0.02  # the share below which its logarithm flattens out
_IDLE_AGE = 0.02  # after this share of all posts without one, a user is half idle


class Candidates:
    """For each pair, tags of the user or of the item. Every value broadcasts to (pairs, width).

    A pair is asked at one of the float32 `ages`, and knows nothing of its user's younger posts.
    """

    def __init__(self, tensor: Tensor, asked: Asked, width: int, ages: np.ndarray) -> None:
        profiles, pairs = asked.profiles, len(asked.rows)
        keys = pair_keys(profiles.ages.rows(), profiles.ages.values.view(np.int32))  # such floats sort as their bits do
        latest_first = np.argsort(keys, kind="stable").astype(np.int32)
        history = Csr(profiles.posts.indptr, latest_first, profiles.ages.values[latest_first])
        self.tags = np.empty((pairs, width), np.int32)
        self._sums = Columns(EVIDENCE, np.zeros((pairs, width, len(EVIDENCE)), np.float32))
        self._totals = Columns(EVIDENCE, np.zeros((pairs, 1, len(EVIDENCE)), np.float32))
        evidence(
            history,
            profiles.posts,
            Csr(profiles.tag_offsets, profiles.tags, np.empty(0, np.float32)),
            tensor.transposes.item_tags.covering(np.r_[profiles.posts.indices, asked.items]),
            tensor.tag_idf,
            asked.rows,
            asked.items,
            ages,
            scratch.zeros(tensor.sizes.tags, np.uint32),
            self.tags,
            self._sums.values,
            self._totals.values[:, 0],
        )
        self.sum, self.total, self._tensor = self._sums.column, self._totals.column, tensor
        self._shares = Columns(EVIDENCE, self._sums.values / np.maximum(self._totals.values, 1e-12))
        self.share = self._shares.column
        self.log_share = Columns(EVIDENCE, np.log1p(self._shares.values / _SOFTNESS) / 2).column
        first_seen = np.searchsorted(keys[latest_first], pair_keys(asked.rows, ages.view(np.int32)))
        self._idle = np.maximum(np.append(history.values, 1)[first_seen] - ages, 0)

    @lazy
    def idleness(self) -> np.ndarray:
        """From 0 for a user who has just posted to 1 for one who has long been gone."""
        return (self._idle / (self._idle + _IDLE_AGE))[:, None]

    @lazy
    def experience(self) -> np.ndarray:
        return np.log1p(self.total("uses")) / 3 - 1

    @lazy
    def item_fame(self) -> np.ndarray:
        return np.log1p(self.total("by others")) / 3 - 1

    @lazy
    def is_carried(self) -> np.ndarray:
        return self.sum("by others") > 0

    @lazy
    def is_used(self) -> np.ndarray:
        return self.sum("uses") > 0

    @lazy
    def conformity(self) -> np.ndarray:
        """How readily the user has taken up tags such as this item's from others."""
        return np.log((self.total("chances taken") + 0.5) / (self.total("chances") + 5)) + 2

    @lazy
    def log_users(self) -> np.ndarray:
        return np.log1p(self._tensor.transposes.tag_users.lengths()[self.tags], dtype=np.float32) / 3

    def features(self) -> np.ndarray:
        """As float32 (features, pairs, width)."""
        found = np.empty((len(FEATURES), *self.tags.shape), np.float32)
        for row, feature in zip(found, FEATURES, strict=True):
            row[:] = feature.value(self)
        return found


class Feature(NamedTuple):
    name: str
    value: Callable[[Candidates], np.ndarray]
    prior: float  # round figures of what validation data favours


def _log_share(name: str, own: Candidates) -> np.ndarray:
    return own.log_share(name)


def _of(name: str, prior: float) -> Feature:
    return Feature(name, partial(_log_share, name), prior)


FEATURES = (
    _of("by others", 1.3),
    _of("uses", 0.2),
    _of("recent uses", 0.4),
    _of("latest uses", 0.5),
    _of("alike uses", 0.3),
    _of("recent alike uses", 0.3),
    Feature("used", lambda own: own.is_used, 0.2),
    Feature("carried and used", lambda own: own.is_carried & own.is_used, 0.2),
    Feature("givers", lambda own: np.log1p(own.sum("by others")), 0.8),
    Feature("own posts", lambda own: np.log1p(own.sum("uses")), 0.3),
    Feature("alike posts", lambda own: np.log1p(10 * own.sum("alike uses")), 0.5),
    Feature("refusals", lambda own: np.log1p(own.sum("chances") - own.sum("chances taken")), -0.4),
    Feature("carried, by conformity", lambda own: own.is_carried * own.conformity, 0.2),
    Feature("by others, by fame", lambda own: own.log_share("by others") * own.item_fame, 0.3),
    Feature("by others and uses", lambda own: own.log_share("by others") * own.log_share("uses"), -0.8),
    Feature("used, by experience", lambda own: own.is_used * own.experience, 0.5),
    Feature("uses, by fame", lambda own: own.log_share("uses") * own.item_fame, 0.0),
    Feature("recent uses, by idleness", lambda own: own.log_share("recent uses") * own.idleness, -0.3),
    Feature("users", lambda own: own.log_users, 0.3),
    Feature("users, if carried", lambda own: own.log_users * own.is_carried, 0.6),
    Feature("users, if used", lambda own: own.log_users * own.is_used, -0.7),
)
