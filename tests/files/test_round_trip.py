"""Normalised triples, written in any form that can hold them, read back the same."""

import bz2
import csv
import gzip
import io
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

import dask.dataframe as dd
import folkrec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from folkrec.core.text import normal
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_rows, run, triples

HEADER = ("user", "item", "tag")
TEXT = st.text(st.sampled_from("ab07 ,;|:\t\"'\\=.é日ß#"), min_size=1, max_size=6) | st.sampled_from(
    ["NA", "null", "1e3"]
)
IDS = TEXT.map(normal).filter(bool)
TRIPLES = st.sets(st.tuples(IDS, IDS, TEXT.map(lambda tag: normal(tag, fold=True))), min_size=1, max_size=12)
PACKERS = [bytes, gzip.compress, bz2.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]


def delimited(separator, quoting, ending):
    def form(rows):
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator=ending).writerows(
            [HEADER, *rows]
        )
        return text.getvalue()

    return form


def double_colon(rows):
    if not any("::" in ":".join(["", user, item, ""]) or "::" in tag for user, item, tag in rows):
        return "".join("::".join(row) + "\n" for row in [HEADER, *rows])
    return None


def backslashed(rows):
    def quoted(cell):
        return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'

    if any(re.search('"[ab07]', cell) for row in rows for cell in row):  # otherwise it may be plain CSV too
        return "".join(",".join(map(quoted, row)) + "\n" for row in [HEADER, *rows])
    return None


def json_lines(rows):
    return "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)


def as_posts(rows):
    posts = {}
    for user, item, tag in rows:
        posts.setdefault((user, item), []).extend([tag] if tag else [])
    return [{"user": user, "item": item, "tags": tags} for (user, item), tags in posts.items()]


TEXT_FORMS = [
    *(delimited(s, q, e) for s in ",\t;|" for q, e in ((csv.QUOTE_MINIMAL, "\n"), (csv.QUOTE_ALL, "\r\n"))),
    double_colon,
    backslashed,
    json_lines,
    lambda rows: "\n".join(map(json.dumps, as_posts(rows))),
]
TABLE_FORMS = [
    lambda rows: pd.DataFrame(rows, columns=HEADER),
    lambda rows: pd.DataFrame(rows, columns=HEADER, dtype="category").set_index("user"),
    lambda rows: pa.Table.from_pylist(as_posts(rows)),
    lambda rows: dd.from_pandas(pd.DataFrame(rows, columns=HEADER), npartitions=3),
]


def check(source, folder, rows):
    folkrec.run(source, Path(folder, "store"), method="popular", quiet=True)
    tagged = {row[:2] for row in rows if row[2]}
    assert triples(Path(folder, "store")) == {row for row in rows if row[2] or row[:2] not in tagged}


@settings(max_examples=120)
@given(TRIPLES, st.sampled_from(TEXT_FORMS), st.sampled_from(PACKERS))
def test_text(rows, form, pack):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(pack((form(sorted(rows)) or json_lines(rows)).encode()))
        check(Path(folder, "in"), folder, rows)


@settings(max_examples=30)
@given(TRIPLES, st.sampled_from(TABLE_FORMS), st.booleans())
def test_tables(rows, form, as_file):
    with tempfile.TemporaryDirectory() as folder:
        source = form(sorted(rows))
        if as_file and isinstance(source, pa.Table):
            pq.write_table(source, source := Path(folder, "in.parquet"), row_group_size=2)
        check(source, folder, rows)


def test_columns_as_pandas_leaves_them(tmp_path):
    frame = pd.DataFrame({"user": [7.0, 10**15 + 1.0], "item": [3, "x"], "tag": ["rock", None]})
    check(frame, tmp_path, {("7", "3", "rock"), (str(10**15 + 1), "x", "")})
    with pytest.raises(folkrec.InputError, match="too large to be exact"):
        folkrec.run(frame.assign(user=[1.0, 2.0**60]), tmp_path / "other")


@pytest.mark.parametrize("core", [False, True])
def test_the_filter_counts_posts(tmp_path, core, small_blocks):
    rows = set(random_rows(1, 60, 80, 70, 900, untagged=0.2))
    tagged = {row[:2] for row in rows if row[2]}
    kept = {row for row in rows if row[2] or row[:2] not in tagged}
    for _ in range(100 if core else 1):
        posts, tags = {row[:2] for row in kept}, Counter(row[2] for row in kept)
        users, items = Counter(user for user, _ in posts), Counter(item for _, item in posts)
        kept = {(u, i, t) for u, i, t in kept if users[u] >= 5 and items[i] >= 5 and (not t or tags[t] >= 5)}
    assert triples(run(tmp_path, rows, method="popular", min_posts=5, core=core)) == kept
