"""nDCG@10 of returning users on six windows by time: folkrec's defaults beside time-aware peers.

DATA has lastfm/ and movielens-hetrec/; a generated set with abrupt trends is added. Each peer is tuned on the four
windows before those, and is split and scored here, without folkrec. --earlier scores those four instead.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import folkrec
import numpy as np
import pandas as pd
import scipy.sparse as sp
from accuracy import DRAWS, Split, Trial, relabelled, walked
from harness import table

EARLIER, LATER = (0.5, 0.55, 0.6, 0.65, 0.7), (0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1.0)
HALF_LIVES, OLD_POST_WEIGHT = (0.02, 0.1, 1), 0.02
EASE_ITEMS = 3000  # the most posted
GENERATED = {"users": 2000, "items": 6000, "tags": 1500, "assignments": 150_000, "seed": 11, "times": True}


def read(data: Path, work: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    def named(rows: pd.DataFrame, time: Any) -> pd.DataFrame:
        return rows.iloc[:, :3].set_axis(["user", "item", "tag"], axis=1).assign(timestamp=time)

    rows = pd.read_csv(data / "lastfm/user_taggedartists.dat", sep="\t")
    yield "Last.fm", named(rows, pd.to_datetime(rows[["year", "month", "day"]]))
    rows = pd.read_csv(data / "movielens-hetrec/user_taggedmovies-timestamps.dat", sep="\t")
    yield "MovieLens", named(rows, rows.iloc[:, 3])
    folkrec.generate(work / "generated.csv", **GENERATED)
    yield "Generated", pd.read_csv(work / "generated.csv")


class Window(Split):
    def __init__(self, rows: pd.DataFrame, start: float, end: float) -> None:
        posts = rows.groupby(["user", "item"], as_index=False).timestamp.min()
        times = np.sort(posts.timestamp.to_numpy())
        cut, last = (times[min(int(share * len(times)), len(times) - 1)] for share in (start, end))
        super().__init__(rows[rows.timestamp <= cut], posts[(posts.timestamp > cut) & (posts.timestamp <= last)])
        posts = posts[posts.timestamp <= cut]
        self._ages = 1 - posts.timestamp.rank(method="max", pct=True).to_numpy()
        self._places = self.users.get_indexer(posts.user), self.items.get_indexer(posts.item)

    def recent(self, half_life: float, floor: float = 0) -> sp.csr_matrix:
        return sp.csr_matrix((floor + 2 ** (-self._ages / half_life), self._places), self.posts.shape, np.float32)


def popular(window: Window, only: str | None = None) -> Iterator[Trial]:
    yield "", np.tile(window.posts.sum(axis=0).A1, (len(window.users), 1))


def trending(window: Window, only: str | None = None) -> Iterator[Trial]:
    for half_life in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3):
        if only in (None, settings := f"half-life {half_life}"):
            yield settings, np.tile(window.recent(half_life).sum(axis=0).A1, (len(window.users), 1))


def rp3beta(window: Window, only: str | None = None) -> Iterator[Trial]:
    for half_life, alpha, beta in itertools.product(HALF_LIVES, (0.3, 0.6), (0, 0.3)):
        if only in (None, settings := f"α {alpha}, β {beta}, half-life {half_life}"):
            yield settings, walked(window.posts, window.recent(half_life, OLD_POST_WEIGHT), alpha, beta)


def ease(window: Window, only: str | None = None) -> Iterator[Trial]:
    """A user's posts are weighted by their age, and so is each item's score by that of its posts."""
    head = np.argsort(-window.posts.sum(axis=0).A1, kind="stable")[:EASE_ITEMS]
    posts, tags, eye = window.posts[:, head], window.tag_vectors()[:, head], np.eye(len(head), dtype=np.float32)
    for weight, penalty in itertools.product((1, 4), (100, 1000)):
        names = {half_life: f"tags × {weight}, λ {penalty}, half-life {half_life}" for half_life in HALF_LIVES}
        if names := {half_life: name for half_life, name in names.items() if only in (None, name)}:
            inverse = np.linalg.inv(
                (posts.T @ posts + weight**2 * tags.T @ tags).astype(np.float32).toarray() + penalty * eye
            )
        for half_life, name in names.items():
            recent = window.recent(half_life, OLD_POST_WEIGHT)[:, head]
            scores = np.full(window.posts.shape, -1, np.float32)
            scores[:, head] = (
                recent @ (eye - inverse / np.diag(inverse)) * (recent.sum(axis=0).A1 / posts.sum(axis=0).A1)
            )
            yield name, scores


PEERS = {"Popular": popular, "Trending": trending, "RP3beta": rp3beta, "EASE with tags": ease}


def ndcg(
    windows: Sequence[Window], trials: Callable[..., Iterator[Trial]], only: str | None = None
) -> dict[str, float]:
    gains: dict[str, float] = {}
    for window in windows:
        for settings, scores in trials(window, only):
            gains[settings] = gains.get(settings, 0) + window.gain(window.top(scores))
    return {settings: gain / sum(np.count_nonzero(own.wanted) for own in windows) for settings, gain in gains.items()}


def compare(name: str, rows: pd.DataFrame, shares: Sequence[float]) -> list[str]:
    def windows(rows: pd.DataFrame, shares: Sequence[float]) -> list[Window]:
        return [Window(rows, *pair) for pair in pairwise(shares)]

    earlier = windows(relabelled(rows, 0), EARLIER)
    tuned = {peer: ndcg(earlier, trials) for peer, trials in PEERS.items()}
    chosen = {peer: max(found, key=found.__getitem__) for peer, found in tuned.items()}
    peers: dict[str, list[float]] = {peer: [] for peer in PEERS}
    ours: dict[str, list[float]] = {"trending": [], "blend": []}
    for draw in range(DRAWS):
        later = windows(own := relabelled(rows, draw), shares)
        for peer, trials in PEERS.items():
            peers[peer].append(ndcg(later, trials, chosen[peer])[chosen[peer]])
        options = {"windows": len(later), "set": {"evaluate.until": shares[-1]}, "ranking_score": False}
        found = folkrec.evaluate(own, method=list(ours), seed=draw, quiet=True, **options)
        for method, values in ours.items():
            values.append(found["methods"][method]["ndcg@10"])
    cells = [f"{np.mean(values):.4f} {chosen[peer]}" for peer, values in peers.items()]
    pairs = sum(np.count_nonzero(window.wanted) for window in later)
    blend = f"**{np.mean(ours['blend']):.4f}** ({min(ours['blend']):.4f} to {max(ours['blend']):.4f})"
    return [name, f"{pairs:,}", *cells, f"{np.mean(ours['trending']):.4f}", blend]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("--earlier", action="store_true")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as work:
        rows = (compare(*own, EARLIER if options.earlier else LATER) for own in read(options.data, Path(work)))
        table(("Data", "Users × windows", *PEERS, "`trending`", "`blend`"), rows)


if __name__ == "__main__":
    main()
