import csv
import json
import re
from itertools import combinations

import folkrec
import numpy as np
import pyarrow.parquet as pq
import pytest
from folkrec import InputError
from scipy import stats
from support import Dense, by_user, random_rows, run, write

PAIRS = ("user", "item")


def evaluate(source, **options):
    return folkrec.evaluate(source, quiet=True, **options)


def saved(folder):
    train, test = (pq.read_table(folder / f"{name}.parquet").to_pylist() for name in ("train", "test"))
    return [(row["user"], row["item"], row["tag"] or "") for row in train], [tuple(row.values()) for row in test]


def brute_force(dense, test, lists, n):
    held = {user: {item for owner, item in test if owner == user} for user, _ in test}
    lists = {user: lists[user][:n] for user in held}
    posters = {item: set(np.flatnonzero(column)) for item, column in zip(dense.items, dense.posts.T, strict=True)}
    hits = {user: np.array([item in held[user] for item in lists[user]]) for user in held}
    gain = 1 / np.log2(np.arange(n) + 2)
    precision, recall = np.mean([(hits[user].sum() / n, hits[user].sum() / len(held[user])) for user in held], axis=0)

    def cosine(a, b):
        return len(posters[a] & posters[b]) / np.sqrt(len(posters[a]) * len(posters[b]))

    return {
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / (precision + recall),
        "ndcg": np.mean([hits[user] @ gain[: len(hits[user])] / gain[: len(held[user])].sum() for user in held]),
        "inter_diversity": np.mean([1 - len(set(a) & set(b)) / n for a, b in combinations(lists.values(), 2)]),
        "intra_similarity": np.mean(
            [np.mean([cosine(*pair) for pair in combinations(own, 2)]) for own in lists.values()]
        ),
        "coverage": len({item for own in lists.values() for item in own}) / len(dense.items),
        "novelty": np.mean([-np.log2(len(posters[item]) / len(dense.users)) for own in lists.values() for item in own]),
    }


@pytest.mark.parametrize("method", ["diffusion", "popular", "trpr"])
def test_every_metric_equals_brute_force(tmp_path, method, small_blocks):
    rows = [*random_rows(0, 70, 90, 12, 420), *((f"solo{k}", f"rare{k}", "t000") for k in range(15))]
    options = {"method": method, "set": {"tensor.rank": 3}}
    found = evaluate(write(tmp_path / "all.csv", rows), at="3,10", save_split=tmp_path / "split", **options)
    train, test = saved(tmp_path / "split")
    dense, users = Dense(train), sorted({user for user, _ in test})
    assert found["splits"][0]["test"]["new_users"] == len(set(users) - set(dense.users)) > 0
    lists = by_user(run(tmp_path, train, **options).recommend(users, unknown="fallback"))
    for n in (3, 10):
        for name, value in brute_force(
            dense, test, {user: [row["item"] for row in own] for user, own in lists.items()}, n
        ).items():
            assert found["methods"][method][f"{name}@{n}"] == pytest.approx(value), name
    if method == "trpr":
        assert found["methods"][method]["ranking_score"] is None
        return
    scores = dense.diffusion() if method == "diffusion" else np.tile(dense.posts.sum(0), (len(dense.users), 1))
    positions = []
    for user, item in test:
        own = dict.fromkeys([*dense.items, *(item for _, item in test)], 0.0)
        if user in dense.users:
            own |= dict(zip(dense.items, scores[dense.users.index(user)].round(9), strict=True))
        own = {name: score for name, score in own.items() if (user, name) not in {row[:2] for row in train}}
        positions.append(stats.rankdata([-score for score in own.values()])[list(own).index(item)] / len(own))
    assert found["methods"][method]["ranking_score"] == pytest.approx(np.mean(positions), 1e-4)


@pytest.mark.parametrize(("split", "share"), [("posts", 0.2), ("untagged", 0.77)])
def test_a_post_is_wholly_on_one_side(tmp_path, split, share):
    rows = random_rows(1, untagged=0.3)
    evaluate(write(tmp_path / "all.csv", rows), method="popular", split=split, repeats=2, save_split=tmp_path)
    (train, test), (_, again) = saved(tmp_path), saved(tmp_path / "repeat-2")
    assert {row for row in train if row[2]} == {row for row in rows if row[2] and row[:2] not in test}
    assert set(test).isdisjoint(row[:2] for row in train) and test != again
    eligible = {row[:2] for row in rows} - {row[:2] for row in rows if row[2] and split == "untagged"}
    assert set(test) <= eligible and len(test) == round(share * len(eligible))


def given(tmp_path, test, **options):
    train = [
        ("ann", "z", "t"),
        *((f"u{k}", item, "t") for k, items in enumerate(("abcd", "abc", "ab", "a")) for item in items),
    ]
    return evaluate(
        write(tmp_path / "train.csv", train),
        test=write(tmp_path / "test.csv", test, PAIRS),
        method="popular",
        **options,
    )


def test_one_test_item_found_in_ten(tmp_path):
    assert given(tmp_path, [("ann", "c")])["methods"]["popular"]["precision@10"] == 0.1


def test_a_perfect_short_list(tmp_path):
    assert given(tmp_path, [("ann", item) for item in "abc"], n=2)["methods"]["popular"]["ndcg@2"] == 1


def test_a_user_and_an_item_absent_from_training_count(tmp_path):
    found = given(tmp_path, [("new", "a"), ("new", "unheard of"), ("ann", "d")])
    assert found["splits"][0]["test"] == {
        "users": 2,
        "posts": 3,
        "new_users": 1,
        "new_items": 1,
        "posts_of_new_items": 1,
    }
    assert found["methods"]["popular"]["recall@10"] == 0.75
    assert np.isfinite(
        [value for name, value in found["methods"]["popular"].items() if name != "intra_similarity@1"]
    ).all()


def test_a_test_file_that_overlaps_training_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"1 of the held-out posts.*'u1'.*'b'"):
        given(tmp_path, [("ann", "a"), ("u1", "b")])


def test_intervals_and_paired_tests_agree_with_scipy(generated, tmp_path):
    found = evaluate(generated, method=["probs", "popular"], repeats=1, per_user=tmp_path / "users.csv")
    with (tmp_path / "users.csv").open() as file:
        rows = list(csv.DictReader(file))
    a, b = ([float(row["ndcg@10"]) for row in rows if row["method"] == name] for name in ("probs", "popular"))
    assert found["intervals"]["probs"]["ndcg@10"] == pytest.approx(tuple(stats.ttest_1samp(a, 0).confidence_interval()))
    assert found["comparisons"][0]["p"] == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=1e-6, abs=0)


@pytest.mark.parametrize("form", ["export", "scores", "row order"])
def test_another_tools_lists_score_as_our_own_do(generated, tmp_path, form):
    evaluate(generated, method="popular", save_split=tmp_path)
    folkrec.run(
        tmp_path / "train.parquet", tmp_path / "s", method="probs", n=20, export=tmp_path / "lists.csv", quiet=True
    )
    rows = folkrec.recommend(tmp_path / "s")
    if form == "scores":
        write(
            tmp_path / "lists.csv",
            [(-row["rank"], row["item"], row["user"]) for row in rows[::-1]],
            ("score", "item", "user"),
        )
    elif form == "row order":
        write(
            tmp_path / "lists.csv",
            [*{row[:2] for row in saved(tmp_path)[0]}, *((row["user"], row["item"]) for row in rows)],
            PAIRS,
        )
    found = evaluate(generated, method="probs", lists={"theirs": tmp_path / "lists.csv"})["methods"]
    assert {name: value for name, value in found["theirs"].items() if "@" in name} == {
        name: value for name, value in found["probs"].items() if "@" in name
    }


def test_a_sweep_reuses_stages_and_resumes(generated, tmp_path, capsys):
    options = {
        "method": ["trpr", "popular"],
        "sweep": {"tensor.candidates": [20, 30], "tensor.rank": [3, 4]},
        "repeats": 1,
    }
    found = folkrec.evaluate(generated, tmp_path / "out", **options)
    assert len(found["methods"]) == 5
    assert len(re.findall(r"^hooi: [\d.]+ s$", capsys.readouterr().err, re.MULTILINE)) == 2
    assert folkrec.evaluate(generated, tmp_path / "out", **options)["methods"] == found["methods"]
    assert "hooi/candidates" not in capsys.readouterr().err
    alone = evaluate(generated, method="trpr", repeats=1, set={"tensor.candidates": 30, "tensor.rank": 3})
    assert (
        alone["methods"]["trpr"]["ndcg@10"] == found["methods"]["trpr[tensor.candidates=30, tensor.rank=3]"]["ndcg@10"]
    )


def test_a_sweep_over_the_filter(generated):
    found = evaluate(generated, method="popular", sweep={"data.min_posts": [1, 8]}, repeats=1)
    alone = evaluate(generated, method="popular", min_posts=8, repeats=1)
    assert found["methods"]["popular[data.min_posts=8]"]["ndcg@10"] == alone["methods"]["popular"]["ndcg@10"]
    assert not found["comparisons"]


def test_choosing_never_sees_the_test_posts_and_writes_a_config(generated, tmp_path):
    evaluate(generated, method="popular", save_split=tmp_path)
    options = {
        "method": "diffusion",
        "sweep": {"diffusion.epsilon": [0.001, 0.1, 10]},
        "save_config": tmp_path / "best.toml",
    }
    test = saved(tmp_path)[1]
    one, other = (
        evaluate(tmp_path / "train.parquet", test=write(tmp_path / "test.csv", half, PAIRS), **options)
        for half in (test[::2], test[1::2])
    )
    assert one["choice"] == other["choice"] and one["methods"] != other["methods"]
    assert one["choice"]["best"] == max(one["choice"]["validation"], key=one["choice"]["validation"].get)
    folkrec.run(generated, tmp_path / "s", config=tmp_path / "best.toml", quiet=True)
    stored = folkrec.inspect(tmp_path / "s")["stages"]["recommendations/diffusion"]["settings"]
    assert stored["diffusion.epsilon"] == one["choice"]["chosen"]["diffusion"][0]["diffusion.epsilon"]


def test_the_report_stands_alone_and_keeps_names_as_text(generated, tmp_path):
    lists, name = (
        write(tmp_path / "lists.csv", [(f"user-{k}", "x") for k in range(200)] + [("user-1", "jazz-guide")], PAIRS),
        "<script>$\\bad$",
    )
    options = {"sweep": {"diffusion.epsilon": [0.01, 1]}, "lists": {name: lists}, "plots": tmp_path / "plots"}
    for _ in range(2):  # earlier outputs are replaced without --force
        found = evaluate(generated, method=["diffusion", "probs"], report=tmp_path / "report.html", **options)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "http" not in page.split("base64")[0]
    assert f"{found['methods']['probs']['ndcg@10']:.4f}" in page
    assert page.count("data:image/svg+xml") == len(list((tmp_path / "plots").glob("*.svg"))) == 4
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"diffusion.epsilon": [1]}}, "concerns none"),
        ({"sweep": {"tensor.rnak": [1]}}, "Did you mean tensor.rank"),
        ({"choose": "auc"}, "the metrics are"),
        ({"test": "SELF", "repeats": 3}, "no `repeats`"),
        ({"report": "SELF", "force": True}, "is an input"),
    ],
)
def test_wrong_usage(generated, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(generated, **{key: generated if value == "SELF" else value for key, value in options.items()})
