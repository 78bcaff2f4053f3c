"""publish, update, rollback, block, forget and compare."""

import random
import shutil

import folkrec
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr
from folkrec import InputError
from folkrec.cli import execute
from folkrec.site.folder import Site
from folkrec.site.journal import Change
from support import ROOT, at_step, by_user, files_in, interrupt, random_rows, triples, write

PAIRS = ("user", "item")
QUICK = {"method": "probs", "quiet": True}


@pytest.fixture
def site(tmp_path):
    folkrec.publish(tmp_path / "site", write(tmp_path / "first.csv", random_rows(0)), **QUICK)
    return tmp_path / "site"


def items(rows):
    return [row["item"] for row in rows]


def exported(site):
    return pq.read_table(site / "current/lists.parquet").to_pylist()


def nights(site):
    return len(list(site.glob("night-*")))


def send(site, *changes):
    Site(site).journal.record([Change(user, item, tags, 1_700_000_000 * 10**6) for user, item, tags in changes])


def test_a_night_that_lost_much_is_refused_until_accepted_and_can_be_rolled_back(site, tmp_path, capsys):
    before, few = exported(site), write(tmp_path / "few.csv", random_rows(1, users=9))
    for source, message in ((few, "users from 30 to 9.*accept=True"), (write(tmp_path / "none.csv", []), "no rows")):
        with pytest.raises(InputError, match=message):
            folkrec.publish(site, source, **QUICK)
        assert exported(site) == before == folkrec.recommend(site)
    with pytest.raises(InputError):
        folkrec.publish(site, few, **QUICK)
    accepted = folkrec.publish(site, few, accept=True, **QUICK)
    assert all(stage["reused"] for stage in accepted["stages"].values()) and len(by_user(exported(site))) == 9
    assert execute(["compare", str(site)]) == 0 and "biggest movers" in capsys.readouterr().out
    folkrec.rollback(site)
    assert exported(site) == before == folkrec.recommend(site)
    with pytest.raises(InputError, match="keeps no night before"):
        folkrec.rollback(site)
    for _ in range(3):
        folkrec.publish(site, tmp_path / "first.csv", **QUICK)
    assert nights(site) == 2


def test_a_stopped_night_is_continued_and_a_handle_follows_the_switch(site, tmp_path):
    handle, more = folkrec.open(site), write(tmp_path / "more.csv", random_rows(0, users=35, count=600))
    with at_step("recommendations", interrupt), pytest.raises(KeyboardInterrupt):
        folkrec.publish(site, more, **QUICK)
    send(site, ("late", "i001", []))
    assert handle.counts["users"] == 30
    assert folkrec.publish(site, more, **QUICK)["stages"]["tensor"]["reused"]
    assert handle.counts["users"] == 35 and "i001" not in items(handle.recommend("late"))


def test_compare_equals_a_count_by_hand(site, tmp_path):
    old = exported(site)
    found = folkrec.publish(site, write(tmp_path / "b.csv", random_rows(1, users=34, items=45)), **QUICK)["comparison"]
    new, shared = exported(site), by_user(old).keys()
    kept = [row["item"] in items(by_user(old)[row["user"]]) for row in new if row["user"] in shared]
    assert found["overlap"] == pytest.approx(sum(kept) / len(kept))
    assert found["new"]["coverage"] == len(set(items(new))) / found["new"]["items"]
    moves = {item: abs(items(new).count(item) - items(old).count(item)) for item in items(old + new)}
    assert [abs(row["new"] - row["old"]) for row in found["movers"]] == sorted(moves.values(), reverse=True)[:10]


@pytest.mark.parametrize(
    ("extras", "options"),
    [
        ([], {}),
        (["time"], {}),
        (["time", "rating", "plays"], {"min_posts": 3, "weight_column": "plays"}),
        (["date"], {"method": ["trending", "trpr"], "set": {"tensor.rank": 3}, "n": 4, "seed": 5}),
    ],
)
def test_an_update_equals_a_full_run(tmp_path, small_blocks, extras, options):
    chance, site = random.Random(0), tmp_path / "site"
    values = {"time": lambda day: day * 1000 + chance.randrange(999), "date": lambda day: f"2020-01-0{day}"}
    values |= {"rating": lambda _: chance.randint(1, 5), "plays": lambda _: chance.randint(1, 90)}
    days = [
        [
            (*row, *(values[name](day) for name in extras))
            for row in random_rows(day, 28 + 4 * day, 40 + 5 * day, 12 + day, count)
        ]
        for day, count in ((1, 600), (2, 80), (3, 60))
    ]
    header = ("user", "item", "tag", *extras)
    names = {
        "item_names": pd.DataFrame({"id": [f"i{k:03}" for k in range(60)], "name": [f"No. {k}" for k in range(60)]})
    }
    folkrec.publish(site, write(tmp_path / "day.csv", days[0], header), quiet=True, **names, **options)
    rows = days[0]
    for day in days[1:]:
        gone = {row[:2] for row in chance.sample(rows, 20)} | {day[0][:2]}
        folkrec.update(
            site, write(tmp_path / "day.csv", day, header), remove=write(tmp_path / "gone.csv", gone, PAIRS), quiet=True
        )
        rows = [row for row in rows if row[:2] not in gone] + day
    full = {"export": tmp_path / "full.parquet", "quiet": True, **names, **options}
    folkrec.run(write(tmp_path / "all.csv", rows, header), tmp_path / "full", **full)
    assert (site / "current/lists.parquet").read_bytes() == (tmp_path / "full.parquet").read_bytes()


def test_the_journal_counts_at_once_and_in_every_later_night(site, tmp_path):
    rows = set(random_rows(0))
    posted, (best, second, *_) = (
        min(item for user, item, _ in rows if user == "u020"),
        items(folkrec.recommend(site, "u020")),
    )
    changes = [("u020", best, ["T001", "new"]), ("u020", posted, None), ("new", "unseen", []), ("new", second, [])]
    send(site, *changes)
    send(site, *changes)
    fresh = folkrec.recommend(site, "u020", n=40)
    assert best not in items(fresh) and posted in items(fresh)
    assert items(folkrec.recommend(site, "new")) == items(folkrec.recommend(site, item=second))
    assert by_user(folkrec.recommend(site, n=40))["u020"] == fresh
    expected = triples(site / "current/store.zarr") | {
        ("u020", best, "t001"),
        ("u020", best, "new"),
        ("new", "unseen", ""),
        ("new", second, ""),
    }
    expected = {row for row in expected if row[:2] != ("u020", posted)}
    for night in (
        lambda: folkrec.update(site, quiet=True),
        lambda: folkrec.publish(site, tmp_path / "first.csv", **QUICK),
    ):
        night()
        assert triples(site / "current/store.zarr") == expected
    folkrec.update(site, remove=pd.DataFrame([("new", "unseen")], columns=PAIRS), quiet=True)
    folkrec.publish(site, tmp_path / "first.csv", **QUICK)
    assert triples(site / "current/store.zarr") == expected - {("new", "unseen", "")}


def test_a_removal_takes_sent_posts_back_until_it_is_rolled_back_or_they_are_sent_again(site, tmp_path):
    post, pair = ("u001", "sent", ""), pd.DataFrame([("u001", "sent")], columns=PAIRS)

    def is_kept():
        folkrec.publish(site, tmp_path / "first.csv", **QUICK)
        return post in triples(site / "current/store.zarr")

    send(site, ("u001", "sent", []))
    folkrec.update(site, remove=pair, quiet=True)
    assert post not in triples(site / "current/store.zarr")
    folkrec.rollback(site)
    assert is_kept()
    with at_step("transposes", lambda: send(site, ("u001", "sent", []))):
        folkrec.update(site, remove=pair, quiet=True)
    assert is_kept()


def test_an_update_applies_all_the_journal_and_no_other_rules(site, tmp_path):
    row = min(row for row in random_rows(0) if row[2])
    with at_step("transposes", interrupt), pytest.raises(KeyboardInterrupt):
        folkrec.update(site, quiet=True)
    send(site, (*row[:2], None))
    for again in (None, write(tmp_path / "again.csv", [row])):
        folkrec.update(site, again, quiet=True)
        assert row not in triples(site / "current/store.zarr")
    with pytest.raises(InputError, match="`keep_tag_case` would hold for the new rows alone"):
        folkrec.update(site, keep_tag_case=True)


def test_a_known_users_fresh_post_changes_the_list(store, method):
    before = store.recommend("user-3", method=method)
    after = store.recommend(
        "user-3", item={before[0]["item"]: ["jazz", "unseen"], "unseen": []}, method=method, why=True, quiet=True
    )
    assert len(after) == 10 and before[0]["item"] not in items(after) and {row["user"] for row in after} == {"user-3"}
    assert set(items(after)).isdisjoint(items(store.inspect(user="user-3")["user"]["items"]))
    assert method in ("popular", "trending", "cts") or after[0]["score"] not in [row["score"] for row in before]


def test_a_blocked_item_is_in_no_answer_in_any_night(tmp_path, generated):
    folkrec.publish(site := tmp_path / "site", generated, quiet=True)
    longer, handle = items(folkrec.recommend(site, "user-3", n=30)), folkrec.open(site)
    own = items(handle.inspect(user="user-3")["user"]["items"])
    for hidden in (longer[:2], [*longer[:15], *own[:20]]):
        folkrec.block(site, [item.upper() for item in hidden], quiet=True)
        answers = [
            exported(site),
            handle.recommend(),
            handle.recommend("user-3", why=True),
            handle.recommend(item=longer[20]),
        ]
        answers += [handle.recommend("nobody", unknown="fallback"), handle.similar(longer[20], n=400)]
        assert not any(f"'{item}'" in str(answers) for item in hidden)
        assert exported(site) == folkrec.recommend(site / "current/store.zarr") and len(exported(site)) == 2000
    folkrec.update(site, quiet=True)
    assert set(hidden).isdisjoint(items(exported(site)))
    assert folkrec.block(site, hidden, undo=True, quiet=True)["blocked"] == []
    folkrec.rollback(site)
    assert items(by_user(exported(site))["user-3"]) == longer[:10]


def everything_in(site):
    """Every byte, and every string of every array."""
    arrays = (
        array for store in site.glob("*/store.zarr") for _, array in zarr.open_group(store, mode="r").members(None)
    )
    texts = [str(array[:].tolist()) for array in arrays if isinstance(array, zarr.Array) and array.dtype.kind in "TO"]
    tables = [str(pq.read_table(file).to_pylist()) for file in site.rglob("*.parquet")]
    return b"".join([*files_in(site).values(), *map(str.encode, texts + tables)])


@pytest.mark.parametrize("options", [{}, {"min_posts": 2}])
def test_a_forgotten_user_leaves_no_byte_and_stays_out(tmp_path, options):
    rows = [
        ("secret-ann", "secret-page", "secret-tag"),
        *(("secret-ann", f"i00{k}", "t001") for k in range(4)),
        *random_rows(0),
    ]
    source, site = write(tmp_path / "in.csv", rows), tmp_path / "site"
    for _ in range(2):
        folkrec.publish(site, source, **QUICK, **options)
    send(site, ("secret-ann", "secret-fresh", ["secret-too"]), ("u001", "i039", []))
    with at_step("tensor: count", interrupt), pytest.raises(KeyboardInterrupt):
        folkrec.update(site, quiet=True)
    assert b"secret-page" in everything_in(site)

    def is_unknown():
        with pytest.raises(InputError, match="no user"):
            folkrec.recommend(site, "secret-ann")
        assert "secret-ann" not in by_user(exported(site) + folkrec.recommend(site))

    with at_step("fingerprint", is_unknown):
        folkrec.forget(site, "secret-ann", quiet=True)
    assert b"secret" not in everything_in(site) and nights(site) == 1
    with pytest.raises(InputError, match="has been forgotten"):
        send(site, ("u001", "i038", []), ("secret-ann", "x", []))
    folkrec.publish(site, source, **QUICK, **options)
    assert b"secret" not in everything_in(site)
    kept = write(tmp_path / "kept.csv", [*random_rows(0), ("u001", "i039", "")])
    folkrec.run(kept, tmp_path / "full", **QUICK, **options)
    assert exported(site) == folkrec.recommend(tmp_path / "full")
    folkrec.forget(site, "secret-ann", undo=True, quiet=True)
    folkrec.publish(site, source, **QUICK, **options)
    assert folkrec.recommend(site, "secret-ann")


def test_a_folder_of_the_old_nightly_job_is_adopted(tmp_path):
    (site := tmp_path / "site").mkdir()
    for name in ("night-2026-01-01-zZ9x", "night-2026-01-02-Ab3d"):
        shutil.copytree(ROOT / "tests/fixtures/format-1.zarr", site / name / "store.zarr")
    (site / "night-2026-01-03-half").mkdir()
    (site / "next").symlink_to("night-2026-01-03-half")
    (site / "current").symlink_to("night-2026-01-02-Ab3d")
    before = folkrec.recommend(site)
    assert folkrec.compare(site)["old"]["store"].endswith("zZ9x/store.zarr")
    folkrec.block(site, before[0]["item"], quiet=True)
    folkrec.forget(site, before[0]["user"], quiet=True)
    assert nights(site) == 1 and by_user(folkrec.recommend(site)).keys() < by_user(before).keys()
    assert before[0]["item"] not in items(exported(site)) and not (site / "next").is_symlink()


def test_what_is_no_site_is_left_alone(tmp_path):
    source = write(tmp_path / "in.csv", random_rows(0))
    with pytest.raises(InputError, match="is not a folkrec site"):
        folkrec.publish(tmp_path, source)
    with pytest.raises(InputError, match="is not a folkrec site"):
        folkrec.block(tmp_path, "x")
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_a_site_on_s3(s3, site, tmp_path):
    remote, more = "s3://bucket/site", write(tmp_path / "more.csv", random_rows(1, count=40))
    folkrec.publish(remote, tmp_path / "first.csv", **QUICK)
    handle = folkrec.open(remote)
    for step in (
        lambda own: folkrec.block(own, "i003", quiet=True),
        lambda own: folkrec.update(own, more, quiet=True),
        folkrec.rollback,
        lambda own: folkrec.forget(own, "u002", quiet=True),
    ):
        step(site), step(remote)
        assert handle.recommend() == exported(site)
    keys = [entry["Key"].split("/")[1] for entry in s3.list_objects_v2(Bucket="bucket")["Contents"]]
    assert len({key for key in keys if key.startswith("night-")}) == 1
