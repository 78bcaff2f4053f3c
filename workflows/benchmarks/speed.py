"""folkrec beside the fastest other way to do each piece of work, with a check that both give the same answer."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import folkrec
import numpy as np
import pandas as pd
import peers
import waits
from harness import Bench, Timed, command, machine, parser, python, require, table, timed

Row = tuple[str, str, float, float]  # the data, the other side, our seconds, and theirs
GENERATED = ("paper", "many users", "few users", "flat")


def stages(bench: Bench, data: str, names: tuple[str, ...], **options: Any) -> Timed:
    """What these stages take within a whole run, Dask and Zarr included."""
    found = folkrec.run(bench.data(data), bench.fresh(), quiet=True, **options)
    return Timed(sum(found["stages"][name]["seconds"] for name in names), Path(found["store"]))


def prepared(bench: Bench, data: str, **options: Any) -> Path:
    """A store for the peer to take its input from. Making it also compiles our kernels."""
    folkrec.run(bench.data(data), store := bench.fresh("prepared"), quiet=True, **options)
    return store


def exported(bench: Bench, data: str, *options: Any) -> Timed:
    file = bench.work / "ours.csv"
    finished = command("run", bench.data(data), "--out", bench.fresh(), "--export", file, "--quiet", *options)
    return Timed(finished.seconds, file.read_bytes(), finished.peak_bytes)


def whole(bench: Bench) -> Iterator[Row]:
    """The default command, from CSV to exported top 10"""

    def theirs(data: str) -> Timed:
        script, separator = Path(__file__).with_name("als_script.py"), "\t" if data == "Last.fm" else ","
        return Timed(python(script, bench.data(data), separator, bench.work / "theirs.csv").seconds)

    command("demo", "--quiet")
    for data in bench.available("Last.fm", *GENERATED, "a million users"):
        ours, peer = bench.race(partial(exported, bench, data), partial(theirs, data))
        listed = [pd.read_csv(bench.work / file).user.value_counts().to_dict() for file in ("ours.csv", "theirs.csv")]
        require(listed[0] == listed[1], "the users that have a list")
        yield data, "pandas and implicit's ALS", ours.seconds, peer.seconds


def tucker(bench: Bench) -> Iterator[Row]:
    """Tucker decomposition at rank 32"""
    for data in bench.available("Last.fm"):
        options: dict[str, Any] = {"method": "hooi", "min_posts": 10}
        cells = peers.coordinates(prepared(bench, data, **options))
        ours, peer = bench.race(
            partial(stages, bench, data, ("hooi",), **options), partial(timed, peers.tucker, cells, 32)
        )
        fit = folkrec.inspect(ours.answer)["stages"]["hooi"]["facts"]["fit"][-1]
        require(fit >= 0.99 * peer.answer, f"a fit of {fit:.4f} against {peer.answer:.4f}")
        yield f"{data}, 10 posts", f"pyttb (fit {peer.answer:.4f}, ours {fit:.4f})", ours.seconds, peer.seconds


def search(bench: Bench) -> Iterator[Row]:
    """Candidate and tag lists"""
    for data in bench.available("Last.fm"):
        store = prepared(bench, data, method="hooi")
        model = [peers.read(store, f"hooi/{name}") for name in ("core", "user_factor", "item_factor", "tag_factor")]
        users = np.linspace(0, len(model[1]) - 1, 32).astype(int)
        ours, peer = bench.race(
            partial(stages, bench, data, ("hooi/candidates",), method="hooi"),
            partial(timed, peers.dense_candidates, model, peers.posts(store), users),
        )
        found = np.nan_to_num(peers.read(store, "hooi/candidate_scores")[users])
        require(np.allclose(found, peer.answer, 1e-3, 2e-6), "the candidates' cells")
        yield data, "dense stripes, scaled from 32 users", ours.seconds, peer.seconds * len(model[1]) / len(users)


def stripes(bench: Bench) -> Iterator[Row]:
    """Storing the reconstruction"""

    def theirs() -> Timed:
        layout = folkrec.inspect(bench.work / "store")["arrays"]["hooi/reconstruction"]
        return timed(peers.write_chunks, bench.fresh(), layout["shape"], layout["chunks"])

    for data in bench.available("Last.fm"):
        options = {"method": "hooi", "min_posts": 10, "set": {"tensor.reconstruct": "always"}}
        ours, peer = bench.race(partial(stages, bench, data, ("hooi/reconstruction",), **options), theirs)
        yield f"{data}, 10 posts", "plain Zarr, writing as many chunks", ours.seconds, peer.seconds


def diffusion(bench: Bench) -> Iterator[Row]:
    """Exact diffusion top 10"""
    for data in bench.available("Last.fm", "paper", "few users", "flat"):
        store = prepared(bench, data, method="diffusion")
        ours, peer = bench.race(
            partial(stages, bench, data, ("diffusion", "recommendations/diffusion"), method="diffusion"),
            partial(timed, peers.diffusion, store),
        )
        found = np.nan_to_num(peers.read(store, "recommendations/diffusion/score"))
        require(np.allclose(found, peer.answer, 1e-3, 1e-9), "the lists' scores")
        yield data, "sparse_dot_topn", ours.seconds, peer.seconds


def itemknn(bench: Bench) -> Iterator[Row]:
    """Item neighbours and top 10, by the cosine and with 100 each"""
    options: dict[str, Any] = {"method": "itemknn", "set": {"itemknn.shrink": 0}}
    for data in bench.available("Last.fm", *GENERATED):
        store = prepared(bench, data, **options)
        ours, peer = bench.race(
            partial(stages, bench, data, ("itemknn", "recommendations/itemknn"), **options),
            partial(timed, peers.item_neighbours, peers.posts(store), 100),
        )
        # The two keep different neighbours where cosines tie, as those of rare items do.
        ratio = np.nanmedian(peers.read(store, "recommendations/itemknn/score") / peer.answer)
        require(abs(ratio - 1) < 0.05, f"the lists' scores, by a factor of {ratio:.2f}")
        yield data, "implicit's `CosineRecommender`", ours.seconds, peer.seconds


def ingest(bench: Bench) -> Iterator[Row]:
    """Ingest of text ids"""
    for data in ("paper", "tenth", "many users"):
        ours, peer = bench.race(
            partial(stages, bench, data, ("tensor",), method="popular"), partial(timed, peers.ingest, bench.data(data))
        )
        facts = folkrec.inspect(ours.answer)["stages"]["tensor"]["facts"]
        require(facts["distinct_rows"] == len(peer.answer), "the number of distinct rows")
        yield data.replace("tenth", "paper, with URL ids"), "pandas", ours.seconds, peer.seconds


def awkward(bench: Bench) -> Iterator[Row]:
    """Ingest of an awkward file"""

    def saved(name: str, change: Callable[[int, str], str]) -> str:
        with bench.data("paper").open() as rows, (bench.work / f"{name}.csv").open("w") as sink:
            sink.writelines(change(number, row) for number, row in enumerate(rows))
        return name

    def as_r_writes(number: int, row: str) -> str:
        ending = ['\\" pot', "\\"][number % 2] if number > 1000 and number % 101 == 0 else ""
        return '"' + row.rstrip("\n").replace(",", '","') + ending + '"\n'

    def with_bad_rows(number: int, row: str) -> str:
        return row + ['a,b,"open\n', "short\n"][number % 2] if number % 10_001 == 10_000 else row

    ingested = partial(stages, bench, names=("tensor",), method="popular")
    cases = {
        "paper, quoted, with R's escapes in 1% of rows": partial(ingested, saved("escapes", as_r_writes)),
        "paper, with 530 rows for `--bad-rows`": partial(ingested, saved("bad", with_bad_rows), bad_rows=os.devnull),
    }
    clean, *others = bench.race(partial(ingested, "paper"), *cases.values())
    for name, own in zip(cases, others, strict=True):
        yield name, "the clean file", own.seconds, clean.seconds


def _against_itself(bench: Bench, name: str, one: tuple[Any, ...], other: tuple[Any, ...], *jobs: str) -> Iterator[Row]:
    for methods in jobs:
        sides = (partial(exported, bench, "paper", "--method", methods, *options) for options in (one, other))
        ours, peer = bench.race(*sides)
        require(ours.answer == peer.answer, "the exports")
        yield f"paper, {methods.replace(',', ' + ')}", name, ours.seconds, peer.seconds


def cores(bench: Bench) -> Iterator[Row]:
    """The whole command on two threads"""
    return _against_itself(bench, "one thread", ("--workers", 2), ("--workers", 1), "blend")


def cluster(bench: Bench) -> Iterator[Row]:
    """The whole command on a local cluster"""
    return _against_itself(bench, "threads", ("--cluster", "local"), (), "blend", "blend,trpr,diffusion")


def times(bench: Bench) -> Iterator[Row]:
    """The default command with times"""
    ours, bare = bench.race(*(partial(exported, bench, data) for data in ("paper with times", "paper")))
    yield (
        "paper",
        f"no times, in {bare.peak_bytes >> 20} MiB against {ours.peak_bytes >> 20}",
        ours.seconds,
        bare.seconds,
    )


RACES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    race.__name__: race
    for race in (whole, tucker, search, stripes, diffusion, itemknn, ingest, awkward, times, cores, cluster)
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("only", nargs="*", help=f"some of: {', '.join(RACES)}, waits")
    options = arguments.parse_args()
    bench, chosen = Bench(options), options.only or [*RACES, "waits"]
    print(f"{machine()}; medians of {options.runs}")
    rows = (
        (RACES[name].__doc__, data, peer, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:,.2f}×")
        for name in chosen
        if name != "waits"
        for data, peer, ours, theirs in RACES[name](bench)
    )
    table(("Work", "Data", "Against", "folkrec", "Other", "Speed"), rows)
    if "waits" in chosen:
        waits.report(bench)
    bench.fresh(), bench.fresh("prepared")


if __name__ == "__main__":
    main()
