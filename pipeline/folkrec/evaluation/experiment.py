"""An evaluation from start to end: its splits, the choice on validation posts, and the summary."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.times import format_time
from folkrec.evaluation import exchange
from folkrec.evaluation.comparison import Estimate, Result, paired_tests
from folkrec.evaluation.designs import Fold
from folkrec.evaluation.metrics import LOWER_IS_BETTER, NEW_USERS
from folkrec.evaluation.options import EvaluateOptions
from folkrec.evaluation.splits import ByTime, Split
from folkrec.evaluation.sweeps import Variant
from folkrec.evaluation.trial import Trial, split_off
from folkrec.files.outputs import Output
from folkrec.files.reader import Reader
from folkrec.runtime.pipeline import Pipeline
from folkrec.tensor.ids import Ids
from folkrec.tensor.labels import text_column

_BY_USER = ("precision", "recall", "ndcg", "intra_similarity", "novelty")
_BY_LENGTH = ("precision", "recall", "f1", "ndcg", "inter_diversity", "intra_similarity", "coverage", "novelty")


@dataclass
class Experiment:
    options: EvaluateOptions
    n: int

    foreign: Mapping[str, Reader]
    split_files: Sequence[Sequence[Output]]  # for each fold, where its two sides are saved, if anywhere
    results: dict[str, list[Result]] = field(default_factory=lambda: defaultdict(list))
    variants: dict[str, Variant] = field(default_factory=dict)
    validation: dict[Variant, list[float]] = field(default_factory=lambda: defaultdict(list))
    chosen: dict[str, list[Mapping[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    splits: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, object] | None = None
    _groups: int = 0  # data sets that were split, one for each of a sweep's data settings
    _sources: dict[str, Ids] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lengths = sorted({self.n, *(self.options.at or (1, 5, 10, 20))})
        self.metrics = [*(f"{name}@{n}" for name in _BY_LENGTH for n in self.lengths), "ranking_score"]
        if self.options.choose not in (None, *self.metrics):
            raise InputError(f"`--choose {self.options.choose}`: the metrics are {', '.join(self.metrics)}.")

    def run(self, pipeline: Pipeline, variants: Sequence[Variant], folds: Sequence[Fold]) -> None:
        """Score the variants on every fold of the data in the pipeline's store."""
        self._groups += 1
        for number, (kept, held, validation) in enumerate(folds):
            name = f"{'window' if held.by_time else 'split'}-{number + 1}"
            with split_off(pipeline, name, kept, held, self.lengths, self.options.ranking_score) as trial:
                if not trial.facts["users"]:  # every post of this window was disliked
                    continue
                self.splits.append({"training": trial.training.sizes.counts(), "test": dict(trial.facts)})
                if isinstance(held, ByTime):
                    self.splits[-1]["cut"] = format_time(held.cut)
                if self.split_files:
                    exchange.save_split(trial.training, held, *self.split_files[number])
                picked = self._choose(trial, variants, *validation(trial.training)) if self.options.choose else variants
                scored = {
                    (v.method.name if self.options.choose else v.label): (v, r) for v, r in trial.score(picked).items()
                }
                self.variants |= {label: variant for label, (variant, _) in scored.items()}
                found = {label: result for label, (_, result) in scored.items()}
                for label, result in (
                    found | {name: trial.score_file(file) for name, file in self.foreign.items()}
                ).items():
                    self.results[label].append(result)
                    self._sources[label] = held.source
                if self.weights is None and any(variant.method.name == "diffusion" for variant in variants):
                    self.weights = trial.weight_distribution()

    def _choose(self, trial: Trial, variants: Sequence[Variant], kept: Split, held: Split) -> list[Variant]:
        """Each method's best variant on posts held out of this fold's training data, never on its test posts."""
        metric = str(self.options.choose)
        with split_off(trial.pipeline, "validation", kept, held, self.lengths, metric == "ranking_score") as inner:
            for variant, result in inner.score(variants).items():
                value = result.estimate(metric)[0]
                if value is None:
                    raise InputError(f"{variant.label} has no {metric} to choose by.")
                self.validation[variant].append(value)
        best: dict[str, Variant] = {}
        for variant in sorted(variants, key=lambda variant: self._loss(self.validation[variant][-1])):
            best.setdefault(variant.method.name, variant)
        picked = [variant for variant in variants if variant in best.values()]
        for variant in picked:
            self.chosen[variant.method.name].append(variant.swept)
        return picked

    def _loss(self, value: float) -> float:
        return value if str(self.options.choose).startswith(LOWER_IS_BETTER) else -value

    def best(self) -> Variant:
        """The variant with the best mean on validation posts."""
        return min(self.validation, key=lambda variant: self._loss(float(np.mean(self.validation[variant]))))

    def summary(self) -> dict[str, Any]:
        if not any(result.weight(self.metrics[0]) for results in self.results.values() for result in results):
            raise InputError("No user in the windows has an earlier post. Use `--split posts`.")
        means: dict[str, dict[str, Any]] = {}
        intervals: dict[str, dict[str, Any]] = {}
        for label, results in self.results.items():
            estimates = {name: Estimate.of(results, name) for name in self.metrics}
            seconds = [result.facts["method_seconds"] for result in results]
            means[label] = {name: found and found.mean for name, found in estimates.items()}
            means[label]["seconds"] = None if None in seconds else float(np.mean(seconds))
            intervals[label] = {name: found and found.interval() for name, found in estimates.items()}
        found = {
            "n": self.n,
            "at": self.lengths,
            "repeats": len(self.splits) // max(self._groups, 1),
            "splits": self.splits,
            "methods": means,
            "intervals": intervals,
            "comparisons": [test for name in ("ndcg", "f1") for test in paired_tests(self.results, f"{name}@{self.n}")],
            "variants": {
                label: {
                    "method": v.method.name,
                    "swept": {} if self.chosen else v.swept,
                    "settings": v.method.settings(),
                }
                for label, v in self.variants.items()
            },
            "weights": self.weights,
        }
        if any("cut" in split for split in self.splits):
            found["new_users"] = {label: self._of_new_users(results) for label, results in self.results.items()}
        if self.options.choose:
            values = {variant.label: float(np.mean(own)) for variant, own in self.validation.items()}
            found["choice"] = {
                "metric": self.options.choose,
                "validation": values,
                "chosen": dict(self.chosen),
                "best": self.best().label,
            }
        return found

    def _of_new_users(self, results: Sequence[Result]) -> dict[str, float | None]:
        accuracy = (name for name in self.metrics if name.startswith(("precision", "recall", "f1", "ndcg")))
        estimates = {name: Estimate.of(results, NEW_USERS + name) for name in accuracy}
        return {name: found.mean if found else None for name, found in estimates.items()}

    def per_user(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        names = [name for name in self.metrics if name.startswith((*_BY_USER, "ranking_score"))]
        apart = {"new_user": pa.bool_()} if any("cut" in split for split in self.splits) else {}
        labels = {"method": pa.string(), "repeat": pa.int32(), "user": pa.string()}
        schema = pa.schema(labels | dict.fromkeys(names, pa.float64()) | apart)

        def tables() -> Iterator[pa.Table]:
            for label, results in self.results.items():
                for repeat, result in enumerate(results):
                    users = result.users.whole()
                    values = [_user_values(result, name) for name in names]
                    values += [pa.array(result.counts_for(NEW_USERS)) for _ in apart]
                    for rows in self._sources[label].text_batches(user=users):
                        ids = text_column(self._sources[label].id_array("user"), users[rows])
                        labels = [pa.repeat(label, len(ids)), np.full(len(ids), repeat + 1, np.int32), ids]
                        yield pa.table([*labels, *(column[rows] for column in values)], schema=schema)

        return schema, tables()


def _user_values(result: Result, name: str) -> pa.Array:
    ratios = [result.ratio(own) for own in (name, NEW_USERS + name) if own in result.facts["measures"]]
    sums, sizes = sum(map(np.array, ratios), np.zeros((2, len(result.users))))
    return pa.array(sums / np.maximum(sizes, 1), mask=sizes == 0)
