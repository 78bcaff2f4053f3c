"""The split by time."""

import folkrec
import numpy as np
import pandas as pd
import pytest
from folkrec import InputError
from support import by_user, files_in


def evaluate(source, **options):
    return folkrec.evaluate(source, quiet=True, ranking_score=False, **options)


@pytest.fixture(scope="module")
def rows(generated_with_times):
    """Many rows share a day, a tenth of the tags come long after their post, and some users only come late."""
    rows = pd.read_csv(generated_with_times, keep_default_na=False)
    rows = rows[~rows.user.str.endswith("7") | (rows.timestamp > rows.timestamp.quantile(0.85))]
    delays = (np.random.default_rng(0).random(len(rows)) < 0.1) * 90
    return rows.assign(timestamp=(rows.timestamp // 86_400 + delays) * 86_400)


def posts_of(rows):
    return rows.groupby(["user", "item"], as_index=False).timestamp.min()


def time_at(rows, share):
    times = np.sort(posts_of(rows).timestamp)
    return times[min(int(share * len(times)), len(times) - 1)]


def test_six_windows_equal_a_split_by_hand(rows, tmp_path, several_blocks):
    found = evaluate(rows, method="probs", report=tmp_path / "report.html")
    posts, gains, discounts = posts_of(rows), {True: [], False: []}, 1 / np.log2(np.arange(10) + 2)
    for percent, split in zip(range(70, 100, 5), found["splits"], strict=True):
        cut, end = time_at(rows, percent / 100), time_at(rows, (percent + 5) / 100)
        train, test = rows[rows.timestamp <= cut], posts[(posts.timestamp > cut) & (posts.timestamp <= end)]
        assert split["training"]["assignments"] == len(train[train.tag != ""].drop_duplicates(["user", "item", "tag"]))
        assert split["test"]["posts"] == len(test)
        folkrec.run(train, store := tmp_path / str(percent), method="probs", quiet=True)
        lists = by_user(folkrec.recommend(store, list(test.user.unique()), unknown="fallback"))
        for user, wanted in test.groupby("user").item:
            hits = [row["item"] in set(wanted) for row in lists[user]]
            gains[user in set(train.user)].append(hits @ discounts / discounts[: len(wanted)].sum())
    assert found["split"] == "time" and len(gains[False]) > 3
    assert found["methods"]["probs"]["ndcg@10"] == pytest.approx(np.mean(gains[True]))
    assert found["new_users"]["probs"]["ndcg@10"] == pytest.approx(np.mean(gains[False]))
    assert "New users" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("min_posts", [1, 3])
def test_changing_rows_after_a_cut_changes_nothing_before_it(rows, tmp_path, min_posts):
    """Later posts keep their times, so the cut stays. They get other ids, other tags and another rating scale."""
    rows = rows.assign(rating=1 + (rows.user + rows.item).str.len() % 5)
    cut = time_at(rows, 0.95)
    began = rows.groupby(["user", "item"]).timestamp.transform("min")
    changed = rows.assign(
        user=rows.user.where(began <= cut, "a new " + rows.user),
        item=rows.item.where(began <= cut, "a new " + rows.item),
        tag=rows.tag.where(rows.timestamp <= cut, "a new tag"),
        rating=rows.rating.where(rows.timestamp <= cut, 9),
    )
    changed.loc[(began > cut) & (rows.user < "user-2"), "user"] = rows.user
    methods, stores = ["blend", "trending", "diffusion", "trpr"], []
    for name, source in (("first", rows), ("changed", changed)):
        evaluate(source, out=tmp_path / name, method=methods, windows=1, min_posts=min_posts, set={"tensor.rank": 4})
        stores.append(files_in(tmp_path / name / "window-1"))
    learnt = [
        {
            path: content
            for path, content in own.items()
            if "/c/" in path and not path.startswith(("heldout", "results"))
        }
        for own in stores
    ]
    assert learnt[0] == learnt[1] and stores[0] != stores[1]
    assert {"blend", "trending", "hooi", "disliked"} < {path.split("/")[0] for path in learnt[0]}
    rankers = [folkrec.inspect(tmp_path / name / "window-1")["stages"]["blend/ranker"] for name in ("first", "changed")]
    assert rankers[0]["facts"]["weights"] == rankers[1]["facts"]["weights"]


def test_other_splits_train_without_times_and_say_so(rows):
    timed, bare = (evaluate(own, split="posts", repeats=1) for own in (rows, rows.drop(columns="timestamp")))
    assert timed["methods"]["blend"]["ndcg@10"] == bare["methods"]["blend"]["ndcg@10"]
    assert ["without times" in " ".join(own["notes"]) for own in (timed, bare)] == [True, False]


def test_without_different_times_there_is_no_split_by_time(rows):
    for source in (rows.drop(columns="timestamp"), rows.assign(timestamp=1_000_000_000)):
        assert evaluate(source, method="popular")["split"] == "posts"
        with pytest.raises(InputError, match="`time_column`"):
            evaluate(source, method="popular", split="time")


def test_a_choice_is_made_on_the_window_before(rows):
    options = {"method": "trending", "windows": 1, "sweep": {"trending.half_life": [0.005, 5]}}
    earlier = evaluate(rows, set={"evaluate.until": 0.95}, **options)["methods"]
    choice = evaluate(rows, choose="ndcg@10", **options)["choice"]
    assert choice["validation"] == pytest.approx({name: own["ndcg@10"] for name, own in earlier.items()})
