"""Results as lines of plain text. Each function is named after its command."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from folkrec.core.text import counted, format_bytes, format_seconds, printable
from folkrec.evaluation.tasks import VARIETY, accuracy_at
from folkrec.evaluation.wording import spread

Found = Mapping[str, Any]
_NUMERIC = re.compile(r"[-+]?[\d,.]+(e[-+]\d+)?( ± [\d.]+| \([\d.]+ to [\d.]+\)| \w+)?|–|")
_MOST_TESTS = 15


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]], widths: dict[str, int] | None = None) -> list[str]:
    """`widths` has each column's least, by its name, and is raised to what these rows need."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths, formats = {} if widths is None else widths, []
    for name, *column in zip(*cells, strict=True):
        widths[name] = max(widths.get(name, len(name)), *map(len, column), 0)
        formats.append(f"{'>' if all(map(_NUMERIC.fullmatch, column)) else '<'}{widths[name]}")
    return ["  ".join(map(format, row, formats)).rstrip() for row in cells]


def _cell(value: Any) -> str:
    return "–" if value is None else f"{value:.4g}" if isinstance(value, float) else printable(str(value))


def _counts(counts: Found) -> str:
    return ", ".join(counted(count, name[:-1]) for name, count in counts.items())


def _labels(rows: Sequence[Found], axis: str, most: int | None = None) -> str:
    return ", ".join(row.get(f"{axis}_name") or row[axis] for row in rows[:most])


def demo(found: Found) -> Iterator[str]:
    user = found["user"]
    yield f"Generated {_counts(found['counts'])}."
    yield ""
    yield f"{user['id']} tags most with: {_labels(user['tags'], 'tag', 5)}"
    yield f"and has posted: {_labels(user['items'], 'item', 5)}, …"
    yield ""
    columns = ([row["item"] for row in rows] for rows in found["lists"].values())
    yield from _table(
        ["rank", *found["lists"]], ((rank + 1, *items) for rank, items in enumerate(zip(*columns, strict=True)))
    )
    if found["store"]:
        yield ""
        yield f"Next: folkrec recommend {found['store']} --user {user['id']} --why"


def run(found: Found) -> Iterator[str]:
    methods = [name.split("/")[1] for name in found["stages"] if name.startswith("recommendations/")]
    yield f"Lists for {counted(found['counts']['users'], 'user')} by {', '.join(methods)} are in {found['store']}"


def plan(found: Found) -> Iterator[str]:
    yield _counts(found["counts"])
    rows = [
        (
            name,
            *(format_bytes(row[key]) for key in ("memory_bytes", "disk_bytes")),
            format_bytes(row["scratch_bytes"]),
            format_seconds(row["seconds"]),
            row["tasks_at_once"],
        )
        for name, row in found["stages"].items()
    ]
    total = (
        "whole run, at its peak",
        format_bytes(found["memory_bytes"]),
        format_bytes(found["disk_bytes"]),
        "",
        format_seconds(found["seconds"]),
        "",
    )
    yield from _table(("stage", "memory", "disk", "scratch", "time", "tasks at once"), [*rows, total])
    yield f"Workers worth asking for: {found['workers']}. With more, each is idle over half the time."
    yield from (f"run would refuse: {problem}" for problem in found["problems"])


def evaluate(found: Found) -> Iterator[str]:
    n, test, headline = found["n"], found["splits"][0]["test"], found["headline"]
    yield found["verdict"]
    if found["split"] == "time":
        windows = found["splits"][: found["repeats"]]  # a sweep over data settings has them several times
        pairs, new = (sum(split["test"][name] for split in windows) for name in ("users", "new_users"))
        yield (
            f"{counted(found['repeats'], 'window')} by time, from {found['splits'][0]['cut']} on. "
            f"The figures are of returning users: {counted(pairs - new, 'pair')} of a user and a window."
        )
    else:
        yield (
            f"{counted(found['repeats'], 'split')}, the first with {counted(test['posts'], 'test post')} of "
            f"{counted(test['users'], 'user')}, {test['new_users']:,} of them absent from training."
        )
    accuracy, variety = accuracy_at(n, headline.partition("@")[0]), [f"{name}@{n}" for name in VARIETY]
    tables = [accuracy[:4], accuracy[4:]]
    if found["task"] == "items":
        tables = [accuracy[:4], [*accuracy[4:], "seconds"], [*variety, "ranking_score"]]
    for metrics in tables:
        yield ""
        yield from _table(
            ["method", *metrics],
            ([name, *(_mean(found, name, metric) for metric in metrics)] for name in found["methods"]),
        )
    if found["split"] == "time" and new:
        yield ""
        rows_of_new = ([name, *(own[metric] for metric in accuracy[:4])] for name, own in found["new_users"].items())
        yield from _table([counted(new, "new user"), *accuracy[:4]], rows_of_new)
    yield from _groups(found["by_activity"], f"ndcg@{n}", "user")
    if found["task"] == "items":
        yield from _groups(found["by_popularity"], f"recall@{n}", "item")
    tests = [test for test in found["comparisons"] if test["metric"] == headline]
    if 0 < len(tests) <= _MOST_TESTS:
        yield ""
        rows = ((test["a"], test["b"], f"{test['difference']:+.4f}", f"{test['p_holm']:.2g}") for test in tests)
        yield from _table(("a", "b", f"{headline}, a - b", "p (Holm)"), rows)
    if choice := found.get("choice"):
        yield ""
        yield from _table(("variant", f"validation {choice['metric']}"), choice["validation"].items())
        yield f"Best on validation posts: {choice['best']}"


def _groups(by_method: Found, metric: str, axis: str) -> Iterator[str]:
    groups = list(dict.fromkeys(group for own in by_method.values() for group in own))
    values = {name: [own.get(group, {}).get(metric) for group in groups] for name, own in by_method.items()}
    rows = ([name, *(value if value is None else f"{value:.4f}" for value in own)] for name, own in values.items())
    yield ""
    yield from _table([f"{metric} by the {axis}'s posts", *groups], rows)


def _mean(found: Found, name: str, metric: str) -> str | None:
    if (mean := found["methods"][name][metric]) is None:
        return None
    return f"{mean:.2f}" if metric == "seconds" else f"{mean:.4f} {spread(found, name, metric)}".rstrip()


def ranked_rows(batches: Iterable[Sequence[Found]], nothing: str = "No item is left to list.") -> Iterator[str]:
    """One table, whose columns widen when a batch needs it."""
    widths: dict[str, int] = {}
    for number, rows in enumerate(filter(None, batches)):
        keys = [key for key in rows[0] if key != "why" and (key != "user" or rows[0][key] is not None)]
        first, *lines = _table(keys, ([row[key] for key in keys] for row in rows), widths)
        if not number:
            yield first
        for row, line in zip(rows, lines, strict=True):
            yield line
            yield from map(_reason, row.get("why", ()))
    if not widths:
        yield nothing


def _reason(reason: Found) -> str:
    causes = [f"{axis}s: {_labels(reason[f'{axis}s'], axis)}" for axis in ("item", "tag") if reason[f"{axis}s"]]
    line = f"{reason['contribution']:+14.3g} {reason['share']:4.0%}  {reason['signal']}"
    return f"{line} ({'; '.join(causes)})" if causes else line


def json_rows(batches: Iterable[Sequence[Found]]) -> Iterator[str]:
    """The lines of one JSON list."""
    unwritten = None  # the last line so far, which needs a comma if more follows
    for rows in filter(None, batches):
        yield "[" if unwritten is None else f"{unwritten},"
        _, *lines, unwritten, _ = json.dumps(rows, indent=2).split("\n")
        yield from lines
    yield from ["[]"] if unwritten is None else [unwritten, "]"]


def similar(rows: Sequence[Found]) -> Iterator[str]:
    return ranked_rows([rows])


def suggest_tags(rows: Sequence[Found]) -> Iterator[str]:
    return ranked_rows([rows], "There is no such tag to list.")


related_tags = suggest_tags


def similar_users(rows: Sequence[Found]) -> Iterator[str]:
    return ranked_rows([rows], "No other user shares an item or a tag.")


def publish(found: Found) -> Iterator[str]:
    yield f"{found['site']} now answers from {found['night']}: {_counts(found['counts'])}."
    if found["comparison"]:
        yield ""
        yield from compare(found["comparison"])


update = publish


def compare(found: Found) -> Iterator[str]:
    old, new = found["old"], found["new"]
    counts = (name for name, value in new.items() if isinstance(value, int))
    rows = [(name.replace("_", " "), f"{old[name]:,}", f"{new[name]:,}") for name in counts]
    yield from _table(("", "old", "new"), [*rows, ("coverage", old["coverage"], new["coverage"])])
    if found["overlap"] is not None:
        yield ""
        yield f"Users who are in both keep {found['overlap']:.0%} of their {new['method']} lists."
    if found["movers"]:
        yield ""
        movers = ((_labels([row], "item"), f"{row['old']:,}", f"{row['new']:,}") for row in found["movers"])
        yield from _table(("biggest movers", "old lists", "new lists"), movers)


def forget(found: Found) -> Iterator[str]:
    users = counted(found["users"], "user")
    yield f"Later input may have {users} again." if found["undone"] else f"Erased {users}."


def block(found: Found) -> Iterator[str]:
    done = "Unblocked" if found["undone"] else "Blocked"
    yield f"{done} {', '.join(found['items'])}. The site hides {counted(len(found['blocked']), 'item')}."


def serve(_: None) -> Iterator[str]:
    return iter(())


def rollback(found: Found) -> Iterator[str]:
    yield f"{found['site']} now answers from {found['night']}."


def upgrade(found: Found) -> Iterator[str]:
    redone = f" Redone: {', '.join(found['redone'])}." if found["redone"] else ""
    yield f"{found['store']} has format {found['format']}.{redone}"


def export(found: Found) -> Iterator[str]:
    return iter(())


def generate(rows: int) -> Iterator[str]:
    yield f"Wrote {counted(rows, 'row')}."


def inspect(found: Found) -> Iterator[str]:
    yield f"{found['store']}: format {found['format']}, {'complete' if found['complete'] else 'unfinished'}"
    if found["counts"]:
        yield _counts(found["counts"])
    if "user" in found:
        yield from _user(found["user"])
    if part := found.get("slice"):
        for user, cells in zip(part["users"], part["cells"], strict=True):
            yield ""
            yield from _table(
                [f"{part['model']}, user {user}", *part["tags"]],
                ([item, *row] for item, row in zip(part["items"], cells, strict=True)),
            )
    if "damaged" in found:
        yield from (f"missing or damaged: {file}" for file in found["damaged"])
        faulty = found["damaged"] or not found["complete"]
        yield "Repeat the `folkrec run` command to mend the store." if faulty else "Every chunk is sound."
    if not found.keys() & {"user", "slice", "damaged"}:
        yield from _contents(found)


def _contents(found: Found) -> Iterator[str]:
    stages = found["stages"]
    yield from (line for account in found["read"] for line in account["in_words"])
    yield ""
    yield from _table(
        ("stage", "time"),
        ((name, format_seconds(own["seconds"]) if own["complete"] else "unfinished") for name, own in stages.items()),
    )
    yield ""
    settings = {
        key: value for own in stages.values() for key, value in own["settings"].items() if "." in key or key == "seed"
    }
    yield from _table(("setting", "value"), settings.items())
    for name, own in stages.items():
        if "fit" in own["facts"]:
            yield ""
            fits = " ".join(f"{fit:.4f}" for fit in own["facts"]["fit"])
            yield f"{name} at rank {tuple(own['facts']['ranks'])}, fit by sweep: {fits}"
    yield ""
    rows = (
        (
            path,
            own["dtype"],
            *(" × ".join(map(str, own[key])) for key in ("shape", "chunks")),
            format_bytes(own["bytes"]),
        )
        for path, own in found["arrays"].items()
    )
    yield from _table(("array", "type", "shape", "chunks", "size"), rows)


def _user(user: Found) -> Iterator[str]:
    yield ""
    yield f"User {user['id']} has index {user['index']} and {counted(len(user['items']), 'post')}."
    yield f"Items: {_labels(user['items'], 'item', 20)}"
    yield f"Most used tags: {_labels(user['tags'], 'tag', 20)}"
    for model, lists in user["models"].items():
        for (name, rows), axis in zip(lists.items(), ("item", "tag"), strict=True):
            yield ""
            yield from _table(
                (f"{model} {name.replace('_', ' ')}", "largest cell"),
                ((_labels([row], axis), row["score"]) for row in rows),
            )
