"""The tag filter, related tags and similar users."""

import folkrec
import numpy as np
import pandas as pd
import pytest
from folkrec import InputError
from folkrec.api.publishing import mark_forgotten
from folkrec.cli import execute
from folkrec.runtime.progress import Reporter
from support import Dense, random_rows, run, triples


def test_an_item_must_really_carry_the_tag(tmp_path):
    rows = [(f"u{k}", item, "fantasy") for k in range(40) for item in ("stray", "two", "listed")]
    rows += [("u0", "stray", "horror"), ("u0", "two", "horror"), ("u1", "two", "horror"), ("u0", "lone", "horror")]
    store = run(tmp_path, rows, method="popular", item_tags=pd.DataFrame({"item": ["listed"], "genre": ["Horror"]}))

    def carriers(**options):
        return {row["item"] for row in store.recommend("new", unknown="fallback", with_tag="horror", **options)}

    assert carriers() == {"two", "lone", "listed"}
    assert carriers(tag_share=0) == {"stray", "two", "lone", "listed"} and carriers(tag_share=1) == {"lone", "listed"}
    with pytest.raises(InputError, match="from 0 to 1"):
        carriers(tag_share=5)


def test_related_tags_equal_dense_numpy(tmp_path, small_blocks):
    dense, store = Dense(rows := random_rows(0, count=200)), run(tmp_path, rows, method="popular")
    carried = dense.tensor.any(0).astype(float)
    shared = carried.T @ carried[:, 2]
    scores = shared / np.sqrt(carried.sum(0) * carried[:, 2].sum()) * shared / (shared + 3)
    found = store.related_tags(dense.tags[2], n=5)
    assert [row["score"] for row in found] == pytest.approx(np.sort(np.delete(scores, 2))[:-6:-1])
    assert [row["score"] for row in found] == pytest.approx([scores[dense.tags.index(row["tag"])] for row in found])


def test_spellings_are_proposed_in_the_form_that_is_read(tmp_path, capsys):
    company = {
        "space": ["sci-fi", "sci-fi", "scifi", "Sci Fi", "robot", "robots", "robots"],
        "music": ["blues", "café", "café", "cafe", "r&b", "r&b", "r and b", "=a-b", "=a-b", "=ab"],
        "paint": ["blue", "c", "c++", "c#", "1.5", "15", ".net", "net", "мой", "мои"],
    }
    pairs = [(context, tag) for context, tags in company.items() for tag in tags]
    rows = [(f"u{k}", f"i{k}", own) for k, pair in enumerate(pairs) for own in pair]
    store = run(tmp_path, rows, method="popular")
    proposed = {
        "scifi": "sci-fi",
        "sci fi": "sci-fi",
        "robot": "robots",
        "cafe": "café",
        "r and b": "r&b",
        "=ab": "=a-b",
    }
    assert {row["spelling"]: row["tag"] for row in store.related_tags()} == proposed
    found = store.related_tags("scifi", n=3)
    assert {(row["tag"], row["source"]) for row in found} == {
        ("sci-fi", "spelling"),
        ("sci fi", "spelling"),
        ("space", "model"),
    }
    assert execute(["related-tags", str(tmp_path / "store"), "--save-aliases", str(tmp_path / "aliases.csv")]) == 0
    assert "scifi" in capsys.readouterr().out
    merged = run(tmp_path, rows, "merged", method="popular", tag_aliases=tmp_path / "aliases.csv")
    assert triples(merged) == {(user, item, proposed.get(tag, tag)) for user, item, tag in triples(store)}
    assert merged.related_tags() == []


def test_similar_users_equal_dense_numpy(tmp_path, small_blocks):
    dense, store = Dense(rows := random_rows(0)), run(tmp_path, rows, method="popular")
    uses = dense.tensor.sum(1)
    vectors = [dense.posts, np.log1p(uses) * np.log1p(len(uses) / (uses > 0).sum(0))]
    scores = sum(unit @ unit[3] for unit in (own / np.linalg.norm(own, axis=1, keepdims=True) for own in vectors)) / 2
    found = store.similar_users(dense.users[3])
    assert [row["score"] for row in found] == pytest.approx(np.sort(np.delete(scores, 3))[:-11:-1], 1e-5)
    assert [row["score"] for row in found] == pytest.approx(
        [scores[dense.users.index(row["user"])] for row in found], 1e-5
    )


def test_a_forgotten_user_is_like_nobody_at_once(tmp_path):
    folkrec.publish(
        tmp_path / "site", pd.DataFrame(random_rows(0), columns=["user", "item", "tag"]), method="popular", quiet=True
    )
    site = folkrec.open(tmp_path / "site")
    nearest, second, *_ = (row["user"] for row in site.similar_users("u003"))
    mark_forgotten(site.site, site.view(), nearest, Reporter(quiet=True))
    assert site.similar_users("u003")[0]["user"] == second
    with pytest.raises(InputError, match="There is no user"):
        site.similar_users(nearest)


def test_those_who_disliked_an_item_count_among_its_taggers(tmp_path):
    rows = [(f"u{k}", "elves", "fantasy", 1) for k in range(40)]
    rows += [("fan", item, "horror", 5) for item in ("elves", "ghosts")]
    folkrec.run(pd.DataFrame(rows, columns=["user", "item", "tag", "rating"]), tmp_path, method="popular", quiet=True)
    assert [row["item"] for row in folkrec.recommend(tmp_path, "u0", with_tag="horror")] == ["ghosts"]
    assert [row["item"] for row in folkrec.recommend(tmp_path, "new", unknown="fallback", with_tag="horror")] == [
        "ghosts"
    ]
    assert folkrec.recommend(tmp_path, "fan", with_tag="horror", why=True) == []
