"""Files as people really save or type them."""

import bz2
import gzip
import json

import folkrec
import pandas as pd
import pyarrow as pa
import pytest
from folkrec import InputError
from support import DATA, INPUTS, needs_real_data, random_rows, triples, write


@pytest.fixture
def clean(read):
    found = read(INPUTS / "clean.csv")
    assert tuple(read.result["counts"].values()) == (4, 5, 8, 10, 12)
    assert {("007", "kind-of-blue", "jazz"), ("7", "1e3", "null"), ("NA", "moanin", '12" single')} < found
    return found


@pytest.mark.parametrize("file", sorted(INPUTS.glob("same-*")), ids=lambda file: file.name)
def test_other_forms_give_the_same(read, clean, file):
    assert read(file) == clean


@pytest.mark.parametrize(
    ("file", "message", "option"),
    [
        ("ask-tag-separator.csv", r"tag_separator='\|'", {"tag_separator": "|"}),
        ("ask-encoding.csv", "line 9.*`encoding`", {"encoding": "cp1252"}),
        ("ask-columns.csv", "columns='Mitglied,Platte,Stichwort'", {"columns": "Mitglied,Platte,Stichwort"}),
    ],
)
def test_an_ambiguous_file_names_its_option(read, clean, file, message, option):
    with pytest.raises(InputError, match=message):
        read(INPUTS / file)
    assert read(INPUTS / file, **option) == clean


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("bad-open-quote.csv", "line 3: a quote opens"),
        ("bad-short-row.csv", "line 3: expected 3 fields and found 1"),
        ("bad-no-user.csv", "line 3: the user is missing"),
        ("bad-no-tag-column.csv", "no tag column.*`posts`"),
        ("bad-cut-off.csv.gz", "damaged"),
    ],
)
def test_a_bad_file_names_the_cause_and_leaves_no_store(read, tmp_path, file, message):
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        read(INPUTS / file)
    assert not (tmp_path / "store-0" / "zarr.json").exists()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("user,item,tag\ra,x,rock\rb,y,pop\r", {}),
        ("user,item,tag\na,x,rock\nuser,item,tag\nb,y,pop", {}),
        ("user,item,tag,\na,x,rock\nb,y,pop,,\n", {}),
        ('user,item,tag,note\na,x,rock,"two\nlines, with ""quotes"""\nb,y,pop,\n', {}),
        ('User , Item , Tag\n a , "x" , "rock" \nb,\xa0y\xa0,POP\n', {}),
        ('"user"\t"item"\t"tag"\n"a"\t"x"\t"rock"\n"b"\t"y"\t"pop"\n', {}),
        ("tag|resource_id|user-name\nrock|x|a\npop|y|b\n", {}),
        ('user,item,tags\na,x,"[\'rock\']"\nb,y,"[""pop""]"\n', {}),
        ("user,item,tag\na,x,rock\nb,y,pop\n".encode("utf-16"), {"encoding": "utf-16"}),
        (bz2.compress(b"user;item;tag\na;x;rock\nb;y;pop\n"), {}),
        (pa.compress(b"user,item,tag\na,x,rock\nb,y,pop\n", "zstd", asbytes=True), {}),
        (gzip.compress(b'{"user":"a","item":"x","tag":"rock"}\n\n{"item":"y","user":"b","tags":["pop"]}'), {}),
        ('"2009";"a";"x";"rock"\n"2010";"b";"y";"pop,"\n', {"columns": "2,3,4", "tag_separator": ","}),
        ("wer,was,wie\na,x,rock\nb,y,pop\n", {"columns": "1,2,3", "header": True}),
        ("a,x,rock\nb,y,pop\n", {"header": False}),
    ],
)
def test_more_forms(read, content, options):
    assert read(content, **options) == {("a", "x", "rock"), ("b", "y", "pop")}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1::10::5::978300760\n1::11::3.5::978300761\n", {}, "(?s)ratings.*posts="),
        ("1\t10\n2\t11\n", {}, "no tag column.*`posts`"),
        ("a,x,rock\nb,y,pop\n", {}, "header=False, columns='1,2,3'"),
        ("wer,was,wie\na,x,rock\nb,y,pop\n", {"columns": "1,2,3"}, "(?s)header=True.*header=False"),
        ("user,movie,book,tag\na,x,y,rock\n", {}, "'movie' and 'book'"),
        ("user,item,tag\na,x,hard, bop\n", {}, "line 2: expected 3 fields and found 4"),
        ('user,item,tag\na,x,"live" takes\n', {}, "line 2: text follows a closing quote"),
        ('user,item,tag,note\na,x,rock,"open\nb,y,pop,shut"\n', {}, "line 2: a quote opens"),
        ("user,item,tag\na,x,rock\n".encode("utf-16"), {}, "`encoding`"),
        (f"user,item,tag\na,x,rock\nb,{'y' * 20_000},pop\n", {}, "line 3: the item is longer than the limit"),
        (f"user,item,tag\na,x,{'y' * (17 << 20)}", {}, "longer than the limit"),
        ('{"user":"a","item":"x","tag":"t"}\n{"user":"a","item":\n', {}, "line 2: this is not JSON"),
        ('{"user":"a","item":"x","tag":"t"}\n{"user":{},"item":"y"}\n', {}, "line 2: the user is neither"),
        ('[{"user":"a","item":"x","tag":"t"}, {"us', {}, "is not JSON: .*premature"),
        ("user,item,tag\n", {}, "no rows"),
        ("", {}, "no rows"),
        (b"PK\x03\x04rest", {}, "damaged"),
        (b"PAR1 and then nothing", {}, "damaged"),
        ("user,item,tag\na,x,rock\n", {"min_posts": 5}, "leaves no posts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_more_refusals(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_integer_ids_need_no_header(read):
    assert read("1\t20\t300\n2\t20\t15\n") == {("1", "20", "300"), ("2", "20", "15")}


def test_json_numbers_stay_as_typed(read):
    found = read('{"user":1,"item":12345678901234567890123,"tags":[]}\n{"user":"01","item":1.50,"tags":[7,null]}\n')
    assert found == {("1", "12345678901234567890123", ""), ("01", "1.50", "7")}


def test_tag_case_can_be_kept(read):
    content = "user,item,tag\na,x,Straße\na,x,STRASSE\n"
    assert (len(read(content)), len(read(content, keep_tag_case=True))) == (1, 2)


def test_line_numbers_and_quoted_breaks_survive_parallel_parts(read, tmp_path, small_blocks):
    rows = random_rows(0, untagged=0)
    noted = write(tmp_path / "noted.csv", [(*row, "one\n" * 40) for row in rows], ("user", "item", "tag", "note"))
    assert read(noted) == set(rows)
    with pytest.raises(InputError, match="line 402: the item is missing"):
        read(write(tmp_path / "late.csv", [*rows[:400], ("u", " ", "t"), *rows[400:]]))


def test_a_backslash_far_into_the_file_settles_the_quotes(read, small_blocks):
    content = "user,item,tag\n" + '"a","x","c:\\\\"\n' * 3000 + '"b","y","12\\" single"\n'
    assert read(content) == {("a", "x", "c:\\"), ("b", "y", '12" single')}


def test_bad_rows_can_be_set_aside(read, tmp_path):
    content = 'user,item,tag\na,x,rock\nshort\n,y,pop\nb,z,"open\nb,y,pop\na,x,rock\nc,x,\n'
    assert read(content, bad_rows=tmp_path / "bad.jsonl") == {("a", "x", "rock"), ("b", "y", "pop"), ("c", "x", "")}
    aside = [json.loads(line) for line in (tmp_path / "bad.jsonl").read_text().splitlines()]
    assert [row["line"] for row in aside] == [3, 4, 5] and aside[2]["row"] == 'b,z,"open'
    summary = " ".join(read.result["notes"])
    assert all(part in summary for part in ("3 bad rows", "Read 4 rows", "1 duplicate", "1 post untagged"))


def test_posts_merge_with_tagged_posts(read, tmp_path):
    posts = write(tmp_path / "posts.csv", [("a", "x", 5), ("b", "x", 3)], ("userId", "movieId", "rating"))
    assert read("user,item,tag\na,x,rock\n", posts=posts) == {("a", "x", "rock"), ("b", "x", "")}


@needs_real_data
def test_public_files_work_as_downloaded(read):
    read(DATA / "lastfm/user_taggedartists.dat", posts=DATA / "lastfm/user_artists.dat")
    assert (read.result["counts"]["assignments"], read.result["counts"]["posts"]) == (186_479, 71_064 + 72_169)
    read(DATA / "movielens-small/tags.csv", item_names=DATA / "movielens-small/movies.csv")
    assert "Read 3,683 rows" in " ".join(read.result["notes"])


def test_row_names_from_r_are_no_column(tmp_path):
    (tmp_path / "r.tsv").write_text('"user"\t"item"\t"tag"\n"1"\t7\t"x"\t"rock"\n"2"\t8\t"y"\t"pop"\n')
    folkrec.run(tmp_path / "r.tsv", tmp_path / "store", method="popular", quiet=True)
    assert triples(tmp_path / "store") == {("7", "x", "rock"), ("8", "y", "pop")}


@pytest.mark.parametrize("option", ["posts", "test"])
def test_integers_that_one_file_has_as_floats_are_refused(tmp_path, option):
    (tmp_path / "tags.csv").write_text("user,item,tag\n2,x,rock\n18,y,pop\n")
    (tmp_path / "pairs.csv").write_text("user,item\n2.0,y\n18.0,x\n")
    with pytest.raises(InputError, match=r"user.* '?\d+\.0"):
        folkrec.evaluate(tmp_path / "tags.csv", quiet=True, **{option: tmp_path / "pairs.csv"})


def test_a_column_in_a_partition_name_is_explained(tmp_path):
    pd.DataFrame({"user": ["a"], "item": ["x"], "tag": ["t"]}).to_parquet(tmp_path / "in", partition_cols=["user"])
    with pytest.raises(InputError, match="without partitioning"):
        folkrec.run(tmp_path / "in", tmp_path / "store")
