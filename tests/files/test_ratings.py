"""Dislikes, items that were only seen, and weights."""

import folkrec
import numpy as np
import pyarrow.parquet as pq
import pytest
from folkrec import InputError
from support import Dense, array, random_rows, run, triples, write

RATED = ("user", "item", "tag", "rating")


def opened(source, out, **options):
    folkrec.run(source, out, quiet=True, **options)
    return folkrec.open(out)


def items(rows):
    return [row["item"] for row in rows]


@pytest.mark.parametrize(
    ("ratings", "options", "liked"),
    [
        ([0.5, 2.5, 3, 5, ""], {}, [3, 5, ""]),
        ([1, 2, 3, 4], {}, [3, 4]),
        ([4, 5], {}, [4, 5]),
        ([1, 5, 6, 10], {}, [6, 10]),
        ([0, 1], {}, [1]),
        ([-1, 1], {}, [1]),
        (["2,5", "3,5"], {}, ["3,5"]),
        ([1, 3, 4, 5], {"liked_from": 4}, [4, 5]),
        ([1, 5], {"rating_column": "none"}, [1, 5]),
    ],
)
def test_the_lower_half_of_a_scale_is_not_liked(tmp_path, ratings, options, liked):
    source = write(tmp_path / "in.csv", [("ann", f"got:{own}", "x", own) for own in ratings], RATED)
    found = folkrec.run(source, tmp_path / "s", method="popular", quiet=True, **options)
    assert {item for _, item, _ in triples(tmp_path / "s")} == {f"got:{own}" for own in liked}
    counted = [note.split()[0] for note in found["notes"] if "not liked" in note]
    assert counted == [str(len(ratings) - len(liked))] * ("rating_column" not in options)


@pytest.mark.parametrize(("rating", "message"), [("good", r"line 3.*rating is no number"), (1500, "`liked_from`")])
def test_unclear_ratings_are_refused(tmp_path, rating, message):
    with pytest.raises(InputError, match=message):
        opened(write(tmp_path / "in.csv", [("a", "b", "c", 4), ("a", "d", "c", rating)], RATED), tmp_path / "s")


def test_a_mistyped_rating_makes_no_scale_of_its_own(read, tmp_path):
    rows = [(f"u{k}", "a", "x", 1 + k % 5) for k in range(200)]
    with pytest.raises(InputError, match="end at 5, but for 1 that go up to 55"):
        read(write(tmp_path / "in.csv", [*rows, ("v", "a", "x", 55)], RATED))
    assert len(read(tmp_path / "in.csv", liked_from=3)) == 121


def test_the_latest_rating_counts_and_covers_the_tags_of_another_file(tmp_path):
    tags = write(tmp_path / "tags.csv", [("ann", item, "x") for item in "abc"])
    changes = [("ann", "a", 5, 100), ("ann", "a", 1, 200), ("ann", "b", 1, 100), ("ann", "b", 5, 200)]
    ratings = write(tmp_path / "ratings.csv", changes, ("userId", "movieId", "rating", "timestamp"))
    assert triples(opened(tags, tmp_path / "s", posts=ratings, method="popular")) == {("ann", k, "x") for k in "bc"}


def test_a_dislike_is_never_listed_and_is_no_evidence_of_taste(tmp_path, method):
    rows = [(*row, 5) for row in random_rows(2)]
    options = {"method": method, "set": {"tensor.rank": 3}}
    before = opened(write(tmp_path / "before.csv", rows, RATED), tmp_path / "before", **options).recommend("u020")
    rows += [("u020", item, "", 0.5) for item in items(before[:2])]
    after = opened(write(tmp_path / "after.csv", rows, RATED), tmp_path / "after", **options).recommend("u020", n=40)
    assert set(items(before[:2])).isdisjoint(items(after))
    if method != "blend":  # whose signals are relative to the best candidate
        assert items(after[:8]) == items(before[2:])


def test_a_disliked_posts_tags_still_describe_the_item(tmp_path):
    rows = [("ann", "a", "noir", 1), ("bob", "a", "long", 5), ("bob", "b", "long", 5), ("cy", "c", "long", 5)]
    store = opened(write(tmp_path / "in.csv", rows, RATED), tmp_path / "s")
    assert items(store.recommend("cy", with_tag="noir")) == ["a"]


def test_a_dislike_is_no_test_target(tmp_path):
    rows = [(user, item, tag, 1 + int(item[1:]) % 5, k + 1) for k, (user, item, tag) in enumerate(random_rows(3))]
    source = write(tmp_path / "in.csv", rows, (*RATED, "time"))
    for split in ("time", "posts"):
        folkrec.evaluate(source, method="popular", split=split, save_split=tmp_path / split, quiet=True)
        tested = pq.read_table(tmp_path / split / "test.parquet")["item"].to_pylist()
        assert {1 + int(item[1:]) % 5 for item in tested} == {3, 4, 5}


def test_seen_pairs_are_never_listed_and_teach_nothing(tmp_path):
    before = run(tmp_path, rows := random_rows(4), "before", method="diffusion")
    best = items(before.recommend("u020"))
    seen = write(tmp_path / "seen.csv", [("u020", best[0]), ("u020", "unknown"), ("nobody", best[1])], RATED[:2])
    after = run(tmp_path, rows, "after", method="diffusion", seen=seen)
    assert items(after.recommend("u020", n=9)) == best[1:]
    assert after.recommend("u001") == before.recommend("u001") and triples(after) == triples(before)


@pytest.mark.parametrize("method", ["blend", "diffusion", "probs"])
def test_what_a_user_plays_most_leads(tmp_path, method):
    fans = [
        (f"{genre} fan {k}", f"{genre} {n}", genre, 10) for genre in ("jazz", "rock") for k in range(5) for n in "12"
    ]
    for most, least in (("jazz", "rock"), ("rock", "jazz")):
        rows = [*fans, ("ann", f"{most} 1", most, 900), ("ann", f"{least} 1", least, 1)]
        source = write(tmp_path / f"{most}.csv", rows, (*RATED[:3], "plays"))
        store = opened(source, tmp_path / most, method=method, weight_column="plays")
        assert items(store.recommend("ann")) == [f"{most} 2", f"{least} 2"]
        assert array(store, "tensor/posts/weight").max() == 900


def test_equal_weights_change_nothing(tmp_path):
    dense = Dense(rows := random_rows(5))
    source = write(tmp_path / "in.csv", [(*row, 7) for row in rows], (*RATED[:3], "plays"))
    store = opened(source, tmp_path / "s", method="diffusion", weight_column="plays")
    dense.check(store.recommend(), np.where(dense.diffusion() > 0, dense.diffusion(), -np.inf), 10)
