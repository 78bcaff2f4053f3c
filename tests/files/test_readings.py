"""A file has one plausible reading, or raises a question whose printed answers work."""

import io
import json
import lzma
import tarfile
import uuid
import zipfile
from datetime import datetime
from decimal import Decimal

import folkrec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from folkrec import InputError
from folkrec.cli import execute
from support import GARDEN, GARDEN_ROWS, array, printed_answers, triples, write

PLAIN = set(GARDEN_ROWS)
PLAIN_TEXT = (GARDEN / "plain.csv").read_bytes()
TWO = {("a", "x", "rock"), ("b", "y", "pop")}


@pytest.fixture
def answered(tmp_path, capsys):
    """Run a command that must ask, and then run it with each answer as printed. Gives what each has stored."""

    def answered(*arguments):
        command = ["run", *map(str, arguments), "--method", "popular", "-q"]
        assert execute([*command, "--out", str(tmp_path / "asked")]) == 2
        answered.message = capsys.readouterr().err
        for number, options in enumerate(printed_answers(answered.message)):
            store = tmp_path / f"answer-{number}"
            assert execute([*command, *options, "--out", str(store)]) == 0
            yield triples(store)

    return answered


def saved(tmp_path, content, name="in.csv"):
    (tmp_path / name).write_text(content)
    return tmp_path / name


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize(
    "name",
    [
        *("plain.csv", "plain.csv.xz", "array.json", "typed-header.inter", "null-backslash-n.tsv", "folder-mixed"),
        *("lists-angle.csv", "lists-bars.csv", "lists-pg-array.csv", "lists-python-nan.csv"),
    ],
)
def test_the_garden_is_the_same_in_every_form(read, name):
    assert read(GARDEN / name) == PLAIN
    assert tuple(read.result["counts"].values()) == (3, 4, 5, 7, 10) and "merged 0 duplicates" in read.notes


def test_the_author_of_a_book_is_not_its_user(read):
    names = {"11": "ines", "12": "omar", "13": "petra"}
    assert read(GARDEN / "username-and-author.csv") == {(names[user], *rest) for user, *rest in PLAIN}


def test_mongodb_ids_and_dates(read):
    assert read(GARDEN / "mongo.jsonl") == {(f"{int(u):024x}", f"{int(i):024x}", tag) for u, i, tag in PLAIN}
    dates = [{"$date": {"$numberLong": "1301000001000"}}, {"$date": "2011-03-24T20:53:22Z"}]
    rows = [{"user": {"$numberInt": str(k)}, "item": "x", "tag": "$t", "time": date} for k, date in enumerate(dates)]
    assert read("\n".join(json.dumps(row, indent=2) for row in rows)) == {("0", "x", "$t"), ("1", "x", "$t")}
    assert array(read.store, "tensor/posts/time").tolist() == [1301000001e6, 1301000002e6]


@pytest.mark.parametrize(
    ("name", "options"),
    [("time-first.csv", []), ("lists-no-header.txt", []), ("lists-no-header.txt", ["--columns=1,2,4"])],
)
def test_the_first_answer_gives_the_garden(answered, tmp_path, name, options):
    first, *others = answered(GARDEN / name, *options)
    assert first == PLAIN and others and PLAIN not in others
    assert "  | " in answered.message and array(tmp_path / "answer-0", "tensor/posts/time")[0] == 1301000001e6


def test_clicks_are_no_tags(answered):
    clicked, shown, tagged = answered(GARDEN / "clicks-label.csv")
    assert clicked == {("11", "501", ""), ("12", "501", ""), ("13", "502", "")}
    assert len(shown) == 5 and {tag for *_, tag in tagged} == {"0", "1"}


@pytest.mark.parametrize(
    "content",
    [
        "reader,book_id,author,tag\na,x,Quill,rock\nb,y,Vetch,pop\n",
        "bookmark_id,user,url,tag\n1,a,x,rock\n2,b,y,pop\n",
        "tag_id,user,item,tag\n1,a,x,rock\n2,b,y,pop\n3,b,y,pop\n",
        "user,artist,title,tag\na,Miles,x,rock\nb,Nina,y,pop\n",
        "user,item,label,topic\na,x,yes,rock\nb,y,no,pop\n",
        "1,a,x,rock\n2,b,y,pop\n3,b,y,pop\n",
        "0,1,2\na,x,rock\nb,y,pop\n",
        "bookmark_id,user_id,href,tag\n" + "".join(f"{k},{['a,x,rock', 'b,y,pop'][k % 2]}\n" for k in range(30)),
        "user_id,url,question_id,tag\n" + "a,ann.png,x,rock\nb,bob.png,y,pop\n" * 15,
        "a,x,18 May 2015,rock\nb,y,19 May 2015,pop\n",
        "user,item,tags\na,x,rock/rock\nb,y,pop/pop\n",
        "user\titem\ttag\na\tx\trock\nb\ty\tpop\nb\ty\tNULL\n",
        "rock,2009-04-13,x,a\npop,2009-04-14,y,b\npop,2009-04-15,y,b\n",
        '"who, really",$(touch x),-t\na,x,rock\nb,y,pop\n',
        "user,item,tag,time,time\na,x,rock,1,2\nb,y,pop,3,4\n",
    ],
)
def test_other_doubts_have_the_right_answer_among_theirs(answered, tmp_path, content):
    assert TWO in answered(saved(tmp_path, content))


def test_counts_without_a_header_are_asked_about(answered, tmp_path):
    counts = saved(tmp_path, "".join(f"{k // 9},{50 + k % 9},{900 - k}\n" for k in range(90)))
    assert {(str(k // 9), str(50 + k % 9), "") for k in range(90)} in answered(counts)


def test_files_are_read_alike(answered, read, tmp_path):
    both = saved(tmp_path, "user,item,tag_id,tag\na,x,7,rock\n", "a.csv")
    assert list(answered(both, saved(tmp_path, "user,item,tag\nb,y,pop\n"))) == [TWO]
    assert (
        read(
            [
                saved(tmp_path, 'user,item,tag\na,x,"{rock,rock}"\n', "a.csv"),
                saved(tmp_path, "user,item,tag\nb,y,{pop}"),
            ]
        )
        == TWO
    )


def test_ratings_without_a_header_are_asked_about(answered, tmp_path):
    rated, unrated, *_ = answered(
        GARDEN / "plain.csv", "--posts", saved(tmp_path, "11\t503\t5\n11\t504\t1\n11\t505\t1\n")
    )
    assert rated - PLAIN == {("11", "503", "")} and len(unrated - PLAIN) == 3


def test_positions_are_for_the_files_that_need_them(answered, tmp_path):
    named = saved(tmp_path, "user,item,tag,note\na,x,rock,-\nb,y,pop,-\n")
    assert next(answered(named, GARDEN / "time-first.csv")) == PLAIN | TWO


def test_a_part_without_the_header_keeps_the_order_of_the_first(answered, tmp_path):
    parts = saved(tmp_path, "item,user,tag\n501,11,moss\n", "xaa"), saved(tmp_path, "502,12,ferns\n", "xab")
    assert next(answered(*parts)) == {("11", "501", "moss"), ("12", "502", "ferns")}


def test_python_is_told_of_its_own_arguments(read):
    with pytest.raises(InputError) as asked:
        read(GARDEN / "lists-no-header.txt")
    assert "--" not in str(asked.value) and "\n    columns='1,2,4', tag_separator=','\n" in str(asked.value)
    assert read(GARDEN / "lists-no-header.txt", **asked.value.readings[0].options) == PLAIN
    with pytest.raises(InputError, match=r"^min_posts=9 leaves no posts"):
        read(GARDEN / "plain.csv", min_posts=9)


def test_a_run_says_what_it_read_and_the_store_keeps_it(read, capsys):
    read(GARDEN / "username-and-author.csv")
    words = ["user from username, item from book_id, tag from tag; not used: author", "'501', tags 'moss' and 'ferns'"]
    (kept,) = folkrec.inspect(read.store)["read"]
    assert kept["post"] == {"user": "ines", "item": "501", "tags": ["moss", "ferns"]}
    assert kept["columns"] == {"user": "username", "item": "book_id", "tag": "tag"}
    execute(["inspect", str(read.store)])
    execute(["run", str(GARDEN / "username-and-author.csv"), "--out", str(read.store), "--method", "popular"])
    assert all(own in text for own in words for text in (read.notes, *capsys.readouterr()[: 2 * (own == words[0])]))


def test_escapes_as_r_writes_them(read):
    assert {tag for *_, tag in read(GARDEN / "r-escapes.csv")} == {'12" pot', "moss\\", "ferns", "\\", "shade, damp"}


def test_one_plain_backslash_shows_that_none_escapes_another(read, small_blocks):
    content = "user,item,tag\n" + '"a","x","c:\\\\"\n"a","x","\\"1\\", 2"\n' + '"a","x","filler"\n' * 500
    assert {tag for *_, tag in read(content)} == {"c:\\", '"1", 2', "filler"}
    assert {tag for *_, tag in read(content + '"b","y","a\\b"\n')} == {"c:\\\\", '"1", 2', "filler", "a\\b"}


def test_nulls(read):
    assert read('user,item,tag\n1,x,\\N\n2,x,"\\N"\n3,x,NA\n') == {("1", "x", ""), ("2", "x", "\\n"), ("3", "x", "na")}
    assert read('"user","item","tag"\n1,"x",NA\n2,"x","NA"\n') == {("1", "x", ""), ("2", "x", "na")}
    assert read('1\t5\t\\N\n2\t5\t"a\\\\b"\n') == {("1", "5", ""), ("2", "5", '"a\\b"')}
    with pytest.raises(InputError, match="line 3: the user is missing"):
        read("user\titem\ttag\n1\tx\tt\n\\N\tx\tt\n")


def test_a_bad_row_is_shown_as_it_is(read):
    with pytest.raises(InputError) as refusal:
        read('user,item,tag\na,x,"c:\\" \\ d"e\n')
    assert 'a,x,"c:\\" \\ d"e' in str(refusal.value)


@pytest.mark.parametrize(
    ("two", "one", "none"),
    [
        ("['rock' 'pop']", "['rock']", "[]"),
        ("('rock', 'pop')", "('rock',)", "nan"),
        ("{'rock', 'pop'}", "{'rock'}", "set()"),
        ("[u'rock', u'pop']", "[np.str_('rock')]", "[]"),
        ("WrappedArray(rock, pop)", "WrappedArray(rock)", "WrappedArray()"),
        ('"rock", "pop"', '"rock"', ""),
        ("[rock, pop]", "[rock]", "[null]"),
        ('{rock,"pop"}', "{rock,NULL}", "{}"),
        ('c("rock", "pop")', "rock", "character(0)"),
    ],
)
@pytest.mark.parametrize("name", ["tag", "tags"])
def test_more_lists(read, tmp_path, name, two, one, none):
    source = write(tmp_path / "in.csv", [("a", "x", two), ("b", "x", one), ("c", "x", none)], ("user", "item", name))
    assert read(source) == {("a", "x", "rock"), ("a", "x", "pop"), ("b", "x", "rock"), ("c", "x", "")}


def test_lists_that_begin_far_into_a_file(read, tmp_path, answered):
    bare = [(user, "x", "") for user in range(3000)]
    assert len(read(write(tmp_path / "in.csv", [*bare, (1, "y", "{a,b}")], ("user", "item", "tags")))) == 3002
    split, whole = answered(write(tmp_path / "in.csv", [*bare, (1, "y", "a;b")], ("user", "item", "tags")))
    assert (len(split), len(whole)) == (3002, 3001)


def test_a_list_that_is_cut_off_is_a_bad_row(read):
    with pytest.raises(InputError, match="line 4: the tags are no list like <a><b>"):
        read("user,item,tags\na,x,<moss>\nb,x,<moss><ferns>\nc,x,<moss><fe\n")


def test_brackets_and_commas_in_a_few_tags_make_no_lists(read, tmp_path):
    tags = ["[live]", "<3", "rock, paper", "jazz", "a|b", "#1"]
    assert {tag for *_, tag in read(write(tmp_path / "in.csv", [(tag, "x", tag) for tag in tags]))} == set(tags)


@pytest.mark.parametrize(
    "content",
    [
        "user_id:token\titem_id:token\ttags:token_seq\na\tx\trock rock\nb\ty\tpop\n",
        "Report,Tags,2020-01-01\nuser,item,tag\na,x,rock\nb,y,pop\n",
        '"user","item","tag"\n"4","a","x","rock"\n"9","b","y","pop"\n',
        "user,item,tag\na,x,ｒｏｃｋ\nb,y,\u3000ＰＯＰ\n",
        'user,item,tag\r\na,x,"rock\n"\r\nb,y,pop\r\n',
        json.dumps({"user": "a", "item": "x", "tag": "rock", "note": "." * (2 << 20)})
        + '\n{"user": "b", "item": "y", "tag": "pop"}',
        zipped({"data/": "", "data/in.csv": "user,item,tag\na,x,rock\nb,y,pop", "__MACOSX/._in": "?", "README": "!"}),
        lzma.compress(b"user\x01item\x01tag\na\x01x\x01rock\nb\x01y\x01pop\n"),
    ],
    ids=range(8),
)
def test_more_of_the_same(read, content):
    assert read(content) == TWO


def test_a_line_break_in_a_tag_is_no_open_quote(read):
    assert read('user,item,tag\r\na,x,"hard\nbop"\r\nb,y,pop\r\n') == {("a", "x", "hard\nbop"), ("b", "y", "pop")}
    with pytest.raises(InputError, match="line 2: a quote opens"):
        read('user,item,tag\na,x,"hard\n\nb,y,pop"\n')


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.add(GARDEN / "plain.csv", "plain.csv")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((GARDEN / "dump.xml").read_bytes(), "is XML"),
        (tarred(), "is a tar archive"),
        (zipped({"a.csv": PLAIN_TEXT, "b.csv": PLAIN_TEXT}), r"zip archive of 2 files \(a.csv, b.csv\)"),
        (b"-- MySQL dump 10.13\nINSERT INTO t VALUES (1,2,'a');", "is an SQL dump"),
        (lzma.compress(PLAIN_TEXT)[:-20], "damaged"),
        (b"user,item,tag\n11,5,a\n11.0,6,a\n", "line 3: the user is a whole number that is written unlike"),
        (b"user,item,tag\n11,5,a\n11,1e+05,a\n", "line 3: the item is a whole number"),
        (b"user,item,tag\n----,----,---\n11,5,a\n", "line 2: this is a rule"),
        (b"user,item,tag\na,x,t\nitem,user,tag\ny,b,t\n", "line 3: this is a header with the columns in another order"),
        (b"user,item,tag,tag2\na,x,t,s\n", "spreads its tags over several columns"),
        (b"user,item,tag\n1,x,'a'\n1,x,'b'\n2,x,'a'\n", "single quotes"),
        (b'user,item,tags\na,x,"[{""name"": ""t""}]"\n', "lists of tags that cannot be read"),
        (b"user,item,tag\n1,1.23457E+18,a\n", "a spreadsheet has rounded the item"),
    ],
)
def test_a_refusal_names_the_true_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.xz", "a.xlsx"])
def test_a_packed_file_of_no_bytes_is_damaged(read, tmp_path, name):
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read([GARDEN / "plain.csv", saved(tmp_path, "", name)])


def test_typed_ids_are_read_as_people_write_them(read, tmp_path):
    key = uuid.UUID(int=501)
    columns = {
        "user": pa.array([Decimal(70), Decimal("7.5")], pa.decimal128(38, 10)),
        "item": pa.array([key.bytes] * 2, pa.binary(16)).cast(pa.uuid()),
        "tags": pa.array([["moss", None], []], pa.list_(pa.string_view())),
    }
    pq.write_table(table := pa.table(columns), tmp_path / "in.parquet")
    beside = write(tmp_path / "in.csv", [(70, key, "ferns")])
    expected = {("70", str(key), "moss"), ("70", str(key), "ferns"), ("7.5", str(key), "")}
    assert read([tmp_path / "in.parquet", beside]) == read([table, beside]) == expected


def test_a_frames_unused_columns_may_hold_anything(read):
    frame = pd.DataFrame(sorted(TWO), columns=["user", "item", "tag"])
    odd = {
        "a": [{}, {}],
        "b": [1j, 2j],
        "c": [object(), len],
        "d": pd.cut([1, 5], 2),
        "e": [[[1]], "x"],
        "f": [2**70, 1],
    }
    frame = frame.assign(**odd, g=pd.period_range("2020", periods=2), h=pd.arrays.SparseArray([0, 1]))
    assert read(pd.concat([frame, frame[["a"]]], axis=1)) == TWO
    with pytest.raises(InputError, match="the item column must hold text or integers"):
        read(frame, columns="user,a,tag")


def test_a_grouped_frame(read):
    frame = pd.DataFrame(sorted(TWO), columns=["user", "item", "tag"])
    assert (
        read(frame.groupby(["user", "item"]).tag.unique())
        == read(frame.assign(date=pd.period_range("2020", periods=2)))
        == TWO
    )
    with pytest.raises(InputError, match="too large to be exact"):
        read(frame.assign(user=pd.Series([1, 2**24], dtype="float32")))


def test_names_from_a_frame(read):
    read(GARDEN / "plain.csv", item_names=pd.DataFrame({"id": [503.0, 504.0], "title": ["Bulbs", "Frost"]}))
    assert [row["item_name"] for row in folkrec.recommend(read.store, 11)] == ["Bulbs", "Frost"]


def test_names_that_clash_once_folded_cost_no_earlier_names(read, tmp_path):
    read(GARDEN / "plain.csv", tag_names=write(tmp_path / "good.csv", [("moss", "Moss")], ("id", "name")))
    clashing = write(tmp_path / "bad.csv", [("moss", "Moss"), ("ＭOSS", "Kate")], ("id", "name"))
    with pytest.raises(InputError, match="both 'Moss' and 'Kate'"):
        folkrec.run(GARDEN / "plain.csv", read.store, method="popular", tag_names=clashing, quiet=True)
    assert "Moss" in array(read.store, "names/tag")


def test_a_workbook(read, answered, tmp_path):
    def book(**sheets):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx", {"default_date_format": "dd/mm/yy"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number + 1, 1, row)
        return tmp_path / "in.xlsx"

    typed = [(int(user), int(item), tag, datetime(2011, 3, 4, 0, k)) for k, (user, item, tag) in enumerate(GARDEN_ROWS)]
    garden = [["Our garden"], [], ["User", "Item", "Tag", "Date"], *typed]
    assert read(book(Empty=[], Garden=garden)) == PLAIN and "from 2011-03-04T00:00:00Z" in read.notes
    assert list(answered(book(Garden=garden, Music=[("user", "item", "tag"), *TWO]))) == [PLAIN, TWO]
    with pytest.raises(InputError, match="row 3: a spreadsheet has rounded the user"):
        read(book(Long=[("user", "item", "tag"), (1234567890123456789, "x", "t")]))


def bookmarks(path, *links):
    lines = [f"<DT><A {link}>A title &amp; more</A>\n<DD>Some, words" for link in links]
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "\n".join(["<!DOCTYPE NETSCAPE-Bookmark-file-1>", "<H1>Bookmarks</H1>", "<DL><p>", *lines, "</DL>"])
    )
    return path


def test_a_folder_of_bookmarks(read, answered, tmp_path):
    ann = bookmarks(
        tmp_path / "in/ann.lee.html", 'HREF="http://a/?x=1&amp;y=2&copy=3" ADD_DATE="1301000001" TAGS="Moss,R&amp;B"'
    )
    bookmarks(tmp_path / "in/bob.htm", 'href="http://b/" add_date="1301000002" private="0"')
    public = {
        ("ann.lee", "http://a/?x=1&y=2&copy=3", "moss"),
        ("ann.lee", "http://a/?x=1&y=2&copy=3", "r&b"),
        ("bob", "http://b/", ""),
    }
    assert read(ann.parent) == public
    assert array(read.store, "tensor/posts/time").tolist() == [1301000001e6, 1301000002e6]
    ann = ann.rename(ann.with_name("anne.html"))
    with pytest.raises(InputError, match="the input's content"):
        folkrec.run(ann.parent, read.store, method="popular", quiet=True)
    bookmarks(ann, 'HREF="http://secret/" PRIVATE="1"><script></A><DD>see <A HREF="http://too/"', 'HREF="place:x"')
    assert [len(found) for found in answered(ann.parent)] == [1, 2]
    with pytest.raises(InputError, match="both be the bookmarks of 'bob'"):
        read([tmp_path / "in/bob.htm", bookmarks(tmp_path / "other/bob.html")])


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_few_bad_rows_among_many_cost_no_other(read, tmp_path, form):
    rows = [(f"u{k}", f"i{k % 7}", f"t{k % 5}") for k in range(3000)]
    if form == "csv":
        header, lines, bad = ["user,item,tag"], list(map(",".join, rows)), ['u,i,"open', "short", ",i,t", "u,i,t,long"]
    else:
        header, bad = [], ['{"user": "u', "[1]", '{"item": "i", "tag": "t"}', '{"user": {}, "item": "i"}']
        lines = [json.dumps(dict(zip(("user", "item", "tag"), row, strict=True))) for row in rows]
    places = [5, 900, 901, 2999]
    for place, line in zip(places, bad, strict=True):
        lines.insert(place, line)
    assert read("\n".join(header + lines), bad_rows=tmp_path / "bad") == set(rows)
    aside = [json.loads(line)["line"] for line in (tmp_path / "bad").read_text().splitlines()]
    assert aside == [place + len(header) + 1 for place in places]
