"""Every method on the public data: on fixed random splits and by time. Also tag suggestions, and a catalogue's effect.

DATA has lastfm/, movielens-hetrec/, movielens-small/ and splits/. `blend` and the `suggester` keep their defaults. Each
method with a grid is tuned for each data set: on val.txt, or on the four windows before those that are scored. Figures
for items are means over `DRAWS` relabellings of the ids, each with a seed of its own.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import folkrec
import numpy as np
import pandas as pd
from harness import table

Options = dict[str, Any]  # of `folkrec.evaluate`
Grid = Mapping[str, list[Any]]
DRAWS = 3
EARLIER = {"windows": 4, "set": {"evaluate.until": 0.7}}
RANKS = {"tensor.rank": [16, 64]}
GRIDS: dict[str, Grid] = {  # the first word is the method
    "blend": {},
    "hybrid": {"hybrid.heat": [0, 0.2, 0.4], "hybrid.tags": [0.1, 0.3, 0.6]},
    "diffusion": {"diffusion.epsilon": [0.06, 1]},
    "probs": {},
    "folkrank": {"folkrank.damping": [0.5, 0.7]},
    "rp3beta": {"rp3beta.alpha": [0.3, 0.6, 0.9], "rp3beta.beta": [0, 0.3], "rp3beta.neighbours": [100, 400]},
    "itemknn": {"itemknn.shrink": [0, 10, 100], "itemknn.neighbours": [100, 400]},
    "ease": {"ease.penalty": [10, 100, 1000]},
    "ease with tags": {"ease.penalty": [10, 100, 1000], "ease.tag_weight": [0.5, 1.5, 4]},
    "als": {"als.factors": [64, 256], "als.penalty": [1, 10, 50], "als.confidence": [2, 10, 40]},
    "bpr": {"bpr.penalty": [0.01, 0.05], "bpr.learning_rate": [0.01, 0.05]},
    "trpr": RANKS,
    "hooi": RANKS,
    "max": RANKS,
    "cp": {},
    "cts": {},
    "trending": {},
    "popular": {},
}
HALF_LIVES = {  # join the grid where there are times
    "trending": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3],
    **{method: [0, 0.02, 0.1] for method in ("rp3beta", "itemknn", "ease")},
}
TAG_GRIDS = {
    "mix.item_share": [0.3, 0.5, 0.6, 0.7, 0.8, 0.9],
    "bll.item_share": [0.1, 0.3, 0.5, 0.7, 0.9],
    "folkrank.damping": [0.3, 0.5, 0.7],
}
TAGGED = {"Last.fm": "lastfm/user_taggedartists.dat", "MovieLens": "movielens-hetrec/user_taggedmovies-timestamps.dat"}
evaluate = partial(folkrec.evaluate, ranking_score=False, quiet=True)


def relabelled(rows: pd.DataFrame, draw: int) -> pd.DataFrame:
    """With other ids, in another order. Published ids often tell of their posts, and ties must not follow them."""
    salt = f"{draw:016}"
    ids = {axis: rows[axis].dropna().astype(str) for axis in ("user", "item", "tag") if axis in rows}
    hashed = {
        axis: pd.util.hash_pandas_object(own, index=False, hash_key=salt).astype(str) for axis, own in ids.items()
    }
    return rows.assign(**hashed).sample(frac=1, random_state=draw)


def with_axes(rows: pd.DataFrame, count: int = 3) -> pd.DataFrame:
    return rows.rename(columns=dict(zip(rows.columns[:count], ("user", "item", "tag"), strict=False)))


def read(folder: Path, draw: int) -> list[pd.DataFrame]:
    """A fixed split's training rows, validation pairs and test pairs."""
    tables = (pd.read_csv(folder / f"{name}.txt", sep="\t", dtype=str) for name in ("train", "val", "test"))
    return [relabelled(with_axes(own), draw) for own in tables]


def fixed(folder: Path, draw: int) -> tuple[Options, Options]:
    """What to tune on, and what to score."""
    train, validation, test = read(folder, draw)
    return {"inputs": train, "test": validation}, {"inputs": train, "test": test}


def by_time(file: Path, draw: int) -> tuple[Options, Options]:
    rows = {"inputs": relabelled(with_axes(pd.read_csv(file, sep="\t")), draw)}
    return rows | EARLIER, rows


def with_ratings(folder: Path, draw: int) -> tuple[Options, Options]:
    tags, ratings = with_axes(pd.read_csv(folder / "tags.csv")), with_axes(pd.read_csv(folder / "ratings.csv"), 2)
    rows = {"inputs": relabelled(tags.assign(tag=tags.tag.str.casefold()), draw), "posts": relabelled(ratings, draw)}
    return rows | EARLIER, rows


def best_settings(found: Mapping[str, Any], method: str) -> dict[str, Any]:
    labels = [label for label, variant in found["variants"].items() if variant["method"] == method]
    return found["variants"][max(labels, key=lambda label: found["methods"][label][found["headline"]])]["swept"]


def every_method(name: str, sides: Callable[[int], tuple[Options, Options]]) -> dict[str, float]:
    tuning, scored, found = sides(0)[0], [sides(draw)[1] for draw in range(DRAWS)], {}
    with tempfile.TemporaryDirectory() as work:
        for row, grid in GRIDS.items():
            method = row.split()[0]
            if "windows" in tuning and method in HALF_LIVES:
                grid = {**grid, f"{method}.half_life": HALF_LIVES[method]}
            run = partial(evaluate, method=method, at=10)
            chosen = best_settings(run(out=f"{work}/tuning", sweep=grid, **tuning), method) if grid else {}
            results = (run(out=f"{work}/{draw}", set=chosen, seed=draw, **own) for draw, own in enumerate(scored))
            values = [own["methods"][method]["ndcg@10"] for own in results]
            found[row] = float(np.mean(values))
            print(name, row, json.dumps(chosen), *(f"{value:.4f}" for value in values), file=sys.stderr, flush=True)
    return found


def items(data: Path) -> None:
    sets = {
        **{f"{name}, by time": partial(by_time, data / file) for name, file in TAGGED.items()},
        "MovieLens small, by time": partial(with_ratings, data / "movielens-small"),
        **{
            f"{name}, random": partial(fixed, data / "splits" / name.lower().replace(".", ""))
            for name in (*TAGGED, "Delicious")
        },
    }
    columns = [every_method(name, sides) for name, sides in sets.items()]
    table(("nDCG@10", *sets), ([f"`{row}`", *(_cell(column, row) for column in columns)] for row in GRIDS))


def _cell(column: Mapping[str, float], row: str) -> str:
    return f"**{column[row]:.4f}**" if column[row] == max(column.values()) else f"{column[row]:.4f}"


def tags(data: Path) -> None:
    def row(name: str) -> list[str]:
        run = partial(evaluate, data / TAGGED[name], task="tags")
        tuned = run(sweep=TAG_GRIDS, **EARLIER)
        chosen = {key: best_settings(tuned, key.split(".")[0])[key] for key in TAG_GRIDS}
        cells = []
        for settings in ({}, chosen):
            ours, *others = (own["f1@5"] for own in run(set=settings)["methods"].values())
            cells += [*(f"{value:.4f}" for value in others), f"{ours / max(others):.2f}×"]
        return [name, f"{ours:.4f}", *cells]

    baselines = ("`mix`", "`bll`", "`folkrank`", "Lead")
    table(("F1@5", "`suggester`", *baselines, *(f"{name}, tuned" for name in baselines)), map(row, TAGGED))


def catalogue(data: Path) -> None:
    genres = pd.read_csv(data / "movielens-hetrec/movie_genres.dat", sep="\t").set_axis(["item", "tag"], axis=1)

    def row(name: str, has_genres: bool, settings: Options) -> list[str]:
        draws = []
        for draw in range(DRAWS):
            _, scored = by_time(data / TAGGED["MovieLens"], draw)
            item_tags = relabelled(genres, draw) if has_genres else None
            found = evaluate(item_tags=item_tags, set=settings, seed=draw, **scored)
            draws.append(found["by_popularity"]["blend"]["0"] | found["methods"]["blend"])
        own = pd.DataFrame(draws)
        ndcg = own["ndcg@10"]
        accuracy = f"{ndcg.mean():.4f} ({ndcg.min():.4f} to {ndcg.max():.4f})"
        return [name, accuracy, f"{own.listed.mean():.1%}", f"{own.hits.mean():.1f} of {own.posts.mean():,.0f}"]

    rows = [
        row("without genres", False, {}),
        row("with genres", True, {}),
        row("and `blend.unposted=1`", True, {"blend.unposted": 1}),
    ]
    table(("`blend`", "nDCG@10", "Cold films in the lists", "Cold test posts found"), rows)


def main() -> None:
    tables = {own.__name__: own for own in (items, tags, catalogue)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("only", nargs="*", help=f"some of: {', '.join(tables)}")
    options = arguments.parse_args()
    for name in options.only or tables:
        tables[name](options.data)


if __name__ == "__main__":
    main()
