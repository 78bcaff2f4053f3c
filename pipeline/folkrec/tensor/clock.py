"""Times as ranks. A post's age is the share of all posts that came later, which needs no unit and fears no outlier."""

from collections.abc import Sequence

import numpy as np

from folkrec.core.times import NO_TIME

EXACT_POSTS = 1 << 17  # beyond so many, ranks come from an even sample of this size


def sampled(times: np.ndarray, n_posts: int) -> np.ndarray:
    """One block's part of a `Clock`, given about how many posts there are in all."""
    stride = -(-n_posts // EXACT_POSTS)
    known = np.sort(times[times != NO_TIME])
    return known[min(stride, len(known)) // 2 :: stride].copy()


class Clock:
    def __init__(self, samples: Sequence[np.ndarray]) -> None:
        self.times = np.sort(np.concatenate(samples))

    def ages(self, times: np.ndarray) -> np.ndarray:
        """As float32. A missing time is as old as can be."""
        order, ages = np.argsort(times), np.empty(len(times), np.float32)  # a search in order stays in the cache
        ages[order] = 1 - np.searchsorted(self.times, times[order], "right") / len(self.times)
        ages[times == NO_TIME] = 1
        return ages

    def time_at(self, share: float) -> int:
        """That of the post which has this share of all before it."""
        return int(self.times[min(int(round(share * len(self.times), 6)), len(self.times) - 1)])
