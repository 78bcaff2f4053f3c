"""blend's lists."""

import numpy as np

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.kernels.top import top_of
from folkrec.methods.base import Scorer
from folkrec.methods.blend import sources
from folkrec.methods.blend.candidates import usual_candidates
from folkrec.methods.blend.graph import Given, Graph, GraphFiles
from folkrec.methods.blend.openings import earned_places, openings
from folkrec.methods.blend.ranker import Ranker, total
from folkrec.methods.blend.sources import Found
from folkrec.methods.blend.traits import LOG_POSTS
from folkrec.methods.blend.walker import Walker
from folkrec.store.snapshot import Snapshot

USERS_AT_ONCE = 256
OPENING = "a place for the unposted"


class BlendScorer(Scorer):
    def __init__(self, snapshot: Snapshot, diversity: float, least_places: int) -> None:
        super().__init__(snapshot)
        self.least_places = least_places
        self.graph = Graph(GraphFiles.stored(snapshot))
        self.fitted = snapshot.record("blend/ranker").facts
        self.ranker = Ranker(self.fitted["weights"], self.fitted["scales"]).shifted(LOG_POSTS, -diversity)

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        lists = Ranking.empty(len(profiles), n)
        for rows in np.array_split(np.arange(len(profiles)), -(-len(profiles) // USERS_AT_ONCE)):
            walker = self.walker(profiles.select(rows) if len(rows) < len(profiles) else profiles)
            is_usual = n <= sources.POOL and not len(allowed)
            items, parts = self.parts(
                walker, None if is_usual else sources.find(walker, allowed, n * (n > sources.POOL))
            )
            lists.put(rows, top_of(items, total(parts), n, self.tensor.precedence))
        return lists

    def parts(self, walker: Walker, found: Found | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """These items, or else the usual candidates, and the parts of their scores."""
        usual = usual_candidates(walker)
        own = usual if found is None else usual.instead(walker, found)
        parts = self.ranker.contributions(own)
        if Given.CATALOGUE in self.graph.given:
            scores = total(parts if own is usual else self.ranker.contributions(usual))
            places = np.maximum(earned_places(walker, self.fitted["last_hit_rate"]), self.least_places)
            parts[OPENING] = openings(usual, scores, places).added_to(own.items)
        return own.items, parts

    def walker(self, profiles: Profiles) -> Walker:
        return Walker(self.graph, profiles, self.tensor.precedence)
