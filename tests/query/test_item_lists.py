"""Ids that must match, do: those of deny and allow lists, of what was seen, of test pairs and of other tools' lists."""

import gzip
import json

import folkrec
import pandas as pd
import pyarrow as pa
import pytest
from folkrec import InputError
from folkrec.cli import execute
from support import GARDEN, printed_answers, run, write

PAIRS = ("user", "item")


@pytest.fixture(scope="module")
def garden(tmp_path_factory):
    """User 11 may get 503 and 504."""
    names = pd.DataFrame({"id": [501, 502, 503, 504], "title": ["Moss", "Ferns", "Love, Movie", "Frost"]})
    store = tmp_path_factory.mktemp("garden") / "store"
    folkrec.run(GARDEN / "plain.csv", store, method="popular", item_names=names, quiet=True)
    return folkrec.open(store)


def left(store, user="11", **filters):
    return [row["item"] for row in store.recommend(user, quiet=True, **filters)]


def saved(folder, content, name="deny"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    "content",
    [
        "503",
        'item\r\n"503"\r\n999\r\n',
        "Blocked, as of today\n\nitem_id\n503\n",
        "Love, Movie\nGone, Girl\n",
        "503,\n999,\n",
        "503,spam\n999,old\n",
        "503,movie\n",
        "[503, 999]",
        "id,reason,blocked_item\n1,spam,503\n",
        "Blocked items\nreason;sku\nspam;503\n",
        "id\ttitle\n503\tLove, Movie\n",
        '{"item": 503, "reason": "spam"}\n',
        '[{"id": "503"}]',
        gzip.compress(b"503\n"),
    ],
)
def test_a_list_in_any_form(garden, tmp_path, content):
    assert left(garden, deny_file=saved(tmp_path, content)) == ["504"]
    assert left(garden, allow_file=tmp_path / "deny") == ["503"]


@pytest.mark.parametrize("option", ["deny", "deny_file"])
def test_a_list_from_python(garden, option):
    for table in (pd.DataFrame({"why": ["spam", "?"], "item": [503.0, None]}), pa.table({"sku": [503]})):
        assert left(garden, **{option: table}) == ["504"]
    assert left(garden, deny=pd.Series([503.0, None])) == ["504"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((GARDEN / "deny-float.csv").read_text(), "'503.0' where the data has '503'"),
        ("501\n0503\n", "'0503' where"),
        ("501\n502, 503\n", "'502, 503' where"),
        ("501\n503  # spam\n", "where the data has '503'"),
        ("id,reason,sku\n9,spam,503.0\n", "'503.0' where"),
        ("sku-503\nsku-504\n", "Nothing in .*deny, such as 'sku-503', is an item"),
        ("id,reason,blocked_item\n501,spam,999\n", "id and blocked_item could each hold the items"),
        ("item,reason\n,spam\n", "item is blank or missing in 1 row"),
        ('{"item": 501}\n{"id": 503}\n', "item is blank or missing"),
        ("501\n503 spam\n", "where the data has '503'"),
        ("id,url\n503,http://bulbs\n", "id and url could each hold the items"),
        ("501\n503.\n", "where the data has '503'"),
        ("501\n1.23457E+18\n", "a spreadsheet has rounded"),
        ("café\n".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_list_that_would_miss_is_an_error_even_when_quiet(garden, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        left(garden, deny_file=saved(tmp_path, content))


def test_an_empty_list_and_unknown_ids_beside_others_are_none(garden, tmp_path):
    for content in ("", "item\n", "item,reason\n"):
        assert left(garden, deny_file=saved(tmp_path, content), deny="999") == ["503", "504"]


def test_every_file_counts_and_a_doubt_can_be_answered(garden, tmp_path, capsys):
    files = [saved(tmp_path, "blocked,instead\n503,501\n", "a"), saved(tmp_path, "504\n", "b")]
    command = ["recommend", garden.location, "--user=11", "--json", *(f"--deny-file={file}" for file in files)]
    assert execute(command) == 2
    answers = printed_answers(capsys.readouterr().err)
    assert answers == [["--item-column", "blocked"], ["--item-column", "instead"]]
    assert execute(command + answers[0]) == 0 and json.loads(capsys.readouterr().out) == []


def test_a_folder_of_lists(garden, tmp_path):
    saved(tmp_path, "503\n", "spam.txt"), saved(tmp_path, "504\n", "no-license.txt")
    assert left(garden, deny_file=tmp_path) == []


def test_a_test_pair_that_is_marked_with_a_zero_is_no_target():
    pairs = pd.DataFrame({"user": [11, 11], "item": [503, 504], "label": [0, 1]})
    assert (
        folkrec.evaluate(GARDEN / "plain.csv", test=pairs, method="popular", quiet=True)["splits"][0]["test"]["posts"]
        == 1
    )


def test_an_id_in_another_case(tmp_path):
    store = run(
        tmp_path, [("ann", "own", "t"), *(("bob", item, "t") for item in ("Moss", "aB", "Ab"))], method="popular"
    )
    assert left(store, "ann", deny=["MOSS", "aB"]) == ["Ab"]
    assert left(store, "ann", deny="ab") == ["Moss"] == left(store, "ann", allow="moss")
    assert left(store, "ann", deny_file=saved(tmp_path, "Moss,name\naB,rude\n")) == ["Ab"]
    with pytest.raises(InputError, match="fits several items"):
        store.similar("ab")


@pytest.mark.parametrize(
    ("option", "pairs", "message"),
    [
        ("seen", [("11", "0503"), ("12", "0504")], "'0503' where the data has '503'"),
        ("seen", [("11", "501"), ("11", "503|504")], r"'503\|504' where"),
        ("seen", [("ann", "503")], "None of the users in .*pairs.csv"),
        ("seen", [("11", "frost")], "None of the items"),
        ("test", [("12", "504.0")], "'504.0' where the data has '504'"),
        ("test", [("user_11", "503")], "'user_11' where the data has '11'"),
        ("test", [("11", "frost")], "None of the items in `test`"),
    ],
)
def test_pairs_that_would_miss_are_an_error(tmp_path, option, pairs, message):
    for source in (write(tmp_path / "pairs.csv", pairs, PAIRS), pd.DataFrame(pairs, columns=PAIRS)):
        with pytest.raises(InputError, match=message.replace(".*pairs.csv", "")):
            folkrec.evaluate(GARDEN / "plain.csv", method="popular", quiet=True, **{option: source})


def precision(lists):
    options = {"test": GARDEN / "eval-test.csv", "at": [1], "method": "popular", "quiet": True}
    return folkrec.evaluate(GARDEN / "plain.csv", lists={"x": lists}, **options)["methods"]["x"]["precision@1"]


def test_another_tools_lists_keep_their_order(tmp_path):
    floats = GARDEN / "eval-lists-float.csv"
    assert precision(GARDEN / "eval-lists-est.csv") == precision(pd.read_csv(floats)) == 1
    assert precision(saved(tmp_path, "11,504,0.9\n11,503,0.2\n12,504,0.8\n12,502,0.1\n")) == 1
    with pytest.raises(InputError, match=r"'50\d\.0' where the data has"):
        precision(floats)
    with pytest.raises(InputError, match="the numbers in rnk may say"):
        precision(saved(tmp_path, "user,item,rnk\n11,503,2\n11,504,1\n12,502,2\n12,504,1\n"))
    with pytest.raises(InputError, match="rank column must hold whole numbers"):
        precision(pd.read_csv(GARDEN / "eval-lists-est.csv").rename(columns={"est": "rank"}))
    with pytest.raises(InputError, match="the numbers in wert may say which items are best"):
        precision(pd.read_csv(GARDEN / "eval-lists-est.csv").rename(columns={"est": "wert"}))


def test_lists_for_another_split_are_refused(generated, tmp_path):
    def evaluate(**options):
        return folkrec.evaluate(generated, method="popular", quiet=True, **options)

    evaluate(save_split=tmp_path, seed=1)
    folkrec.run(tmp_path / "train.parquet", tmp_path / "s", method="probs", n=20, quiet=True)
    lists = pd.DataFrame(folkrec.recommend(tmp_path / "s"))
    assert evaluate(lists={"x": lists}, seed=1)["methods"]["x"]["ndcg@10"] > 0.05
    with pytest.raises(InputError, match="as lists for another split do"):
        evaluate(lists={"x": lists})
    with pytest.raises(InputError, match=r"no list for \d+ of \d+ test users"):
        evaluate(lists={"x": lists[:400]}, seed=1)
