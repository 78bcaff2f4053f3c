"""Says what was read: which column played which role, and one post as it was understood."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from folkrec.core.forgetting import Forgotten
from folkrec.core.text import counted, listing
from folkrec.files import tag_lists
from folkrec.tensor.changes import FROM_JOURNAL, Kind
from folkrec.tensor.parse import ParsedFile

_MOST_KINDS = 20  # of files, that are told of
_MOST_NAMES = 3  # of files of one kind, that are kept


def accounts(files: Sequence[tuple[ParsedFile, Kind]], forgotten: Forgotten) -> list[dict[str, Any]]:
    """One for all the files that were read alike."""
    alike: dict[str, dict[str, Any]] = {}
    for parsed, kind in sorted(files, key=lambda own: own[0].reader.file.name):
        reader = parsed.reader
        if kind in FROM_JOURNAL or (reader.user and forgotten.has(reader.user)):
            continue
        how = {
            "role": str(kind),
            "columns": reader.layout.sources(),
            "unused": reader.layout.unused(),
            "tag_lists": next((run.tag_lists for run in parsed.runs if run.tag_lists), None),
            "manner": reader.manner(),
        }
        account = alike.setdefault(repr(how), {"files": [], "file_count": 0, **how, "post": None})
        account["files"] = [*account["files"], reader.file.name][:_MOST_NAMES]
        account["file_count"] += 1
        examples = (
            run.example for run in parsed.runs if run.example and not forgotten.has(run.example.get("user", ""))
        )
        account["post"] = account["post"] or next(examples, None)
    return [account | {"in_words": list(_in_words(account))} for account in list(alike.values())[:_MOST_KINDS]]


def _in_words(account: Mapping[str, Any]) -> Iterator[str]:
    others = account["file_count"] - 1
    files = account["files"][0] + (f" and {counted(others, 'more file')}" if others else "")
    parts = [", ".join(f"{role} from {label}" for role, label in account["columns"].items())]
    if account["tag_lists"]:
        parts.append(f"lists like {account['tag_lists']}")
    if account["manner"]:
        parts.append(account["manner"])
    if account["unused"]:
        parts.append(f"not used: {listing(account['unused'], 8)}")
    yield f"{files}: {'; '.join(parts)}."
    if post := account["post"]:
        values = [f"{axis} {post[axis][:80]!r}" for axis in ("user", "item") if axis in post]
        values.append(
            {"seen": "only seen", "remove": "removed"}.get(account["role"]) or tag_lists.described(post["tags"])
        )
        values += [f"{name} {post[name]}" for name in ("time", "rating", "weight") if name in post]
        yield f"{'A post' if 'user' in post else 'An item'} in {account['files'][0]}: {', '.join(values)}."
