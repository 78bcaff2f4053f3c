"""A site at work: warm queries beside implicit's, rates over HTTP, and an update beside a full run."""

import selectors
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import folkrec
import numpy as np
from harness import Bench, command, machine, parser, require, table, timed
from threadpoolctl import threadpool_limits

QUERIES = 200
CONNECTIONS, LOAD_SECONDS = 8, 4
NEW_SHARE = 100  # one row in so many is new in an update


def site_of(bench: Bench, data: str) -> Path:
    if not (site := bench.work / f"site-{data.replace(' ', '-')}").exists():
        folkrec.publish(site, bench.data(data), quiet=True)
    return site


class Sample:
    """Users by lot, items as often as they are posted, and tags by their items."""

    def __init__(self, store: folkrec.Results, count: int) -> None:
        random, self.posts, items = np.random.default_rng(0), store.posts, store.ids("item")
        self.rows = random.integers(self.posts.shape[0], size=count)
        self.users = store.ids("user")[self.rows].tolist()
        self.items = items[random.choice(self.posts.indices, count)].tolist()
        self.tags = store.ids("tag")[random.choice(store.item_tags.indices, count)].tolist()
        self.histories = [items[self.posts[[row]].indices[:20]].tolist() for row in self.rows[:QUERIES]]


def milliseconds(*sides: Callable[[int], Any]) -> list[float]:
    """Each side's median, once warm. They take turns in rounds, so that each finds the CPU's caches as it left them."""
    rounds = [[[timed(side, k).seconds for k in range(QUERIES)] for side in sides] for _ in range(3)]
    return [
        1000 * statistics.median(seconds for own in runs for seconds in own) for runs in zip(*rounds[1:], strict=True)
    ]


def queries(bench: Bench, data: str) -> None:
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    sample = Sample(store := folkrec.open(site_of(bench, data)), QUERIES)
    users, items, posts = sample.users, sample.items, csr_matrix(sample.posts)
    listed = [store.recommend(user)[0]["item"] for user in users]
    with threadpool_limits(1):
        peer = AlternatingLeastSquares(factors=128, iterations=1)  # what a query costs does not depend on the fit
        peer.fit(posts, show_progress=False)
    sides = {
        "implicit's `recommend(recalculate_user=True)`": lambda k: peer.recommend(
            0, posts[sample.rows[k]], recalculate_user=True
        ),
        "A stored list": lambda k: store.recommend(users[k]),
        "A new user's list, from 20 items": lambda k: store.recommend(item=sample.histories[k]),
        "A list without its first item": lambda k: store.recommend(users[k], deny=listed[k]),
        "A list after a fresh post": lambda k: store.recommend(users[k], item=items[k]),
        "The same with reasons": lambda k: store.recommend(users[k], item=items[k], why=True),
        "Similar items": lambda k: store.similar(items[k]),
        "Tag suggestions": lambda k: store.suggest_tags(users[k], items[k]),
        "Related tags": lambda k: store.related_tags(sample.tags[k]),
        "Similar users": lambda k: store.similar_users(users[k]),
    }
    table(
        (data, "Median"),
        ((name, f"{own:.2f} ms") for name, own in zip(sides, milliseconds(*sides.values()), strict=True)),
    )


@contextmanager
def served(site: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", "folkrec", "serve", site, "--port", str(port), "-q"]) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def load(port: int, paths: Sequence[str]) -> tuple[str, str]:
    """The rate and the 99th percentile, with each connection sending its next request when it has an answer."""
    requests = cycle([f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() for path in paths])
    waits, selector, deadline = [], selectors.DefaultSelector(), time.perf_counter() + LOAD_SECONDS
    sent = {}
    for _ in range(CONNECTIONS):
        selector.register(connection := socket.create_connection(("127.0.0.1", port)), selectors.EVENT_READ)
        sent[connection] = time.perf_counter(), b""
        connection.sendall(next(requests))
    while time.perf_counter() < deadline:
        for key, _ in selector.select(1):
            connection = key.fileobj
            started, answer = sent[connection]
            head, _, body = (answer := answer + connection.recv(1 << 16)).partition(b"\r\n\r\n")
            if not body or len(body) < int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
                sent[connection] = started, answer
                continue
            require(head.startswith(b"HTTP/1.1 200"), answer[:300])
            waits.append((now := time.perf_counter()) - started)
            sent[connection] = now, b""
            connection.sendall(next(requests))
    for connection in sent:
        connection.close()
    return f"{len(waits) / LOAD_SECONDS:,.0f}", f"{1000 * np.percentile(waits, 99):.1f} ms"


def http(bench: Bench, data: str) -> None:
    sample = Sample(store := folkrec.open(site := site_of(bench, data)), 20_000)
    pairs = [urlencode({"user": user, "item": item}) for user, item in zip(sample.users, sample.items, strict=True)]
    lists = {
        "Stored lists": [f"/v1/recommend?{urlencode({'user': user})}" for user in sample.users],
        "Computed lists": [f"/v1/recommend?{pair}" for pair in pairs],
    }
    others = {
        "Similar items": [f"/v1/similar?{urlencode({'item': item})}" for item in sample.items],
        "Tag suggestions": [f"/v1/suggest-tags?{pair}" for pair in pairs],
        "Related tags": [f"/v1/related-tags?{urlencode({'tag': tag})}" for tag in sample.tags],
        "Similar users": [f"/v1/similar-users?{urlencode({'user': user})}" for user in sample.users],
    }
    blocked = list({store.recommend(user)[0]["item"] for user in sample.users[:100]})

    def rows(port: int) -> Iterator[tuple[str, ...]]:
        for name, paths in {"`/healthz`": ["/healthz"], **lists, **others}.items():
            load(port, paths)
            yield name, *load(port, paths)
        folkrec.block(site, blocked, quiet=True)
        for name, paths in lists.items():
            yield f"{name}, with {len(blocked)} much-listed items blocked", *load(port, paths)
        folkrec.block(site, blocked, undo=True, quiet=True)

    with served(site) as port:
        table((f"{data}, {CONNECTIONS} connections", "Requests a second", "99th percentile"), rows(port))


def update(bench: Bench, data: str) -> None:
    old, new, site = bench.work / "old-rows.csv", bench.work / "new-rows.csv", bench.fresh("updated")
    with bench.data(data).open() as rows, old.open("w") as first, new.open("w") as second:
        first.write(header := next(rows)), second.write(header)
        for number, row in enumerate(rows):
            (first if number % NEW_SHARE else second).write(row)
    options = ("--memory", "4G", "--quiet")
    command("publish", site, old, *options)
    sides = {
        "`run` with an export": command(
            "run",
            bench.data(data),
            "--out",
            bench.fresh(),
            "--export",
            bench.work / "full.parquet",
            "--force",
            *options,
        ),
        "`update`": command("update", site, new, *options),
    }
    require((site / "current/lists.parquet").read_bytes() == (bench.work / "full.parquet").read_bytes(), "the exports")
    sides["`publish` of all rows"] = command("publish", site, bench.data(data), *options)
    table(
        (data, "Time", "Peak memory"),
        ((name, f"{own.seconds:.1f} s", f"{own.peak_bytes / 2**30:.1f} GiB") for name, own in sides.items()),
    )
    shutil.rmtree(bench.work / f"site-{data.replace(' ', '-')}", ignore_errors=True)
    site.rename(bench.work / f"site-{data.replace(' ', '-')}")
    old.unlink(), new.unlink(), bench.fresh()


def main() -> None:
    parts = {part.__name__: part for part in (update, queries, http)}
    arguments = parser(__doc__)
    arguments.add_argument("only", nargs="*", help=f"some of: {', '.join(parts)}")
    arguments.add_argument("--data", default="paper", help="paper, or large for 50 million assignments")
    options = arguments.parse_args()
    print(machine())
    for name in options.only or parts:
        parts[name](Bench(options), options.data)


if __name__ == "__main__":
    main()
