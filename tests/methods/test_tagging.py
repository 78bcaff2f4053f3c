"""Suggesting tags: the baselines against their definitions, and the suggester against the baselines."""

import folkrec
import numpy as np
import pandas as pd
import pytest
from folkrec.core.settings import Settings
from folkrec.kernels.tagging import EVIDENCE
from folkrec.methods import registry
from folkrec.methods.tagging.base import Asked
from folkrec.methods.tagging.features import Candidates
from folkrec.tensor.stored import Tensor
from support import DATA, Dense, needs_real_data, random_rows

ROWS = random_rows(5)
DENSE = Dense(ROWS)
TABLE = pd.DataFrame(ROWS, columns=["user", "item", "tag"]).assign(time=1_600_000_000 + np.arange(len(ROWS)) // 3)
TIMES = TABLE.groupby(["user", "item"]).time.min().unstack().to_numpy()
USERS, ITEMS = np.arange(20, dtype=np.int32), np.arange(40, dtype=np.int32)[::2].copy()


@pytest.fixture(scope="module")
def tensor(tmp_path_factory):
    folkrec.run(TABLE, store := tmp_path_factory.mktemp("tagging") / "store", method="folkrank", quiet=True)
    return Tensor.of(folkrec.open(store).snapshot())


def asked(tensor):
    return Asked(tensor.block((0, len(USERS))), USERS, ITEMS)


def mix():
    users, items = DENSE.tensor.sum(1)[USERS], DENSE.tensor.sum(0)[ITEMS]
    return 0.3 * users / users.max(1, keepdims=True) + 0.7 * items / items.max(1, keepdims=True)


def bll():
    by_post = np.nan_to_num((np.nanmax(TIMES, 1, keepdims=True) - TIMES + 1) ** -0.5)
    users, counts = np.einsum("uit,ui->ut", DENSE.tensor, by_post)[USERS], DENSE.tensor.sum(0)[ITEMS]
    items = np.exp(counts) * (counts > 0)
    return 0.3 * users / users.sum(1, keepdims=True) + 0.7 * items / items.sum(1, keepdims=True)


def folkrank():
    n_users, n_items, n_tags = DENSE.tensor.shape
    nodes = np.eye(n_items + n_tags + n_users)
    restart = (n_users * nodes[n_items + n_tags + USERS] + n_items * nodes[ITEMS]) / (n_users + n_items)
    return DENSE.pagerank(restart)[:, n_items : n_items + n_tags]


@pytest.mark.parametrize("definition", [mix, bll, folkrank])
def test_a_baseline_equals_its_definition(tensor, definition):
    method = registry.load_for_tags(definition.__name__)(Settings({"folkrank.tolerance": 1e-12}))
    found, scores = method.suggest(tensor, asked(tensor), 3), definition()
    np.testing.assert_allclose(found.scores, np.sort(scores)[:, :-4:-1], 1e-4, 1e-6)
    np.testing.assert_allclose(found.scores, np.take_along_axis(scores, found.indices, 1), 1e-4, 1e-6)


def test_the_evidence_never_sees_the_post_itself_or_later_ones(tensor):
    ages = tensor.post_ages.read().to_dense(len(DENSE.items))
    found = Candidates(tensor, asked(tensor), len(DENSE.tags), np.full(len(USERS), 0.2, np.float32))
    counts, idf = DENSE.tensor.sum(0), np.log1p(len(DENSE.items) / DENSE.tensor.any(0).sum(0))
    for pair, (user, item) in enumerate(zip(USERS, ITEMS, strict=True)):
        posts = np.flatnonzero((ages[user] >= np.float32(0.2)) & (np.arange(len(counts)) != item))
        given, others = DENSE.tensor[user, posts], counts[item] - DENSE.tensor[user, item]
        later = (ages[user, posts, None] > ages[user, posts]).sum(1)
        vectors, own = np.sqrt(counts[posts]) * idf, np.sqrt(others) * idf
        alike = (vectors @ own) ** 2 / np.maximum((vectors**2).sum(1) * (own @ own), 1e-12)
        chances = (counts[posts] > given) * (others > 0)
        weights = [np.ones(len(posts)), 1 / (1 + later), 0.5 ** (later / 8), alike, alike / np.sqrt(1 + later)]
        sums = [others, *(np.array(weights) @ given), chances.sum(0), (chances * given).sum(0)]
        real = found.tags[pair] >= 0
        assert set(found.tags[pair, real]) == set(np.flatnonzero(others + given.sum(0)))
        for name, values in zip(EVIDENCE, sums, strict=True):
            np.testing.assert_allclose(found.sum(name)[pair, real], values[found.tags[pair, real]], 1e-4, 1e-6)


def habits(follows_others):
    """Each item has a tag of its own and each user a pet tag, which changes in time. A post gets one of the two."""
    random = np.random.default_rng(0)
    users, items, times = random.integers(60, size=4000), random.integers(300, size=4000), np.arange(4000)
    pets = np.char.add(np.char.add("pet", users.astype(str)), np.where(times < 2400, "old", "new"))
    of_item = random.random(4000) < (0.8 if follows_others else 0.2)
    tags = np.where(of_item, np.char.add("about", items.astype(str)), pets)
    return pd.DataFrame({"user": users, "item": items, "tag": tags, "time": times + 1})


@pytest.mark.parametrize(("follows_others", "first"), [(True, "about299"), (False, "pet7new")])
def test_the_weights_fit_the_data_and_follow_time(tmp_path, follows_others, first):
    table = habits(follows_others).query("not (user == 7 and item == 299)")
    folkrec.run(table, tmp_path / "s", method="popular", quiet=True)
    tags = [row["tag"] for row in folkrec.suggest_tags(tmp_path / "s", 7, 299, n=50)]
    assert tags[0] == first and tags.index("pet7new") < tags.index("pet7old")


def test_the_task_scores_what_the_query_suggests(tmp_path, small_blocks):
    held = TABLE[(TABLE.user + TABLE.item).map(lambda text: sum(text.encode()) % 5 == 0)]
    held = pd.concat([held, pd.DataFrame([("new", "i000", "t000"), ("u000", "new", "new")], columns=TABLE.columns[:3])])
    train = TABLE.drop(held.index[:-2]).drop(columns="time")
    found = folkrec.evaluate(train, test=held.drop(columns="time"), task="tags", method="suggester", quiet=True)
    folkrec.run(train, tmp_path / "s", method="popular", quiet=True)
    hits = [
        (
            len(set(tags) & {row["tag"] for row in folkrec.suggest_tags(tmp_path / "s", *post, unknown="fallback")}),
            len(set(tags)),
        )
        for post, tags in held[held.tag != ""].groupby(["user", "item"]).tag
    ]
    precision, recall = np.mean([(count / 5, count / wanted) for count, wanted in hits], axis=0)
    assert found["headline"] == "f1@5"
    assert found["methods"]["suggester"]["f1@5"] == pytest.approx(2 * precision * recall / (precision + recall))


@needs_real_data
def test_the_suggester_beats_the_baselines_on_earlier_windows():
    source = DATA / "movielens-hetrec/user_taggedmovies-timestamps.dat"
    found = folkrec.evaluate(source, task="tags", windows=2, set={"evaluate.until": 0.7}, quiet=True)["methods"]
    ours, *baselines = (own["f1@5"] for own in found.values())
    assert len(baselines) == 3 and ours > 1.1 * max(baselines)
