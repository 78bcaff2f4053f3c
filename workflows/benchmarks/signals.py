"""What each of blend's signals adds: the change in validation nDCG@10 when the ranker cannot see it.

SPLITS is as for accuracy.py. The candidates stay the same.
"""

import argparse
from pathlib import Path
from unittest import mock

import folkrec
import numpy as np
from folkrec.methods.blend import ranker
from harness import table

FAMILIES = {
    "both spectral signals": ("spectral", "spectral likeness"),
    "both neighbour signals": ("neighbours", "closest neighbours"),
    "all three on own tags": ("own tags", "share of own tags", "share of rare own tags"),
    "both on items' tags": ("tag likeness", "tag coverage"),
}


def ndcg(folder: Path, hidden: tuple[str, ...]) -> float:
    features = ranker.features
    visible = np.float32([group not in hidden for group, names in ranker.prior().items() for _ in names])
    with mock.patch.object(ranker, "features", lambda *given: features(*given) * visible[:, None, None]):
        runs = [folkrec.evaluate(folder / "train.txt", test=folder / "val.txt", seed=k, quiet=True) for k in range(3)]
    return float(np.mean([run["methods"]["blend"]["ndcg@10"] for run in runs]))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("splits", type=Path)
    whole = {file.parent: ndcg(file.parent, ()) for file in sorted(arguments.parse_args().splits.glob("*/train.txt"))}
    rows = (
        (name, *(f"{ndcg(folder, hidden) / value - 1:+.1%}" for folder, value in whole.items()))
        for name, hidden in (FAMILIES | {group: (group,) for group in ranker.prior()}).items()
    )
    table(("Without", *(f"{folder.name} ({value:.4f})" for folder, value in whole.items())), rows)


if __name__ == "__main__":
    main()
