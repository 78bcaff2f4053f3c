"""From rows that may repeat each other, with their times, ratings and weights, to posts."""

from typing import NamedTuple

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.times import NO_TIME
from folkrec.tensor.rows import REMOVED, Rows

_SCALE_TOPS = (1, 5, 10, 100)
_SHARE_OF_SLIPS = 0.01  # of ratings, that may be mistyped without making a scale of their own


class RatingRange(NamedTuple):
    lowest: float
    highest: float
    within: list[int]  # how many ratings each usual scale holds

    @classmethod
    def of(cls, ratings: np.ndarray) -> "RatingRange":
        ratings = ratings[~np.isnan(ratings)]
        within = [int(np.count_nonzero(ratings <= top)) for top in _SCALE_TOPS]
        return cls(float(ratings.min(initial=np.inf)), float(ratings.max(initial=-np.inf)), within)

    def beside(self, other: "RatingRange") -> "RatingRange":
        within = np.add(self.within, other.within).tolist()
        return RatingRange(min(self.lowest, other.lowest), max(self.highest, other.highest), within)


class Liking(NamedTuple):
    """Which ratings mean that a post is liked."""

    least: float
    words: str  # for those that do not

    @classmethod
    def from_rating(cls, least: float) -> "Liking":
        return cls(float(np.float32(least)), f"below {least:g}")

    @classmethod
    def of_scale(cls, ratings: RatingRange) -> "Liking":
        """The upper half of the usual scale that holds these ratings, whether or not they reach its ends."""
        if ratings.lowest < 0 or ratings.lowest > ratings.highest:
            return cls.from_rating(0)
        remedy = "Say from which on a post is liked with `--liked-from`, or ignore them with `--rating-column none`."
        top = next((top for top in _SCALE_TOPS if ratings.highest <= top), None)
        if top is None:
            raise InputError(f"The ratings go up to {ratings.highest:g}, which is on no usual scale. {remedy}")
        for smaller, count in zip(_SCALE_TOPS, ratings.within, strict=True):
            if 0 < (beyond := ratings.within[-1] - count) < _SHARE_OF_SLIPS * count:
                raise InputError(
                    f"The ratings end at {smaller}, but for {beyond:,} that go up to {ratings.highest:g}. {remedy}"
                )
        return cls(float(np.nextafter(np.float32(top / 2), np.float32(top))), f"{top / 2:g} or less out of {top}")


def settled(liked_from: float, rows: Rows) -> Rows:
    """Sorted rows, made distinct. All rows of a post then have the same extras:

    ``time`` is its earliest, ``weight`` its largest, and ``disliked``, in place of ``rating``, goes by its latest.
    """
    if not rows.extras:
        return rows
    starts, extras = rows.post_starts(), {}
    if "time" in rows.extras:
        extras["time"] = post_times(rows, starts)
    if "weight" in rows.extras:
        extras["weight"] = np.fmax.reduceat(rows.extras["weight"], starts)
    if "rating" in rows.extras:
        extras["disliked"] = _latest_ratings(rows, starts) < liked_from
    lengths = np.diff(starts, append=len(rows.tag))
    return rows._replace(extras={name: np.repeat(own, lengths) for name, own in extras.items()}).distinct()


def post_times(rows: Rows, starts: np.ndarray) -> np.ndarray:
    """The time of each post's earliest row."""
    return np.minimum.reduceat(np.where(rows.tag == REMOVED, NO_TIME, rows.extras["time"]), starts)


def are_liked(rows: Rows) -> np.ndarray:
    """Which of the `settled` rows are evidence of their user's taste."""
    posted = rows.tag != REMOVED
    return posted & ~rows.extras["disliked"] if "disliked" in rows.extras else posted


def _latest_ratings(rows: Rows, starts: np.ndarray) -> np.ndarray:
    """Of two at one time, or without times, the higher."""
    ratings = rows.extras["rating"]
    if "time" in rows.extras:
        times = np.where(np.isnan(ratings) | (rows.extras["time"] == NO_TIME), 0, rows.extras["time"])
        latest = np.repeat(np.maximum.reduceat(times, starts), np.diff(starts, append=len(times)))
        ratings = np.where(times == latest, ratings, np.nan)
    return np.fmax.reduceat(ratings, starts)
