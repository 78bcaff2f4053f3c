"""The four tensor methods: a decomposition, and a way to rank its candidates."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.sizes import Sizes
from folkrec.kernels.top import EVERYTHING, own_entries, top_of
from folkrec.methods import bayes
from folkrec.methods.base import Method, Signal, by_index
from folkrec.methods.lowrank import shortlists
from folkrec.methods.lowrank.cp import CP
from folkrec.methods.lowrank.decomposition import Decomposition
from folkrec.methods.lowrank.factors import Factors
from folkrec.methods.lowrank.hooi import HOOI
from folkrec.methods.lowrank.hosvd import HOSVD
from folkrec.methods.lowrank.settings import TensorSettings
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Stage
from folkrec.tensor.stored import Tensor


class _ByLargestCell(Method[TensorSettings]):
    """Ranks candidates by the maximum of Ŷ over tags."""

    section = TensorSettings
    model: ClassVar[Decomposition]

    def settings(self) -> dict[str, Any]:
        return {**self.options.flat(), "seed": self.seed}

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (shortlists.stage(self.model.stage(tensor, self.options, self.seed), self.options),)

    def pool(self) -> int:
        return self.options.candidates

    def cost(self, sizes: Sizes) -> Cost:
        """The memory covers a fresh search, which lists longer than the pool need."""
        search = shortlists.cost(self.options.model_copy(update={"reconstruct": "never"}), sizes)
        return Cost(
            task_bytes=search.task_bytes + 64 * MIB,
            resident_bytes=search.resident_bytes,
            core_seconds=1e-7 * sizes.users * self.options.candidates,
        )

    def top(self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        candidates, _ = shortlists.shortlists(tensor, self.model.name, profiles, self.options, n, allowed)
        return top_of(*candidates, n, tensor.precedence())

    def explain(self, tensor: Tensor, profile: Profiles, item: int) -> list[Signal]:
        factors = Factors(tensor.store, self.model.name)
        mixed = factors.factor("item").gather(np.array([item])) @ factors.slabs(shortlists.user_rows(factors, profile))
        cells = factors.stripe(mixed, np.arange(tensor.sizes.tags))[0, 0]
        best = cells.argmax(keepdims=True)
        return [Signal("largest cell", float(cells.max()), tags=by_index(best, cells[best]))]


class Hooi(_ByLargestCell):
    name, model = "hooi", HOOI


class Max(_ByLargestCell):
    name, model = "max", HOSVD


class Cp(_ByLargestCell):
    name, model = "cp", CP


class Trpr(_ByLargestCell):
    """HOOI's candidates, ranked by naive Bayes over the user's tag preferences."""

    name, model = "trpr", HOOI

    def cost(self, sizes: Sizes) -> Cost:
        cost = super().cost(sizes)
        return replace(
            cost,
            resident_bytes=cost.resident_bytes + 24 * sizes.items,
            reusable_bytes=8 * sizes.assignments + 8 * sizes.items,
            core_seconds=cost.core_seconds * self.options.preferences / 2 + 1e-7 * sizes.assignments,
        )

    def top(self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        return bayes.rank(tensor, *self._evidence(tensor, profiles, n, allowed), n)

    def explain(self, tensor: Tensor, profile: Profiles, item: int) -> list[Signal]:
        return bayes.explain(tensor, item, *self._evidence(tensor, profile, 1, EVERYTHING)[1:])

    def _evidence(
        self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The candidates, the preferred tags, and Eq. 5's exponent for each of those."""
        candidates, tags = shortlists.shortlists(tensor, self.model.name, profiles, self.options, n, allowed)
        uses = own_entries(profiles.user_tags, tags.indices)
        return candidates.indices, tags.indices, uses.astype(float) + 1
