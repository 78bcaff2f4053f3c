"""What every method must get right."""

import json
import shutil

import folkrec
import numpy as np
import pytest
from support import by_user, random_rows, run, write

TENSOR_METHODS = ("trpr", "hooi", "max", "cp")
SMALL = [("ann", "a", "x"), ("ann", "b", "y"), ("bob", "b", "y"), ("bob", "c", "x"), ("cy", "c", "y")]


def items(rows):
    return [row["item"] for row in rows]


def test_a_short_list_is_not_padded(tmp_path, method):
    assert items(run(tmp_path, SMALL, method=method).recommend("ann")) == ["c"]


def test_the_fallback_skips_a_posted_item_and_breaks_ties_by_posts_then_id(tmp_path, method):
    rows = [("solo", "own", "lonely"), *((f"u{k}", "top", "x") for k in range(3)), ("u0", "b", "x"), ("u1", "a", "x")]
    store = run(tmp_path, [*rows, ("fan", "top", "")], method=method)
    assert "top" not in items(store.recommend("fan"))
    unknown = store.recommend("nobody", unknown="fallback")
    assert items(unknown) == ["top", "a", "b", "own"]
    assert {(row["source"], row["score"]) for row in unknown} == {("fallback", None)}
    # CP's components are not orthogonal, so traces of others reach every user.
    if method not in ("popular", "trending", "cp"):
        assert [row | {"user": "solo"} for row in unknown[:3]] == store.recommend("solo")


def test_ids_come_back_as_typed(tmp_path, method):
    users = ["10", "2", "007", "7", "NA"]
    store = run(tmp_path, [(user, f"i{k}", "t") for k, user in enumerate(users)], method=method)
    assert sorted(by_user(store.recommend())) == sorted(users)


def test_lists_hold_no_seen_item_and_fall_in_score(store, generated, method):
    seen = {tuple(line.split(",")[:2]) for line in generated.read_text().splitlines()}
    for user, rows in by_user(store.recommend(method=method)).items():
        scores = [row["score"] for row in rows if row["source"] == "model"]
        assert [row["rank"] for row in rows] == list(range(1, 11)) and len(set(items(rows))) == 10
        assert scores == sorted(scores, reverse=True) and np.isfinite(scores).all()
        assert seen.isdisjoint((user, item) for item in items(rows))


def test_row_order_files_and_workers_change_nothing(tmp_path, method, small_blocks):
    rows = random_rows(1)
    exports = []
    for name, parts, workers in (("a", [rows], 1), ("b", [rows[::-1][:300], rows[:260]], 4), ("c", [sorted(rows)], 64)):
        files = [write(tmp_path / f"{name}{k}.csv", part) for k, part in enumerate(parts)]
        options = {"workers": workers, "set": {"tensor.rank": 4, "tensor.sweeps": 3}, "quiet": True}
        folkrec.run(files, tmp_path / name, method=method, export=tmp_path / f"{name}.jsonl", **options)
        exports.append((tmp_path / f"{name}.jsonl").read_bytes())
    assert exports[0] == exports[1] == exports[2]


def test_only_untagged_posts(tmp_path, method):
    rows = [(user, item, "") for user, item, _ in SMALL]
    if method in (*TENSOR_METHODS, "cts"):
        with pytest.raises(folkrec.InputError, match="no post has one"):
            run(tmp_path, rows, method=method)
    else:
        assert [(row["item"], row["source"]) for row in run(tmp_path, rows, method=method).recommend("ann")] == [
            ("c", "model")
        ]


def test_a_moved_store_answers_without_its_input(tmp_path, method):
    before = run(tmp_path, SMALL, method=method).recommend("cy", n=20, why=True)
    (tmp_path / "store.csv").unlink()
    shutil.move(tmp_path / "store", tmp_path / "moved")
    assert folkrec.recommend(tmp_path / "moved", "cy", n=20, why=True) == before


def test_a_deny_list_leaves_full_lists(store, method):
    denied = items(store.recommend("user-3", method=method)) + items(store.recommend("user-3", method="popular"))
    for user in ("user-3", "nobody"):
        found = items(store.recommend(user, method=method, deny=[*denied, "no such item"], unknown="fallback"))
        assert len(found) == 10 and set(denied).isdisjoint(found)


def test_filters_apply_before_candidates_are_chosen(store, method):
    rare = store.recommend("user-3", method=method, n=120)[-40:]
    allowed = [row["item"] for row in rare if row["source"] == "model"]
    found = store.recommend("user-3", method=method, allow=allowed)
    assert len(found) == 10 and {row["source"] for row in found} == {"model"} and set(items(found)) <= set(allowed)


def test_export_query_and_explanation_agree_on_a_score(store, method, tmp_path):
    store.export(tmp_path / "all.jsonl", method=method, quiet=True)
    exported = by_user(map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines()))["user-5"]
    explained = store.recommend("user-5", method=method, why=True)
    filtered = {
        row["item"]: row["score"] for row in store.recommend("user-5", method=method, allow=items(exported[3:]))
    }
    for stored, row in zip(exported, explained, strict=True):
        assert stored["score"] == row["score"] == pytest.approx(sum(part["contribution"] for part in row["why"]), 1e-4)
        assert sum(part["share"] for part in row["why"]) == pytest.approx(1)
    assert filtered == pytest.approx({row["item"]: row["score"] for row in exported[3:]}, 1e-4)


def test_a_post_that_the_filter_removed_is_never_recommended(tmp_path, method):
    rows = [(user, item, "common") for user in ("ann", "bob", "cy") for item in ("a", "b")]
    rows += [
        ("bob", "c", "common"),
        ("cy", "c", "common"),
        ("ann", "c", "rare"),
        ("bob", "d", "common"),
        ("cy", "d", "common"),
    ]
    store = run(tmp_path, rows, method=method, min_posts=2)
    assert store.counts["posts"] == len(rows) - 1
    assert items(store.recommend("ann")) == items(store.recommend("ann", n=50)) == ["d"]


def test_a_known_history_as_a_new_user_gives_nearly_the_same_list(store, generated, method):
    rows = [line.split(",") for line in generated.read_text().splitlines()]
    shared = []
    for user in ("user-1", "user-2", "user-7", "user-11", "user-20"):
        history = {}
        for _, item, tag in (row for row in rows if row[0] == user):
            history.setdefault(item, []).extend([tag] if tag else [])
        lists = store.recommend(user, method=method), store.recommend(item=history, method=method)
        shared.append(len(set(items(lists[0])) & set(items(lists[1]))))
    assert np.mean(shared) >= 8


def test_a_longer_list_starts_with_the_shorter_one(store, method):
    users = ["user-4", "user-9", "user-150"]
    longest = by_user(store.recommend(users, method=method, n=400))
    for n in (1, 10, 50, 51, 100, 130):
        for user, rows in by_user(store.recommend(users, method=method, n=n)).items():
            assert items(rows) == items(longest[user][:n])


def test_the_pool_does_not_depend_on_n_until_n_passes_it(store, method, capsys):
    assert items(store.recommend("user-4", method=method, n=30))[:10] == items(store.recommend("user-4", method=method))
    assert "widened" not in capsys.readouterr().err
    assert len(store.recommend("user-4", method=method, n=100)) == 100
    assert ("widened" in capsys.readouterr().err) == (method in (*TENSOR_METHODS, "blend"))
