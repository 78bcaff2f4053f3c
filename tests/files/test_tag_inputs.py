"""What is added to the tags, or done to them, as they are read: the catalogue, aliases and clusters."""

import folkrec
import numpy as np
import pandas as pd
import pytest
from folkrec import InputError, Question
from folkrec.methods.registry import REGISTRY
from support import Dense, array, random_rows, run, triples, write

ROWS = [("ann", "1", "scifi"), ("ann", "2", "Sci-Fi"), ("bob", "2", "sf"), ("bob", "3", "drama"), ("cy", "3", "")]
GENRES = {("1", "space"), ("1", "comedy"), ("3", "drama"), ("9", "space")}


def catalogue(store):
    columns = (array(store, f"ids/{axis}")[array(store, f"catalogue/{axis}")].tolist() for axis in ("item", "tag"))
    return set(zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("item,tag\n1,space\n1,Comedy\n3,drama\n9,space\n9,space\n8,\n", {}),
        ("movieID\tgenre\n1\tSpace\n1\tComedy\nmovieID\tgenre\n3\tDrama\n9\tSpace\n", {}),
        ("movieId,title,genres\n1,One,Space|Comedy\n3,Three,Drama\n9,Nine,Space\n", {"item_tag_separator": "|"}),
        ('{"id":1,"topics":["space","comedy"]}\n{"id":3,"topics":["drama"]}\n{"id":9,"topics":["space"]}', {}),
        ("space;1\ncomedy;1\ndrama;3\nspace;9\n", {"item_tag_columns": "2,1"}),
    ],
)
def test_a_catalogue_adds_tags_and_items_and_no_user_or_post(tmp_path, text, options):
    (file := tmp_path / "genres.txt").write_text(text)
    store = run(tmp_path, ROWS, method="popular", item_tags=file, **options)
    assert catalogue(store) == GENRES and triples(store) == {(user, item, tag.lower()) for user, item, tag in ROWS}
    assert store.counts == {"users": 3, "items": 4, "tags": 6, "posts": 5, "assignments": 4}
    assert store.item_tags.sum() == 4 + len(GENRES)


def test_a_doubtful_catalogue_asks_with_its_own_options(tmp_path):
    table = pd.DataFrame({"movieId": [1, 3, 9], "genres": ["Space|Comedy", "Drama", "Space"]})
    with pytest.raises(Question) as asked:
        run(tmp_path, ROWS, method="popular", item_tags=table)
    assert (
        catalogue(run(tmp_path, ROWS, method="popular", item_tags=table, **asked.value.readings[0].options)) == GENRES
    )
    with pytest.raises(InputError, match=r"'01'.*'1'"):
        run(tmp_path, ROWS, "other", item_tags=pd.DataFrame({"item": ["01"], "tag": ["space"]}))


def test_an_item_without_a_post_is_recommended_and_found_by_every_query(generated, tmp_path):
    topics = ["jazz", "cooking", "cycling"]
    posted = pd.read_csv(generated).item.drop_duplicates()
    items = [*(f"{topic}-new" for topic in topics), *posted]
    table = pd.DataFrame({"item": items, "tag": [f"shelf {item.split('-')[0]}" for item in items]})
    settings = {"tensor.rank": 4, "tensor.sweeps": 2, "blend.unposted": 1}
    folkrec.run(generated, tmp_path / "s", method=list(REGISTRY), item_tags=table, set=settings, quiet=True)
    store = folkrec.open(tmp_path / "s")
    *others, last = store.recommend(item=["jazz-guide", "jazz-notes"], why=True)
    assert last["item"] == "jazz-new" and last["score"] == pytest.approx(
        sum(own["contribution"] for own in last["why"]), 1e-4
    )
    filtered = store.recommend(item=["jazz-guide", "jazz-notes"], deny=others[0]["item"])
    assert (filtered[8]["item"], filtered[8]["score"]) == ("jazz-new", pytest.approx(last["score"]))
    assert all(row["item"].startswith("jazz") and row["score"] for row in store.similar("jazz-new"))
    assert "jazz-new" in [row["item"] for row in store.similar("jazz-guide", n=400) if row["score"]]
    assert "jazz-new" in [row["item"] for row in store.recommend("user-1", with_tag="shelf jazz", n=100)]
    assert store.suggest_tags(item="jazz-new")[0]["tag"] == "shelf jazz"
    for method in REGISTRY:
        rows = store.recommend("user-1", item="jazz-new", method=method, why=True)
        assert len(rows) == 10 and np.isfinite([row["score"] or 0 for row in rows]).all()
    for method in ("hybrid", "folkrank"):
        assert store.recommend(item="jazz-guide", allow="jazz-new", method=method)[0]["source"] == "model"


@pytest.mark.parametrize("split", ["time", "posts", "last"])
def test_an_evaluation_finds_cold_items_only_through_the_catalogue(generated_with_times, split, small_blocks):
    rows = pd.read_csv(generated_with_times).dropna().head(2500)
    options = {"method": "hybrid", "split": split, "windows" if split == "time" else "repeats": 1, "quiet": True}
    without, found = (
        folkrec.evaluate(rows, item_tags=own, n=100, at=100, set={"hybrid.tags": 1}, **options)
        for own in (None, rows[["item", "tag"]])
    )
    cold = [own["by_popularity"]["hybrid"]["0"] for own in (without, found)]
    assert cold[0]["posts"] == cold[1]["posts"] and cold[0]["hits"] == 0 < cold[1]["hits"]


def test_aliases_merge_spellings_in_the_input_and_in_queries(tmp_path):
    aliases = write(
        tmp_path / "aliases.csv", [("SF", "scifi"), ("scifi", "sci-fi"), ("drama", "drama")], ("spelling", "tag")
    )
    store = run(tmp_path, ROWS, method="popular", tag_aliases=aliases)
    assert {row[2] for row in triples(store)} == {"sci-fi", "drama", ""}
    assert [row["item"] for row in store.recommend("cy", with_tag="SciFi")] == ["2", "1"]
    with pytest.raises(InputError, match="the tags' aliases"):
        run(tmp_path, ROWS, method="popular")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("a", "b"), ("b", "a")], "back to itself"),
        ([("a", "b"), ("A", "c")], "both 'b' and 'c'"),
        ([("a", "")], "blank"),
    ],
)
def test_aliases_that_contradict_each_other_are_refused(tmp_path, pairs, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, ROWS, tag_aliases=pd.DataFrame(pairs, columns=["spelling", "tag"]))


def test_aliases_and_the_catalogue_may_give_tags_by_name(tmp_path):
    names = pd.DataFrame({"id": [7, 8], "name": ["Sci-Fi", "scifi"]})
    options = {
        "tag_aliases": pd.DataFrame({"spelling": ["scifi"], "tag": ["sci-fi"]}),
        "item_tags": pd.DataFrame({"item": ["a", "c"], "genre": ["SciFi", "Drama"]}),
    }
    store = run(tmp_path, [("ann", "a", "7"), ("bob", "b", "8")], method="popular", tag_names=names, **options)
    assert {row[2] for row in triples(store)} == {"7"} and catalogue(store) == {("a", "7"), ("c", "drama")}


def topical_rows():
    """Three topics, each with eight tags that its items share."""
    rows = random_rows(2, users=40, items=60, tags=8, count=900)
    return [(user, item, tag and f"{int(item[1:]) % 3}-{tag}") for user, item, tag in rows]


def test_clusters_recover_topics_and_equal_merging_by_hand(tmp_path, monkeypatch, small_blocks):
    monkeypatch.setattr("folkrec.tensor.clustering.HEAD_TAGS", 12)
    store = run(tmp_path, rows := topical_rows(), method="diffusion", set={"tags.clusters": 3})
    merged = [(user, item, tag and f"{tag[0]}-t000") for user, item, tag in rows]
    scores = Dense(merged).diffusion()
    Dense(merged).check(store.recommend(), np.where(scores > 0, scores, -np.inf), 10)
    leaders = array(store, "ids/tag")[array(store, "clusters/tag")]
    assert leaders.tolist() == [f"{tag[0]}-t000" for tag in array(store, "clusters/ids/tag")] and len(leaders) == 24
    assert store.recommend("u030", with_tag="1-t005") == store.recommend("u030", with_tag="1-t000")


def test_clusters_are_swept_and_chosen_on_the_same_test_posts(tmp_path):
    options = {"method": "diffusion", "repeats": 1, "sweep": {"tags.clusters": [0, 3]}, "quiet": True}
    found = folkrec.evaluate(source := write(tmp_path / "in.csv", topical_rows()), tmp_path / "out", **options)
    assert len(found["comparisons"]) == 2 and found["comparisons"][0]["difference"]
    assert folkrec.inspect(tmp_path / "out/split-1/clusters-3")["counts"]["tags"] == 3
    folkrec.evaluate(source, save_config=tmp_path / "best.toml", **options | {"sweep": {"tags.clusters": [3, 5]}})
    assert folkrec.run(source, tmp_path / "s", config=tmp_path / "best.toml", quiet=True)["counts"]["tags"] in (3, 5)


@pytest.mark.parametrize("settings", [{}, {"tags.clusters": 4}])
def test_an_update_keeps_them_all_and_equals_a_full_run(tmp_path, settings, small_blocks):
    rows, columns = topical_rows(), ["user", "item", "tag"]
    old, new = (pd.DataFrame(own, columns=columns) for own in (rows[:800], rows[800:]))
    genres = pd.DataFrame({"item": ["i001", "unposted", "later"], "tag": ["1-t002", "0-t001", "0-t001"]})
    options = {"tag_aliases": pd.DataFrame({"spelling": ["0-t001"], "tag": ["0-t000"]}), "set": settings, "quiet": True}
    folkrec.publish(tmp_path / "site", old, item_tags=genres[:2], **options)
    folkrec.forget(tmp_path / "site", user="u039", quiet=True)
    folkrec.update(tmp_path / "site", new, item_tags=genres[2:], quiet=True)
    everything = pd.concat([old, new]).query("user != 'u039'")
    folkrec.run(everything, tmp_path / "full", item_tags=genres, **options)
    assert folkrec.recommend(tmp_path / "site") == folkrec.recommend(tmp_path / "full")
    assert catalogue(tmp_path / "site/current/store.zarr") == catalogue(tmp_path / "full")
    with pytest.raises(InputError, match=r"tag_aliases.*new rows alone"):
        folkrec.update(tmp_path / "site", new, tag_aliases=pd.DataFrame({"spelling": ["a"], "tag": ["b"]}))


def test_what_was_seen_may_be_only_in_the_catalogue(tmp_path):
    genres, seen = pd.DataFrame(GENRES, columns=["item", "tag"]), pd.DataFrame({"user": ["ann"], "item": ["9"]})
    store = run(tmp_path, ROWS, method="popular", item_tags=genres, seen=seen)
    assert [row["item"] for row in store.recommend("ann")] == ["3"]


@pytest.mark.parametrize(
    "merging", [{"tag_aliases": pd.DataFrame({"spelling": ["2"], "tag": ["1"]})}, {"set": {"tags.clusters": 1}}]
)
def test_a_merged_tag_is_still_found_by_its_name(tmp_path, merging):
    rows = [("ann", "x", "1"), ("bob", "x", "1"), ("bob", "y", "2"), ("cy", "x", "2"), ("cy", "z", "")]
    names = pd.DataFrame({"id": ["1", "2"], "name": ["noir", "film noir"]})
    store = run(tmp_path, rows, method="popular", tag_names=names, **merging)
    for name in names.name:
        assert [row["item"] for row in store.recommend("new", unknown="fallback", with_tag=name)] == ["x", "y"]


def test_saving_proposals_loses_no_alias(tmp_path):
    (file := tmp_path / "aliases.csv").write_text("spelling,tag\nsf,scifi\n")
    store = run(tmp_path, ROWS, method="popular", tag_aliases=file)
    with pytest.raises(InputError, match="input"):
        folkrec.related_tags(store, save_aliases=file)
    folkrec.related_tags(store, save_aliases=tmp_path / "more.csv")
    assert pd.read_csv(tmp_path / "more.csv").values.tolist() == [["sci-fi", "scifi"], ["sf", "scifi"]]
