"""From the options to the splits of an evaluation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from folkrec.core.errors import InputError
from folkrec.evaluation.options import EvaluateOptions
from folkrec.evaluation.splits import ByLot, Split, windows
from folkrec.runtime.pipeline import Pipeline
from folkrec.tensor.options import DataOptions
from folkrec.tensor.stored import Tensor

_LEAST_TIMED_SHARE = 0.1  # of posts, for a split by time to be the default


class Fold(NamedTuple):
    kept: Split  # whose training side is trained on
    held: Split  # whose test posts are tested on
    validation: Callable[[Tensor], tuple[Split, Split]]  # the same two within the training side, for choosing


@dataclass(frozen=True)
class Design:
    options: EvaluateOptions
    seed: int
    implied_count: int | None  # of splits, by other options
    test: Tensor | None
    validation: Tensor | None
    data: DataOptions

    def folds(self, pipeline: Pipeline) -> tuple[str, list[Fold]]:
        """The kind of split that the data in the pipeline's store gets, and its folds."""
        tensor, kind = Tensor.of(pipeline.snapshot), self.options.split
        if kind is None and tensor.sizes.timed_posts < _LEAST_TIMED_SHARE * tensor.sizes.posts:
            kind = "posts"
        if kind in (None, "time"):
            if folds := self._by_time(pipeline) if tensor.sizes.timed_posts else []:
                return "time", folds
            if kind == "time":
                raise InputError(
                    "`--split time` needs posts with enough different times. Name their column with `--time-column`."
                )
        kind = kind or "posts"
        if kind == "last":
            if not tensor.sizes.timed_posts:
                raise InputError("`--split last` needs times. Name their column with `--time-column`.")
            pipeline.reporter.note("This split sees other users' later posts. --split time does not.")
        elif tensor.sizes.timed_posts:
            pipeline.reporter.note(
                "This split trains without times, and may see the future. --split time does neither."
            )
        if self.test is not None:
            return "given", [Fold(ByLot(tensor, 0), ByLot(self.test), partial(self._validation, kind, 0))]
        splits = [
            self._by_lot(kind, tensor, repeat, 0) for repeat in range(self.options.count(kind, self.implied_count))
        ]
        return kind, [Fold(own, own, partial(self._validation, kind, repeat)) for repeat, own in enumerate(splits)]

    def _by_time(self, pipeline: Pipeline) -> list[Fold]:
        """Each window is preceded by the one that it is validated on."""
        count = self.options.count("time", self.implied_count)
        found = windows(
            pipeline, self.data, self.options.share("time"), self.options.until, count + bool(self.options.choose)
        )
        if self.options.choose:
            return [Fold(own, own, partial(_both, before)) for before, own in pairwise(found)]
        return [Fold(own, own, partial(_both, own)) for own in found]

    def _by_lot(self, kind: str, source: Tensor, repeat: int, depth: int) -> Split:
        return ByLot(source, self.options.share(kind), kind, (self.seed, repeat, depth), self.data.min_posts == 1)

    def _validation(self, kind: str, repeat: int, training: Tensor) -> tuple[Split, Split]:
        if self.validation is not None:
            return ByLot(training, 0), ByLot(self.validation)
        return _both(self._by_lot(kind, training, repeat, 1), training)


def _both(split: Split, _: Tensor) -> tuple[Split, Split]:
    return split, split
