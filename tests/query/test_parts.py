"""Exports that tasks write: as one file, and as a folder of Parquet parts."""

import folkrec
import pandas as pd
import pytest
from folkrec import InputError
from folkrec.store.objects import Objects
from support import at_step, files_in, interrupt


@pytest.fixture
def small_sections(monkeypatch):
    monkeypatch.setattr("folkrec.query.exporting._SECTION_ROWS", 150)
    monkeypatch.setattr("folkrec.query.exporting._ROWS_WORTH_TASKS", 0)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_tasks_write_what_one_process_does(store, tmp_path, request, suffix):
    alone, by_tasks = tmp_path / f"alone.{suffix}", tmp_path / f"tasks.{suffix}"
    store.export(alone, method=["blend", "trpr"], quiet=True)
    request.getfixturevalue("small_sections")
    store.export(by_tasks, method=["blend", "trpr"], quiet=True)
    if suffix == "parquet":
        assert pd.read_parquet(by_tasks).equals(pd.read_parquet(alone))
    else:
        assert by_tasks.read_bytes() == alone.read_bytes()


def test_a_folder_is_replaced_whole_or_not_at_all(store, tmp_path, small_sections):
    folder = tmp_path / "lists"
    store.export(f"{folder}/", method=["blend", "trpr"], quiet=True)
    before = files_in(folder)
    with pytest.raises(KeyboardInterrupt), at_step("export", interrupt, after=True):
        store.export(f"{folder}/", method="popular", quiet=True)
    assert files_in(folder) == before and [own.name for own in tmp_path.iterdir()] == ["lists"]
    store.export(f"{folder}/", method="popular", quiet=True)
    store.export(tmp_path / "one.parquet", method="popular", quiet=True)
    assert 1 < len(list(folder.glob("part-*"))) < len(before) // 2 and (folder / "_SUCCESS").exists()
    assert pd.read_parquet(folder).equals(pd.read_parquet(tmp_path / "one.parquet"))


def test_a_folder_with_anything_of_the_users_is_left_alone(store, generated, tmp_path):
    target = f"{tmp_path}/lists/"
    store.export(target, method="popular", quiet=True)
    (part := tmp_path / "lists/part-00000.parquet").write_text("edited")
    with pytest.raises(InputError, match="not as folkrec wrote it"):
        store.export(target, method="popular", quiet=True)
    part.rename(notes := part.with_name("notes.txt"))
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        store.export(target, method="popular", force=True, quiet=True)
    assert notes.read_text() == "edited"
    with pytest.raises(InputError, match="store would lie inside"):
        folkrec.run(generated, tmp_path / "new/store", export=f"{tmp_path}/new/", quiet=True)


def test_a_folder_on_s3_loses_its_old_parts(store, s3, small_sections):
    store.export("s3://bucket/lists/", method=["blend", "trpr"], quiet=True)
    store.export("s3://bucket/lists/", method="popular", n=3, quiet=True)
    names = {"_SUCCESS", "part-00000.parquet", ".part-00000.parquet.folkrec"}
    assert Objects("s3://bucket/lists").children().keys() == names
