"""nDCG@10 on fixed splits: folkrec's defaults beside four peers that are tuned on the validation pairs.

SPLITS has a folder for each data set, with train.txt, val.txt and test.txt. All lists are scored by
`folkrec evaluate`, so every side gets the same fallback for users that it knows nothing of. Figures are
means over `DRAWS` relabellings of the ids, each with a seed of its own.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import folkrec
import numpy as np
import pandas as pd
import scipy.sparse as sp
from harness import table
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

Trial = tuple[str, np.ndarray]  # settings, and dense user × item scores


DRAWS = 3


def relabelled(rows: pd.DataFrame, draw: int) -> pd.DataFrame:
    """With other ids, in another order. Published ids often tell of their posts, and ties must not follow them."""
    salt = f"{draw:016}"
    ids = {axis: rows[axis].dropna().astype(str) for axis in ("user", "item", "tag") if axis in rows}
    hashed = {
        axis: pd.util.hash_pandas_object(own, index=False, hash_key=salt).astype(str) for axis, own in ids.items()
    }
    return rows.assign(**hashed).sample(frac=1, random_state=draw)


class Split:
    """Training rows as matrices, and the pairs that lists should find."""

    def __init__(self, rows: pd.DataFrame, pairs: pd.DataFrame) -> None:
        (user, self.users), (item, self.items), (tag, _) = (
            pd.factorize(rows[axis]) for axis in ("user", "item", "tag")
        )
        ones, tagged = np.ones(len(rows), np.float32), tag >= 0
        self.posts = sp.csr_matrix((ones, (user, item))).sign()
        self.tags = sp.csr_matrix((ones[tagged], (tag[tagged], item[tagged])), (tag.max() + 1, len(self.items)))
        user, item = self.users.get_indexer(pairs.iloc[:, 0]), self.items.get_indexer(pairs.iloc[:, 1])
        known = (user >= 0) & (item >= 0)
        self.held = sp.csr_matrix((np.ones(known.sum()), (user[known], item[known])), self.posts.shape)
        self.wanted = np.bincount(user[user >= 0], minlength=len(self.users))

    def top(self, scores: np.ndarray) -> np.ndarray:
        scores[self.posts.nonzero()] = -np.inf
        best = np.argpartition(scores, -10, axis=1)[:, -10:]
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)

    def tag_vectors(self) -> sp.csr_matrix:
        """Tag × item tf-idf, with each item at length one."""
        tags = sp.diags(np.log(len(self.items) / self.tags.getnnz(axis=1))) @ self.tags.log1p()
        return (tags @ sp.diags(1 / np.maximum(sp.linalg.norm(tags, axis=0), 1e-9))).tocsr()

    def gain(self, lists: np.ndarray) -> float:
        """The sum of the users' nDCG@10."""
        discounts = 1 / np.log2(np.arange(10) + 2)
        hits = self.held[np.arange(len(lists))[:, None], lists].toarray()
        return float(np.sum(hits @ discounts / np.cumsum(discounts)[np.clip(self.wanted, 1, 10) - 1]))


def als(split: Split, only: str | None = None) -> Iterator[Trial]:
    for factors, penalty, confidence in product((64, 256), (1, 10, 50), (2, 10, 40)):
        if only in (None, settings := f"{factors} factors, λ {penalty}, α {confidence}"):
            with threadpool_limits(1, "blas"):
                model = AlternatingLeastSquares(
                    factors=factors, regularization=penalty, alpha=confidence, random_state=0
                )
                model.fit(split.posts, show_progress=False)
            yield settings, model.user_factors @ model.item_factors.T


def rp3beta(split: Split, only: str | None = None) -> Iterator[Trial]:
    for alpha, beta in product((0.2, 0.4, 0.6, 0.8, 1.0), (0, 0.2, 0.4, 0.6)):
        if only in (None, settings := f"α {alpha}, β {beta}"):
            yield settings, walked(split.posts, split.posts, alpha, beta)


def walked(posts: sp.csr_matrix, weighted: sp.csr_matrix, alpha: float, beta: float) -> np.ndarray:
    """RP3beta, whose first and last steps follow the `weighted` posts."""
    by_user, by_item = posts.sum(axis=1).A1, posts.sum(axis=0).A1
    arrivals = (weighted @ sp.diags(by_item**-alpha) @ posts.T @ sp.diags(by_user**-alpha)).toarray()
    return arrivals @ weighted * by_item**-beta


def _ease(split: Split, rows: sp.csr_matrix, penalty: float) -> np.ndarray:
    """Steck's closed form through the rows' Gram matrix, since an item × item one is too large for Delicious."""
    gram = (rows @ rows.T).toarray() + penalty * np.eye(rows.shape[0], dtype=np.float32)
    inverse, columns = np.linalg.inv(gram), rows.T.tocsr()
    parts = (columns[start : start + 4096] for start in range(0, columns.shape[0], 4096))
    leverage = np.concatenate([part.multiply(part @ inverse).sum(axis=1).A1 for part in parts])
    return (columns @ inverse[:, : len(split.users)]).T * (-penalty / (1 - leverage))


def ease(split: Split, only: str | None = None) -> Iterator[Trial]:
    for penalty in (1, 3, 10, 30, 100, 200, 400, 1000, 3000, 10000):
        if only in (None, settings := f"λ {penalty}"):
            yield settings, _ease(split, split.posts, penalty)


def ease_with_tags(split: Split, only: str | None = None) -> Iterator[Trial]:
    for weight, penalty in product((0.5, 1.5, 4, 10), (30, 100, 400, 2000)):
        if only in (None, settings := f"tags × {weight}, λ {penalty}"):
            yield (
                settings,
                _ease(split, sp.vstack([split.posts, weight * split.tag_vectors()], "csr", np.float32), penalty),
            )


PEERS: dict[str, Callable[..., Iterator[Trial]]] = {
    "implicit ALS": als,
    "RP3beta": rp3beta,
    "EASE": ease,
    "EASE with tags": ease_with_tags,
}


def read(folder: Path, draw: int) -> list[pd.DataFrame]:
    """The training rows, the validation pairs and the test pairs."""
    tables = (pd.read_csv(folder / f"{name}.txt", sep="\t", dtype=str) for name in ("train", "val", "test"))
    return [relabelled(own.set_axis(["user", "item", "tag"][: own.shape[1]], axis=1), draw) for own in tables]


def compare(folder: Path, work: Path) -> list[str]:
    split, chosen = Split(*read(folder, 0)[:2]), {}
    for name, trials in PEERS.items():
        gains = {settings: split.gain(split.top(scores)) for settings, scores in trials(split)}
        chosen[name] = max(gains, key=gains.__getitem__)
    found = []
    for draw in range(DRAWS):
        train, _, test = read(folder, draw)
        split, files = Split(train, test), {name: work / f"{name}.parquet" for name in PEERS}
        for name, trials in PEERS.items():
            ((_, scores),) = trials(split, chosen[name])
            lists = {"user": split.users.repeat(10), "item": split.items[split.top(scores).ravel()]}
            pd.DataFrame(lists).to_parquet(files[name])
        found.append(folkrec.evaluate(train, test=test, lists=files, seed=draw, quiet=True)["methods"])
    ndcg = {name: [own[name]["ndcg@10"] for own in found] for name in found[0]}
    cells = [f"{np.mean(ndcg[name]):.4f} ({chosen[name]})" for name in PEERS]
    return [
        folder.name,
        *cells,
        f"**{np.mean(ndcg['blend']):.4f}** ({min(ndcg['blend']):.4f} to {max(ndcg['blend']):.4f})",
    ]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("splits", type=Path)
    folders = sorted(file.parent for file in arguments.parse_args().splits.glob("*/train.txt"))
    with tempfile.TemporaryDirectory() as work:
        header = ("Split", *PEERS, "`blend`")
        table(header, (compare(folder, Path(work)) for folder in folders))


if __name__ == "__main__":
    main()
