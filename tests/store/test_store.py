import warnings
from pathlib import Path

import folkrec
import numpy as np
import pytest
import xarray
import xxhash
import zarr
from folkrec import DamagedStoreError, FolkrecError, InputError
from folkrec.methods.registry import REGISTRY
from folkrec.store.arrays import NewArray
from folkrec.store.cache import Cache
from folkrec.store.fence import Fence
from folkrec.store.objects import Objects
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec
from folkrec.store.writer import Writer, writing
from support import files_in, random_rows, run

DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "emptied": lambda file: file.write_bytes(b""),
    "flipped": lambda file: file.write_bytes(bytes([file.read_bytes()[0] ^ 4]) + file.read_bytes()[1:]),
}


def contents(folder):
    """Without the manifests, which say how long each stage took."""
    return {key: own for key, own in files_in(folder).items() if key != "zarr.json" and not key.startswith("_commits")}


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


def test_zarrs_own_tools_do_no_harm(tmp_path):
    store = run(tmp_path, random_rows(0), method="popular")
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(store.location)
    zarr.open_group(store.location).attrs["note"] = "mine"
    assert store.inspect(verify=True)["damaged"] == [] and store.recommend("u000")


def test_a_commit_names_the_digest_of_every_chunk(store):
    stages = zarr.open_group(store.location, mode="r").attrs["folkrec"]["stages"]
    for path, layout in (pair for record in stages.values() for pair in record["arrays"].items()):
        chunks = [file for file in Path(store.location, path, "c").rglob("*") if file.is_file()]
        assert sorted(xxhash.xxh3_64_hexdigest(file.read_bytes()) for file in chunks) == sorted(layout["digests"])


def test_a_commit_is_conditional_even_without_the_lease(tmp_path):
    """Also once the number that it would take is free again."""
    with writing(str(tmp_path), Cache()) as writer:
        late = [Writer(writer.fence, writer.snapshot.manifest, Cache()) for _ in range(2)]
        for stalled, commits in zip(late, (1, 4), strict=True):
            for _ in range(commits):
                writer.commit(request={"by": "the successor"})
            with pytest.raises(FolkrecError, match="took over"):
                stalled.commit(request={"by": "the stalled one"})
            assert Snapshot.open(tmp_path).manifest.request == {"by": "the successor"}


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_revoked_fence_changes_nothing(tmp_path, request, place):
    objects = Objects(str(tmp_path) if place == "disk" else request.getfixturevalue("s3") and "s3://bucket/store")
    stalled, successor = (Fence.at(objects, f"leases/{name}") for name in ("stalled", "successor"))
    stalled.open(b"first")
    stalled.put("array/c/0", b"old")
    stalled.revoke()
    successor.open(b"second")
    successor.put("array/c/0", b"n", b"ew")
    assert successor.create("commits/1/doc", b"theirs") and not successor.create("commits/1/doc", b"other")
    before = objects.sizes()
    for attempt in (
        lambda: stalled.renew(b"first again"),
        lambda: stalled.put("array/c/0", b"stale"),
        lambda: stalled.create("commits/2/doc", b"stale"),
        lambda: stalled.delete_file("array/c/0"),
        lambda: stalled.delete_folder("array"),
    ):
        with pytest.raises(FolkrecError, match="took over"):
            attempt()
    assert objects.sizes() == before and objects.find("array/c/0") == b"new"


def test_a_part_of_a_chunk_cannot_be_written(tmp_path):
    with writing(str(tmp_path), Cache()) as writer:
        target = NewArray(writer.fence, "a", Spec("row", "int32", "").layout((10,), (4,)))
        assert list(target.write((slice(4, 10),), np.arange(6))) == ["a/c/1", "a/c/2"]
        for region in (slice(0, 3), slice(1, 4)):
            with pytest.raises(ValueError, match="part of a chunk"):
                target.write((region,), np.arange(3))


@pytest.mark.parametrize("rows", [[-1, 0], [0, 400], [400, 0]])
def test_rows_out_of_range_are_refused(store, rows):
    with pytest.raises(IndexError):
        store.snapshot().array("counts/item_posts").gather(np.array(rows))
