"""Scores the tags that a method suggests for a block of users' held-out posts. Each tagged post counts once."""

from dataclasses import dataclass

import numpy as np

from folkrec.core.indexing import spans
from folkrec.evaluation import metrics
from folkrec.evaluation.scoring import SHOWN, Scheme, Scored, example_rows, training_posts
from folkrec.methods.tagging.base import Asked, TagMethod
from folkrec.tensor.stored import Block, Tensor

_POSTS_AT_ONCE = 2048


@dataclass(frozen=True)
class TagMarker:
    tensor: Tensor
    scheme: Scheme
    method: TagMethod

    def __call__(self, block: Block) -> Scored:
        tensor, snapshot = self.tensor, self.tensor.snapshot
        held, users = snapshot.matrix("heldout/posts").slice(*block), snapshot.array("heldout/user").slice(*block)
        given = snapshot.matrix("heldout/tags").slice(*snapshot.array("heldout/posts/indptr").gather(np.array(block)))
        tagged = np.flatnonzero(given.lengths())
        rows, items, given = held.rows()[tagged], held.indices[tagged], given.select(tagged)
        lists = self._lists(users, rows, np.where(items < tensor.sizes.items, items, -1))

        counts = np.bincount(rows, minlength=len(users))
        found = {
            name: (np.bincount(rows, values, len(users)), counts)
            for name, (values, _) in metrics.accuracy(lists, given, self.scheme.lengths).items()
        }
        posts = training_posts(tensor, users)
        examples = [
            {
                "posts": int(posts[rows[post]]),
                "about": self.scheme.ids(tensor, "item", items[post : post + 1]),
                "wanted": self.scheme.ids(tensor, "tag", given.row(post)[0]),
                "listed": self.scheme.ids(tensor, "tag", lists[post]),
                "hits": self.scheme.ids(tensor, "tag", np.intersect1d(lists[post, :SHOWN], given.row(post)[0])),
            }
            for post in np.searchsorted(rows, example_rows(block, posts * (counts > 0))).tolist()
        ]
        return self.scheme.scored(found, posts, None, examples)

    def _lists(self, users: np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        profiles, n = self.tensor.profiles(users[users >= 0]).with_blanks(users >= 0), max(self.scheme.lengths)
        parts = [
            self.method.suggest(self.tensor, Asked(profiles, rows[start:stop], items[start:stop]), n).indices
            for start, stop in spans(len(rows), _POSTS_AT_ONCE)
        ]
        return np.concatenate(parts) if parts else np.empty((0, 1), np.int32)
