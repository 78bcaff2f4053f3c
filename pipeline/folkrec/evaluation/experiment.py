"""An evaluation from start to end: its splits, the choice on validation posts, and the summary."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from folkrec.core.errors import InputError
from folkrec.core.text import counted
from folkrec.core.times import format_time
from folkrec.evaluation import breakdown, exchange
from folkrec.evaluation.comparison import Estimate, Result, paired_tests
from folkrec.evaluation.designs import Fold
from folkrec.evaluation.metrics import NEW_USERS
from folkrec.evaluation.options import EvaluateOptions
from folkrec.evaluation.scoring import Scheme
from folkrec.evaluation.splits import ByTime, Split
from folkrec.evaluation.sweeps import Variant
from folkrec.evaluation.tasks import ACCURACY, LOWER_IS_BETTER, OF_ALL_LISTS, TASKS
from folkrec.evaluation.trial import Trial, split_off
from folkrec.evaluation.wording import verdict
from folkrec.files.outputs import Output
from folkrec.files.reader import Reader
from folkrec.runtime.pipeline import Pipeline
from folkrec.tensor.ids import Ids
from folkrec.tensor.labels import text_column


@dataclass
class Experiment:
    options: EvaluateOptions
    n: int
    foreign: Mapping[str, Sequence[Reader]]  # by name, a file for each fold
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
        self.task, self.lengths = TASKS[self.options.task], sorted({self.n, *(self.options.at or (1, 5, 10, 20))})
        self.metrics = self.task.metrics(self.lengths)
        if self.options.choose not in (None, *self.metrics):
            raise InputError(f"`--choose {self.options.choose}`: the metrics are {', '.join(self.metrics)}.")

    def run(self, pipeline: Pipeline, variants: Sequence[Variant], folds: Sequence[Fold]) -> None:
        """Score the variants on every fold of the data in the pipeline's store."""
        self._groups += 1
        for name, files in self.foreign.items():
            if len(files) != len(folds):
                counts = f"{counted(len(files), 'file')} for {name}, and the data gives {counted(len(folds), 'split')}"
                raise InputError(f"`--lists` has {counts}. Give one for each, in their order.")
        for number, fold in enumerate(folds):
            name = f"{'window' if fold.held.by_time else 'split'}-{number + 1}"
            with split_off(pipeline, name, fold.kept, Scheme(fold.held, self.lengths, self.n), self.options) as trial:
                if self.split_files:
                    exchange.save_split(trial.training, fold.held, *self.split_files[number])
                if trial.facts["users"]:  # or else every post of this window was disliked
                    self._run_trial(trial, variants, fold, {name: own[number] for name, own in self.foreign.items()})

    def _run_trial(self, trial: Trial, variants: Sequence[Variant], fold: Fold, files: Mapping[str, Reader]) -> None:
        self.splits.append({"training": trial.training.sizes.counts(), "test": dict(trial.facts)})
        if isinstance(fold.held, ByTime):
            self.splits[-1]["cut"] = format_time(fold.held.cut)
        picked = self._choose(trial, variants, *fold.validation(trial.training)) if self.options.choose else variants
        found = {}
        for variant, result in trial.score(picked).items():
            label = variant.method.name if self.options.choose else variant.label
            self.variants[label], found[label] = variant, result
        for label, result in (found | {name: trial.score_file(file) for name, file in files.items()}).items():
            self.results[label].append(result)
            self._sources[label] = fold.held.source
        if self.weights is None and any(variant.method.name == "diffusion" for variant in variants):
            self.weights = trial.weight_distribution()

    def _choose(self, trial: Trial, variants: Sequence[Variant], kept: Split, held: Split) -> list[Variant]:
        """Each method's best variant on posts held out of this fold's training data, never on its test posts."""
        metric = str(self.options.choose)
        options = self.options.model_copy(update={"ranking_score": metric == "ranking_score"})
        with split_off(trial.pipeline, "validation", kept, Scheme(held, self.lengths, self.n), options) as inner:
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
            if self.options.task == "tags":
                raise InputError("No held-out post has both a tag and a user with training posts.")
            raise InputError("No user in the windows has an earlier post. Use `--split posts`.")
        means: dict[str, dict[str, Any]] = {}
        intervals: dict[str, dict[str, Any]] = {}
        for label, results in self.results.items():
            estimates = {name: Estimate.of(results, name) for name in self.metrics}
            seconds = [result.facts["method_seconds"] for result in results]
            means[label] = {name: found and found.mean for name, found in estimates.items()}
            means[label]["seconds"] = None if None in seconds else float(np.mean(seconds))
            intervals[label] = {
                name: found and found.interval(0.0, np.inf if name.startswith("novelty") else 1.0)
                for name, found in estimates.items()
            }
        found = {
            "task": self.options.task,
            "headline": f"{self.task.headline}@{self.n}",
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
            "by_activity": {label: breakdown.by_activity(own, self.n) for label, own in self.results.items()},
            "examples": self._examples(),
        }
        if self.options.task == "items":
            found["by_popularity"] = {
                label: breakdown.by_popularity(own, self.n) for label, own in self.results.items()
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
        return {"verdict": verdict(found), **found}

    def _examples(self) -> list[dict[str, Any]]:
        """Of the last split, by the methods that share it."""
        last = {label: results[-1] for label, results in self.results.items()}
        split = next(iter(last.values())).split
        shown = {label: result.facts["examples"] for label, result in last.items() if result.split == split}
        return [
            {
                **{key: examples[0][key] for key in ("posts", "about", "wanted")},
                "lists": {label: own["listed"] for label, own in zip(shown, examples, strict=True)},
                "hits": sorted({hit for own in examples for hit in own["hits"]}),
            }
            for examples in zip(*shown.values(), strict=True)
        ]

    def _of_new_users(self, results: Sequence[Result]) -> dict[str, float | None]:
        accuracy = (name for name in self.metrics if name.startswith(ACCURACY))
        estimates = {name: Estimate.of(results, NEW_USERS + name) for name in accuracy}
        return {name: found.mean if found else None for name, found in estimates.items()}

    def per_user(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        names = [name for name in self.metrics if not name.startswith(("f1", *OF_ALL_LISTS))]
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
    sums, sizes = result.of_all(name)
    return pa.array(sums / np.maximum(sizes, 1), mask=sizes == 0)
