import folkrec
import numpy as np
import pandas as pd
import pytest
from folkrec.core.settings import Settings
from folkrec.methods.blend import building, graph, ranker, sources, walker
from folkrec.methods.blend.candidates import usual_candidates
from folkrec.methods.blend.method import Blend
from folkrec.methods.blend.signals import SIGNALS
from folkrec.store.snapshot import Snapshot
from scipy.optimize import minimize
from scipy.special import log_softmax
from support import DATA, Dense, array, needs_real_data, random_rows, run, write


def accuracy(source, **options):
    found = folkrec.evaluate(source, method=["blend", "probs"], ranking_score=False, quiet=True, **options)["methods"]
    return found["blend"]["ndcg@10"], found["probs"]["ndcg@10"]


def rows_of(generated):
    return [tuple(line.split(",")) for line in generated.read_text().splitlines()[1:]]


@pytest.mark.parametrize("tags", ["real", "random", "none"])
def test_it_is_no_worse_than_probs_whatever_the_tags(generated, tmp_path, tags):
    random = np.random.default_rng(0)
    change = {"real": lambda tag: tag, "random": lambda _: f"t{random.integers(90)}", "none": lambda _: ""}[tags]
    blend, probs = accuracy(
        write(tmp_path / "in.csv", [(u, i, change(t)) for u, i, t in rows_of(generated)]), repeats=4
    )
    assert blend >= probs


def test_it_is_no_worse_than_probs_on_tiny_data(tmp_path):
    folkrec.generate(tmp_path / "in.csv", users=25, items=60, tags=18, assignments=450)
    blend, probs = accuracy(tmp_path / "in.csv", repeats=20)
    assert blend >= probs


def test_diversity_trades_accuracy_for_variety(generated):
    found = folkrec.evaluate(generated, sweep={"blend.diversity": [0, 1, 3]}, repeats=1, quiet=True)["methods"].values()
    for metric, sign in (("inter_diversity@10", 1), ("novelty@10", 1), ("ndcg@10", -1)):
        assert (sign * np.diff([own[metric] for own in found]) > 0).all()


def unit(matrix):
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)


def largest(matrix, count):
    """A mask of each row's largest positive entries. Ties go to the smaller index."""
    places = np.argsort(np.argsort(-matrix.astype(np.float32), axis=1, kind="stable"), axis=1)
    return (places < count) & (matrix > 0)


SMALL_CAPS = {"USER_ITEMS": 9, "ITEM_USERS": 6, "ITEM_TAGS": 4, "TAG_ITEMS": 8, "HEAD_ITEMS": (25, 25)}


@pytest.mark.parametrize("caps", [{}, SMALL_CAPS], ids=["uncapped", "capped"])
def test_the_walks_and_the_basis_agree_with_dense_numpy(tmp_path, small_blocks, monkeypatch, caps):
    for name, value in caps.items():
        monkeypatch.setattr(graph, name, value)
    dense = Dense(rows := random_rows(11))
    snapshot = Snapshot.open(store := run(tmp_path, rows))
    scorer = Blend(Settings()).load(snapshot)
    items, values, *_ = usual_candidates(scorer.walker(scorer.tensor.block((0, len(dense.users)))))

    posts, counts = dense.posts, dense.tensor.sum(0)
    by_user, by_item = posts.sum(1, keepdims=True), posts.sum(0, keepdims=True)
    kept = {
        "users": largest((posts / by_user).T, graph.ITEM_USERS).T,  # the least active
        "items": largest(posts * by_item, graph.USER_ITEMS),  # the most posted
        "tags": largest(counts, graph.ITEM_TAGS),
    }
    in_head = largest(by_item, graph.HEAD_ITEMS[0])[0]
    assert [
        own.sum() < full
        for own, full in zip(kept.values(), (posts.sum(), posts.sum(), (counts > 0).sum()), strict=True)
    ] == [bool(caps)] * 3
    assert array(store, "blend/head").tolist() == np.flatnonzero(in_head).tolist() and in_head.all() != bool(caps)

    near = (posts * by_item**-graph.ITEM_EXPONENT) @ (kept["users"] * by_user**-graph.USER_EXPONENT).T
    np.fill_diagonal(near, 0)
    carriers, capped = (counts > 0).sum(0), counts * kept["tags"]
    own, carried = unit(np.log1p(dense.tensor.sum(1))), posts @ kept["tags"]
    idf = np.log((2 + len(counts)) / (1 + carriers))
    vectors, walk = unit(np.sqrt(capped) * idf), kept["items"] * by_item**-graph.POPULARITY_PENALTY
    scaled = posts * (by_user * by_item) ** -graph.SPECTRAL_EXPONENT
    basis = np.zeros((len(dense.items), array(store, "blend/basis").shape[1]))
    basis[in_head] = array(store, "blend/basis")
    expected = {
        "spectral": np.maximum(scaled @ basis @ basis.T * by_item**graph.SPECTRAL_EXPONENT, 0),
        "spectral likeness": np.maximum(unit(posts @ unit(basis)) @ unit(basis).T, 0),
        "neighbours": near @ walk,
        "closest neighbours": near**2 @ walk,
        "own tags": own @ (np.sqrt(capped) / np.sqrt(counts.sum(0))).T,
        "share of own tags": own @ (capped / counts.sum(0) ** 0.75).T,
        "share of rare own tags": own @ (capped / counts.sum(0)).T,
        "tag likeness": unit(np.sqrt(carried * idf)) @ vectors.T,
        "tag coverage": (np.maximum(carried - walker.COVERAGE_DISCOUNT, 0) / (carriers + 1)) ** 2 @ np.sqrt(capped).T,
    }
    assert list(expected) == [signal.name for signal in SIGNALS if not signal.needs]
    for (name, matrix), found in zip(expected.items(), values, strict=True):
        np.testing.assert_allclose(found, np.take_along_axis(matrix, items, 1) * (items >= 0), 1e-4, 1e-4, err_msg=name)
    stacked = np.vstack([scaled, building.TAG_WEIGHT * vectors.T]) * in_head
    np.testing.assert_allclose(abs(unit(basis.T)[:5] @ np.linalg.svd(stacked)[2][:5].T), np.eye(5), atol=1e-3)
    tag_items = snapshot.matrix("blend/tag_items").read().to_scipy(len(dense.items)).toarray()
    np.testing.assert_allclose(tag_items, counts.T**0.75 * largest(counts.T, graph.TAG_ITEMS), 1e-6)


def test_data_that_reaches_the_real_head_and_every_real_cap(tmp_path):
    folkrec.generate(source := tmp_path / "in.csv", users=700, items=9000, tags=1500, assignments=200_000)
    folkrec.run(source, tmp_path / "s", quiet=True)
    store = folkrec.open(tmp_path / "s")
    posts, head = store.posts.sum(axis=0), array(store, "blend/head")
    assert len(head) == 4096 and posts[head].min() >= np.delete(posts, head).max() and posts[head].mean() > posts.mean()
    whole = {
        "user_items": store.posts,
        "item_users": store.posts.T,
        "item_tags": store.item_tags,
        "tag_items": store.item_tags.T,
    }
    for (name, matrix), cap in zip(whole.items(), (500, 50, 64, 200), strict=True):
        lengths = np.diff(matrix.tocsr().indptr)
        assert lengths.max() > cap, name
        np.testing.assert_array_equal(np.diff(array(store, f"blend/{name}/indptr")), np.minimum(lengths, cap))
    scorer = Blend(Settings()).load(Snapshot.open(store))
    users = scorer.walker(scorer.tensor.block((0, 200)))
    assert (users.neighbours.lengths().max(), users.closest_neighbours.lengths().max()) == (100, 30)
    found = sources.find(users).items
    assert (found >= 0).sum(axis=1).min() >= sources.POOL and not np.isin(found[found >= 0], head).all()
    blend, probs = accuracy(source, repeats=1)
    assert blend > probs


def test_stored_weights_are_read_by_name(store):
    scorer = Blend(Settings()).load(store.snapshot())
    found = usual_candidates(scorer.walker(scorer.tensor.block((0, 20))))
    usual = scorer.ranker.contributions(found)
    weights = {group: dict(reversed(own.items())) for group, own in reversed(scorer.ranker.weights.items())}
    del weights["tag coverage"]  # as in a store from before that signal
    reordered = ranker.Ranker(weights, dict(reversed(scorer.ranker.scales.items())))
    for name, part in reordered.contributions(found).items():
        assert usual[name].any()
        np.testing.assert_array_equal(part, usual[name] * (name != "tag coverage"))


def test_the_ranker_finds_the_optimum_that_scipy_does():
    random = np.random.default_rng(0)
    rows, prior = random.normal(size=(4, 60 * 8)).astype(np.float32), random.normal(size=4)
    targets = np.eye(8)[(np.array([2, -1, 0, 1]) @ rows + random.gumbel(size=480)).reshape(60, 8).argmax(1)]

    def loss(weights):
        return -(targets * log_softmax((weights @ rows).reshape(60, 8), 1)).sum() + np.square(weights - prior).sum()

    found = ranker.maximise(rows, targets.ravel(), np.full(60, 8), prior, 2.0)
    np.testing.assert_allclose(found, minimize(loss, prior).x, atol=0.02)


def test_renaming_ids_leaves_accuracy_as_it_is(generated, tmp_path):
    rows = rows_of(generated)
    held = set(sorted({row[:2] for row in rows})[::5])
    found = []
    for name in (str, lambda text: text[::-1]):
        train = write(tmp_path / "train.csv", [tuple(map(name, row)) for row in rows if row[:2] not in held])
        found.append(
            accuracy(
                train, test=write(tmp_path / "test.csv", [tuple(map(name, pair)) for pair in held], ("user", "item"))
            )[0]
        )
    assert found[0] == pytest.approx(found[1], rel=0.05)


@needs_real_data
@pytest.mark.parametrize(("name", "measured"), [("lastfm", 0.1258), ("movielens", 0.1174), ("delicious", 0.1516)])
def test_the_reported_accuracy_holds(name, measured):
    """One run of those that docs/accuracy.md averages, with the published ids. Another CPU may swap near ties."""
    found, _ = accuracy(DATA / f"splits/{name}/train.txt", test=DATA / f"splits/{name}/test.txt")
    assert found == pytest.approx(measured, abs=5e-4)


@needs_real_data
@pytest.mark.parametrize(
    ("file", "reported"),
    [("lastfm/user_taggedartists.dat", 0.0734), ("movielens-hetrec/user_taggedmovies-timestamps.dat", 0.0323)],
)
def test_the_reported_accuracy_by_time_holds(file, reported):
    assert accuracy(DATA / file)[0] == pytest.approx(reported, abs=1e-3)


def test_the_trends_and_recent_signals_agree_with_dense_numpy(generated_with_times, tmp_path, several_blocks):
    rows = pd.read_csv(generated_with_times, keep_default_na=False)
    folkrec.run(rows, store := tmp_path / "s", quiet=True)
    ages = (1 - rows.groupby(["user", "item"]).timestamp.min().rank(method="max", pct=True)).unstack().to_numpy()
    trends = []
    for half_life in graph.HALF_LIVES:
        decayed = np.nan_to_num(0.5 ** (ages / half_life))
        trends.append(np.maximum(decayed.sum(axis=1), 1) ** -0.25 @ decayed)
    expected = np.column_stack([*trends, np.nanmax(ages, axis=0), np.nanmin(ages, axis=0)])
    np.testing.assert_allclose(array(store, "blend/item_times"), expected, 1e-3, 1e-5)

    scorer = Blend(Settings()).load(Snapshot.open(store))
    found = usual_candidates(scorer.walker(scorer.tensor.block((0, len(ages)))))
    later_posts = (ages[:, None, :] < ages[:, :, None]).sum(axis=2)
    latest = np.isfinite(ages) & (later_posts < walker.RECENT_POSTS)
    basis = unit(array(store, "blend/basis"))
    likeness = np.take_along_axis(np.maximum(unit(latest @ basis) @ basis.T, 0), found.items, 1) * (found.items >= 0)
    names = [signal.name for signal in SIGNALS]
    np.testing.assert_allclose(found.values[names.index("recent likeness")], likeness, 1e-3, 1e-4)
