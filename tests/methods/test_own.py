"""A method of the user's own: a class with fit and score."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import folkrec
import numpy as np
import pytest
import scipy.sparse as sp
from folkrec import InputError
from support import Dense, array, command, random_rows, run, write

ROWS = random_rows(0)
DENSE = Dense(ROWS)


@dataclass
class Together:
    power: float = 1.0
    with_tags: bool = False

    def fit(self, data):
        self.pairs = data.posts.T @ data.posts
        self.scale = data.posts.sum(axis=0) ** -self.power
        self.item_tags, self.facts = data.item_tags, {"users": len(data), "first": data.ids("item")[0]}

    def score(self, users):
        assert self.facts["first"] == "i000"
        by_tags = users.user_tags @ self.item_tags.T
        return (users.posts @ self.pairs + self.with_tags * by_tags) * self.scale


def expected(power, with_tags=False):
    by_tags = DENSE.tensor.sum(1) @ DENSE.tensor.sum(0).T
    return (DENSE.posts @ DENSE.posts.T @ DENSE.posts + with_tags * by_tags) / DENSE.posts.sum(0) ** power


def test_it_gets_masking_filters_reasons_and_a_plain_zarr_store(tmp_path, small_blocks):
    store = run(
        tmp_path, ROWS, method=[Together, "popular"], set={"together.power": "0.5", "together.with_tags": "true"}
    )
    DENSE.check(store.recommend(), expected(0.5, True), 10)
    np.testing.assert_allclose(array(store, "together/fitted_scale"), DENSE.posts.sum(0) ** -0.5, 1e-6)
    first, second, *_ = store.recommend("u020", method=Together, why=True)
    assert first["why"][0]["contribution"] == pytest.approx(first["score"]) and first["method"] == "together"
    assert store.recommend("u020", deny=first["item"])[0]["item"] == second["item"]
    assert store.recommend(item="i001")[0]["source"] == "model" and not store.inspect(verify=True)["damaged"]


def test_an_instance_brings_its_settings_and_a_sweep_has_every_metric(tmp_path):
    DENSE.check(run(tmp_path, ROWS, method=Together(power=2)).recommend(), expected(2), 10)
    options = {"sweep": {"together.power": [0, 1]}, "report": tmp_path / "r.html", "repeats": 1, "quiet": True}
    found = folkrec.evaluate(tmp_path / "store.csv", method=[Together, "popular"], **options)
    assert list(found["methods"]) == ["together[together.power=0]", "together[together.power=1]", "popular"]
    assert found["methods"]["together[together.power=1]"]["ranking_score"] > 0
    assert "--method together,popular" in found["command"] and "together" in (tmp_path / "r.html").read_text()
    with pytest.raises(InputError, match=r"Did you mean together\.power"):
        run(tmp_path, ROWS, method=Together, set={"together.powr": 1})


def scoring(score, fit=lambda self, data: None):
    return type("Mine", (), {"fit": fit, "score": score})


def test_what_has_no_score_is_left_to_the_fallback(tmp_path):
    def only_last(self, users):
        return np.where(np.arange(len(DENSE.items)) == len(DENSE.items) - 1, -5.0, np.nan)

    def in_sparse(self, users):
        return sp.csr_array(np.tile(np.nan_to_num(only_last(self, users)), (len(users), 1)))

    for name, score in (("dense", only_last), ("sparse", in_sparse)):
        rows = run(tmp_path, ROWS, name, method=scoring(score)).recommend(item="i000")
        assert (rows[0]["item"], rows[0]["score"]) == (DENSE.items[-1], -5)
        assert {row["source"] for row in rows[1:]} == {"fallback"} and len(rows) == 10


def test_a_class_that_was_edited_is_fitted_again(tmp_path):
    sign = {"of scores": 1}

    def fit(self, data):
        self.scores = sign["of scores"] * np.arange(data.posts.shape[1])
        setattr(self, "up" if sign["of scores"] > 0 else "down", np.ones(2))

    method = scoring(lambda self, users: self.scores, fit)
    assert run(tmp_path, ROWS, method=method).recommend(item="i005")[0]["item"] == DENSE.items[-1]
    sign["of scores"] = -1
    assert run(tmp_path, ROWS, method=method).recommend(item="i005")[0]["item"] == DENSE.items[0]
    assert not (tmp_path / "store/mine/fitted_up").exists()


class Drawn:
    __slots__ = ("folder", "generator", "mode", "scores", "seed", "shape")

    def __init__(self, mode: "Literal['a', 'b']" = "a", seed=None):
        self.mode, self.seed = mode, seed
        self.generator, self.folder, self.scores = np.random.default_rng(seed), Path(), []

    def fit(self, data):
        self.shape = data.posts.shape
        self.scores += self.generator.random(self.shape[1]).tolist()

    def score(self, users):
        assert self.shape == DENSE.posts.shape
        return self.scores


@pytest.mark.parametrize(("method", "seed"), [(Drawn, 5), (Drawn(), 5), (Drawn(seed=3), 3)])
def test_a_class_as_people_write_them(tmp_path, method, seed):
    scores = np.random.default_rng(seed).random(len(DENSE.items))
    DENSE.check(run(tmp_path, ROWS, method=method, seed=5).recommend(), np.tile(scores, (len(DENSE.users), 1)), 10)


def test_an_instances_seed_is_its_own_and_is_in_the_command(tmp_path):
    file, options = write(tmp_path / "in.csv", ROWS), {"repeats": 1, "quiet": True}
    alone, both = (folkrec.evaluate(file, method=["popular", *own], **options) for own in ([], [Drawn("b", 3)]))
    assert alone["methods"]["popular"]["ndcg@10"] == both["methods"]["popular"]["ndcg@10"]
    assert "--set drawn.mode=b --set drawn.seed=3" in both["command"]


def test_a_site_needs_an_installed_class(tmp_path):
    with pytest.raises(InputError, match="entry point"):
        folkrec.publish(tmp_path / "site", write(tmp_path / "in.csv", ROWS), method=Together, quiet=True)


class Doubling(Together):
    def __init__(self, power=1.0):
        self.power = 2 * power


class Wrapping(Together):
    def __init__(self):
        self.model = Together()

    def fit(self, data):
        self.model.fit(data)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (scoring(lambda self, users: np.ones((2, 2, 2))), r"the shape \(2, 2, 2\)"),
        (scoring(lambda self, users: np.full(len(DENSE.items), np.inf)), "infinite"),
        (scoring(lambda self, users: 0, lambda self, data: setattr(self, "model", object())), "self.model"),
        (Wrapping, "self.model"),
        (Doubling(3), "does not keep its argument power"),
        (type("Mine", (Together,), {"__init__": lambda self, flat=1: None}), "no setting can be called flat"),
        (type("Mine", (), {}), "has no fit"),
        (type("Tensor", (Together,), {}), "its own use for the name"),
        (type("Mine", (Together,), {"name": "../up"}), "cannot name a method"),
        (type("Mine", (Together,), {"__init__": lambda self, size: None}), "size needs a default"),
        ([Together(1), Together(2)], "Two methods are called together"),
    ],
)
def test_mistakes_are_named(tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, ROWS, method=method)


PLUGIN = """
class Rare:
    def __init__(self, sign=-1):
        self.sign = sign

    def fit(self, data):
        self.scores = self.sign * data.posts.sum(axis=0)

    def score(self, users):
        return self.scores
"""


def test_an_entry_point_serves_the_command_and_a_cluster(tmp_path):
    (tmp_path / "rare.py").write_text(PLUGIN)
    (about := tmp_path / "rare-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: rare\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[folkrec.methods]\nrare = rare:Rare\n")
    env, store = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}, tmp_path / "store"
    words = "--method", "rare", "--set", "rare.sign=-2", "--cluster", "local", "--workers", 1
    done = command("run", write(tmp_path / "in.csv", ROWS), "--out", store, *words, env=env)
    assert done.returncode == 0, done.stderr
    DENSE.check(folkrec.recommend(store), np.tile(-2 * DENSE.posts.sum(0), (len(DENSE.users), 1)), 10)
    assert json.loads(command("recommend", store, "--item", "i000", "--json", env=env).stdout)[0]["score"] < 0
    with pytest.raises(InputError, match="There is no method 'rare'"):
        folkrec.recommend(store, item="i000")
