"""FolkRank (Hotho et al. 2006, in the form of Jäschke et al. 2008).

Items, tags and users are the nodes of one graph, in that order, and an edge counts the assignments that join two.
A score is a node's PageRank when the walk restarts at the user, less its PageRank when it restarts anywhere.
"""

import operator
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field

from folkrec.core import scratch
from folkrec.core.csr import Csr, power
from folkrec.core.indexing import pair_keys
from folkrec.core.profiles import Profiles
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.kernels.push import push
from folkrec.methods.base import Amounts, Method, Reason
from folkrec.methods.tiled import NO_SCORE, Tile, TiledScorer
from folkrec.runtime.budget import Cost
from folkrec.runtime.shuffle import Entries, regrouped_matrix
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Matrix
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec, Specs, matrix_specs
from folkrec.tensor.stored import Block, Tensor, block_bytes

_BASELINE_ERROR = 1e-6


class FolkRankSettings(Section):
    section = "folkrank"

    damping: float = Field(0.7, ge=0.01, le=0.99)
    tolerance: float = Field(1e-7, ge=1e-14, le=1e-2)


class FolkRankScorer(TiledScorer):
    users_at_once = 1
    floor = NO_SCORE

    def __init__(self, snapshot: Snapshot, options: FolkRankSettings) -> None:
        super().__init__(snapshot)
        self.options, self.graph = options, snapshot.matrix("folkrank/graph").read()
        self.degrees, self.baseline = (snapshot.array(f"folkrank/{name}").whole() for name in ("degree", "baseline"))

    def tiles(self, profiles: Profiles) -> Iterator[Tile]:
        nodes, scores = self.ranks(self.first_step(profiles))
        items = np.flatnonzero(nodes < self.tensor.sizes.items)
        yield Tile(nodes[items], scores[items, None])

    def first_step(self, profile: Profiles) -> Amounts:
        """Where a walk from one user goes. It is read from their posts, so they need be no node."""
        edges = _user_edges(profile, self.tensor.sizes)
        return Amounts(edges.indices, self.options.damping * edges.values.astype(float) / max(edges.values.sum(), 1))

    def ranks(self, start: Amounts) -> Amounts:
        """The nodes that a walk reaches, and their scores. What it never passes on counts as the baseline's."""
        nodes, ranks = self.page_ranks(start)
        return Amounts(nodes, ranks - self.baseline[nodes] * (1 - start.values.sum() + ranks.sum()))

    def page_ranks(self, start: Amounts) -> Amounts:
        damping, tolerance = self.options.damping, self.options.tolerance
        nodes, totals = push(
            self.graph, self.degrees, *start, damping, tolerance, scratch.zeros(len(self.degrees), float)
        )
        return Amounts(nodes, (1 - damping) * totals)


class FolkRank(Method[FolkRankSettings, FolkRankScorer]):
    name = "folkrank"
    section = FolkRankSettings
    arrays: ClassVar[Specs] = {
        **matrix_specs("folkrank/graph", "node", "node", "the assignments that join the two; one for an untagged post"),
        "folkrank/degree": Spec("node", "float32", "the sum of the node's edges"),
        "folkrank/baseline": Spec("node", "float32", "the node's PageRank when the walk restarts anywhere"),
    }
    scores_all_items = True

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (self.stage(self._build, _graph_cost, tensor, transposes, settings=self.options.flat("damping")),)

    def cost(self, sizes: Sizes) -> Cost:
        steps = min(0.5 / self.options.tolerance, 10 * _edges(sizes))
        return Cost(
            task={"what each node has received": 96 * _nodes(sizes)},
            resident={"the graph": 9 * _edges(sizes) + 24 * _nodes(sizes)},
            seconds={"pushing": sizes.users * (2e-4 + 6e-9 * steps)},
        )

    def load(self, snapshot: Snapshot) -> FolkRankScorer:
        return FolkRankScorer(snapshot, self.options)

    def explain(self, scorer: FolkRankScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        """The graph is undirected, so a walk back from an item shows which first steps lead to it."""
        start, n_items, found = scorer.first_step(profile), scorer.tensor.sizes.items, []
        is_item = start.indices < n_items
        for item, score in zip(items, next(scorer.scores(profile))[items], strict=True):
            back = np.zeros(len(scorer.degrees))
            np.put(back, *scorer.page_ranks(Amounts(np.array([item], np.int32), np.ones(1))))
            parts = start.values * back[start.indices] * power(scorer.degrees[start.indices], -1)
            by_item = Amounts(start.indices[is_item], parts[is_item])
            found.append(
                [Reason("folkrank", score, by_item, Amounts(start.indices[~is_item] - n_items, parts[~is_item]))]
            )
        return found

    def _build(self, job: Job) -> Facts:
        tensor = Tensor.of(job.snapshot)
        sources = [
            *(partial(_edges_of_users, tensor, block) for block in tensor.blocks()),
            *(partial(_edges_of_items, tensor, tile) for tile in tensor.transposes.item_tags.tiles()),
        ]
        graph = job.wait(regrouped_matrix(job, "edges", operator.call, each=sources, n_rows=_nodes(tensor.sizes)))
        degree, baseline = job.one("baseline", partial(_baseline, self.options.damping), graph)
        job.publish({"folkrank/graph": graph, "folkrank/degree": degree, "folkrank/baseline": baseline})
        return {}


def _nodes(sizes: Sizes) -> int:
    return sizes.items + sizes.tags + sizes.users


def _edges(sizes: Sizes) -> int:
    return 2 * (sizes.posts + 2 * sizes.assignments)


def _graph_cost(sizes: Sizes) -> Cost:
    size = {"the graph": 8 * _edges(sizes) + 16 * _nodes(sizes)}
    return Cost(
        task={"a block, sorted": block_bytes(sizes, 200), "ranks": 56 * _nodes(sizes)},
        reusable=size,
        stored=size,
        scratch={**size, "runs": 12 * _edges(sizes)},
        seconds={"sorting": 2e-7 * _edges(sizes), "the baseline": 1e-7 * _edges(sizes)},
    )


def _user_edges(profiles: Profiles, sizes: Sizes) -> Csr:
    """User × node."""
    to_items, to_tags = profiles.posts.with_values(np.maximum(profiles.columns.tag_count, 1)), profiles.user_tags
    keys = np.r_[to_items.keys(), to_tags.keys() + sizes.items]
    order = np.argsort(keys, kind="stable")
    return Csr.from_keys(keys[order], np.r_[to_items.values, to_tags.values][order], len(profiles))


def _edges_of_users(tensor: Tensor, block: Block) -> Entries:
    sizes = tensor.sizes
    return _both_ways(_user_edges(tensor.block(block), sizes), sizes.items + sizes.tags + block[0], 0)


def _edges_of_items(tensor: Tensor, tile: tuple[int, int]) -> Entries:
    return _both_ways(tensor.transposes.item_tags.slice(*tile), tile[0], tensor.sizes.items)


def _both_ways(edges: Csr, first_row: int, first_column: int) -> Entries:
    rows, columns = edges.rows() + np.int32(first_row), edges.indices + np.int32(first_column)
    return np.r_[pair_keys(rows, columns), pair_keys(columns, rows)], np.tile(edges.values, 2)


def _baseline(damping: float, graph: Matrix) -> tuple[Bulk, Bulk]:
    """The degrees, and the PageRank by power iteration."""
    tiles, count = graph.tiles(), graph.n_rows
    degrees = np.concatenate([graph.tile(*tile).sums() for tile in tiles]).astype(np.float32)
    ranks = np.full(count, 1 / count, np.float32)
    for _ in range(int(np.log(_BASELINE_ERROR) / np.log(damping)) + 1):
        sent = ranks / np.maximum(degrees, 1)
        arrived = np.concatenate([graph.tile(*tile).to_scipy(count) @ sent for tile in tiles])
        ranks = np.float32(damping) * arrived + np.float32((1 - damping) / count)
    return Bulk(degrees), Bulk(ranks)
