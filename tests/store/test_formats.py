"""Stores of released formats. The archive has what commit 07f935b wrote, and what it answered from that."""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import folkrec
import numpy as np
import pytest
import zarr
from folkrec import DamagedStoreError, FolkrecError, InputError
from folkrec.core.ids import ID_FORM
from folkrec.store.snapshot import Snapshot
from support import ROOT, array, files_in, triples, write

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def old(tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / "format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "store"


def without_floats(value, floats):
    if isinstance(value, float):
        return floats.append(value)
    if isinstance(value, dict):
        return {key: without_floats(own, floats) for key, own in value.items()}
    return [without_floats(own, floats) for own in value] if isinstance(value, list) else value


def check_answers(store):
    for verb, options, answer in json.loads(Path("answers.json").read_text()):
        found = getattr(folkrec, verb)(store, **options, **({"tag_share": 0} if "with_tag" in options else {}))
        if verb == "suggest_tags":  # by another model now
            assert [row.keys() for row in found] == [row.keys() for row in answer]
            assert found[0]["tag"] in [row["tag"] for row in answer]
            continue
        if verb == "inspect":
            found = {key: found[key] for key in answer}
        now, then = [], []
        assert without_floats(found, now) == without_floats(answer, then), (verb, options)
        assert now == pytest.approx(then, 1e-3, 1e-5), (verb, options)
    folkrec.export(store, "now.csv", quiet=True)
    assert Path("now.csv").read_bytes() == Path("lists.csv").read_bytes()
    found = folkrec.inspect(store, verify=True)
    assert found["complete"] and found["damaged"] == []


def repeat_run(store, **more):
    options = json.loads(Path("options.json").read_text()) | more
    return {name for name, stage in folkrec.run("in.csv", store, **options)["stages"].items() if not stage["reused"]}


def test_format_one_answers_as_it_did_with_no_input_at_hand(old):
    before = files_in(old)
    for name in ("in.csv", "items.csv", "tags.csv"):
        Path(name).unlink()
    check_answers(old)
    store = folkrec.open(old)
    np.testing.assert_array_equal(store.tensor.compute().todense().sum(0), store.item_tags.toarray())
    np.testing.assert_allclose(store.reconstruction().compute(), array(old, "hooi/reconstruction"), atol=1e-6)
    assert files_in(old) == before and store.inspect()["format"] == 1


def test_the_smallest_format_one_store_gives_its_lists():
    old = folkrec.open(FIXTURES / "format-1.zarr")
    expected = [json.loads(line) for line in (FIXTURES / "format-1.jsonl").read_text().splitlines()]
    for method in old.methods:
        stored = [row for row in expected if row["method"] == method]
        assert old.recommend(method=method) == stored
        computed = [row["score"] or 0 for row in old.recommend(method=method, deny=[], why=True)]
        assert computed == pytest.approx([row["score"] or 0 for row in stored], 1e-3, 1e-5)


def test_repeating_its_run_changes_nothing_and_adding_to_it_redoes_nothing(old):
    before = files_in(old)
    assert repeat_run(old) == set() and files_in(old) == before
    assert repeat_run(old, method="popular", n=12) == {"recommendations/popular"}
    assert folkrec.inspect(old)["format"] == 2
    assert all(files_in(old)[key] == own for key, own in before.items() if "popular" not in key and key != "zarr.json")


def test_upgrade_killed_at_any_write_leaves_a_store_that_answers_and_upgrades(old, tmp_path, monkeypatch):
    images, replace = [], os.replace

    def recording(*paths):
        images.append(shutil.copytree(old, tmp_path / f"killed-{len(images)}"))
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", recording)
        patch.setattr("folkrec.store.lease.RENEW_SECONDS", 1000)
        assert folkrec.upgrade(old, quiet=True)["redone"] == ["suggester"]
    monkeypatch.setattr("folkrec.store.lease._Holder.is_running", lambda _: False)
    monkeypatch.setattr("folkrec.store.lease.LAPSE_SECONDS", 0.01)
    assert {folkrec.inspect(image)["format"] for image in images} == {1, 2}
    for image in images:
        folkrec.export(image, "now.csv", quiet=True)
        assert Path("now.csv").read_bytes() == Path("lists.csv").read_bytes()
        folkrec.upgrade(image, quiet=True)
        assert zarr.open_group(image).attrs["folkrec"]["format"] == 2
        assert folkrec.inspect(image, verify=True)["damaged"] == [] and not (image / "_scratch").exists()
    check_answers(old)
    assert repeat_run(old) == set()


def test_an_upgraded_store_describes_its_arrays_as_a_new_one_does(old):
    folkrec.upgrade(old, quiet=True)
    repeat_run("new")
    upgraded, new = (
        {
            path: vars(own) | {"digests": None}
            for record in Snapshot.open(store).stages.values()
            for path, own in record.arrays.items()
        }
        for store in (old, "new")
    )
    assert upgraded == new


def test_upgrade_blesses_no_damage_and_run_mends_it(old):
    (old / "cts/user_norm/c/0").write_bytes(bytes(40))
    with pytest.raises(DamagedStoreError, match="cts/user_norm/c/0"):
        folkrec.upgrade(old, quiet=True)
    assert repeat_run(old, method="popular") == set()
    assert folkrec.inspect(old, verify=True)["damaged"] == ["cts/user_norm/c/0"]
    assert repeat_run(old) == {"cts"}
    check_answers(old)


def test_format_one_notices_sizes_that_its_shapes_contradict(old):
    (old / "zarr.json").write_text(
        re.sub(r'"sizes": \{"users": \d+', '"sizes": {"users": 3', (old / "zarr.json").read_text())
    )
    with pytest.raises(DamagedStoreError):
        folkrec.recommend(old)


def test_a_reader_of_format_one_notices_a_run_that_overtakes_it(old):
    items, _ = folkrec.open(old).lists("popular")
    write("in.csv", [(user, item[::-1], tag) for user, item, tag in triples(old)])
    repeat_run(old, method="popular", force=True)
    with pytest.raises(FolkrecError, match="changed while it was read"):
        items.compute()


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_evaluation_of_format_one_is_reused(old, upgraded, capsys):
    if upgraded:
        folkrec.upgrade("tried", quiet=True)
    found = folkrec.evaluate("in.csv", "tried", method=["blend", "diffusion"], repeats=1)
    for method, figures in json.loads(Path("tried.json").read_text()).items():
        assert figures.items() <= found["methods"][method].items()
    built = re.findall(r"^(.*): [\d.]+ s$", capsys.readouterr().err, re.M)
    assert [name.partition("/")[0] for name in built] == ["results"] * 2  # which gain the newer metrics


def test_a_later_format_is_refused(old):
    (old / "zarr.json").write_text((old / "zarr.json").read_text().replace('"format": 1', '"format": 99'))
    before = files_in(old)
    for verb in (folkrec.open, folkrec.upgrade, repeat_run):
        with pytest.raises(InputError, match="Upgrade folkrec"):
            verb(old)
    assert files_in(old) == before


def test_input_that_the_first_release_read_is_read_again_only_by_force(tmp_path):
    source, store = write(tmp_path / "in.csv", [("ann", "a", "ｊａｚｚ"), ("bob", "b", "jazz")]), tmp_path / "store"
    with mock.patch("folkrec.tensor.options.TAG_FORM", ID_FORM), mock.patch("folkrec.tensor.dataset._RULES", {}):
        folkrec.run(source, store, method="popular", quiet=True)
    again = folkrec.run(source, store, method="popular", quiet=True)
    assert again["stages"]["tensor"]["reused"] and "--force reads it again" in again["notes"][0]
    assert [row["item"] for row in folkrec.recommend(store, "bob", with_tag="ｊａｚｚ")] == ["a"]
    assert folkrec.run(source, store, method="popular", force=True, quiet=True)["counts"]["tags"] == 1
