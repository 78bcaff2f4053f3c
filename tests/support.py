"""Small data sets, and dense NumPy answers to check the product against."""

import csv
import os
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import folkrec
import numpy as np
import pandas as pd
import pytest
import zarr
from folkrec.runtime.progress import Reporter

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "tests/fixtures/inputs"
GARDEN = INPUTS / "garden"
with (GARDEN / "plain.csv").open() as _file:
    GARDEN_ROWS = list(map(tuple, csv.reader(_file)))[1:]
DATA = Path(os.environ.get("FOLKREC_DATA", ROOT.parent / "shared/data"))
TOKEN = "a-token-for-the-tests"
SECRET = "dummy-secret-key"
COMMAND = [sys.executable, "-m", "folkrec"]
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses /proc, signals or GNU tools")
needs_real_data = pytest.mark.skipif(not DATA.is_dir(), reason="FOLKREC_DATA does not name the public data sets")


def write(path, rows, header=("user", "item", "tag")):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def run(folder, rows, name="store", **options):
    """Run on these triples, and open the store."""
    folkrec.run(write(folder / f"{name}.csv", rows), folder / name, quiet=True, **options)
    return folkrec.open(folder / name)


def command(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], text=True, timeout=280, **options)


def printed_answers(message):
    """The words of each line of options that a question on the command line offers."""
    return [shlex.split(line) for line in message.splitlines() if line.startswith("    --")]


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def started(*arguments):
    with subprocess.Popen([*map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def at_step(label, action, *, after=False):
    """Do something, once, as the step with this label starts or has just ended."""
    track, pending = Reporter.track, [action]

    @contextmanager
    def tracking(self, own_label, total):
        due = own_label.startswith(label) and pending
        if due and not after:
            pending.pop()()
        with track(self, own_label, total) as advance:
            yield advance
        if due and after:
            pending.pop()()

    with mock.patch.object(Reporter, "track", tracking):
        yield
    assert not pending, f"there was no step {label}"


def interrupt():
    raise KeyboardInterrupt


def stopped_after(label, *arguments, **options):
    """Run as far as the end of this step."""
    with at_step(label, interrupt, after=True), pytest.raises(KeyboardInterrupt):
        folkrec.run(*arguments, quiet=True, **options)


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def peak_bytes(*arguments, stdout=subprocess.DEVNULL):
    """Of a command that must succeed. It starts from a small process, since a child inherits its parent's peak."""
    script = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    script += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    words = [sys.executable, "-c", script, *COMMAND, *map(str, arguments)]
    done = subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stderr.split()[-1]) << 10


def random_rows(seed, users=30, items=40, tags=12, count=500, untagged=0.1):
    random = np.random.default_rng(seed)
    drawn = ((random.random((count, 3)) ** 2) * (users, items, tags)).astype(int)
    return [(f"u{u:03}", f"i{i:03}", "" if random.random() < untagged else f"t{t:03}") for u, i, t in drawn]


def fashions(count=12_000, span=1500):
    """Everyone follows the same ten items, which change abruptly after each `span` of posts. New users keep coming."""
    random, times = np.random.default_rng(0), np.arange(count)
    items = np.where(random.random(count) < 0.6, times // span * 10 + random.integers(10, size=count), -1)
    items = np.where(items < 0, random.integers(400, size=count), items)
    users = random.integers(times // 8 + 50)
    return pd.DataFrame({"user": users, "item": items, "tag": random.integers(30, size=count), "time": times + 1})


def array(store, path):
    """Through plain Zarr."""
    return zarr.open_array(os.fspath(store), path=path, mode="r")[:]


def triples(store):
    """The stored assignments, and each untagged post with a blank tag."""
    users, items, tags = (array(store, f"ids/{axis}").tolist() for axis in ("user", "item", "tag"))
    coordinates = zip(*(array(store, f"tensor/{axis}") for axis in ("user", "item", "tag")), strict=True)
    indptr, posted, counts = (array(store, f"tensor/posts/{name}") for name in ("indptr", "indices", "values"))
    owners = np.repeat(np.arange(len(users)), np.diff(indptr))
    bare = {(users[u], items[i], "") for u, i in zip(owners[counts == 0], posted[counts == 0], strict=True)}
    return {(users[u], items[i], tags[t]) for u, i, t in coordinates} | bare


def by_user(rows):
    lists = defaultdict(list)
    for row in rows:
        lists[row["user"]].append(row)
    return lists


class Dense:
    """Triples as dense arrays, with ids in sorted order."""

    def __init__(self, rows):
        self.users, self.items, self.tags = (sorted({row[k] for row in rows} - {""}) for k in range(3))
        self.tensor = np.zeros((len(self.users), len(self.items), len(self.tags)))
        self.posts = np.zeros(self.tensor.shape[:2])
        for user, item, tag in rows:
            place = self.users.index(user), self.items.index(item)
            self.posts[place] = 1
            if tag:
                self.tensor[(*place, self.tags.index(tag))] = 1

    def diffusion(self, epsilon=0.06, normalize=True, weighted=True):
        uses = self.tensor.sum(1)
        worth = uses / np.maximum(uses.sum(1, keepdims=True), 1) * np.log(len(uses) / (uses > 0).sum(0))
        weights = np.einsum("uit,ut->ui", self.tensor, worth) + epsilon * self.posts if weighted else self.posts
        shares = weights / np.maximum(weights.sum(1, keepdims=True), 1e-30) if normalize else weights
        return weights / self.posts.sum(0) @ self.posts.T @ shares

    def pagerank(self, restart, damping=0.7):
        """On FolkRank's graph, whose nodes are the items, the tags and the users."""
        item_tag, user_tag, user_item = (
            self.tensor.sum(0),
            self.tensor.sum(1),
            np.maximum(self.tensor.sum(2), self.posts),
        )
        items, tags, users = (np.zeros((len(own),) * 2) for own in (self.items, self.tags, self.users))
        edges = np.block([[items, item_tag, user_item.T], [item_tag.T, tags, user_tag.T], [user_item, user_tag, users]])
        walk = (1 - damping) * np.linalg.inv(np.eye(len(edges)) - damping * edges / edges.sum(1, keepdims=True))
        return restart @ walk - walk.mean(0)

    def bayes(self, tags, exponents):
        tagged, counts = self.tensor.any(2).sum(0), self.tensor.sum(0)
        likelihood = (1 + counts) / (len(self.tags) + counts.sum(1, keepdims=True))
        with np.errstate(divide="ignore"):
            return np.log(tagged / tagged.sum()) + np.log(likelihood[:, tags]) @ exponents

    def check(self, rows, scores, n, tolerance=1e-5):
        """The model's rows are each user's best `n` unseen items by `scores`, where -inf is no score."""
        lists = by_user(row for row in rows if row["source"] == "model")
        for user, own, seen in zip(self.users, scores, self.posts, strict=True):
            best = np.sort(own[(seen == 0) & np.isfinite(own)])[::-1][:n]
            listed = [self.items.index(row["item"]) for row in lists[user]]
            assert len(set(listed)) == len(listed) and not seen[listed].any()
            np.testing.assert_allclose([row["score"] for row in lists[user]], best, tolerance, 1e-6)
            np.testing.assert_allclose(own[listed], best, tolerance, 1e-6)


def reconstruction(store, model="hooi"):
    parts = [array(store, f"{model}/{name}") for name in ("core", "user_factor", "item_factor", "tag_factor")]
    return np.einsum("abc,ua,ib,tc->uit", *(part.astype(float) for part in parts), optimize=True)
