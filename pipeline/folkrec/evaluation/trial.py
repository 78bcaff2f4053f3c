"""One split at work: runs variants on its training tensor, and scores their lists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from folkrec.evaluation import foreign_lists, scoring
from folkrec.evaluation.comparison import Result
from folkrec.evaluation.scoring import Listed
from folkrec.evaluation.sides import heldout_stage, training_stage
from folkrec.evaluation.splits import Split
from folkrec.evaluation.sweeps import Variant
from folkrec.files.reader import Reader
from folkrec.methods import lists, newcomers
from folkrec.methods.diffusion.weights import tag_weights
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.runtime.stage import Stage, in_order
from folkrec.store.manifest import Record
from folkrec.tensor import transposes
from folkrec.tensor.dataset import fingerprints
from folkrec.tensor.stored import Block, Tensor, block_bytes

RANKING_SCORE_PAIRS = 5e8  # test users × items, up to which the ranking score is computed unasked
_WEIGHT_BINS = np.r_[0, np.geomspace(1e-4, 100, 121)]


@dataclass
class Trial:
    pipeline: Pipeline
    split: Split
    tensor: Stage
    lengths: Sequence[int]
    ranking_score: bool | None

    def __post_init__(self) -> None:
        self.heldout, self.orders = heldout_stage(self.split, self.tensor), transposes.stage(self.tensor)
        self.pipeline.update(
            [self.heldout, self.orders, *([newcomers.stage(self.tensor)] if self.split.by_time else [])], varying=True
        )
        self.facts = self.pipeline.snapshot.record("heldout").facts

    @property
    def training(self) -> Tensor:
        return Tensor.of(self.pipeline.snapshot)

    def score(self, variants: Sequence[Variant]) -> dict[Variant, Result]:
        """Variants replace each other in place, in an order in which those that share a stage follow each other."""
        pipeline, n = self.pipeline, max(self.lengths)
        stages = {v: lists.stage(v.method, self.tensor, self.orders, n, pipeline.snapshot) for v in variants}
        results = {}
        for variant in sorted(variants, key=lambda v: list(map(pipeline.fingerprint, in_order([stages[v]])))):
            self.pipeline.reporter.say(f"Scoring {variant.label}")
            results[variant] = self._score(variant, stages[variant])
        return {variant: results[variant] for variant in variants}

    def _score(self, variant: Variant, own: Stage) -> Result:
        def records() -> list[Record]:
            stages = (stage for stage in in_order([own]) if stage not in (self.tensor, self.orders))
            return [self.pipeline.snapshot.record(stage.name) for stage in stages]

        result = scoring.stage(
            self.pipeline.fingerprint(own),
            lambda job: Listed(job.snapshot.array(f"{own.name}/item"), by_training_user=True),
            self.heldout,
            self.lengths,
            apart=self.split.by_time,
            method=variant.method if variant.method.scores_all_items and self._ranks_all() else None,
            seconds=lambda: sum(record.seconds - record.compile_seconds for record in records()),
        )
        if not self.pipeline.is_sound(result):
            self.pipeline.update([own], varying=True)
        return self._result(result)

    def score_file(self, reader: Reader) -> Result:
        source = partial(foreign_lists.listed_in, reader, self.split, max(self.lengths))
        key = fingerprints([reader.file], self.pipeline)[0][:24]
        reading = Cost(task={"the file of lists, parsed": 8 * reader.plain_bytes()})
        return self._result(
            scoring.stage(key, source, self.heldout, self.lengths, apart=self.split.by_time, reading=reading)
        )

    def weight_distribution(self) -> dict[str, object]:
        """The share of training posts whose tag weight is below each bound, and the mean weight."""
        tasks = [partial(_weight_histogram, self.training, block) for block in self.training.blocks()]
        cost = Cost(task={"a block": block_bytes(self.training.sizes, 60)})
        *counts, total = np.sum(self.pipeline.run("weights", tasks, cost), axis=0)
        posts = self.training.sizes.posts
        return {
            "bounds": _WEIGHT_BINS[1:].tolist(),
            "share_below": (np.cumsum(counts) / posts).tolist(),
            "mean": total / posts,
        }

    def _ranks_all(self) -> bool:
        if self.ranking_score is None and self.facts["users"] * self.training.sizes.items > RANKING_SCORE_PAIRS:
            self.pipeline.reporter.note(
                "The ranking score is slow at this size, and is left out. --ranking-score adds it."
            )
            return False
        return self.ranking_score is not False

    def _result(self, stage: Stage) -> Result:
        self.pipeline.update([stage], varying=True)
        snapshot = self.pipeline.snapshot
        users, per_user = snapshot.array("heldout/source_user"), snapshot.array(f"{stage.name}/per_user")
        return Result(users, per_user, snapshot.record(stage.name).facts)


@contextmanager
def split_off(
    parent: Pipeline, name: str, kept: Split, held: Split, lengths: Sequence[int], ranking_score: bool | None
) -> Iterator[Trial]:
    """A trial in a store of its own, which trains on what `kept` leaves and tests on what `held` holds out."""
    parent.reporter.say(f"Preparing {name}")
    with parent.nested(name) as pipeline:
        yield Trial(pipeline, held, training_stage(kept), lengths, ranking_score)


def _weight_histogram(tensor: Tensor, block: Block) -> np.ndarray:
    weights = tag_weights(tensor, tensor.block(block))
    return np.append(np.histogram(np.minimum(weights, _WEIGHT_BINS[-1]), _WEIGHT_BINS)[0], weights.sum())
