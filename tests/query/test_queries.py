import asyncio
import csv
import json
import subprocess
import sys

import folkrec
import numpy as np
import pyarrow.parquet as pq
import pytest
from folkrec import InputError
from folkrec.core.settings import Settings
from folkrec.methods.diffusion.method import Probs
from folkrec.store.arrays import Array
from support import Dense, by_user, random_rows, reconstruction, run, triples, write

ROWS = [
    ("ann", "1", "7"),
    ("ann", "2", "7"),
    ("bob", "2", "7"),
    ("bob", "3", "8"),
    ("cy", "3", "8"),
    ("cy", "4", "8"),
    ("cy", "5", ""),
]


def items(rows):
    return [row["item"] for row in rows]


@pytest.fixture
def named(tmp_path):
    (tmp_path / "items.dat").write_text(
        'id\tname\turl\n1\tNirvana\tx\n2\t"Weird Al" Yankovic\tx\n3\tnirvana\tx\n4\t2\tx\n'
    )
    (tmp_path / "tags.dat").write_bytes("tagID\ttagValue\r\n7\tcafé\r\n8\trock\r\n".encode("latin-1"))
    return run(
        tmp_path, ROWS, item_names=tmp_path / "items.dat", tag_names=tmp_path / "tags.dat", tag_names_encoding="latin-1"
    )


def test_names_stand_beside_ids_and_are_accepted(named, tmp_path):
    assert {row["item"]: row["item_name"] for row in named.recommend("cy")} == {
        "1": "Nirvana",
        "2": '"Weird Al" Yankovic',
    }
    assert named.recommend(item='"weird al" yankovic', tag="CAFÉ") == named.recommend(item="id:2", tag="7")
    assert named.similar("Nirvana") == named.similar("1") and named.similar("name:2") == named.similar("4")
    named.export(tmp_path / "out.parquet", quiet=True)
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == named.recommend()


@pytest.mark.parametrize(
    ("text", "message"),
    [("NIRVANA", r"Nirvana \(id:1\), nirvana \(id:3\)"), ("2", r"id:2.*id:4"), ("weird", "come close.*Yankovic")],
)
def test_an_unclear_name_lists_the_matches(named, text, message):
    with pytest.raises(InputError, match=message):
        named.recommend(item=text)


def test_a_names_file_in_another_encoding_names_its_option(named, tmp_path):
    with pytest.raises(InputError, match="`tag_names_encoding`"):
        run(tmp_path, ROWS, tag_names=tmp_path / "tags.dat")
    assert named.suggest_tags("ann", "3")[0]["tag_name"] in ("café", "rock")


def test_an_unknown_id_is_an_error_or_the_marked_fallback(store):
    for query in ({"user": "nobody"}, {"item": "nothing"}, {"tag": "none"}):
        with pytest.raises(InputError, match="There is no"):
            store.recommend(**query)
        assert {row["source"] for row in store.recommend(unknown="fallback", quiet=True, **query)} == {"fallback"}
    with pytest.raises(InputError, match="has no pagerank lists"):
        store.recommend("user-1", method="pagerank")


@pytest.mark.parametrize("query", [{"item": ["cycling-notes", "cycling-atlas"]}, {"tag": "Cycling"}])
def test_a_new_user_gets_their_topic(store, query):
    assert sum(item.startswith("cycling") for item in items(store.recommend(**query))) >= 7


def test_reasons_are_the_users_own_items(store):
    own = {row["item"] for row in store.inspect(user="user-9")["user"]["items"]}
    for method in ("blend", "diffusion"):
        causes = [
            cause
            for row in store.recommend("user-9", method=method, why=True)
            for part in row["why"]
            for cause in part["items"]
        ]
        assert (
            causes and {cause["item"] for cause in causes} <= own and all(0 < cause["share"] <= 1 for cause in causes)
        )


def test_similar_items_equal_dense_numpy_and_respect_filters(tmp_path, small_blocks):
    dense, store = Dense(rows := random_rows(0)), run(tmp_path, rows)
    counts, posts = dense.tensor.sum(0), dense.posts.sum(0)
    vectors = [dense.posts.T, np.log1p(counts) * np.log1p(len(counts) / (counts > 0).sum(0))]
    scores = (
        sum(unit @ unit[3] for unit in (v / np.linalg.norm(v, axis=1, keepdims=True) for v in vectors))
        / 2
        * posts
        / (posts + 3)
    )
    found = store.similar(dense.items[3])
    assert [row["score"] for row in found] == pytest.approx(np.sort(np.delete(scores, 3))[::-1][:10], 1e-5)
    others = items(store.similar(dense.items[3], deny=[*items(found), "unknown"], quiet=True))
    assert len(others) == 10 and set(others).isdisjoint([*items(found), dense.items[3]])


def test_similar_items_from_a_sample_are_nearly_the_exact_ones(store, monkeypatch):
    asked = items(store.recommend("nobody", unknown="fallback"))
    exact = [store.similar(item) for item in asked]
    monkeypatch.setattr("folkrec.query.likeness.ENTRIES", 500)
    sampled = [store.similar(item) for item in asked]
    pairs = [({row["item"]: row["score"] for row in rows} for rows in own) for own in zip(exact, sampled, strict=True)]
    both = [(score, found[item]) for scores, found in pairs for item, score in scores.items() if item in found]
    assert len(both) >= 90 and all(found == pytest.approx(score, 1e-5) for score, found in both)


def test_filters_apply_to_exports(store, generated, tmp_path):
    carriers = {line.split(",")[1] for line in generated.read_text().splitlines() if line.endswith(",jazz")}
    (tmp_path / "deny.txt").write_text("\ufeffjazz-guide\r\n\r\n jazz-notes \r\n")
    write(tmp_path / "deny.csv", [("sold out", "jazz-guide"), ("old", "jazz-notes")], ("reason", "Item ID"))
    for name in ("deny.txt", "deny.csv"):
        filters = {"with_tag": "jazz", "deny_file": tmp_path / name}
        store.export(tmp_path / "out.jsonl", method="blend", quiet=True, **filters)
        rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
        assert len(rows) == 2000 and set(items(rows)) <= carriers - {"jazz-guide", "jazz-notes"}
    assert items(by_user(rows)["user-2"]) == items(store.recommend("user-2", **filters))


def test_csv_is_safe_in_a_spreadsheet_and_other_forms_are_exact(tmp_path):
    odd = ["=1+1", "@x", "+a", "-a;=2", "-5", "+1.5e3", "<script>", 'a"b,c', "日本"]
    store = run(tmp_path, [("me", "mine", "t"), *(("you", item, "t") for item in ("mine", *odd))], method="probs")

    def exported(name, **options):
        result = store.export(tmp_path / name, quiet=True, **options)
        with (tmp_path / name).open(newline="", encoding="utf-8", errors="replace") as file:
            rows = csv.DictReader(file) if name.endswith("csv") else map(json.loads, file)
            return set(items(pq.read_table(tmp_path / name).to_pylist() if name.endswith("parquet") else rows)), result[
                "escaped_cells"
            ]

    assert exported("a.csv") == ({*(f"'{item}" for item in odd[:4]), *odd[4:]}, 4)
    assert exported("a.csv", raw=True) == exported("a.jsonl") == exported("a.parquet") == (set(odd), 0)


def test_an_output_replaces_only_its_own_kind_and_never_an_input(tmp_path):
    store, source, notes = run(tmp_path, ROWS), tmp_path / "store.csv", tmp_path / "notes.csv"
    before = source.read_bytes()
    (tmp_path / "link.csv").symlink_to(source)
    for target in (source, tmp_path / "link.csv"):
        with pytest.raises(InputError, match="is an input"):
            folkrec.run(source, tmp_path / "other", export=target, force=True)
        with pytest.raises(InputError, match="is an input"):
            store.export(target, force=True)
    notes.write_text("mine")
    with pytest.raises(InputError, match="force=True"):
        store.export(notes)
    assert source.read_bytes() == before and notes.read_text() == "mine"
    assert store.export(notes, force=True, quiet=True) == store.export(notes, quiet=True)


def test_a_lookup_imports_neither_dask_nor_numba(store):
    script = f"import sys, folkrec.cli as cli; cli.execute(['recommend', {store.location!r}, '--user', 'user-1'])"
    script += "; sys.exit(any(name in sys.modules for name in ('dask', 'numba', 'pyarrow')))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).returncode == 0


def test_a_lookup_reads_a_few_chunks_of_a_store_with_many(tmp_path, small_blocks, monkeypatch):
    store = run(tmp_path, [(f"u{k}", f"i{k % 900}", "t") for k in range(3000)], method="popular")
    reads, real = [], Array.read
    monkeypatch.setattr(
        Array, "read", lambda self, start=0, stop=10**9: reads.append(stop - start) or real(self, start, stop)
    )
    assert len(store.recommend("u1234")) == 10
    assert len(reads) < 30 and max(reads) < 10


def test_open_gives_lazy_arrays(tmp_path, small_blocks):
    dense, store = Dense(rows := random_rows(1)), run(tmp_path, rows, method="trpr", set={"tensor.rank": 3})
    assert store.tensor.npartitions > 1 and list(store.ids("item")) == dense.items
    np.testing.assert_array_equal(store.tensor.compute().todense(), dense.tensor)
    np.testing.assert_array_equal(store.posts.toarray(), dense.posts)
    np.testing.assert_array_equal(store.item_tags.toarray(), dense.tensor.sum(0))
    store.posts.data[:] = 0  # they are the caller's own
    assert store.posts.sum() == dense.posts.sum()
    part = store.reconstruction(users=[4, 2], tags=slice(3, 6)).compute()
    np.testing.assert_allclose(part, reconstruction(store)[[4, 2], :, 3:6], atol=1e-6)
    np.testing.assert_allclose(store.inspect(slice="4,0:2,3:6")["slice"]["cells"], part[:1, :2], atol=1e-6)
    assert [dense.items[k] for k in store.lists()[0][5].compute()] == items(store.recommend(dense.users[5]))


def test_tags_that_are_on_the_post_already_are_not_suggested(store):
    (given, *_), item = store.suggest_tags(item="jazz-guide"), "jazz-guide"
    rows = triples(store)
    user = next(user for user, own, tag in sorted(rows) if (own, tag) == (item, given["tag"]))
    found = [row["tag"] for row in store.suggest_tags(user, item)]
    assert len(found) == 5 and not any((user, item, tag) in rows for tag in found)


@pytest.mark.parametrize(("target", "cause"), [("names.csv", "is an input"), ("names.csv/lists.csv", "not a folder")])
def test_an_export_spares_the_names_file(tmp_path, target, cause):
    (names := tmp_path / "names.csv").write_text("id,name\n1,One\n")
    with pytest.raises(InputError, match=cause):
        run(tmp_path, ROWS, method="popular", item_names=names).export(tmp_path / target, force=True)
    assert names.read_text() == "id,name\n1,One\n"


def test_a_marked_id_comes_back_without_its_mark(named):
    assert named.recommend("id:ann") == named.recommend("ann")


@pytest.mark.parametrize("query", [folkrec.recommend, folkrec.suggest_tags])
def test_a_misspelt_choice_is_refused(named, query):
    with pytest.raises(InputError, match="error or fallback"):
        query(named, "nobody", unknown="eror")


def test_a_handle_loads_a_scorer_once_and_moves_on_with_the_store(tmp_path):
    store = run(tmp_path, ROWS, method="probs")
    first = store.snapshot()
    scorer = Probs(Settings()).scorer(first)
    store.recommend("ann", deny="5")
    assert store.snapshot() is first and Probs(Settings()).scorer(first) is scorer
    run(tmp_path, [*ROWS, ("dee", "1", "7")], method="probs", force=True)
    assert store.recommend("dee", deny="5")[0]["item"] == "2" and store.snapshot() is not first


def test_queries_work_where_an_event_loop_is_running(tmp_path):
    async def as_in_a_notebook():
        return run(tmp_path, ROWS, method="probs").recommend("ann")

    assert asyncio.run(as_in_a_notebook())[0]["item"] == "3"


def test_names_that_clash_only_once_folded_cost_no_old_name(tmp_path):
    rows, names = [("a", "x", "rock")], tmp_path / "names.csv"
    names.write_text("id,name\nrock,Rock\n")
    store = run(tmp_path, rows, method="popular", tag_names=names)
    names.write_text("id,name\nrock,Rock\nROCK,Stone\n")
    with pytest.raises(InputError, match="both"):
        run(tmp_path, rows, method="popular", tag_names=names)
    assert store.suggest_tags("a")[0]["tag_name"] == "Rock"
