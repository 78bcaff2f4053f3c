"""The baselines against their definitions in dense NumPy."""

import folkrec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from folkrec.core.csr import Csr
from folkrec.kernels.neighbours import nearest
from support import Dense, array, by_user, random_rows, run

ROWS = random_rows(3, users=30, items=45, tags=12, count=420)
DENSE = Dense(ROWS)
A, TAGS = DENSE.posts, DENSE.tensor.sum(0)


def positive(scores):
    return np.where(scores > 1e-9, scores, -np.inf)


def off_diagonal(weights):
    return weights * (1 - np.eye(len(weights)))


def ease(rows, penalty):
    inverse = np.linalg.inv(rows.T @ rows + penalty * np.eye(rows.shape[1]))
    return off_diagonal(-inverse / np.diag(inverse))


def test_itemknn(tmp_path, small_blocks):
    cosines = A.T @ A / (np.sqrt(np.outer(A.sum(0), A.sum(0))) + 2)
    store = run(tmp_path, ROWS, method="itemknn", set={"itemknn.shrink": 2})
    DENSE.check(store.recommend(), positive(A @ off_diagonal(cosines)), 10)


def test_rp3beta_keeps_each_items_nearest(tmp_path, small_blocks):
    walk = off_diagonal((A / A.sum(0)).T ** 0.7 @ (A / A.sum(1, keepdims=True)) ** 0.7 / A.sum(0) ** 0.4)
    store = run(tmp_path, ROWS, method="rp3beta", set={"rp3beta": {"alpha": 0.7, "beta": 0.4, "neighbours": 6}})
    kept = sp.csr_array(
        tuple(array(store, f"rp3beta/neighbours/{own}") for own in ("values", "indices", "indptr")), walk.shape
    )
    kept = kept.toarray()
    np.testing.assert_allclose(kept, walk * (kept > 0), 1e-5)
    np.testing.assert_allclose(np.sort(kept)[:, -6:], np.sort(walk)[:, -6:], 1e-5)
    assert (kept > 0).sum(1).max() == 6
    DENSE.check(store.recommend(), positive(A @ kept), 10)


@pytest.mark.parametrize("width", [1, 2, 7, 40, 500])
def test_the_nearest_are_exact_among_many_ties(width):
    random = np.random.default_rng(width)
    rows = sp.csr_array((random.random((300, 12)) < 0.3).astype(np.float32))
    order, ones = random.permutation(300).astype(np.int32), np.ones(300, np.float32)
    precedence, found = np.argsort(order).astype(np.int32), Csr.with_room(300, 300 * width)
    factors = Csr.from_scipy(rows), Csr.from_scipy(rows.T.tocsr())
    nearest(*factors, 0, ones, ones, np.float32(0), width, precedence, order, found)
    for row, together in enumerate(off_diagonal((rows @ rows.T).toarray())):
        best = np.lexsort((precedence, -together))[:width]
        assert sorted(found.row(row)[0]) == sorted(best[together[best] > 0])


@pytest.mark.parametrize("tag_weight", [0, 1.5])
@pytest.mark.parametrize("flipped", [False, True], ids=["through its users", "through its items"])
def test_ease(tmp_path, tag_weight, flipped, small_blocks):
    dense = Dense(rows := [(item, user, tag) for user, item, tag in ROWS] if flipped else ROWS)
    counts = dense.tensor.sum(0).T
    tags = np.log1p(counts) * np.log(len(dense.items) / (counts > 0).sum(1, keepdims=True))
    tags *= tag_weight / np.maximum(np.linalg.norm(tags, axis=0), 1e-30)
    store = run(tmp_path, rows, method="ease", set={"ease": {"penalty": 5, "tag_weight": tag_weight}})
    dense.check(store.recommend(), positive(dense.posts @ ease(np.vstack([dense.posts, tags]), 5)), 10, 1e-3)
    assert len(array(store, "ease/inverse")) == min(len(dense.items), len(dense.users) + 12 * bool(tag_weight))


def test_ease_on_the_most_posted_items_says_so(tmp_path, capsys):
    head = np.sort(np.argsort(-A.sum(0), kind="stable")[:20])
    scores = np.zeros(A.shape)
    scores[:, head] = A[:, head] @ ease(A[:, head], 100)
    store = run(tmp_path, ROWS, method="ease", set={"ease.size": 20})
    DENSE.check(store.recommend(), positive(scores), 10, 1e-3)
    assert f"the 20 most posted of {len(DENSE.items)} items" in store.inspect()["stages"]["ease"]["facts"]["notes"][0]


def test_a_half_life_weighs_the_users_posts_and_the_items(tmp_path):
    table = pd.DataFrame(ROWS, columns=["user", "item", "tag"]).assign(time=np.arange(len(ROWS)) + 1)
    ages = 1 - table.groupby(["user", "item"]).time.min().rank(pct=True).unstack().to_numpy()
    recent = np.nan_to_num(0.02 + 2 ** (-ages / 0.3))
    folkrec.run(table, tmp_path / "s", method="ease", set={"ease.half_life": 0.3}, quiet=True)
    scores = recent @ ease(A, 100) * recent.sum(0) / A.sum(0)
    DENSE.check(folkrec.recommend(tmp_path / "s"), positive(scores), 10, 1e-3)


@pytest.mark.parametrize(("heat", "share"), [(0, 0), (1, 0), (0.3, 0.4), (0.5, 1)])
def test_hybrid(tmp_path, heat, share, small_blocks):
    carried, posts = TAGS > 0, A.sum(0)
    by_users = (A / posts ** (1 - heat)) @ A.T @ (A / A.sum(1, keepdims=True)) / posts**heat
    by_tags = (A / np.maximum(carried.sum(1), 1)) @ (carried / carried.sum(0)) @ carried.T
    store = run(tmp_path, ROWS, method="hybrid", set={"hybrid": {"heat": heat, "tags": share}})
    DENSE.check(store.recommend(), positive((1 - share) * by_users + share * by_tags), 10)
    if not heat and not share:
        DENSE.check(store.recommend(), positive(DENSE.diffusion(weighted=False)), 10)


def test_folkrank_is_exact_at_a_fine_tolerance_and_close_at_a_coarse_one(tmp_path, small_blocks):
    n_users, n_items = A.shape
    scores = DENSE.pagerank(np.eye(n_items + len(DENSE.tags) + n_users)[-n_users:])[:, :n_items]
    exact = run(tmp_path, ROWS, method="folkrank", set={"folkrank.tolerance": 1e-12}).recommend()
    DENSE.check(exact, scores, 10, 1e-4)
    coarse = run(tmp_path, ROWS, "coarse", method="folkrank", set={"folkrank.tolerance": 1e-5}).recommend()
    assert len({(row["user"], row["item"]) for row in exact} & {(row["user"], row["item"]) for row in coarse}) > 290


@pytest.mark.parametrize("method", ["als", "bpr"])
def test_implicits_methods_give_implicits_scores(tmp_path, method):
    implicit = pytest.importorskip("implicit")
    shared = {"factors": 8, "iterations": 20, "random_state": 5, "num_threads": 1}
    if method == "als":
        model = implicit.als.AlternatingLeastSquares(regularization=1, alpha=30, **shared)
    else:
        model = implicit.bpr.BayesianPersonalizedRanking(regularization=1, learning_rate=0.05, **shared)
    model.fit(sp.csr_matrix(A, dtype=np.float32), show_progress=False)
    store = run(tmp_path, ROWS, method=method, seed=5, set={method: {"factors": 8, "iterations": 20, "penalty": 1}})
    DENSE.check(store.recommend(), model.user_factors @ model.item_factors.T, 10, 1e-3)
    if method == "als":
        _, scores = model.recommend(0, sp.csr_matrix(A[:1], dtype=np.float32), recalculate_user=True)
        history = [item for item, posted in zip(DENSE.items, A[0], strict=True) if posted]
        assert [row["score"] for row in store.recommend(item=history)] == pytest.approx(scores, 1e-3)
    assert len(by_user(store.recommend(item=DENSE.items[:3]))[None]) == 10
