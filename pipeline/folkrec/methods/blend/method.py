"""blend's settings, stages and reasons."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from pydantic import Field

from folkrec.core.indexing import spans
from folkrec.core.profiles import Profiles
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.methods.base import Method, Reason
from folkrec.methods.blend import building, costs, graph, sources, training
from folkrec.methods.blend.openings import MOST_PLACES
from folkrec.methods.blend.scorer import OPENING, BlendScorer
from folkrec.methods.blend.signals import SIGNALS
from folkrec.methods.blend.sources import POOL
from folkrec.methods.blend.traits import EXPLAINED_AS, TRAITS
from folkrec.methods.blend.walker import Walker
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor

_EXPLAINED_AT_ONCE = 16  # items, whose tags then bound the arrays of their reasons


class BlendSettings(Section):
    section = "blend"

    diversity: float = Field(0.0, ge=0, le=100)  # what an item's score loses for each unit of log posts
    unposted: int = Field(0, ge=0, le=MOST_PLACES)  # of everyone's first ten places, that are kept for such items


class Blend(Method[BlendSettings, BlendScorer]):
    name = "blend"
    section = BlendSettings
    arrays = graph.ARRAYS
    is_random = True

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        needs, settings = (tensor, transposes), {"seed": self.seed}
        fit_ranker = partial(training.fit_ranker, self.seed)
        return (
            self.stage(fit_ranker, costs.fitting, *needs, name="blend/ranker", arrays={}, settings=settings),
            self.stage(self._store_graph, costs.building, *needs, settings=settings),
        )

    def pool(self) -> int:
        return POOL

    def cost(self, sizes: Sizes) -> Cost:
        return costs.walking(sizes, sizes.users)

    def load(self, snapshot: Snapshot) -> BlendScorer:
        return BlendScorer(snapshot, self.options.diversity, self.options.unposted)

    def explain(self, scorer: BlendScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        walker = scorer.walker(profile)
        _, parts = scorer.parts(walker, sources.given(walker, items[None]))
        return [
            reasons
            for span in spans(len(items), _EXPLAINED_AT_ONCE)
            for reasons in _reasons(
                walker, items[slice(*span)], {name: own[0, slice(*span)] for name, own in parts.items()}
            )
        ]

    def _store_graph(self, job: Job) -> Facts:
        tensor = Tensor.of(job.snapshot)
        files = building.build(job, tensor, self.seed, building.start_item_keys(job, tensor))
        job.publish(job.wait(files).contents())
        return {}


def _reasons(walker: Walker, items: np.ndarray, parts: Mapping[str, np.ndarray]) -> list[list[Reason]]:
    found: list[list[Reason]] = [[] for _ in items]
    for signal in (own for own in SIGNALS if own.name in parts and parts[own.name].any()):
        causes = signal.reasons(signal.value, walker.view(recent=signal.recent), items)
        for place, part in enumerate(parts[signal.name].tolist()):
            if part:
                found[place].append(Reason(signal.name, part, *causes.of(place)))
    for place, part in enumerate(parts[OPENING].tolist() if OPENING in parts else ()):
        if part:
            found[place].append(Reason(OPENING, part))
    by_traits: dict[str, np.ndarray] = {}
    for group in dict.fromkeys(trait.group for trait in TRAITS if trait.group in parts):
        name = EXPLAINED_AS.get(group, group)
        by_traits[name] = by_traits.get(name, 0) + parts[group].astype(float)
    return [
        [*own, *(Reason(name, float(part[place])) for name, part in by_traits.items() if part[place])]
        for place, own in enumerate(found)
    ]
