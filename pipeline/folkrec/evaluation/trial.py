"""One split at work: runs variants on its training tensor, and scores their lists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from folkrec.core.sizes import Sizes
from folkrec.evaluation import foreign_lists, scoring
from folkrec.evaluation.comparison import Result
from folkrec.evaluation.item_marking import ItemMarker
from folkrec.evaluation.options import EvaluateOptions
from folkrec.evaluation.scoring import Marking, Scheme
from folkrec.evaluation.sides import heldout_stage, training_stage
from folkrec.evaluation.splits import Split
from folkrec.evaluation.sweeps import Variant
from folkrec.evaluation.tag_marking import TagMarker
from folkrec.files.reader import Reader
from folkrec.methods import lists, newcomers
from folkrec.methods.base import Method
from folkrec.methods.diffusion.weights import tag_weights
from folkrec.methods.tagging.base import TagMethod
from folkrec.runtime.budget import Cost
from folkrec.runtime.identity import identify
from folkrec.runtime.pipeline import Pipeline
from folkrec.runtime.stage import Job, Stage, in_order
from folkrec.tensor import transposes
from folkrec.tensor.dataset import fingerprints
from folkrec.tensor.stored import Block, Tensor, block_bytes

RANKING_SCORE_PAIRS = 5e8  # test users × items, up to which the ranking score is computed unasked
_WEIGHT_BINS = np.r_[0, np.geomspace(1e-4, 100, 121)]


@dataclass
class Trial:
    pipeline: Pipeline
    kept: Split  # whose training side is trained on
    scheme: Scheme
    options: EvaluateOptions
    clusters: int = 0

    def __post_init__(self) -> None:
        held, self.tensor = self.scheme.split, training_stage(self.kept, self.clusters)
        self.heldout = heldout_stage(held, self.tensor, with_tags=self.options.task == "tags")
        self.orders = transposes.stage(self.tensor)
        fallback = [newcomers.stage(self.tensor)] if held.by_time and self.options.task == "items" else []
        self.pipeline.update([self.heldout, self.orders, *fallback], varying=True)
        self.facts = self.pipeline.snapshot.record("heldout").facts

    @property
    def training(self) -> Tensor:
        return Tensor.of(self.pipeline.snapshot)

    def score(self, variants: Sequence[Variant]) -> dict[Variant, Result]:
        """Those that cluster the tags have a training tensor, and so a store, of their own."""
        results: dict[Variant, Result] = {}
        for clusters in dict.fromkeys(variant.clusters for variant in variants):
            own = [variant for variant in variants if variant.clusters == clusters]
            if not clusters:
                results |= self._score_in_turn(own)
                continue
            with self.pipeline.nested(f"clusters-{clusters}") as pipeline:
                results |= replace(self, pipeline=pipeline, clusters=clusters)._score_in_turn(own)
        return {variant: results[variant] for variant in variants}

    def _score_in_turn(self, variants: Sequence[Variant]) -> dict[Variant, Result]:
        """Variants replace each other in place, in an order in which those that share a stage follow each other."""
        stages, results = {variant: self._stages(variant) for variant in variants}, {}
        for variant in sorted(variants, key=lambda own: list(map(self.pipeline.fingerprint, in_order(stages[own])))):
            self.pipeline.reporter.say(f"Scoring {variant.label}")
            result = self._scoring(variant.method, stages[variant])
            if not self.pipeline.is_sound(result) and stages[variant]:
                self.pipeline.update(stages[variant], varying=True)
            results[variant] = self._result(result)
        return results

    def _stages(self, variant: Variant) -> Sequence[Stage]:
        if isinstance(method := variant.method, Method):
            return [lists.stage(method, self.tensor, self.orders, max(self.scheme.lengths), self.pipeline.snapshot)]
        return method.stages(self.tensor, self.orders)

    def _scoring(self, method: Method | TagMethod, stages: Sequence[Stage]) -> Stage:
        keys = list(map(self.pipeline.fingerprint, stages))

        def seconds() -> float:
            own = (stage for stage in in_order(stages) if stage not in (self.tensor, self.orders))
            records = [self.pipeline.snapshot.record(stage.name) for stage in own]
            return sum(record.seconds - record.compile_seconds for record in records)

        if isinstance(method, TagMethod):  # it answers while it is scored, so its seconds are not known apart

            def suggesting(job: Job) -> Marking:
                return Marking(TagMarker(Tensor.of(job.snapshot), self.scheme, method))

            key = identify(method.name, method.version, method.settings(), keys)
            return scoring.stage(key, self.scheme, self.heldout, suggesting, method.cost)

        ranker = method if method.scores_all_items and self._ranks_all() else None

        def listing(job: Job) -> Marking:
            items = job.snapshot.array(f"{stages[0].name}/item")
            return Marking(
                ItemMarker(Tensor.of(job.snapshot), self.scheme, items, by_training_user=True, method=ranker)
            )

        def cost(sizes: Sizes) -> Cost:
            return ranker.cost(sizes) if ranker else Cost()

        return scoring.stage(
            keys[0], self.scheme, self.heldout, listing, cost, ranking_score=bool(ranker), seconds=seconds
        )

    def score_file(self, reader: Reader) -> Result:
        key, marking = (
            fingerprints([reader.file], self.pipeline)[0][:24],
            partial(foreign_lists.marking, reader, self.scheme),
        )
        reading = Cost(task={"the file of lists, parsed": 8 * reader.plain_bytes()})
        return self._result(scoring.stage(key, self.scheme, self.heldout, marking, lambda _: reading))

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
        if self.options.ranking_score is None and self.facts["users"] * self.training.sizes.items > RANKING_SCORE_PAIRS:
            self.pipeline.reporter.note(
                "The ranking score is slow at this size, and is left out. --ranking-score adds it."
            )
            return False
        return self.options.ranking_score is not False

    def _result(self, stage: Stage) -> Result:
        self.pipeline.update([stage], varying=True)
        snapshot = self.pipeline.snapshot
        users, per_user = snapshot.array("heldout/source_user"), snapshot.array(f"{stage.name}/per_user")
        return Result(repr(self.scheme.split.settings()), users, per_user, snapshot.record(stage.name).facts)


@contextmanager
def split_off(parent: Pipeline, name: str, kept: Split, scheme: Scheme, options: EvaluateOptions) -> Iterator[Trial]:
    """A trial in a store of its own."""
    parent.reporter.say(f"Preparing {name}")
    with parent.nested(name) as pipeline:
        yield Trial(pipeline, kept, scheme, options)


def _weight_histogram(tensor: Tensor, block: Block) -> np.ndarray:
    weights = tag_weights(tensor, tensor.block(block))
    return np.append(np.histogram(np.minimum(weights, _WEIGHT_BINS[-1]), _WEIGHT_BINS)[0], weights.sum())
