"""blend's lists."""

import numpy as np

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.kernels.top import top_of
from folkrec.methods.base import Scorer
from folkrec.methods.blend.candidates import candidates
from folkrec.methods.blend.graph import Graph, GraphFiles
from folkrec.methods.blend.ranker import Ranker
from folkrec.methods.blend.traits import LOG_POSTS
from folkrec.methods.blend.walker import Walker
from folkrec.store.snapshot import Snapshot

USERS_AT_ONCE = 256


class BlendScorer(Scorer):
    def __init__(self, snapshot: Snapshot, diversity: float) -> None:
        super().__init__(snapshot)
        self.graph = Graph(GraphFiles.stored(snapshot))
        fitted = snapshot.record("blend/ranker").facts
        self.ranker = Ranker(fitted["weights"], fitted["scales"]).shifted(LOG_POSTS, -diversity)

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        lists = Ranking.empty(len(profiles), n)
        for rows in np.array_split(np.arange(len(profiles)), -(-len(profiles) // USERS_AT_ONCE)):
            found = candidates(
                self.walker(profiles.select(rows) if len(rows) < len(profiles) else profiles), n, allowed
            )
            scores = np.sum(list(self.ranker.contributions(found).values()), axis=0, dtype=float)
            lists.put(rows, top_of(found.items, scores, n, self.tensor.precedence))
        return lists

    def walker(self, profiles: Profiles) -> Walker:
        return Walker(self.graph, profiles, self.tensor.precedence)
