import folkrec
import numpy as np
import pytest
import tensorly
import zarr
from folkrec.methods.bayes import Bayes
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor
from support import DATA, Dense, array, needs_real_data, random_rows, reconstruction, run, write
from tensorly.decomposition import parafac, tucker

TABLE_1 = [tuple(cell) for cell in ("111", "112", "113", "125", "132", "212", "214", "312")]
EXACT = {"tensor.tolerance": 1e-8, "tensor.sweeps": 400}


def fit(store, model="hooi"):
    return store.inspect()["stages"][model]["facts"]["fit"][-1]


def test_naive_bayes_on_the_papers_table(tmp_path):
    tensor = Tensor.of(Snapshot.open(run(tmp_path, TABLE_1, method="popular")))
    items, tags = np.array([[1, 2]], np.int32), np.array([[1, 4]], np.int32)
    found = Bayes(tensor).rank(items, tags, np.array([[2.0, 1.0]]), 2)
    assert found.indices.tolist() == [[2, 1]]
    assert np.exp(found.scores[0]) == pytest.approx([1 / 270, 1 / 540])


def test_hooi_on_the_papers_table(tmp_path):
    store = run(tmp_path, TABLE_1, method="hooi", set={"tensor.rank": 2, **EXACT})
    assert np.square(store.factors().core).sum() == pytest.approx(6.4589, abs=1e-3)


def test_the_hosvd_vector(tmp_path):
    store = run(tmp_path, map(tuple, ("111", "211", "222", "333")), method="max", set={"tensor.rank": "2x3x3"})
    cells = array(store, "hosvd/reconstruction")
    found = [cells[0, 0, 0], cells[1, 0, 0], cells[1, 1, 1], cells[2, 2, 2], cells[0, 1, 1]]
    assert found == pytest.approx([0.7236, 1.1708, 0.7236, 1, 0.4472], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_hosvd_agrees_with_tensorly(tmp_path, seed, small_blocks):
    dense = Dense(rows := random_rows(seed, 40, 50, 30, 900))
    store = run(tmp_path, rows, method="max", set={"tensor.rank": [4, 5, 3], "tensor.reconstruct": "never", **EXACT})
    factors = [
        tensorly.truncated_svd(tensorly.unfold(dense.tensor, mode), rank)[0] for mode, rank in enumerate((4, 5, 3))
    ]
    expected = tensorly.tenalg.multi_mode_dot(dense.tensor, [factor @ factor.T for factor in factors])
    np.testing.assert_allclose(reconstruction(store, "hosvd"), expected, atol=5e-3)


def test_hooi_is_a_projection_that_tensorly_cannot_improve(tmp_path, small_blocks):
    dense = Dense(rows := random_rows(5))
    store = run(tmp_path, rows, method="hooi", set={"tensor.rank": [4, 5, 3], **EXACT, "tensor.tolerance": 1e-6})
    core, *factors = (np.asarray(part, float) for part in store.factors())
    for factor in factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-5)
    np.testing.assert_allclose(core, np.einsum("uit,ua,ib,tc->abc", dense.tensor, *factors, optimize=True), atol=1e-4)
    assert fit(store) == pytest.approx(
        1 - np.square(dense.tensor - reconstruction(store)).sum() / dense.tensor.sum(), 1e-4
    )
    assert np.square(tucker(dense.tensor, [4, 5, 3], init=(core, factors))[0]).sum() == pytest.approx(
        np.square(core).sum(), 1e-3
    )
    assert np.square(core).sum() >= 0.98 * np.square(tucker(dense.tensor, [4, 5, 3])[0]).sum()


def test_cp_follows_tensorly_sweep_for_sweep(tmp_path, small_blocks):
    dense = Dense(rows := random_rows(6))
    early, late = (
        run(
            tmp_path,
            rows,
            f"after-{sweeps}",
            method="cp",
            set={"tensor": {"rank": 3, "sweeps": sweeps, "tolerance": 0}},
        )
        for sweeps in (1, 6)
    )
    start = (np.ones(3), [np.asarray(factor, float) for factor in early.factors()[1:]])
    expected = tensorly.cp_to_tensor(parafac(dense.tensor, 3, n_iter_max=5, init=start, tol=0))
    np.testing.assert_allclose(reconstruction(late, "cp"), expected, atol=1e-3)
    assert fit(late, "cp") == pytest.approx(1 - np.square(dense.tensor - expected).sum() / dense.tensor.sum(), 1e-3)


@pytest.mark.parametrize("route", ["always", "never"])
def test_both_routes_give_the_dense_lists(tmp_path, route, small_blocks):
    dense = Dense(rows := random_rows(7, 25, 300, 90, 2500))
    settings = {"rank": 6, "sweeps": 4, "candidates": 15, "preferences": 5, "stripe": 40, "reconstruct": route}
    store = run(tmp_path, rows, method=["trpr", "hooi"], set={"tensor": settings})
    cells = np.where(dense.posts[:, :, None] > 0, -np.inf, reconstruction(store))
    cells[cells < 1e-6] = -np.inf
    dense.check(store.recommend(method="hooi"), cells.max(2), 10, 1e-4)
    scores = np.full(dense.posts.shape, -np.inf)
    for user, (candidates, tags) in enumerate(
        zip(*(array(store, f"hooi/{name}") for name in ("candidates", "tag_preferences")), strict=True)
    ):
        for listed, best in ((candidates, cells[user].max(1)), (tags, cells[user].max(0))):
            np.testing.assert_allclose(best[listed], np.sort(best)[::-1][: len(listed)], 1e-4)
        scores[user, candidates] = dense.bayes(tags, dense.tensor[user].sum(0)[tags] + 1)[candidates]
    dense.check(store.recommend(method="trpr"), scores, 10)


def test_stripes_need_not_divide_the_tags(tmp_path):
    rows = random_rows(8, tags=7)
    stores = [run(tmp_path, rows, f"q{q}", method="trpr", set={"tensor.stripe": q, "tensor.rank": 3}) for q in (3, 7)]
    assert zarr.open_array(stores[0].location, path="hooi/reconstruction").chunks[2] == 3
    for cells in (*(array(store, "hooi/reconstruction") for store in stores), stores[0].reconstruction().compute()):
        np.testing.assert_allclose(cells, reconstruction(stores[1]), atol=1e-6)


@pytest.mark.parametrize("method", ["trpr", "max", "cp"])
@pytest.mark.parametrize(
    ("rows", "rank"),
    [(["111", "222", "112"], 10), (["11t", "12t", "22t", "33t"], 4), (["".join(row) for row in TABLE_1], "50x2x2")],
)
def test_ranks_are_clamped_with_a_note(tmp_path, method, rows, rank):
    source = write(tmp_path / "in.csv", map(tuple, rows))
    notes = folkrec.run(source, tmp_path / "s", method=method, set={"tensor.rank": rank}, quiet=True)["notes"]
    assert any("more than this tensor can hold" in note for note in notes)
    assert np.isfinite([row["score"] or 0 for row in folkrec.recommend(tmp_path / "s")]).all()
    assert np.isfinite(folkrec.open(tmp_path / "s").reconstruction().compute()).all()


def test_the_first_rank_is_clamped_to_the_product_of_the_others(tmp_path):
    assert run(tmp_path, random_rows(0), method="hooi", set={"tensor.rank": "5,2,2"}).factors().core.shape == (4, 2, 2)


@pytest.mark.parametrize(("method", "model"), [("hooi", "hooi"), ("max", "hosvd"), ("cp", "cp")])
def test_a_tensor_of_rank_one_fits_exactly(tmp_path, method, model):
    store = run(tmp_path, [(u, i, t) for u in "abc" for i in "defg" for t in "hi"], method=method)
    assert fit(store, model) == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(reconstruction(store, model), 1, atol=1e-3)


def test_a_tag_used_two_thousand_times_leaves_scores_distinct(tmp_path):
    rows = [("keen", f"i{k}", "t") for k in range(2000)]
    rows += [
        (f"u{k}", item, "t")
        for k in range(6)
        for item in (*(f"i{j}" for j in range(50)), *(f"new{j}" for j in range(k + 1)))
    ]
    store = run(tmp_path, [*rows, ("u0", "i0", "other")], method="trpr", set={"tensor.rank": 1})
    scores = [row["score"] for row in store.recommend("keen")]
    assert len(set(scores)) == 6 and np.isfinite(scores).all()


def test_a_search_that_would_take_too_long_is_refused(tmp_path):
    with pytest.raises(folkrec.InputError, match=r"tensor\.search_limit.*`min_posts`"):
        run(tmp_path, random_rows(9), method="trpr", set={"tensor.reconstruct": "never", "tensor.search_limit": 100})
    assert run(tmp_path, random_rows(9), method="trpr", set={"tensor.reconstruct": "never"}).recommend("u000")


def test_cts_agrees_with_dense_numpy(tmp_path, small_blocks):
    dense = Dense(rows := random_rows(10, 20, 60, 25, 1500))
    counts = dense.tensor.sum(1)
    unit = counts / np.linalg.norm(counts, axis=1, keepdims=True)
    scores = []
    for similarity in unit @ unit.T - 2 * np.eye(len(unit)):
        nearest = np.argsort(-similarity)[:5]
        scores.append(dense.bayes(np.argsort(-(similarity[nearest] @ counts[nearest]), kind="stable")[:4], np.ones(4)))
    dense.check(run(tmp_path, rows, method="cts", set={"cts.neighbours": 5, "cts.tags": 4}).recommend(), scores, 10)


@needs_real_data
@pytest.mark.parametrize(
    ("core", "counts"), [(False, (867, 1715, 1423, 37163, 99211)), (True, (614, 1457, 814, 32805, 87285))]
)
def test_the_papers_lastfm_tensor(tmp_path, core, counts):
    found = folkrec.run(
        DATA / "lastfm/user_taggedartists.dat", tmp_path / "s", method="trpr", min_posts=10, core=core, quiet=True
    )
    assert tuple(found["counts"].values()) == counts
    assert len(folkrec.recommend(tmp_path / "s")) == 10 * counts[0]
    if not core:
        assert len(array(tmp_path / "s", "tensor/removed/indices")) == 1551
        assert fit(folkrec.open(tmp_path / "s")) > 0.99 * 0.1160
