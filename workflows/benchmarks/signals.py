"""What each of blend's signals adds on validation pairs, and what diversity costs on Last.fm's test pairs.

SPLITS and the means are as for accuracy.py. A hidden signal is hidden from the ranker: the candidates stay the same.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import folkrec
import numpy as np
from accuracy import DRAWS, read
from folkrec.methods.blend import ranker
from folkrec.methods.blend.graph import Given
from harness import table

GROUPS = ranker.prior(Given.NOTHING)
FAMILIES = {
    "both spectral signals": ("spectral", "spectral likeness"),
    "both neighbour signals": ("neighbours", "closest neighbours"),
    "all three on own tags": ("own tags", "share of own tags", "share of rare own tags"),
    "both on items' tags": ("tag likeness", "tag coverage"),
    "popularity and the item's other traits": ("popularity", "item traits"),
}
VARIETY = ("ndcg@10", "inter_diversity@10", "novelty@10", "coverage@10")


def ndcg(folder: Path, hidden: tuple[str, ...]) -> float:
    features, found = ranker.features, []
    visible = np.float32([group not in hidden for group, names in GROUPS.items() for _ in names])
    with mock.patch.object(ranker, "features", lambda *given: features(*given) * visible[:, None, None]):
        for draw in range(DRAWS):
            train, validation, _ = read(folder, draw)
            found.append(folkrec.evaluate(train, test=validation, seed=draw, quiet=True)["methods"]["blend"]["ndcg@10"])
    return float(np.mean(found))


def diversity(folder: Path) -> Iterator[list[str]]:
    options = {"method": ["blend", "diffusion", "probs", "trpr"], "sweep": {"blend.diversity": [0, 0.5, 1]}}
    found = []
    for draw in range(DRAWS):
        train, _, test = read(folder, draw)
        found.append(folkrec.evaluate(train, test=test, seed=draw, quiet=True, **options)["methods"])
    for name in found[0]:
        yield [name, *(f"{np.mean([own[name][metric] for own in found]):.4f}" for metric in VARIETY)]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("splits", type=Path)
    splits = arguments.parse_args().splits
    table(("Last.fm", *VARIETY), diversity(splits / "lastfm"))
    whole = {file.parent: ndcg(file.parent, ()) for file in sorted(splits.glob("*/train.txt"))}
    rows = (
        (name, *(f"{ndcg(folder, hidden) / value - 1:+.1%}" for folder, value in whole.items()))
        for name, hidden in FAMILIES.items()
    )
    table(("Without", *(f"{folder.name} ({value:.4f})" for folder, value in whole.items())), rows)


if __name__ == "__main__":
    main()
