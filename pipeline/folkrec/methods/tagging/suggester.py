"""Suggests tags by a linear softmax over `features`, fitted to the store's own posts.

An example is a post, seen without itself. With times it is one of the latest, and there are two sets of weights:
for a user whose fresh posts are known, and for one whose posts are known only up to some time ago, as a store has them.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import places_in, spans
from folkrec.core.lots import lots
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB
from folkrec.kernels.top import own_entries, top_of
from folkrec.methods.softmax import maximise
from folkrec.methods.tagging.base import Asked, TagMethod, tag_precedence
from folkrec.methods.tagging.features import CANDIDATES, FEATURES, Candidates
from folkrec.methods.timeline import WINDOW
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor

_USERS, _USERS_IN_TASK, _POSTS_OF_A_USER = 300, 150, 10  # whose posts are examples
_LATEST_SHARE = 0.3  # of all posts, among which they are
_MOST_MISSED = {"stored": WINDOW, "fresh": 0.0}  # of the posts before an example, as a share of all, by set of weights
_PRIOR_STRENGTH = 10.0
_USER_DRAW, _POST_DRAW, _GAP_DRAW = 7, 8, 9  # keep these draws apart from all others


class _Examples(NamedTuple):
    rows: Bulk  # (candidates, features)
    targets: Bulk
    lengths: Bulk  # how many candidates each has


class Suggester(TagMethod[Section]):
    name = "suggester"

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (self.stage(_fit, self.cost, tensor, transposes),)

    def cost(self, sizes: Sizes) -> Cost:
        entries = sizes.assignments + sizes.catalogue
        return Cost(
            task={"features": 40 * MIB, "items' tags": min(40 * entries, 200 * MIB) + 24 * (sizes.items + sizes.users)},
            resident={"tags' idf and order": 32 * sizes.tags},
            reusable={"items' tags, whole": 24 * (entries + sizes.items)},
            seconds={"fitting": 0.2},
        )

    def top(self, tensor: Tensor, asked: Asked, n: int) -> Ranking:
        found = Candidates(tensor, asked, max(CANDIDATES, n), np.zeros(len(asked.rows), np.float32))
        which = "fresh" if asked.profiles.are_fresh and tensor.sizes.timed_posts else "stored"
        weights = tensor.snapshot.held(("suggester", which), partial(_weights, tensor.snapshot, which))
        return top_of(found.tags, np.einsum("f,fpc->pc", weights, found.features()), n, tag_precedence(tensor))


def _weights(snapshot: Snapshot, which: str) -> np.ndarray:
    """The prior stands in a store that has none fitted."""
    fitted = snapshot.record("suggester").facts.get(which, {}) if snapshot.has("suggester") else {}
    return np.array([fitted.get(feature.name, feature.prior) for feature in FEATURES], np.float32)


def _fit(job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    users = job.one("users", _drawn_users, tensor)
    if not len(users):
        return {}
    sets = list(_MOST_MISSED) if tensor.sizes.timed_posts else ["stored"]
    groups = [users[start:stop] for start, stop in spans(len(users), _USERS_IN_TASK)]
    examples = job.map("examples", partial(_examples, tensor, sets), groups)
    return dict(zip(sets, job.map("fit", _fitted, zip(*examples, strict=True)), strict=True))


def _drawn_users(tensor: Tensor) -> np.ndarray:
    is_eligible = np.diff(tensor.snapshot.array("tensor/indptr").read()) > 0
    if tensor.sizes.timed_posts:
        ages = (tensor.post_ages.slice(*tile) for tile in tensor.post_ages.tiles())
        is_eligible &= np.concatenate([own.with_values(own.values < _LATEST_SHARE).sums() > 0 for own in ages])
    users = np.flatnonzero(is_eligible)
    return np.sort(users[np.argsort(lots(_USER_DRAW, tensor.lot_keys("user").gather(users)))[:_USERS]])


def _examples(tensor: Tensor, sets: Sequence[str], users: np.ndarray) -> list[_Examples]:
    profiles = tensor.profiles(users)
    posts = np.flatnonzero((profiles.columns.tag_count > 0) & (profiles.ages.values < _LATEST_SHARE))
    rows = profiles.posts.rows()[posts]
    # A post is drawn by its place among its user's, since the text of so many items would be slow to fetch.
    keys = tensor.lot_keys("user").gather(users)[rows], posts - profiles.posts.indptr[rows]
    drawn = places_in(np.argsort(rows + lots(_POST_DRAW, *keys))) - np.searchsorted(rows, rows) < _POSTS_OF_A_USER
    posts, missed = posts[drawn], lots(_GAP_DRAW, *keys)[drawn].astype(np.float32) * bool(tensor.sizes.timed_posts)
    asked, ages = Asked(profiles, rows[drawn], profiles.posts.indices[posts]), profiles.ages.values[posts]
    given = Csr(profiles.tag_offsets, profiles.tags, np.ones(len(profiles.tags), np.float32)).select(posts)
    return [
        _with_targets(Candidates(tensor, asked, CANDIDATES, ages + missed * _MOST_MISSED[own]), given) for own in sets
    ]


def _with_targets(found: Candidates, given: Csr) -> _Examples:
    """Of the posts that have one of their tags among the candidates. One with many counts for more."""
    targets = own_entries(given, found.tags) / np.sqrt(given.lengths())[:, None]
    real = (found.tags >= 0) & targets.any(axis=1, keepdims=True)
    lengths = real.sum(axis=1)
    return _Examples(Bulk(found.features()[:, real].T), Bulk(targets[real]), Bulk(lengths[lengths > 0]))


def _fitted(examples: Sequence[_Examples]) -> dict[str, float]:
    rows, targets, lengths = (Joined(parts).read() for parts in zip(*examples, strict=True))
    weights = np.array([feature.prior for feature in FEATURES])
    if len(lengths):
        weights = maximise(np.ascontiguousarray(rows.T), targets, lengths, weights, _PRIOR_STRENGTH)
    return dict(zip((own.name for own in FEATURES), weights.tolist(), strict=True))
