"""Random posts, in any form that can hold them, read back the same: at once, or by an answer that is printed."""

import bz2
import csv
import gzip
import html
import io
import json
import lzma
import os
import random
import zipfile
from collections import Counter
from itertools import product

import dask.dataframe as dd
import folkrec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from folkrec.cli.parser import build_parser
from support import printed_answers, random_rows, run, triples

SEEDS = int(os.environ.get("FOLKREC_READING_SEEDS", "1"))  # of each format with each syntax of lists
AWKWARD = [
    *("NA", "null", "1e3", "007", "zoë", "日本", '12" pot', '"live" takes', "moss\\", "c:\\dir", "rock, paper", "a;b"),
    *("a|b", "a\tb", "don't", "=1+1", ":-)", "[x]", "<b>", "{y}", "#1", "hard bop", "r&b", "two\nlines", "-t", "'80s"),
]
HEADERS = [
    ("user", "item", "tag"),
    ("User ID", "movieId", "Tags"),
    ("username", "url", "keywords"),
    ("user_id:token", "item_id:token", "tag:token"),
    ("Mitglied", "Platte", "Stichwort"),
]
EXTRAS = {
    "note": lambda chance, row: chance.choice([text for text in AWKWARD if not set(text) & set(":\n")]),
    "id": lambda chance, row: str(row + 1),
    "timestamp": lambda chance, row: str(1_301_000_000 + row),
    "": lambda chance, row: "",
}


def quoted(text, escape):
    return '"' + escape(text) + '"'


def with_backslashes(text):
    return text.replace("\\", "\\\\").replace('"', '\\"')


# Each way to write a post's tags in one cell, and the characters that it cannot hold.
LISTS = {
    "one a row": (None, ""),
    "json": (json.dumps, ""),
    "python": (repr, ""),
    "postgres": (
        lambda tags: "{" + ",".join(t if t.isalnum() else quoted(t, with_backslashes) for t in tags) + "}",
        "",
    ),
    "angles": (lambda tags: "".join(f"<{tag}>" for tag in tags), "<>"),
    "bars": (lambda tags: "|".join(["", *tags, ""]) if tags else "", "|"),
    "commas": (", ".join, ","),
    "semicolons": (";".join, ";"),
}


def packed(chance, folder, text):
    def zipped(content):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
            writer.writestr("rows", content)
        return archive.getvalue()

    packers = [gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: pa.compress(data, "zstd", asbytes=True)]
    (folder / "in").write_bytes(chance.choice([bytes] * 4 + packers)(text.encode()))
    return folder / "in"


def standard(chance, folder, table):
    style = {"delimiter": chance.choice(",\t;|"), "lineterminator": chance.choice(["\n", "\r\n"])}
    csv.writer(text := io.StringIO(), quoting=chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), **style).writerows(
        table
    )
    return packed(chance, folder, chance.choice(["", "\ufeff"]) + text.getvalue())


def lines(separator, cell):
    return lambda chance, folder, table: packed(
        chance, folder, "".join(separator.join(map(cell, row)) + "\n" for row in table)
    )


def dumped(text):
    return text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n") or "\\N"


def with_nulls(table):
    """Without one, nothing tells a dump from plain text."""
    return [[*table[0], "deleted"], *([*row, ""] for row in table[1:])]


def records(table):
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def parquet(chance, folder, table):
    pq.write_table(pa.Table.from_pylist(records(table)), folder / "in.parquet", row_group_size=7)
    return folder / "in.parquet"


def workbook(chance, folder, table):
    with xlsxwriter.Workbook(folder / "in.xlsx", {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(table):
            for place, cell in enumerate(row):
                sheet.write_string(number, place, cell)
    return folder / "in.xlsx"


# Each format's writer, the characters that it cannot hold, and whether a cell can be a list.
FORMATS = {
    "csv": (standard, "", False),
    "backslash": (lines(",", lambda text: quoted(text, with_backslashes)), "", False),
    "r": (lines(",", lambda text: quoted(text, lambda own: own.replace('"', '\\"'))), "", False),
    "dump": (lambda c, folder, table: lines("\t", dumped)(c, folder, with_nulls(table)), "", False),
    "double colon": (lines("::", str), ":\n", False),
    "jsonl": (lambda c, folder, table: packed(c, folder, "\n".join(map(json.dumps, records(table)))), "", True),
    "json": (
        lambda c, folder, table: packed(c, folder, json.dumps(records(table), indent=c.choice([None, 1]))),
        "",
        True,
    ),
    "parquet": (parquet, "", True),
    "xlsx": (workbook, "", False),
    "pandas": (lambda c, folder, table: pd.DataFrame(records(table)), "", True),
    "arrow": (lambda c, folder, table: pa.Table.from_pylist(records(table)), "", True),
    "dask": (lambda c, folder, table: dd.from_pandas(pd.DataFrame(records(table)), npartitions=2), "", False),
}


def random_posts(chance, unfit=""):
    fit = [text for text in AWKWARD if not set(text) & set(unfit)]
    users, items = ([*chance.sample(fit, 3), *(f"{letter}{k}" for k in range(4))] for letter in "ui")
    tags = [*(tag.lower() for tag in chance.sample(fit, 4)), *(f"t{k}" for k in range(6))]
    telling = ("u0", 'c\\dir "x" y')  # nothing else shows how a file escapes its quotes and backslashes
    pairs = [telling, *chance.sample([(user, item) for user in users for item in items], 23)]
    return {pair: chance.sample(tags, number % 4) for number, pair in enumerate(pairs)}


def as_triples(posts):
    return {(*pair, tag) for pair, tags in posts.items() for tag in tags or [""]}


def random_table(chance, posts, write_list, unfit):
    """With shuffled rows, and shuffled and extra columns."""
    rows = (
        sorted(as_triples(posts)) if write_list is None else [(*pair, write_list(own)) for pair, own in posts.items()]
    )
    chance.shuffle(rows)
    header = chance.choice([names for names in HEADERS if not set("".join(names)) & set(unfit)])
    extras = chance.sample(sorted(EXTRAS.keys() - ({"note"} if header == HEADERS[-1] else set())), chance.randrange(3))
    table = [(*header, *extras), *((*row, *(EXTRAS[own](chance, k) for own in extras)) for k, row in enumerate(rows))]
    order = chance.sample(range(len(table[0])), len(table[0]))
    return [[row[k] for k in order] for row in table]


def readings(source, folder):
    """What is stored at once, or else by each answer as the command line would take it."""

    def stored(name, **options):
        folkrec.run(source, folder / name, method="popular", quiet=True, **options)
        return triples(folder / name)

    try:
        yield stored("store")
    except folkrec.Question as question:
        for number, words in enumerate(printed_answers("\n".join(question.shell_lines()))):
            options = vars(build_parser().parse_args(["run", "--out=", *words]))
            yield stored(f"answer-{number}", **{name: options[name] for name in options.keys() - {"verb", "out"}})


@pytest.mark.parametrize("form", FORMATS)
def test_every_form(tmp_path, form):
    write, unfit, holds_lists = FORMATS[form]
    syntaxes = LISTS | ({"list": (list, "")} if holds_lists else {})
    for seed, (syntax, (write_list, unfit_in_list)) in product(range(SEEDS), syntaxes.items()):
        chance = random.Random(name := f"{form} {syntax} {seed}")
        (folder := tmp_path / name).mkdir()
        posts = random_posts(chance, unfit + unfit_in_list)
        table = random_table(chance, posts, write_list, unfit)
        assert as_triples(posts) in readings(write(chance, folder, table), folder), name


def test_bookmarks(tmp_path):
    posts = random_posts(random.Random(0), ',\\\t\n|<:"')
    (folder := tmp_path / "in").mkdir()
    for user in {user for user, _ in posts}:
        links = (
            f'<DT><A HREF="{html.escape(item)}" TAGS="{html.escape(",".join(tags))}">?</A>'
            for (owner, item), tags in posts.items()
            if owner == user
        )
        (folder / f"{user}.html").write_text("\n".join(["<!DOCTYPE NETSCAPE-Bookmark-file-1>", *links]))
    assert list(readings(folder, tmp_path)) == [as_triples(posts)]


def test_columns_as_pandas_leaves_them(read):
    frame = pd.DataFrame({"user": [7.0, 10**15 + 1.0], "item": [3, "x"], "tag": ["rock", None]})
    assert read(frame) == {("7", "3", "rock"), (str(10**15 + 1), "x", "")}
    assert read(frame.astype({"tag": "category"}).set_index("user")) == read(frame)
    with pytest.raises(folkrec.InputError, match="too large to be exact"):
        read(frame.assign(user=[1.0, 2.0**60]))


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
