"""Which column holds what."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from folkrec.core.errors import InputError

_KINDS = {
    "user": "user uid member account customer owner author profile",
    "item": "item iid resource movie artist bookmark url link uri document doc product book article "
    "paper track song album photo image video content object publication",
    "tag": "tag tid keyword label hashtag",
}


def _spellings(kind: str) -> list[set[str]]:
    """A column's usual names, in groups from the surest to the least sure."""
    first, *others = _KINDS[kind].split()
    endings = ["id", "", "s", "ids", "list"] if kind == "tag" else ["id", ""]
    loose = {word + ending for word in (first, *others) for ending in ("name", "names", "value", "text", "key")}
    by_first = [{first + ending} for ending in endings]
    return [*by_first, *({word + ending for word in others} for ending in endings), loose]


_NAMES = {kind: _spellings(kind) for kind in _KINDS}
_NAMES["id"] = [{"id"}, *_NAMES["item"], *_NAMES["tag"][:1]]
_NAMES["name"] = [{"name"}, {"title"}, {"value"}, _NAMES["item"][-1] | _NAMES["tag"][-1], {"tag", "label"}]
_NAMES["rank"] = [{"rank", "position"}]
_NAMES["score"] = [{"score", "prediction"}]
_KNOWN = {name for groups in _NAMES.values() for group in groups for name in group}


# The columns that a file may have beside the wanted ones. A weight is taken only when it is named.
_EXTRA_NAMES = {
    "time": [
        {"timestamp", "unixtimestamp", "unixtime", "timestampms", "epoch", "datetime", "ts"},
        {"createdat", "created", "taggedat", "postedat", "addedat", "ratedat", "eventtime", "createdutc", "adddate"},
        {"date", "createdon", "dateadded", "creationdate"},
        {"time"},
    ],
    "rating": [{"rating", "stars"}],
    "weight": [],
}
DATE_PARTS = ("day", "month", "year")
NO_COLUMN = "none"


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_usual_name(name: str) -> bool:
    return _plain(name) in _KNOWN


def is_plural(name: str) -> bool:
    return _plain(name).endswith(("s", "list"))


@dataclass(frozen=True)
class Wanted:
    """The columns to take from a file, what the user said about them, and the options to name in a message."""

    roles: tuple[str, ...]
    given: tuple[str, ...] | None = None
    option: str = "--columns"
    encoding: str = "utf-8"
    encoding_option: str = "--encoding"
    header: bool | None = None
    quotes: str | None = None
    extras: Mapping[str, str | None] = field(
        default_factory=dict
    )  # "time", "rating", "weight": a name, if one is given
    date_order: str | None = None
    only_seen: bool = False  # its pairs are no posts

    @property
    def positions(self) -> list[int] | None:
        """The columns, if all were given by position."""
        if self.given and all(name.isdecimal() and int(name) > 0 for name in self.given):
            return [int(name) - 1 for name in self.given]
        return None

    def candidates(self, header: Sequence[str]) -> list[list[int]]:
        """For each role, the columns that fit it best. A file that lacks the given names is read by the usual ones."""
        plain = [_plain(name) for name in header]
        if self.given:
            found = [_called(given, header) for given in self.given]
            if any(found):
                return found
        by_group = ([[k for k, name in enumerate(plain) if name in group] for group in _NAMES[r]] for r in self.roles)
        return [next(filter(None, groups), []) for groups in by_group]

    def find(self, header: Sequence[str], file: str) -> list[int]:
        """The column of each role."""
        found = self.candidates(header)
        usage = f"{self.option} {','.join(self.roles).upper()}"
        shown = ", ".join(repr(name.strip()[:40]) for name in header[:20])
        for number, (role, columns) in enumerate(zip(self.roles, found, strict=True)):
            if len(columns) > 1:
                rivals = " and ".join(repr(header[k]) for k in columns)
                raise InputError(f"{file}: {rivals} could each be the {role} column. Choose with {usage}.")
            if not columns:
                name = f" {self.given[number]!r}" if self.given else ""
                pairs = " If it lists posts without tags, give it with --posts." if role == "tag" else ""
                remedy = f"Name the columns with {usage}, or give their positions from 1." if self.option else ""
                raise InputError(f"{file} has no {role} column{name}. Its columns are {shown}.{pairs} {remedy}".strip())
        chosen = [columns[0] for columns in found]
        if len(set(chosen)) < len(chosen):
            raise InputError(f"{file}: one column cannot play two parts. Its columns are {shown}; see {usage}.")
        return chosen

    def find_extras(self, header: Sequence[str], taken: Collection[int], file: str) -> dict[str, int]:
        """The column of each extra that the file has. A time may come as three, the `DATE_PARTS`."""
        free = {k: _plain(name) for k, name in enumerate(header) if k not in taken}
        found = {}
        for role, given in self.extras.items():
            groups = ([k for k, name in free.items() if name in group] for group in _EXTRA_NAMES[role])
            columns = [k for k in _called(given, header) if k in free] if given else next(filter(None, groups), [])
            if len(columns) > 1:
                rivals = " and ".join(repr(header[k]) for k in columns)
                remedy = f"Choose with --{role}-column NAME, or {NO_COLUMN}."
                raise InputError(f"{file}: {rivals} could each be the {role} column. {remedy}")
            if columns:
                found[role] = columns[0]
        parts = {name.removeprefix("date"): k for k, name in free.items()}  # HetRec has day, or date_day
        if self.extras.get("time", "") is None and "time" not in found and parts.keys() >= set(DATE_PARTS):
            found |= {part: parts[part] for part in DATE_PARTS}
        return found


def _called(given: str, header: Sequence[str]) -> list[int]:
    """The columns with this name, or else with a name like it, or else at this position."""
    return (
        [k for k, name in enumerate(header) if name.strip() == given]
        or [k for k, name in enumerate(header) if _plain(name) and _plain(name) == _plain(given)]
        or ([int(given) - 1] if given.isdecimal() and 0 < int(given) <= len(header) else [])
    )
