"""What a paper needs: the usual splits and metrics, results by group, several splits of another tool, and tables."""

import csv
import shlex

import folkrec
import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from folkrec import InputError
from folkrec.cli import execute
from support import by_user, random_rows, write


def evaluate(source, **options):
    return folkrec.evaluate(source, quiet=True, **options)


def sides(folder):
    return pd.read_parquet(folder / "train.parquet"), pd.read_parquet(folder / "test.parquet")


@pytest.fixture(scope="module")
def scored(generated, tmp_path_factory):
    """An evaluation, its split, and the same lists from a run on that split."""
    folder = tmp_path_factory.mktemp("scored")
    found = evaluate(generated, method=["probs", "popular"], at="3,10", save_split=folder, min_posts=1)
    train, test = sides(folder)
    folkrec.run(train, folder / "s", method="probs", quiet=True)
    lists = by_user(folkrec.recommend(folder / "s", test.user.unique(), unknown="fallback"))
    return found, train, test, {user: [row["item"] for row in rows] for user, rows in lists.items()}


@pytest.mark.parametrize("n", [3, 10])
def test_ranking_metrics_agree_with_trec_eval(scored, n):
    found, _, test, lists = scored
    wanted = {user: dict.fromkeys(items, 1) for user, items in test.groupby("user").item}
    ranked = {user: {item: float(n - rank) for rank, item in enumerate(items[:n])} for user, items in lists.items()}
    names = {"map": f"map_cut_{n}", "mrr": "recip_rank", "hit_rate": f"success_{n}", "ndcg": f"ndcg_cut_{n}"}
    theirs = pytrec_eval.RelevanceEvaluator(wanted, set(names.values())).evaluate(ranked)
    for ours, name in names.items():
        assert found["methods"]["probs"][f"{ours}@{n}"] == pytest.approx(
            np.mean([own[name] for own in theirs.values()])
        )


def test_results_by_group_equal_pandas(scored):
    found, train, test, lists = scored
    posts = train[["user", "item"]].drop_duplicates()

    def group(axis, ids):
        counts = ids.map(posts[axis].value_counts()).fillna(0)
        return pd.cut(counts, [-1, 0, 4, 19, 99, np.inf], labels=["0", "1–4", "5–19", "20–99", "100+"])

    hits = pd.Series([item in lists[user] for user, item in test.to_numpy()])
    listed = group("item", pd.Series(np.ravel(list(lists.values())))).value_counts(normalize=True)
    for name, own in hits.groupby(group("item", test.item), observed=True):
        expected = {"posts": len(own), "hits": own.sum(), "recall@10": own.mean(), "listed": listed[name]}
        assert found["by_popularity"]["probs"][name] == pytest.approx(expected)
    recalls = hits.groupby(test.user).mean()
    expected = recalls.groupby(group("user", recalls.index.to_series()), observed=True).agg(["size", "mean"])
    ours = {name: [own["tested"], own["recall@10"]] for name, own in found["by_activity"]["probs"].items()}
    assert list(ours) == list(expected.index) and len(ours) > 2
    np.testing.assert_allclose(list(ours.values()), expected)


def test_a_split_by_user_holds_out_a_fifth_of_each(tmp_path, small_blocks):
    rows = [*random_rows(1), ("solo", "i000", "t000"), ("duo", "i000", ""), ("duo", "i001", "")]
    evaluate(write(tmp_path / "all.csv", rows), method="popular", split="user", save_split=tmp_path)
    train, test = sides(tmp_path)
    posts = pd.DataFrame(rows, columns=["user", "item", "tag"]).groupby("user").item.nunique().drop("solo")
    assert test.groupby("user").size().to_dict() == np.maximum(np.rint(posts / 5), 1).to_dict()
    assert test.merge(train).empty and "solo" in set(train.user)


def test_leaving_the_last_out_trains_on_the_rest_with_its_times(generated, generated_with_times, tmp_path):
    evaluate(generated_with_times, method="trending", split="last", save_split=tmp_path)
    train, test = sides(tmp_path)
    posts = pd.read_csv(generated_with_times).groupby(["user", "item"], as_index=False).timestamp.min()
    last = posts.sort_values("timestamp").groupby("user").tail(1)
    last = last[last.user.map(posts.user.value_counts()) > 1]
    assert set(map(tuple, test.to_numpy())) == set(zip(last.user, last.item, strict=True))
    assert len(train[["user", "item", "timestamp"]].dropna().drop_duplicates()) == len(posts) - len(last)
    with pytest.raises(InputError, match="needs times"):
        evaluate(generated, method="popular", split="last")


@pytest.mark.parametrize("design", [{"windows": 2}, {"repeats": 2}])
def test_another_tools_lists_for_several_splits(generated_with_times, tmp_path, design):
    evaluate(generated_with_times, method="popular", save_split=tmp_path, **design)
    files = [tmp_path / "first.parquet", tmp_path / "second.parquet"]
    for folder, file in zip((tmp_path, tmp_path / "repeat-2"), files, strict=True):
        folkrec.run(folder / "train.parquet", folder / "s", method="probs", n=20, export=file, quiet=True)
    found = evaluate(generated_with_times, method="probs", lists={"theirs": files}, **design)["methods"]
    assert found["theirs"]["ndcg@10"] == found["probs"]["ndcg@10"]
    for wrong, message in ((files[::-1], "another split|no list"), (files[:1], "1 file for theirs.*2 splits")):
        with pytest.raises(InputError, match=message):
            evaluate(generated_with_times, method="popular", lists={"theirs": wrong}, **design)


def test_intervals_stay_within_a_metrics_range(tmp_path):
    found = evaluate(write(tmp_path / "few.csv", random_rows(2, users=5, count=60)), method=["popular", "probs"])
    for method, intervals in found["intervals"].items():
        for metric, (low, high) in ((name, own) for name, own in intervals.items() if own and "novelty" not in name):
            assert 0 <= low <= found["methods"][method][metric] <= high <= 1, metric
    assert any(own and own[0] == 0 for own in found["intervals"]["popular"].values())
    low, high = found["intervals"]["probs"]["coverage@5"]
    assert low < high and (low + high) / 2 == pytest.approx(found["methods"]["probs"]["coverage@5"])


def test_tables_keep_names_as_text(generated, tmp_path):
    evaluate(generated, method="popular", save_split=tmp_path)
    folkrec.run(tmp_path / "train.parquet", tmp_path / "s", method="popular", export=tmp_path / "l.csv", quiet=True)
    for suffix in ("csv", "md", "tex"):
        found = evaluate(
            generated, method="probs", lists={"=a_b|c & 5%": tmp_path / "l.csv"}, table=tmp_path / f"t.{suffix}"
        )
    best = found["methods"]["probs"]["ndcg@10"]
    with (tmp_path / "t.csv").open() as file:
        ours, theirs = csv.DictReader(file)
    assert theirs["method"] == "'=a_b|c & 5%" and float(ours["ndcg@10_low"]) < float(ours["ndcg@10"]) == best
    markdown, latex = (tmp_path / "t.md").read_text(), (tmp_path / "t.tex").read_text()
    assert rf"| probs | **{best:.4f}**\* |" in markdown and r"| =a\_b\|c \& 5% |" in markdown
    assert rf"probs & \textbf{{{best:.4f}}}\rlap{{*}} &" in latex and r"=a\_b\textbar{}c \& 5\% &" in latex
    with pytest.raises(InputError, match=r"\.csv, \.md or \.tex"):
        evaluate(generated, table=tmp_path / "t.docx")


@pytest.mark.parametrize("task", ["items", "tags"])
def test_the_report_says_what_came_out_and_how(generated_with_times, tmp_path, task, capsys):
    items = pd.read_csv(generated_with_times).item.unique()
    names = write(tmp_path / "names.csv", [(item, f"<b>{item.upper()}") for item in items], ("id", "name"))
    methods = ["popular", "probs"] if task == "items" else ["mix", "suggester"]
    options = {
        "task": task,
        "method": methods,
        "windows": 1,
        "item_names": names,
        "report": tmp_path / "my report.html",
    }
    found = evaluate(generated_with_times, set={"evaluate.until": 0.9}, **options)
    page = (tmp_path / "my report.html").read_text()
    assert found["verdict"].startswith(methods[1]) and page.index(found["verdict"][:30]) < page.index("<table>")
    assert f"&lt;b&gt;{found['examples'][0]['about'][0].upper()}" in page and len(found["examples"]) == 3
    assert str(generated_with_times) in page and f"folkrec {folkrec.__version__}" in page
    assert execute([*shlex.split(found["command"])[1:], "--quiet"]) == 0
    assert capsys.readouterr().out.splitlines()[0] == found["verdict"]


def test_after_a_filter_being_in_the_catalogue_does_not_give_a_test_post_away():
    class Unposted:
        def fit(self, data):
            self.count = int(np.count_nonzero(data.posts.sum(axis=0) == 0))

        def score(self, users):
            counts.add(self.count)
            return np.ones(users.posts.shape[1])

    counts = set()
    posts = pd.DataFrame([(f"u{k % 20}", f"i{k // 2}", "t") for k in range(400)], columns=["user", "item", "tag"])
    genres = pd.DataFrame({"item": [f"i{k}" for k in range(300)], "tag": "t"})
    evaluate(posts, item_tags=genres, min_posts=2, method=Unposted, repeats=1, choose=True)
    assert counts == {0}
