import json
import shutil
import warnings

import folkrec
import pytest
import xarray
import zarr
from folkrec import DamagedStoreError, InputError
from folkrec.methods import REGISTRY
from folkrec.store.schema import ARRAYS
from support import INPUTS, ROOT, random_rows, run

FIXTURE = ROOT / "tests/fixtures/format-1.zarr"
DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "emptied": lambda file: file.write_bytes(b""),
    "flipped": lambda file: file.write_bytes(bytes([file.read_bytes()[0] ^ 4]) + file.read_bytes()[1:]),
}


def contents(folder):
    return {
        str(file.relative_to(folder)): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and file.parent != folder
    }


def test_plain_zarr_and_xarray_open_it(store):
    with warnings.catch_warnings(action="error"):
        members = dict(zarr.open_group(store.location, mode="r").members(max_depth=None))
    assert {path for path, node in members.items() if isinstance(node, zarr.Array)} == set(store.inspect()["arrays"])
    tree = xarray.open_datatree(store.location, engine="zarr", consolidated=False).load()
    assert tree["hooi/reconstruction"].dims == ("user", "item", "tag")
    assert tree["ids/user"].values.tolist() == store.ids("user").tolist()
    assert tree["recommendations/blend/item"].values.tolist() == store.lists("blend")[0].compute().tolist()


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_in_every_array_is_found_and_rebuilt(tmp_path, kind):
    (tmp_path / "names.csv").write_text("id,name\ni000,First\n")
    options = {
        "method": list(REGISTRY),
        "min_posts": 4,
        "item_names": tmp_path / "names.csv",
        "set": {"tensor.rank": 3},
    }
    rows = [*random_rows(0), *((f"u00{k}", f"i01{k}", f"rare{k}") for k in range(9))]
    store, folder = run(tmp_path, rows, **options), tmp_path / "store"
    before = contents(folder)
    chunks = {
        next(file for file in (folder / path / "c").rglob("*") if file.is_file()) for path in store.inspect()["arrays"]
    }
    assert store.inspect(verify=True)["damaged"] == []
    for chunk in chunks:
        DAMAGE[kind](chunk)
    assert store.inspect(verify=True)["damaged"] == sorted(str(chunk.relative_to(folder)) for chunk in chunks)
    with pytest.raises(DamagedStoreError):
        store.recommend("u000")
    run(tmp_path, rows, **options)
    assert contents(folder) == before


def test_only_the_damaged_stage_is_rebuilt(tmp_path):
    store = run(tmp_path, random_rows(0), method="trpr")
    (tmp_path / "store/hooi/core/zarr.json").write_text("{")
    assert store.inspect(verify=True)["damaged"] == ["hooi/core/zarr.json"]
    stages = folkrec.run(tmp_path / "store.csv", tmp_path / "store", method="trpr", quiet=True)["stages"]
    assert [name for name, stage in stages.items() if not stage["reused"]] == ["hooi"]


@pytest.mark.parametrize("file", ["thesis.tex", "zarr.json", "_scratch/notes"])
def test_a_foreign_folder_is_left_alone(tmp_path, file):
    (path := tmp_path / "store" / file).parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(InputError, match="not a folkrec store"):
        run(tmp_path, random_rows(0), force=True)
    assert [found for found in (tmp_path / "store").rglob("*") if found.is_file()] == [path]


def test_a_store_of_format_one_opens_whole_and_answers_as_it_did(tmp_path):
    old = folkrec.open(shutil.copytree(FIXTURE, tmp_path / "old"))
    found = old.inspect(verify=True)
    assert found["complete"] and found["damaged"] == []
    expected = [json.loads(line) for line in FIXTURE.with_suffix(".jsonl").read_text().splitlines()]
    for method in old.methods:
        stored = [row for row in expected if row["method"] == method]
        assert old.recommend(method=method) == stored
        computed = old.recommend(method=method, deny=[], why=True)
        assert [row["score"] or 0 for row in computed] == pytest.approx(
            [row["score"] or 0 for row in stored], 1e-3, 1e-5
        )
    again = folkrec.run(INPUTS / "clean.csv", old, method="cts", quiet=True)
    assert again["stages"]["tensor"]["reused"] and old.recommend("007")


def test_a_later_format_is_refused(tmp_path):
    manifest = shutil.copytree(FIXTURE, tmp_path / "new") / "zarr.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(InputError, match="Upgrade folkrec"):
        folkrec.open(tmp_path / "new")


def test_the_docs_describe_every_array():
    page = (ROOT / "docs/store.md").read_text()
    for path in ARRAYS:
        assert path.removesuffix("/indptr").removesuffix("/indices").removesuffix("/values").split("/")[-1] in page, (
            path
        )
