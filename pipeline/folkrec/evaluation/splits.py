"""Ways to part data into a training side and test posts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.indexing import pair_keys, places_in, union
from folkrec.core.lots import lots
from folkrec.core.profiles import Profiles
from folkrec.core.text import MIB
from folkrec.core.times import NO_TIME
from folkrec.runtime.budget import Cost
from folkrec.runtime.pipeline import Pipeline
from folkrec.tensor.clock import Clock
from folkrec.tensor.drafts import Source
from folkrec.tensor.log import Log
from folkrec.tensor.options import DataOptions
from folkrec.tensor.posts import are_liked, post_times, settled
from folkrec.tensor.rows import Rows
from folkrec.tensor.stored import Block, Tensor

_SPLIT_DRAW = 6  # keeps these draws apart from all others with the same seed


class Split(ABC):
    source: Tensor | Log  # whose ids number the rows of both sides
    options: DataOptions  # under which the training side becomes a tensor
    by_time = False
    keeps_unposted = True  # whether the catalogue's items stay when they have no training post

    @abstractmethod
    def settings(self) -> dict[str, object]: ...

    @abstractmethod
    def extras(self) -> Sequence[str]:
        """Those that the training rows have."""

    @abstractmethod
    def training_rows(self, block: Block) -> Rows:
        """Of one of the source's blocks, tidy."""

    @abstractmethod
    def test_posts(self, block: Block) -> np.ndarray:
        """Their sorted `pair_keys`."""

    @abstractmethod
    def test_tags(self, block: Block) -> Rows:
        """The assignments in those posts."""

    def training_sources(self) -> list[Source]:
        return [partial(self.training_rows, block) for block in self.source.blocks()]

    def too_few(self) -> InputError:
        return InputError("The split holds no post out: there are too few posts.")


@dataclass(frozen=True)
class ByLot(Split):
    """Holds out some posts, each with all its tags. The `kind` says which:

    a `share` of all "posts", of the "untagged" ones or of each "user"'s, or each user's "last". The last two leave
    every user a post, and only the last keeps the times.
    """

    source: Tensor
    share: float = 1.0
    kind: str = "posts"
    seed: Sequence[int] = ()
    keeps_unposted: bool = True  # not after a filter, which has left only those that have a test post
    options: DataOptions = field(default_factory=DataOptions)

    @property
    def keeps_times(self) -> bool:
        return self.kind == "last"

    def settings(self) -> dict[str, object]:
        kind = {"posts": False, "untagged": True}.get(self.kind, self.kind)  # as release 0.1.0 has these two
        return {"source": self.source.record.fingerprint, "split": [self.share, kind, *self.seed]}

    def extras(self) -> Sequence[str]:
        return self.source.row_extras + ["time"] * self.keeps_times

    def training_sources(self) -> list[Source]:
        catalogue = [partial(self.source.catalogue, span, self.extras()) for span in self.source.catalogue_spans()]
        return [*catalogue, *super().training_sources()]

    def training_rows(self, block: Block) -> Rows:
        profiles = self.source.block(block)
        return self.source.rows(block, profiles.where(~self._is_held(block, profiles)), timed=self.keeps_times)

    def test_posts(self, block: Block) -> np.ndarray:
        held = self._held(block)
        return pair_keys(held.owners(), held.posts.indices)

    def test_tags(self, block: Block) -> Rows:
        held = self._held(block)
        return Rows(held.per_assignment(held.owners()), held.per_assignment(held.posts.indices), held.tags)

    def too_few(self) -> InputError:
        few = {"posts": "posts", "untagged": "untagged posts"}.get(self.kind, "users with several posts")
        return InputError(f"The split holds no post out: there are too few {few}.")

    def _held(self, block: Block) -> Profiles:
        profiles = self.source.block(block)
        return profiles.where(self._is_held(block, profiles))

    def _is_held(self, block: Block, profiles: Profiles) -> np.ndarray:
        tag_counts = profiles.columns.tag_count
        if self.kind in ("user", "last"):
            return self._is_held_of_its_user(block, profiles)
        eligible = np.flatnonzero(tag_counts == 0) if self.kind == "untagged" else np.arange(len(tag_counts))
        if 0 < self.share < 1:
            eligible = eligible[np.argsort(self._lots(profiles)[eligible])]
        held = np.zeros(len(tag_counts), bool)
        held[eligible[: round(self.share * len(eligible))]] = True
        return held

    def _is_held_of_its_user(self, block: Block, profiles: Profiles) -> np.ndarray:
        """Of posts that share the last time, the lot decides."""
        rows, lengths = profiles.posts.rows(), profiles.posts.lengths()
        if self.kind == "last":
            times = self.source.post_times.slice(*block).values
            order = np.lexsort((self._lots(profiles), np.where(times == NO_TIME, NO_TIME, -times), rows))
            counts = profiles.posts.with_values(times != NO_TIME).maxima()
        else:
            order = np.lexsort((self._lots(profiles), rows))
            counts = np.maximum(np.rint(self.share * lengths), 1)
        return places_in(order) - profiles.posts.indptr[rows] < np.minimum(counts, lengths - 1)[rows]

    def _lots(self, profiles: Profiles) -> np.ndarray:
        users = self.source.lot_keys("user").gather(profiles.owners())
        return lots(*self.seed, _SPLIT_DRAW, users, self.source.lot_keys("item").gather(profiles.posts.indices))


@dataclass(frozen=True)
class ByTime(Split):
    """Trains on the rows up to and including the time `cut`, and tests on the posts that begin after it, up to `end`.

    Rows without a time go with their post's first, and train if it has none. The filter and the ratings' scale come
    after the cut, so that they too see nothing later.
    """

    source: Log
    cut: int
    end: int
    options: DataOptions
    by_time = True

    def settings(self) -> dict[str, object]:
        return {"source": self.source.record.fingerprint, "split": ["time", self.cut, self.end]}

    def extras(self) -> Sequence[str]:
        return self.source.extras

    def training_rows(self, block: Block) -> Rows:
        rows = self.source.rows(block)
        return rows.take(self._row_times(rows) <= self.cut)

    def test_posts(self, block: Block) -> np.ndarray:
        return union(self._test_rows(block).post_keys())

    def test_tags(self, block: Block) -> Rows:
        rows = self._test_rows(block)
        return rows.take(rows.tag >= 0)

    def _test_rows(self, block: Block) -> Rows:
        rows = self.source.rows(block).parted()[1]
        times = self._row_times(rows)
        known = rows.post_keys()[times <= self.cut]
        # A window's posts are judged by the ratings that they had at its end, on the whole data's scale.
        rows = settled(self.source.record.facts["liked_from"] or 0, rows.take((times > self.cut) & (times <= self.end)))
        return rows.take(are_liked(rows) & ~np.isin(rows.post_keys(), known))

    def _row_times(self, rows: Rows) -> np.ndarray:
        times, starts = rows.extras["time"], rows.post_starts()
        firsts = np.repeat(post_times(rows, starts), np.diff(starts, append=len(times)))
        times = np.where(times == NO_TIME, firsts, times)
        return np.where(times == NO_TIME, 0, times)


def windows(pipeline: Pipeline, options: DataOptions, width: float, until: float, count: int) -> list[ByTime]:
    """Up to `count` windows, each of this share of the posts, that end at the share `until`. None is empty."""
    log = Log(pipeline.snapshot)
    tasks = [partial(log.clock_sample, block) for block in log.blocks()]
    clock = Clock(pipeline.run("times", tasks, Cost(task={"a block of rows": 128 * MIB})))
    shares = [share for k in range(count + 1) if (share := until - k * width) > 0] if len(clock.times) else []
    times = sorted({clock.time_at(share) if share < 1 else NO_TIME - 1 for share in shares})
    return [ByTime(log, cut, end, options) for cut, end in pairwise(times) if cut < clock.times[-1]]
