"""Scores a block of users' lists of items."""

from dataclasses import dataclass

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.evaluation import metrics
from folkrec.evaluation.metrics import Ratio
from folkrec.evaluation.scoring import SHOWN, Example, Scheme, Scored, example_rows, training_posts
from folkrec.kernels.top import EVERYTHING, filled
from folkrec.methods import newcomers
from folkrec.methods.base import Method
from folkrec.store.chunked import Chunked
from folkrec.tensor.stored import Block, Tensor


@dataclass(frozen=True)
class ItemMarker:
    tensor: Tensor
    scheme: Scheme
    lists: Chunked  # as (rows, ranks)
    by_training_user: bool  # whether a row is a training user's rather than a test user's
    method: Method | None = None  # for the ranking score

    def __call__(self, block: Block) -> Scored:
        tensor, snapshot, lengths = self.tensor, self.tensor.snapshot, self.scheme.lengths
        held, users = snapshot.matrix("heldout/posts").slice(*block), snapshot.array("heldout/user").slice(*block)
        profiles, posts = tensor.profiles(users[users >= 0]), training_posts(tensor, users)
        seen = profiles.with_blanks(users >= 0).seen
        lists = self._filled_lists(block, users, posts > 0, seen)

        item_users = tensor.transposes.item_users.covering(lists[lists < tensor.sizes.items])
        found = {
            **metrics.accuracy(lists, held, lengths),
            **metrics.variety(lists, item_users, tensor.sizes.users, lengths),
            **metrics.by_popularity(lists[:, : self.scheme.n].copy(), held, tensor.counts("item_posts")),
        }
        if self.method is not None:
            found["ranking_score"] = self._ranking_score(self.method, users, profiles, seen, held)
        examples = [self._example(users[row], lists[row], held.row(row)[0]) for row in example_rows(block, posts)]
        return self.scheme.scored(found, posts, lists, examples)

    def _filled_lists(self, block: Block, users: np.ndarray, returning: np.ndarray, seen: Csr) -> np.ndarray:
        lists = np.full((len(users), min(max(self.scheme.lengths), self.lists.shape[1])), -1, np.int32)
        if self.by_training_user:
            lists[users >= 0] = self.lists.gather(users[users >= 0])[:, : lists.shape[1]]
        else:
            lists[:] = self.lists.slice(*block)
        n_items = max(self.tensor.sizes.items, int(lists.max()) + 1)  # another tool may list items that training lacks
        for rows, order in ((returning, self.tensor.by_popularity), (~returning, newcomers.order(self.tensor))):
            own = Ranking(lists[rows], np.empty(0))
            lists[rows] = filled(own, order, seen.select(np.flatnonzero(rows)), EVERYTHING, n_items).indices
        return lists

    def _ranking_score(self, method: Method, users: np.ndarray, profiles: Profiles, seen: Csr, held: Csr) -> Ratio:
        snapshot, sums = self.tensor.snapshot, np.zeros(len(users))
        scores, absent = method.scorer(snapshot).scores(profiles), snapshot.record("heldout").facts["new_items"]
        for row, user in enumerate(users):
            own = next(scores) if user >= 0 else np.full(self.tensor.sizes.items, np.nan)
            sums[row] = metrics.relative_positions(own, seen.row(row)[0], held.row(row)[0], absent)
        return sums, held.lengths()

    def _example(self, user: int, listed: np.ndarray, held: np.ndarray) -> Example:
        profile = self.tensor.profiles(np.array([user]))
        latest = profile.posts.indices[np.argsort(profile.ages.values, kind="stable")]
        return {
            "posts": len(latest),
            "about": self.scheme.ids(self.tensor, "item", latest),
            "wanted": self.scheme.ids(self.tensor, "item", held),
            "listed": self.scheme.ids(self.tensor, "item", listed[:SHOWN]),
            "hits": self.scheme.ids(self.tensor, "item", np.intersect1d(listed[:SHOWN], held)),
        }
