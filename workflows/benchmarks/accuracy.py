"""nDCG@10 on fixed splits: folkrec's defaults beside four peers that are tuned on the validation pairs.

SPLITS has a folder for each data set, with train.txt, val.txt and test.txt. All lists are scored by
`folkrec evaluate`, so every side gets the same fallback for users that it knows nothing of.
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


class Split:
    def __init__(self, folder: Path) -> None:
        rows, pairs = (pd.read_csv(folder / name, sep="\t", dtype=str) for name in ("train.txt", "val.txt"))
        # The files number items in an order that tells of their posts, so ties must not follow it.
        rows = rows.sample(frac=1, random_state=0)
        (user, self.users), (item, self.items), (tag, _) = (pd.factorize(rows[column]) for column in rows)
        ones = np.ones(len(rows), np.float32)
        self.posts = sp.csr_matrix((ones, (user, item))).sign()
        self.tags = sp.csr_matrix((ones, (tag, item)))
        user, item = self.users.get_indexer(pairs.iloc[:, 0]), self.items.get_indexer(pairs.iloc[:, 1])
        known = (user >= 0) & (item >= 0)
        self.held = sp.csr_matrix((np.ones(known.sum()), (user[known], item[known])), self.posts.shape)
        self.wanted = np.bincount(user[user >= 0], minlength=len(self.users))

    def top(self, scores: np.ndarray) -> np.ndarray:
        scores[self.posts.nonzero()] = -np.inf
        best = np.argpartition(scores, -10, axis=1)[:, -10:]
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)

    def validation_gain(self, lists: np.ndarray) -> float:
        discounts = 1 / np.log2(np.arange(10) + 2)
        hits = self.held[np.arange(len(lists))[:, None], lists].toarray()
        return float(np.sum(hits @ discounts / np.cumsum(discounts)[np.clip(self.wanted, 1, 10) - 1]))


def als(split: Split) -> Iterator[Trial]:
    for factors, penalty, confidence in product((64, 256), (1, 10, 50), (2, 10, 40)):
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(factors=factors, regularization=penalty, alpha=confidence, random_state=0)
            model.fit(split.posts, show_progress=False)
        yield f"{factors} factors, λ {penalty}, α {confidence}", model.user_factors @ model.item_factors.T


def rp3beta(split: Split) -> Iterator[Trial]:
    posts = split.posts
    by_user, by_item = posts.sum(axis=1).A1, posts.sum(axis=0).A1
    for alpha in (0.2, 0.4, 0.6, 0.8, 1.0):
        walked = (posts @ sp.diags(by_item**-alpha) @ posts.T @ sp.diags(by_user**-alpha)).toarray() @ posts
        for beta in (0, 0.2, 0.4, 0.6):
            yield f"α {alpha}, β {beta}", walked * by_item**-beta


def _ease(split: Split, rows: sp.csr_matrix, penalty: float) -> np.ndarray:
    """Steck's closed form through the rows' Gram matrix, since an item × item one is too large for Delicious."""
    gram = (rows @ rows.T).toarray() + penalty * np.eye(rows.shape[0], dtype=np.float32)
    inverse, columns = np.linalg.inv(gram), rows.T.tocsr()
    parts = (columns[start : start + 4096] for start in range(0, columns.shape[0], 4096))
    leverage = np.concatenate([part.multiply(part @ inverse).sum(axis=1).A1 for part in parts])
    return (columns @ inverse[:, : len(split.users)]).T * (-penalty / (1 - leverage))


def ease(split: Split) -> Iterator[Trial]:
    for penalty in (1, 3, 10, 30, 100, 200, 400, 1000, 3000, 10000):
        yield f"λ {penalty}", _ease(split, split.posts, penalty)


def ease_with_tags(split: Split) -> Iterator[Trial]:
    tags = sp.diags(np.log(len(split.items) / split.tags.getnnz(axis=1))) @ split.tags.log1p()
    tags = tags @ sp.diags(1 / np.maximum(sp.linalg.norm(tags, axis=0), 1e-9))
    for weight, penalty in product((0.5, 1.5, 4, 10), (30, 100, 400, 2000)):
        rows = sp.vstack([split.posts, weight * tags], "csr", np.float32)
        yield f"tags × {weight}, λ {penalty}", _ease(split, rows, penalty)


PEERS: dict[str, Callable[[Split], Iterator[Trial]]] = {
    "implicit ALS": als,
    "RP3beta": rp3beta,
    "EASE": ease,
    "EASE with tags": ease_with_tags,
}


def compare(folder: Path, work: Path) -> list[str]:
    split, chosen, files = Split(folder), {}, {}
    for name, trials in PEERS.items():
        tried = ((settings, split.top(scores)) for settings, scores in trials(split))
        chosen[name], lists = max(tried, key=lambda trial: split.validation_gain(trial[1]))
        files[name] = work / f"{name}.parquet"
        pd.DataFrame({"user": split.users.repeat(10), "item": split.items[lists.ravel()]}).to_parquet(files[name])
    found = folkrec.evaluate(folder / "train.txt", test=folder / "test.txt", lists=files, quiet=True)
    ndcg = {name: metrics["ndcg@10"] for name, metrics in found["methods"].items()}
    rival = max(PEERS, key=ndcg.__getitem__)
    test = next(t for t in found["comparisons"] if (t["a"], t["b"], t["metric"]) == ("blend", rival, "ndcg@10"))
    cells = [f"{ndcg[name]:.4f} ({chosen[name]})" for name in PEERS]
    return [folder.name, *cells, f"**{ndcg['blend']:.4f}**", "{:+.4f} to {:+.4f}".format(*test["interval"])]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("splits", type=Path)
    folders = sorted(file.parent for file in arguments.parse_args().splits.glob("*/train.txt"))
    with tempfile.TemporaryDirectory() as work:
        header = ("Split", *PEERS, "folkrec", "Lead over the best peer, 95%")
        table(header, (compare(folder, Path(work)) for folder in folders))


if __name__ == "__main__":
    main()
