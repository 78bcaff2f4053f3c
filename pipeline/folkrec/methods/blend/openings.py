"""Keeps the last places of a list's first page for items that nobody has posted.

By likelihood alone they would hardly be listed, and so never be posted. The places go to the users who have lately been
the only ones to post many items: it is they who will be first again, and for them such an item is as likely as another.
"""

from typing import NamedTuple

import numpy as np

from folkrec.kernels.top import BY_INDEX, top_of
from folkrec.methods.blend.candidates import Candidates
from folkrec.methods.blend.signals import FAVOURED_TAGS
from folkrec.methods.blend.walker import NEW_AGE, Walker

PAGE, MOST_PLACES = 10, 5
# A well-chosen unposted item is a hit about three times as often as a user's sole posts are among all unposted items.
# It gets a place for each time that this comes to a third of the hit rate of the item that it pushes out.
_PLACES_BY_ODDS = 9
_FEWEST_UNPOSTED = 1000  # a catalogue that has fewer is unlikely to foresee most of what is posted first
_UNTIMED_WEIGHT = NEW_AGE / np.log(2)  # the mean of what a post weighs by its age
_STEP = 1e-3  # between the scores of the items that are raised


class Openings(NamedTuple):
    items: np.ndarray  # (users, `MOST_PLACES`), padded with -1
    amounts: np.ndarray  # by which each one's score is raised

    def added_to(self, items: np.ndarray) -> np.ndarray:
        return np.einsum("uck,uk->uc", items[:, :, None] == self.items[:, None, :], self.amounts)


def openings(usual: Candidates, scores: np.ndarray, places: np.ndarray) -> Openings:
    """They follow from the usual candidates, so an item's score is the same in every answer."""
    fits = usual.value_of(FAVOURED_TAGS) * (usual.items_traits.column("posts") == 0)
    chosen = top_of(np.where(fits > 0, np.arange(fits.shape[1]), -1), fits, MOST_PLACES, BY_INDEX).indices
    chosen[np.arange(MOST_PLACES) >= places[:, None]] = -1
    is_chosen = (np.arange(fits.shape[1])[:, None] == chosen[:, None, :]).any(axis=2)
    others = top_of(np.where(is_chosen, -1, usual.items), scores, PAGE, BY_INDEX).scores
    counts, rows = (chosen >= 0).sum(axis=1, keepdims=True), np.arange(len(chosen))[:, None]
    to_beat = others[rows, np.minimum(PAGE - counts, PAGE - 1)] + _STEP * (counts - np.arange(MOST_PLACES))
    amounts = np.fmax(to_beat - scores[rows, chosen], 0) * (chosen >= 0)
    return Openings(np.where(chosen >= 0, usual.items[rows, chosen], -1), amounts)


def last_hit_rate(items: np.ndarray, scores: np.ndarray, targets: np.ndarray, n_users: int) -> float:
    """Of the places that can be given away, from those of `n_users` who had a target among their candidates."""
    columns = top_of(np.where(items >= 0, np.arange(items.shape[1]), -1), scores, PAGE, BY_INDEX).indices[
        :, -MOST_PLACES:
    ]
    hits = np.count_nonzero(np.take_along_axis(targets, columns, axis=1) * (columns >= 0))
    return (hits + 1) / (MOST_PLACES * (n_users + 10))  # drawn towards 2%


def earned_places(walker: Walker, hit_rate: float) -> np.ndarray:
    graph, ages = walker.graph, walker.profiles.ages
    weights = _UNTIMED_WEIGHT if graph.recent_items is None else 2 ** (ages.values / -NEW_AGE)
    sole_posts = ages.with_values(weights * (graph.item_posts[ages.indices] <= 1)).sums()
    return np.floor(_PLACES_BY_ODDS * sole_posts / max(graph.n_unposted, _FEWEST_UNPOSTED) / hit_rate)
