"""Everything else that users wait for. It has no peer, so it is timed on small and on large data."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import folkrec
from folkrec.methods.registry import FROM_IMPLICIT, REGISTRY
from harness import Bench, Timed, answer, command, table


def report(bench: Bench) -> None:
    names = bench.available("Last.fm", "paper")
    columns = [dict(_waits(bench, name)) for name in names]
    table(("Seconds for", *names), ((row, *(column[row] for column in columns)) for row in columns[0]))


def _waits(bench: Bench, data: str) -> Iterator[tuple[str, str]]:
    def median(work: Callable[[], Any]) -> str:
        return f"{bench.race(lambda: Timed(work().seconds))[0].seconds:.3g}"

    def cli(*arguments: Any) -> str:
        return median(partial(answer_only, *arguments))

    def answer_only(*arguments: Any) -> Any:
        return answer(*arguments)[1]

    file, store = bench.data(data), bench.work / "store"
    yield "`--help`", median(partial(command, "--help"))
    cold = os.environ | {"NUMBA_CACHE_DIR": str(bench.fresh("kernels"))}
    first = command("run", file, "--out", bench.fresh(), "--quiet", env=cold)
    yield "the first `run`, which compiles (once)", f"{first.seconds:.3g}"
    answer("run", file, "--out", bench.fresh(), "--method", ",".join(REGISTRY), "--set", "tensor.sweeps=2")
    for method in reversed([*REGISTRY, *FROM_IMPLICIT]):
        finished = answer_only("run", file, "--out", bench.fresh(), "--method", method)
        yield f"`run --method {method}` (once)", f"{finished.seconds:.3g}, {finished.peak_bytes >> 20:,} MiB"
    yield "the same `run` again", cli("run", file, "--out", store)
    user, item, tag = (folkrec.open(store).ids(axis)[100] for axis in ("user", "item", "tag"))
    for label, query, options in (
        ("a stored list", folkrec.recommend, {"user": user}),
        ("a filtered list", folkrec.recommend, {"user": user, "deny": item}),
        ("a new user's list with reasons", folkrec.recommend, {"item": item, "why": True}),
        ("similar items", folkrec.similar, {"item": item}),
        ("tag suggestions", folkrec.suggest_tags, {"user": user, "item": item}),
        ("related tags", folkrec.related_tags, {"tag": tag}),
        ("similar users", folkrec.similar_users, {"user": user}),
    ):
        flags = [part for key, value in options.items() for part in (f"--{key}", value) if part is not True]
        words = flags if query in (folkrec.recommend, folkrec.suggest_tags) else options.values()
        yield label, cli(query.__name__.replace("_", "-"), store, *words)
    for suffix in ("csv", "parquet", "jsonl"):
        yield f"`export` as {suffix}", cli("export", store, bench.work / f"lists.{suffix}")
    yield "`inspect`", cli("inspect", store)
    yield "`inspect --verify`", cli("inspect", store, "--verify")
    for method, extra in (("blend", ()), ("diffusion", ("--no-ranking-score",)), ("diffusion", ("--ranking-score",))):
        finished = answer_only("evaluate", file, "--method", method, "--repeats", 1, *extra)
        yield f"`{' '.join(('evaluate --repeats 1 --method', method, *extra))}` (once)", f"{finished.seconds:.3g}"
