"""Trends, recent taste, new users, and lists that stay steady."""

import folkrec
import numpy as np
import pandas as pd
import pytest
from support import DATA, Dense, fashions, needs_real_data


def opened(source, out, **options):
    folkrec.run(source, out, quiet=True, **options)
    return folkrec.open(out)


def ndcg(source, methods, **options):
    found = folkrec.evaluate(source, method=methods, ranking_score=False, quiet=True, **options)["methods"]
    return {name: own["ndcg@10"] for name, own in found.items()}


def test_trending_agrees_with_dense_numpy(generated_with_times, tmp_path, small_blocks):
    rows = pd.read_csv(generated_with_times, keep_default_na=False)
    posts = rows.groupby(["user", "item"]).timestamp.min()
    ages = 1 - posts.rank(method="max", pct=True)
    scores = (0.5 ** (ages / 0.1)).groupby("item").sum()
    dense = Dense(list(rows.iloc[:, :3].itertuples(index=False)))
    store = opened(rows, tmp_path / "s", method="trending", set={"trending.half_life": 0.1})
    dense.check(store.recommend(), np.tile(scores[dense.items], (len(dense.users), 1)), 10, 1e-4)


def test_blend_gains_from_times_and_beats_trending(generated_with_times):
    found = ndcg(generated_with_times, ["blend", "trending", "diffusion"])
    assert found["blend"] > 1.1 * max(found["trending"], found["diffusion"])


def test_where_trends_rule_blend_follows_them_and_says_so(tmp_path):
    found = ndcg(rows := fashions(), ["blend", "trending", "popular"], windows=3)
    assert found["blend"] >= found["trending"] > 3 * found["popular"]
    store = opened(rows, tmp_path / "s")
    for user in ("3", "500", "900"):
        best = store.recommend(user, why=True)[0]
        assert 70 <= int(best["item"]) < 80
        assert max(best["why"], key=lambda part: part["contribution"])["signal"] in ("trending", "new")
        assert sum(part["contribution"] for part in best["why"]) == pytest.approx(best["score"], 1e-4)


def test_recent_taste_leads_where_users_move_on(tmp_path):
    """Each user goes from one genre to another. Over all users, no genre is more recent than the rest."""
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        genres, start = random.choice(8, 2, replace=False), random.integers(1000)
        for step, genre in enumerate(genres.repeat(20)):
            rows.append((user, f"{genre}-{random.integers(60)}", genre, 1 + start + 10 * step))
    rows = pd.DataFrame(rows, columns=["user", "item", "tag", "time"])
    latest = rows.groupby("user").tag.last()
    shares = []
    for name in ("time", "none"):
        lists = opened(rows, tmp_path / name, time_column=name).recommend()
        shares.append(np.mean([row["item"].startswith(str(latest[int(row["user"])])) for row in lists]))
    assert shares[0] > 0.85 > 0.65 > shares[1]


def test_new_users_get_what_did_best_for_earlier_ones(tmp_path):
    rows = fashions()
    first_visit = ~rows.user.duplicated()
    classics = rows[first_visit].assign(item=1000 + rows.user % 10)  # newcomers begin with these, and leave
    steady = pd.concat(
        [rows.assign(user=rows.user % 50), *(classics.assign(user=classics.user + k) for k in (1e4, 2e4))]
    )
    for name, source, wanted in (("fashions", rows, range(70, 80)), ("steady", steady.astype(int), range(1000, 1010))):
        store = opened(source, tmp_path / name, method="probs")
        assert {int(row["item"]) for row in store.recommend("nobody", unknown="fallback")} == set(wanted)


def test_row_order_and_workers_change_nothing_with_times(generated_with_times, tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr("folkrec.methods.tall._STRIPE_BYTES", 1 << 16)  # a few stripes, and not one for each row
    rows = pd.read_csv(generated_with_times).head(3000).assign(rating=lambda rows: 1 + rows.index % 5)
    lists = [
        opened(own, tmp_path / str(workers), workers=workers).recommend()
        for own, workers in ((rows, 1), (rows.sample(frac=1, random_state=0), 4))
    ]
    assert lists[0] == lists[1]


@needs_real_data
@pytest.mark.parametrize("time_column", [None, "none"])
def test_removing_a_user_changes_few_of_the_others_entries(tmp_path, time_column):
    rows = pd.read_csv(DATA / "lastfm/user_taggedartists.dat", sep="\t")
    leaver = (rows.userID.value_counts().sort_index() - 50).abs().idxmin()
    before, after = (
        {(row["user"], row["item"]) for row in opened(own, tmp_path / name, time_column=time_column).recommend()}
        for name, own in (("before", rows), ("after", rows[rows.userID != leaver]))
    )
    assert len(after - before) <= 0.02 * len(after)


@pytest.mark.parametrize("method", ["blend", "hooi", "max", "cp"])
def test_a_stranger_who_sorts_first_leaves_the_random_draws_alone(generated, tmp_path, method):
    rows = pd.read_csv(generated, keep_default_na=False)
    more = pd.concat([rows, pd.DataFrame([("a", "a", "a")], columns=rows.columns)])
    options = {"method": method, "set": {"tensor.rank": 8, "tensor.sweeps": 2}}
    before, after = (
        {(row["user"], row["item"]) for row in opened(own, tmp_path / name, **options).recommend()}
        for name, own in (("before", rows), ("after", more))
    )
    assert len(before - after) <= 0.05 * len(before)
