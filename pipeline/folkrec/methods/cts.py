"""Collaborative tagging: similar users vote for tags, and naive Bayes ranks all tagged items by those.

This is our reading of Kim et al. 2010, the TRPR paper's matrix baseline, made without its text.
"""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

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
from folkrec.methods.base import Method, Reason, Scorer, require_tags
from folkrec.methods.bayes import Bayes, bayes_reasons
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Matrix
from folkrec.store.joined import Joined, joined_matrix
from folkrec.store.pieces import Bulk, bulk_matrix
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec, Specs, matrix_specs
from folkrec.tensor.stored import Block, Tensor, block_bytes

_MARGIN = 8  # candidates beyond the list's length, which let float64 settle what float32 could not


class CtsSettings(Section):
    section = "cts"

    neighbours: int = Field(50, ge=1, le=10_000)
    tags: int = Field(20, ge=1, le=1_000)


class CtsScorer(Scorer):
    def __init__(self, snapshot: Snapshot, options: CtsSettings) -> None:
        super().__init__(snapshot)
        self.options, self.bayes = options, Bayes(self.tensor)
        self.user_tags = snapshot.matrix("cts/user_tags")
        self.user_scale = power(snapshot.array("cts/user_norm").read(), -1)
        self.is_tagged = self.tensor.counts("item_tagged_posts") > 0

    def top(self, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        """The best items either carry one of the user's tags, or lead on the terms that no tag changes."""
        tags = self.voted_tags(profiles)
        votes, gains = self._evidence(tags)
        allowed = self.is_tagged & allowed if len(allowed) else self.is_tagged
        found = np.full((len(profiles), 2 * n + _MARGIN), -1, np.int32)
        for n_tags in np.unique(votes.lengths()[votes.lengths() > 0]):
            rows, base = np.flatnonzero(votes.lengths() == n_tags), self._base(n_tags)
            seen = profiles.seen.select(rows)
            carriers = top_products(
                votes.select(rows),
                gains,
                len(base),
                n + _MARGIN,
                excluded=seen,
                allowed=allowed,
                precedence=self.tensor.precedence,
                bias=(base - base.max()).astype(np.float32),
            )
            found[rows] = np.hstack([carriers.indices, self._leaders(base, seen, n, allowed)])
        return self.bayes.rank(distinct_in_rows(found), tags, np.ones(tags.shape), n)

    def scores(self, profiles: Profiles) -> Iterator[np.ndarray]:
        votes, gains = self._evidence(self.voted_tags(profiles))
        for row, n_tags in enumerate(votes.lengths()):
            scores = row_product(votes, row, gains, len(self.is_tagged)) + self._base(n_tags)
            yield np.where(self.is_tagged & (n_tags > 0), scores, np.nan)

    def voted_tags(self, profiles: Profiles) -> np.ndarray:
        """The tags for which the nearest users vote, by similarity × count."""
        own, sizes = profiles.user_tags.unit(), self.tensor.sizes
        neighbours = top_products(
            own,
            self.tensor.transposes.tag_users.covering(own.indices),
            sizes.users,
            self.options.neighbours,
            excluded=profiles.themselves(),
            scale=self.user_scale,
        ).as_csr()
        their_tags = self.user_tags.covering(neighbours.indices)
        return top_products(neighbours, their_tags, sizes.tags, self.options.tags).indices

    def _evidence(self, tags: np.ndarray) -> tuple[Csr, Csr]:
        """Two matrices whose product is Σ log(1 + n[i, t]) over each user's tags."""
        votes = Ranking(tags, np.ones(tags.shape)).as_csr()
        used, places = np.unique(votes.indices, return_inverse=True)
        counts = self.tensor.transposes.tag_items.select(used)
        return votes._replace(indices=places.astype(np.int32)), counts.with_values(np.log1p(counts.values))

    def _base(self, n_tags: int) -> np.ndarray:
        """Each item's score if it carries none of a user's tags."""
        return self.bayes.prior - n_tags * self.bayes.normaliser

    def _leaders(self, base: np.ndarray, seen: Csr, n: int, allowed: np.ndarray) -> np.ndarray:
        """Each user's `n` unseen items with the highest `base`."""
        order = self.tensor.by_popularity
        order = order[allowed[order]]
        if wanted := min(n + int(seen.lengths().max()), len(order)):
            order = order[base[order] >= np.partition(base[order], -wanted)[-wanted]]
        leaders = np.full((seen.n_rows, n), -1, np.int32)
        fill(leaders, order[np.argsort(-base[order], kind="stable")], seen, len(base))
        return leaders


class Cts(Method[CtsSettings, CtsScorer]):
    name = "cts"
    section = CtsSettings
    arrays: ClassVar[Specs] = {
        **matrix_specs("cts/user_tags", "user", "tag", "items to which the user gave the tag"),
        "cts/user_norm": Spec("user", "float32", "the length of the user's row of tag counts"),
    }
    scores_all_items = True

    def stages(self, tensor: Stage, transposes: Stage) -> tuple[Stage, ...]:
        return (self.stage(_build, _profile_cost, tensor, settings={}),)

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(
            task={
                "a sum for each item": 48 * sizes.items,
                "the voted tags' items": 16 * sizes.assignments,
                "neighbours": 2e5 * self.options.neighbours,
            },
            resident={"Bayes' terms": 24 * sizes.items, "users' norms": 4 * sizes.users},
            reusable={"tag counts in each order": 32 * sizes.assignments},
            seconds={"voting": 2e-10 * sizes.users * sizes.assignments},
        )

    def load(self, snapshot: Snapshot) -> CtsScorer:
        return CtsScorer(snapshot, self.options)

    def explain(self, scorer: CtsScorer, profile: Profiles, items: np.ndarray) -> list[list[Reason]]:
        tags = scorer.voted_tags(profile)
        return bayes_reasons(scorer.bayes, items, tags, np.ones(tags.shape))


def _profile_cost(sizes: Sizes) -> Cost:
    require_tags(sizes, "cts")
    counts = {"tag counts": 8 * sizes.assignments}
    seconds = {"counting": 6e-8 * sizes.assignments}
    return Cost(task={"a block": block_bytes(sizes, 60)}, stored=counts, scratch=counts, seconds=seconds)


def _build(job: Job) -> Facts:
    tensor = Tensor.of(job.snapshot)
    counts, norms = zip(*job.map("profiles", partial(_tag_counts, tensor), tensor.blocks()), strict=True)
    job.publish({"cts/user_tags": joined_matrix(counts), "cts/user_norm": Joined(norms)})
    return {}


def _tag_counts(tensor: Tensor, block: Block) -> tuple[Matrix, Bulk]:
    counts = tensor.block(block).user_tags
    return bulk_matrix(counts), Bulk(counts.norms())
