"""The four tensor methods: a decomposition, and a way to rank its candidates."""

from typing import ClassVar, TypeVar

import numpy as np

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.core.text import MIB
from folkrec.kernels.top import EVERYTHING, own_entries, top_of
from folkrec.methods.base import Amounts, Method, Reason, Scorer
from folkrec.methods.bayes import Bayes, bayes_reasons
from folkrec.methods.lowrank import shortlists
from folkrec.methods.lowrank.cp import CP
from folkrec.methods.lowrank.decomposition import Decomposition
from folkrec.methods.lowrank.hooi import HOOI
from folkrec.methods.lowrank.hosvd import HOSVD
from folkrec.methods.lowrank.searcher import Searcher, Shortlists
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Stage
from folkrec.store.snapshot import Snapshot

L = TypeVar("L", bound="LargestCellScorer")


class LargestCellScorer(Scorer):
    """Ranks candidates by the maximum of Ŷ over tags."""

    def __init__(self, snapshot: Snapshot, model: str, options: TensorSettings) -> None:
        super().__init__(snapshot)
        self.model, self.options, self.searcher = model, options, Searcher.of(self.tensor, model)

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        return top_of(*self.shortlists(profiles, n, allowed).candidates, n, self.tensor.precedence)

    def shortlists(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Shortlists:
        """The stored ones where they apply, and otherwise those of a fresh search."""
        options = self.options
        if n > options.candidates or len(allowed) or not profiles.are_as_stored:
            return self.searcher.shortlists(profiles, max(n, options.candidates), options.preferences, allowed)
        return shortlists.stored(self.snapshot, self.model, profiles.users)


class TrprScorer(LargestCellScorer):
    """Ranks candidates by naive Bayes over the user's tag preferences."""

    def __init__(self, snapshot: Snapshot, model: str, options: TensorSettings) -> None:
        super().__init__(snapshot, model, options)
        self.bayes = Bayes(self.tensor)

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        found = self.shortlists(profiles, n, allowed)
        tags = found.preferences.indices
        return self.bayes.rank(found.candidates.indices, tags, _exponents(profiles, tags), n)


def _exponents(profiles: Profiles, tags: np.ndarray) -> np.ndarray:
    """Eq. 5's: one more than the items to which the user gave the tag."""
    return own_entries(profiles.user_tags, tags).astype(float) + 1


class _Decomposed(Method[TensorSettings, L]):
    """Its stages, which methods with the same model share, declare their own arrays and versions."""

    section = TensorSettings
    is_random = True
    model: ClassVar[Decomposition]

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (shortlists.stage(self.model.stage(tensor, self.options, self.seed), self.options),)

    def pool(self) -> int:
        return self.options.candidates

    def cost(self, sizes: Sizes) -> Cost:
        """The memory covers a fresh search, which lists longer than the pool need."""
        seconds = 1e-7 * sizes.users * self.options.candidates
        ranking = Cost(task={"candidates' scores": 64 * MIB}, seconds={"ranking": seconds})
        return shortlists.search_memory(self.options, sizes) + ranking


class _ByLargestCell(_Decomposed[LargestCellScorer]):
    def load(self, snapshot: Snapshot) -> LargestCellScorer:
        return LargestCellScorer(snapshot, self.model.name, self.options)

    def explain(self, scorer: LargestCellScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        factors, found = scorer.searcher.factors, []
        (slab,) = factors.slabs(scorer.searcher.user_rows(profile))
        for mixed in factors.factor("item").gather(items) @ slab:
            cells = factors.factor("tag").whole() @ mixed
            best = cells.argmax(keepdims=True)
            found.append([Reason("largest cell", float(cells.max()), tags=Amounts(best, cells[best]))])
        return found


class Hooi(_ByLargestCell):
    name, model = "hooi", HOOI


class Max(_ByLargestCell):
    name, model = "max", HOSVD


class Cp(_ByLargestCell):
    name, model = "cp", CP


class Trpr(_Decomposed[TrprScorer]):
    name, model = "trpr", HOOI

    def cost(self, sizes: Sizes) -> Cost:
        terms = sizes.users * self.options.candidates * self.options.preferences
        return super().cost(sizes) + Cost(
            resident={"Bayes' terms": 24 * sizes.items},
            reusable={"items' tags": 8 * sizes.assignments + 8 * sizes.items},
            seconds={"Bayes' terms": 4.5e-8 * terms, "users' tags": 1e-7 * sizes.assignments},
        )

    def load(self, snapshot: Snapshot) -> TrprScorer:
        return TrprScorer(snapshot, self.model.name, self.options)

    def explain(self, scorer: TrprScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        tags = scorer.shortlists(profile, 1, EVERYTHING).preferences.indices
        return bayes_reasons(scorer.bayes, items, tags, _exponents(profile, tags))
