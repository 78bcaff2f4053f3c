"""blend's stages, and its scoring."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.kernels.top import top_of
from folkrec.methods.base import Method, Signal
from folkrec.methods.blend import graph as graphs
from folkrec.methods.blend import training
from folkrec.methods.blend.graph import Graph
from folkrec.methods.blend.ranker import GROUPS, Ranker
from folkrec.methods.blend.signals import POOL, SIGNALS, USERS_AT_ONCE, Candidates, Walker
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.tensor.stored import Tensor, block_bytes


class BlendSettings(Section):
    section = "blend"

    diversity: float = Field(0.0, ge=0, le=100)  # what an item's score loses for each unit of log posts


class Blend(Method[BlendSettings]):
    name = "blend"
    section = BlendSettings

    def settings(self) -> dict[str, Any]:
        return {**self.options.flat(), "seed": self.seed}

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        needs, settings = (tensor, transposes), {"seed": self.seed}
        return (
            Stage("blend/ranker", partial(training.fit_ranker, self.seed), _training_cost, needs, settings),
            Stage("blend", partial(_store_graph, self.seed), _graph_cost, needs, settings),
        )

    def pool(self) -> int:
        return POOL

    def cost(self, sizes: Sizes) -> Cost:
        return _walking_cost(sizes, sizes.users)

    def top(self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        graph, lists = Graph.stored(tensor.store), Ranking.empty(len(profiles), n)
        for rows in np.array_split(np.arange(len(profiles)), -(-len(profiles) // USERS_AT_ONCE)):
            candidates = Walker(graph, profiles.select(rows), tensor.precedence()).candidates(n, allowed)
            scores = self._contributions(tensor, graph, candidates).sum(axis=0, dtype=float)
            lists.put(rows, top_of(candidates.items, scores, n, tensor.precedence()))
        return lists

    def explain(self, tensor: Tensor, profile: Profiles, item: int) -> list[Signal]:
        graph = Graph.stored(tensor.store)
        walker = Walker(graph, profile, tensor.precedence())
        parts = self._contributions(tensor, graph, walker.candidate(item))[:, 0, 0].tolist()
        causes = walker.causes(item)
        signals = [Signal(name, part, *causes[name]) for name, part in zip(SIGNALS, parts, strict=False) if part]
        # The item's own traits all rise with its popularity, and their weights mean little apart.
        return [*signals, Signal("popularity", sum(parts[len(SIGNALS) :]))]

    def _contributions(self, tensor: Tensor, graph: Graph, candidates: Candidates) -> np.ndarray:
        facts = tensor.store.record("blend/ranker").facts
        weights = np.array([facts["weights"][group] for group in GROUPS])
        weights[GROUPS.index("popularity"), 0] -= self.options.diversity
        return Ranker(weights, np.array(facts["scales"])).contributions(candidates, graph.item_traits.whole())


def _store_graph(seed: int, job: Job) -> Facts:
    job.publish(graphs.build(job, "graph", Tensor(job.store), None, seed).contents())
    return {}


def _graph_bytes(sizes: Sizes) -> float:
    return 16 * sizes.posts + 10 * sizes.assignments + 28 * sizes.items + 8 * sizes.tags


def _graph_cost(sizes: Sizes) -> Cost:
    basis = 4 * graphs.COMPONENTS * graphs.head_size(sizes)
    return Cost(
        task_bytes=block_bytes(sizes, 80) + 12 * basis + 24 * sizes.items,
        resident_bytes=32 * sizes.items + 16 * sizes.tags,
        reusable_bytes=2 * basis,
        stored_bytes=_graph_bytes(sizes),
        scratch_bytes=_graph_bytes(sizes) + 16 * sizes.posts,
        core_seconds=0.1 + 1e-7 * basis + 3e-7 * sizes.posts + 1.3e-7 * sizes.assignments,
    )


def _walking_cost(sizes: Sizes, users: int) -> Cost:
    rows = min(8 * sizes.posts + 16 * sizes.assignments, 160 * MIB)  # what a group gathers when the cache is small
    return Cost(
        task_bytes=52 * sizes.items + 8 * USERS_AT_ONCE * graphs.head_size(sizes) + rows + 48 * MIB,
        resident_bytes=12 * sizes.items + 4 * graphs.COMPONENTS * graphs.head_size(sizes),
        reusable_bytes=1.5 * _graph_bytes(sizes),
        core_seconds=users * (1e-4 + 2e-8 * graphs.head_size(sizes) + 2e-6 * min(sizes.posts / sizes.users, 300)),
    )


def _training_cost(sizes: Sizes) -> Cost:
    graph, walking = _graph_cost(sizes), _walking_cost(sizes, min(sizes.users, training.MOST_USERS))
    return replace(
        graph,
        task_bytes=max(graph.task_bytes, walking.task_bytes, 1e5 * min(sizes.users, training.MOST_USERS)),
        reusable_bytes=walking.reusable_bytes,
        stored_bytes=0,
        core_seconds=1 + 1.3 * graph.core_seconds + 2 * walking.core_seconds,
    )
