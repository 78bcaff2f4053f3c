"""Every file in a folder or glob is read, is known to be no data, or stops the run by name."""

import io
import shutil

import folkrec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from folkrec import InputError
from support import GARDEN, triples, write

DATA = ["a.csv", "b.csv.2027-01-04", "b.log", "day=1/part.c000", "day=1/c.csv", "day=1/deep/d.csv", "readme.csv"]
CLUTTER = ["_SUCCESS", ".hidden.csv", "_temporary/0/e.csv", "day=1/.c.csv.crc", "README.md", "a.csv.sha256", "~$a.xlsx"]


def users(found):
    return {user for user, _, _ in found}


@pytest.fixture(params=["disk", "s3"])
def put(request, tmp_path):
    """Puts a file below `put.root`. By default it holds one post, whose user is its name."""
    client = request.getfixturevalue("s3") if request.param == "s3" else None

    def put(name, content=None):
        content = f"user,item,tag\n{name},x,t\n".encode() if content is None else content
        if client:
            client.put_object(Bucket="bucket", Key=f"g/{name}", Body=content)
        else:
            (tmp_path / "g" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "g" / name).write_bytes(content)

    put.root = "s3://bucket/g" if client else str(tmp_path / "g")
    return put


def test_a_pattern_means_the_same_on_a_disk_and_on_s3(read, put):
    for name in DATA + CLUTTER:
        put(name)
    for pattern, expected in {
        "/*.csv": ["a.csv", "readme.csv"],
        "/**/*.csv": ["a.csv", "readme.csv", "day=1/c.csv", "day=1/deep/d.csv"],
        "/day=?/*.c[s0]*": ["day=1/c.csv", "day=1/part.c000"],
        "/*": DATA,
        "/": DATA,
    }.items():
        assert users(read(put.root + pattern)) == set(expected), pattern
    assert all(name in read.notes for name in (".hidden.csv", "_temporary", "README.md"))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv.bak", None), ("_old/a.csv", None), ("notes.log", b"started\n"), ("b.xml", b"<?xml ?>")],
)
def test_a_doubtful_file_stops_the_run_by_name(read, put, name, content):
    put("a.csv")
    put(name, content)
    with pytest.raises(InputError, match=name.split("/")[0]):
        read(put.root)


def test_tables_with_a_history_are_refused(read, put):
    pq.write_table(pa.table({"user": ["gone"], "item": ["x"], "tag": ["t"]}), content := io.BytesIO())
    marks = {"Delta": "_delta_log/0.json", "Hudi": ".hoodie/hoodie.properties", "Iceberg": "metadata/v1.metadata.json"}
    for name, mark in marks.items():
        put(f"{name}/{mark}", b"{}")
        put(f"{name}/data/a.parquet", content.getvalue())
        for pattern in ("", "/**/*.parquet", "/data", "/data/a.parquet"):
            with pytest.raises(InputError, match=f"table of the {name}"):
                read(f"{put.root}/{name}{pattern}")
    with pytest.raises(InputError, match="Delta Lake"):
        read(GARDEN / "delta-table")


def test_links(read, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "linked").symlink_to(GARDEN / "folder-mixed")
    (folder / "again").symlink_to(folder)
    assert users(read(folder)) == users(read(f"{folder}/**/day*")) == {"11", "12", "13"}
    (folder / "gone.csv").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"gone\.csv: no such file"):
        read(folder)


def test_the_folders_that_s3s_console_makes_are_ignored(s3):
    for key in ("g/", "g/sub/", "g/empty/", "out/"):
        s3.put_object(Bucket="bucket", Key=key, Body=b"")
    s3.put_object(Bucket="bucket", Key="g/sub/a.csv", Body=(GARDEN / "plain.csv").read_bytes())
    for pattern in ("g/", "g/*", "g/**/*.csv"):
        assert (
            folkrec.run(f"s3://bucket/{pattern}", "s3://bucket/out/", method="popular", quiet=True)["counts"]["posts"]
            == 7
        )
    assert folkrec.inspect("s3://bucket/out", verify=True)["damaged"] == []


def test_stores_and_outputs_are_skipped_until_they_are_edited(tmp_path):
    write(tmp_path / "one.csv", [("a", "x", "rock"), ("b", "y", "pop")])
    folkrec.generate(tmp_path / "two.parquet", users=3, items=9, tags=4, assignments=9)
    for suffix in ("csv", "parquet", "jsonl"):
        folkrec.run(tmp_path, tmp_path / "store", method="popular", export=tmp_path / f"lists.{suffix}", quiet=True)
    assert len(users(triples(tmp_path / "store"))) == 5
    again = folkrec.run(f"{tmp_path}/**/*.[cpj]*", tmp_path / "store", method="popular", quiet=True)
    assert again["stages"]["tensor"]["reused"] and "lists.parquet" in again["notes"][0]
    shutil.rmtree(tmp_path / "store")
    pq.write_table(pq.read_table(tmp_path / "lists.parquet")[:2], tmp_path / "lists.parquet")
    with pytest.raises(InputError, match=r"lists\.parquet began as a folkrec export"):
        folkrec.run(tmp_path, tmp_path / "store")
