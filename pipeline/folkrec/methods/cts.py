"""Collaborative tagging: similar users vote for tags, and naive Bayes ranks all tagged items by those.

This is our reading of Kim et al. 2010, the TRPR paper's matrix baseline, made without its text.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import Field

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import distinct_in_rows
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.kernels.products import row_product, top_products
from folkrec.kernels.top import fill
from folkrec.methods import bayes
from folkrec.methods.base import Method, Signal, require_tags
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.scratch import Joined, Output, joined_matrix
from folkrec.tensor.stored import Block, Tensor, block_bytes


class CtsSettings(Section):
    section = "cts"

    neighbours: int = Field(50, ge=1, le=10_000)
    tags: int = Field(20, ge=1, le=1_000)


class Cts(Method[CtsSettings]):
    name = "cts"
    section = CtsSettings
    scores_all_items = True

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (Stage("cts", _build, _profile_cost, (tensor,)),)

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(
            task_bytes=48 * sizes.items + 16 * sizes.assignments + 2e5 * self.options.neighbours,
            resident_bytes=24 * sizes.items,
            reusable_bytes=32 * sizes.assignments,
            core_seconds=2e-10 * sizes.users * sizes.assignments,
        )

    def top(self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        """The best items either carry one of the user's tags, or lead on the terms that no tag changes."""
        tags, n_items = self._tags(tensor, profiles), tensor.sizes.items
        votes, gains = self._evidence(tensor, tags)
        allowed = (tensor.counts("item_tagged_posts") > 0) & (allowed if len(allowed) else True)
        found = np.full((len(profiles), 2 * n + 8), -1, np.int32)
        for count in np.unique(votes.lengths()[votes.lengths() > 0]):
            rows, base = np.flatnonzero(votes.lengths() == count), self._base(tensor, count)
            seen = profiles.seen.select(rows)
            bias = (base - base.max()).astype(np.float32)
            # The margin of 8 lets float64 settle what float32 could not.
            tagged = top_products(
                votes.select(rows),
                gains,
                n_items,
                n + 8,
                excluded=seen,
                allowed=allowed,
                precedence=tensor.precedence(),
                bias=bias,
            )
            order, leading = tensor.by_popularity(), np.full((len(rows), n), -1, np.int32)
            order = order[allowed[order]]
            wanted = min(n + int(seen.lengths().max()), len(order))
            order = order[base[order] >= np.partition(base[order], -wanted)[-wanted]] if wanted else order
            fill(leading, order[np.argsort(-base[order], kind="stable")], seen, n_items)
            found[rows] = np.hstack([tagged.indices, leading])
        return bayes.rank(tensor, distinct_in_rows(found), tags, np.ones(tags.shape), n)

    def scores(self, tensor: Tensor, profiles: Profiles) -> Iterator[np.ndarray]:
        votes, gains = self._evidence(tensor, self._tags(tensor, profiles))
        unscored = tensor.counts("item_tagged_posts") == 0
        for row, count in enumerate(votes.lengths()):
            scores = row_product(votes, row, gains, len(unscored)) + self._base(tensor, count)
            yield np.where(unscored | (count == 0), np.nan, scores)

    def explain(self, tensor: Tensor, profile: Profiles, item: int) -> list[Signal]:
        tags = self._tags(tensor, profile)
        return bayes.explain(tensor, item, tags, np.ones(tags.shape))

    def _tags(self, tensor: Tensor, profiles: Profiles) -> np.ndarray:
        """The tags for which the nearest users vote, by similarity × count."""
        own, sizes = profiles.user_tags.unit(), tensor.sizes
        neighbours = top_products(
            own,
            tensor.transposes.tag_users.covering(own.indices),
            sizes.users,
            self.options.neighbours,
            excluded=profiles.themselves(),
            scale=power(tensor.store.array("cts/user_norm").whole(), -1),
        ).as_csr()
        their_tags = tensor.store.matrix("cts/user_tags").covering(neighbours.indices)
        return top_products(neighbours, their_tags, sizes.tags, self.options.tags).indices

    def _evidence(self, tensor: Tensor, tags: np.ndarray) -> tuple[Csr, Csr]:
        """Two matrices whose product is Σ log(1 + n[i, t]) over each user's tags."""
        votes = Ranking(tags, np.ones(tags.shape)).as_csr()
        used, places = np.unique(votes.indices, return_inverse=True)
        counts = tensor.transposes.tag_items.select(used)
        return votes._replace(indices=places.astype(np.int32)), counts.with_values(np.log1p(counts.values))

    def _base(self, tensor: Tensor, n_tags: int) -> np.ndarray:
        prior, normaliser = bayes.item_terms(tensor)
        return prior - n_tags * normaliser


def _profile_cost(sizes: Sizes) -> Cost:
    require_tags(sizes, "cts")
    size = 8 * sizes.assignments
    return Cost(block_bytes(sizes, 60), stored_bytes=size, scratch_bytes=size, core_seconds=6e-8 * sizes.assignments)


def _build(job: Job) -> Facts:
    tensor = Tensor(job.store)
    pieces = job.map("profiles", partial(_tag_counts, tensor), tensor.blocks())
    job.publish({"cts/user_tags": joined_matrix(pieces), "cts/user_norm": Joined(pieces, "norm")})
    return {}


def _tag_counts(tensor: Tensor, block: Block) -> Output:
    counts = tensor.block(block).user_tags
    return Output({**counts._asdict(), "norm": counts.norms()})
