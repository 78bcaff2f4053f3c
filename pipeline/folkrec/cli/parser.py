"""The commands and their options. Every option is the Python argument of the same name."""

import argparse
from typing import Any

import folkrec
from folkrec.methods.registry import DEFAULT, FROM_IMPLICIT, REGISTRY, TAG_METHODS

Parser = argparse.ArgumentParser


class _Pairs(argparse.Action):
    """Collects repeated KEY=VALUE into a dict. With `const`, values are lists with that separator."""

    def __call__(self, parser: Parser, namespace: argparse.Namespace, text: Any, option: str | None = None) -> None:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            parser.error(f"{option} {text}: write it as {self.metavar}")
        parsed = [part.strip() for part in value.split(self.const)] if self.const else value
        earlier = getattr(namespace, self.dest, {})
        if self.dest == "lists":
            parsed = [*earlier.get(key, ()), value]
        setattr(namespace, self.dest, earlier | {key: parsed})


class _Version(argparse.Action):
    def __call__(self, parser: Parser, *_: Any, **__: Any) -> None:
        print(f"folkrec {folkrec.__version__}")
        parser.exit()


def build_parser() -> Parser:
    parser = Parser(prog="folkrec", description="Item recommendations from (user, item, tag) triples.")
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    night = [_data, _names, _settings, _compute, _cluster, _quiet]
    for name, summary, groups in (
        ("demo", "run the main methods on generated data", [_demo, _quiet]),
        ("run", "make top-N lists for every user", [_job, _run, _data, _names, _settings, _compute, _cluster, _quiet]),
        ("plan", "estimate memory, disk and time", [_job, _plan, _data, _names, _settings, _compute, _cluster, _quiet]),
        (
            "evaluate",
            "compare methods on held-out posts",
            [_job, _evaluate, _data, _names, _settings, _compute, _cluster, _quiet],
        ),
        ("recommend", "show lists for known or new users", [_store, _recommend, _unknown, _filters, _quiet]),
        ("similar", "show items like an item", [_store, _similar, _filters, _quiet]),
        ("suggest-tags", "suggest tags for a user and an item", [_store, _suggest, _unknown]),
        ("related-tags", "show tags that go with a tag, and other spellings", [_store, _related_tags, _quiet]),
        ("similar-users", "show users like a user", [_store, _similar_users]),
        ("export", "write every user's list to a file", [_store, _export, _filters, _compute, _quiet]),
        ("inspect", "describe and verify a store", [_store, _inspect, _quiet]),
        ("upgrade", "bring a store up to this release", [_store, _compute, _cluster, _quiet]),
        ("publish", "make a site's next night from all the input", [_site, _job, _night, *night]),
        ("update", "make it from the current one and what is new", [_site, _job, _update, _night, *night]),
        ("forget", "erase users from a site", [_site, _forget, _compute, _cluster, _quiet]),
        ("block", "hide items from all of a site's answers", [_site, _block, _quiet]),
        ("rollback", "switch a site back to the night before", [_site]),
        ("compare", "show how two stores and their lists differ", [_compare]),
        ("serve", "answer queries over HTTP", [_store, _serve, _quiet]),
        ("generate", "write synthetic tagging data", [_generate]),
    ):
        verb = verbs.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", argument_default=argparse.SUPPRESS
        )
        for add in groups:
            add(verb)
        verb.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _quiet(verb: Parser) -> None:
    verb.add_argument("-q", "--quiet", action="store_true", help="no progress or notes")


def _force(verb: Parser, what: str = "a file that folkrec did not write, or that was changed since") -> None:
    verb.add_argument("--force", action="store_true", help=f"replace {what}")


def _raw(verb: Parser) -> None:
    verb.add_argument("--raw", action="store_true", help="leave CSV cells that a spreadsheet would run as they are")


def _store(verb: Parser) -> None:
    verb.add_argument("store", metavar="STORE", help="a store or a site")


def _site(verb: Parser) -> None:
    verb.add_argument("site", metavar="SITE", help="a folder, local or s3://")


def _night(verb: Parser) -> None:
    verb.add_argument("--accept", action="store_true", help="switch even if much of the current night is lost")


def _update(verb: Parser) -> None:
    verb.add_argument("--remove", action="append", metavar="FILE", help="user–item pairs to take out first; repeatable")


def _forget(verb: Parser) -> None:
    verb.add_argument("--user", required=True, action="extend", nargs="+", metavar="ID")
    verb.add_argument("--undo", action="store_true", help="let later input have them again")


def _block(verb: Parser) -> None:
    verb.add_argument("--item", required=True, action="extend", nargs="+", help="ids or names")
    verb.add_argument("--undo", action="store_true", help="show them again")


def _serve(verb: Parser) -> None:
    verb.add_argument("--host", help="the address to listen on (127.0.0.1); any other needs FOLKREC_TOKEN")
    verb.add_argument("--port", type=int, help="(8080)")
    verb.add_argument("--workers", type=int, metavar="N", help="processes (1)")
    verb.add_argument("--allow-host", action="append", metavar="NAME", help="a Host header that a proxy passes on")
    verb.add_argument("--memory", metavar="4G", help="for all workers (3/4 of the machine's)")


def _compare(verb: Parser) -> None:
    verb.add_argument("old", metavar="OLD", help="a store or a site; a site alone stands for its last two nights")
    verb.add_argument("new", metavar="NEW", nargs="?")
    verb.add_argument("--method", metavar="M", help="one that both have (the latest run's)")


def _unknown(verb: Parser) -> None:
    verb.add_argument("--unknown", choices=("error", "fallback"), help="what an unknown id gets (error)")


def _demo(verb: Parser) -> None:
    verb.add_argument("--out", metavar="STORE", help="keep the store here")


def _job(verb: Parser) -> None:
    names = ", ".join([*REGISTRY, *FROM_IMPLICIT])
    verb.add_argument("inputs", nargs="*", metavar="INPUT", help="tagging files, folders or globs, local or s3://")
    verb.add_argument("--method", action="append", metavar="M", help=f"{names} ({DEFAULT}); repeatable")
    verb.add_argument("-n", type=int, help="items in a list (10)")
    _force(verb, "results made from other input or settings, in place")


def _run(verb: Parser) -> None:
    verb.add_argument("--out", required=True, metavar="STORE", help="the Zarr store to make or continue")
    verb.add_argument("--export", metavar="FILE", help="also write the lists as .csv, .parquet, .jsonl or FOLDER/")
    _raw(verb)


def _plan(verb: Parser) -> None:
    verb.add_argument("--out", metavar="STORE", help="keep the ingested tensor here, for run to reuse")


def _evaluate(verb: Parser) -> None:
    add = verb.add_argument_group("evaluation").add_argument
    add("--task", choices=("items", "tags"), help=f"what is predicted (items); tags compares {', '.join(TAG_METHODS)}")
    add(
        "--split",
        choices=("time", "posts", "untagged", "user", "last"),
        help="later windows (default with times), or 20%% of posts, 77%% of untagged ones, each user's 20%% or last",
    )
    add("--windows", type=int, metavar="W", help="of 5%% of the posts each, for --split time (6)")
    add("--test", action="append", metavar="FILE", help="test on these pairs instead; repeatable")
    add("--repeats", type=int, metavar="R", help="random splits (2 for posts, 4 for untagged)")
    add("--at", metavar="N1,N2,…", help="list lengths to score beside -n (1,5,10,20)")
    add("--ranking-score", action=argparse.BooleanOptionalAction, help="by default only on small data")
    add("--sweep", action=_Pairs, const=",", metavar="KEY=V1,V2,…", help="try each value; several make a grid")
    add("--choose", nargs="?", const=True, metavar="METRIC", help="pick variants on validation posts (by ndcg@N)")
    add("--validation", action="append", metavar="FILE", help="with --test: choose on these pairs")
    add("--lists", action=_Pairs, metavar="NAME=FILE", help="score another tool's lists too; repeat it for each split")
    add = verb.add_argument_group("outputs").add_argument
    add("--out", metavar="STORE", help="keep the splits and results here, to resume or extend them")
    add("--report", metavar="FILE.html", help="one page with tables and plots")
    add("--table", metavar="FILE", help="for a paper: .csv, .md or .tex")
    add("--plots", metavar="DIR", help="the plots as SVG files")
    add("--per-user", metavar="FILE", help="each test user's metrics")
    add("--save-split", metavar="DIR", help="train.parquet and test.parquet, for another tool")
    add("--save-config", metavar="FILE.toml", help="the chosen variant, for run --config")


def _data(verb: Parser) -> None:
    add = verb.add_argument_group("data").add_argument
    add("--posts", action="append", metavar="FILE", help="user–item pairs with no tags; repeatable")
    add("--seen", action="append", metavar="FILE", help="pairs never to recommend and never to learn from; repeatable")
    add("--item-tags", action="append", metavar="FILE", help="item–tag pairs with no user, such as genres; repeatable")
    add("--tag-aliases", metavar="FILE", help="spellings, and the tags that they stand for")
    add("--time-column", metavar="NAME|none", help="if it has no usual name, or is to be ignored")
    add("--date-order", choices=("dmy", "mdy"), help="for dates such as 03/04/2021")
    add("--rating-column", metavar="NAME|none", help="if it has no usual name, or is to be ignored")
    add("--liked-from", type=float, metavar="X", help="the lowest rating of a liked post (the scale's upper half)")
    add("--weight-column", metavar="NAME", help="such as play counts")
    add("--min-posts", type=int, metavar="K", help="keep users, items and tags that occur in K posts or more")
    add("--core", action="store_true", help="repeat that filter until nothing changes")
    add("--columns", metavar="USER,ITEM,TAG", help="names, or positions from 1")
    add("--post-columns", metavar="USER,ITEM", help="the same for --posts and --test")
    add("--item-tag-columns", metavar="ITEM,TAG", help="the same for --item-tags")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add("--tag-separator", metavar="C", help="split each tag field at C; none keeps it whole")
    add("--item-tag-separator", metavar="C", help="the same for --item-tags")
    add("--quotes", choices=("double", "backslash", "r", "none", "dump"), help="how quotes are escaped, if at all")
    add("--null", metavar="WORD|none", help="an unquoted field that stands for no value, such as NULL")
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add("--private-bookmarks", choices=("skip", "read"), help="whether other users may be recommended them")
    add("--keep-tag-case", action="store_true", help="tell Jazz from jazz")
    add("--encoding", metavar="E", help="of text files (utf-8)")
    add("--bad-rows", metavar="FILE.jsonl", help="set bad rows aside here instead of stopping")


def _names(verb: Parser) -> None:
    add = verb.add_argument_group("names").add_argument
    for axis in ("item", "tag"):
        add(f"--{axis}-names", metavar="FILE", help=f"{axis} ids and their names")
        add(f"--{axis}-names-encoding", metavar="E", help="if it differs from --encoding")


def _settings(verb: Parser) -> None:
    add = verb.add_argument_group("settings").add_argument
    add("--config", metavar="FILE.toml", help="settings and options from a file")
    add("--set", action=_Pairs, metavar="KEY=VALUE", help="such as tensor.rank=64; repeatable")
    add("--seed", type=int, metavar="S", help="for random starts and splits (0)")


def _compute(verb: Parser) -> None:
    verb.add_argument("--workers", type=int, metavar="N", help="threads, or local processes (all cores)")
    verb.add_argument("--memory", metavar="4G", help="the peak of all local processes (3/4 of the machine's)")


def _cluster(verb: Parser) -> None:
    verb.add_argument("--cluster", metavar="C", help="local, tcp://…, tls://…, a scheduler file or a .toml file")


def _filters(verb: Parser) -> None:
    add = verb.add_argument_group("filters").add_argument
    for kind, meaning in (("allow", "list only these"), ("deny", "never list these")):
        add(f"--{kind}", action="append", metavar="ITEM", help=f"{meaning}; repeatable")
        add(f"--{kind}-file", action="append", metavar="FILE", help="the same, as lines or a table; repeatable")
    add("--item-column", metavar="NAME", help="of such a table, if it is not plain")
    add("--with-tag", action="append", metavar="TAG", help="list only items that carry this tag; repeatable")
    add("--tag-share", type=float, metavar="X", help="of an item's taggers who must have given it (0.05); 0 takes any")


def _recommend(verb: Parser) -> None:
    verb.add_argument("--user", action="append", metavar="ID", help="a known user; repeatable (all users)")
    verb.add_argument(
        "--item", action="append", help="an id or name that a new user, or --user, has posted; repeatable"
    )
    verb.add_argument("--tag", action="append", help="a tag that a new user likes; repeatable")
    verb.add_argument("--method", metavar="M", help="one that the store has (the latest run's)")
    verb.add_argument("-n", type=int, help="items in a list (as in the run)")
    verb.add_argument("--why", action="store_true", help="explain each score")


def _similar(verb: Parser) -> None:
    verb.add_argument("item", metavar="ITEM", help="an id or a name")
    verb.add_argument("-n", type=int, help="how many (10)")


def _similar_users(verb: Parser) -> None:
    verb.add_argument("user", metavar="USER")
    verb.add_argument("-n", type=int, help="how many (10)")


def _related_tags(verb: Parser) -> None:
    verb.add_argument("tag", metavar="TAG", nargs="?", help="an id or a name; without it, all tags' other spellings")
    verb.add_argument("-n", type=int, help="how many (10)")
    verb.add_argument("--save-aliases", metavar="FILE", help="write the spellings for --tag-aliases")
    _force(verb)


def _suggest(verb: Parser) -> None:
    verb.add_argument("--user", metavar="ID")
    verb.add_argument("--item", help="an id or a name")
    verb.add_argument("-n", type=int, help="how many (5)")


def _export(verb: Parser) -> None:
    verb.add_argument("file", metavar="FILE", help=".csv, .parquet or .jsonl; FOLDER/ for Parquet in parts")
    verb.add_argument("--method", action="append", metavar="M", help="repeatable (all that the store has)")
    verb.add_argument("-n", type=int, help="items in a list (as in the run)")
    _raw(verb)
    _force(verb)


def _inspect(verb: Parser) -> None:
    verb.add_argument("--verify", action="store_true", help="read every chunk; status 1 if damaged or unfinished")
    verb.add_argument("--user", metavar="ID", help="show this user's tags, candidates and tag preferences")
    verb.add_argument("--slice", metavar="U,I,T", help="show cells of the reconstruction, such as 0,0:5,0:8")


def _generate(verb: Parser) -> None:
    verb.add_argument("file", metavar="FILE", help=".csv, .parquet or .jsonl")
    for name in ("users", "items", "tags", "assignments"):
        verb.add_argument(f"--{name}", type=int, required=True, metavar=name[0].upper())
    verb.add_argument("--seed", type=int, metavar="S")
    verb.add_argument("--skew", type=float, help="0 makes popularity flat (1)")
    verb.add_argument("--times", action="store_true", help="add times, with trends, new items and drifting tastes")
    verb.add_argument("--urls", action="store_true", help="long item ids")
    _force(verb)
