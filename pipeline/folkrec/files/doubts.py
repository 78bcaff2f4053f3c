"""Why the columns that a file's names or order suggest may be the wrong ones."""

from collections.abc import Iterator, Mapping, Sequence

from folkrec.core.sizes import AXES
from folkrec.core.text import listing
from folkrec.files import vocabulary
from folkrec.files.head import Head, Look
from folkrec.files.vocabulary import DATE_PARTS
from folkrec.files.wanted import PAIR, Wanted

ROWS_OF_A_COUNTER = 20  # fewer users than this may well have one row each, in order
_FEWEST_TAGS = 4  # a column with fewer values, each used several times, holds verdicts such as "clicked"
_SILENT = (Look.BLANK, Look.TIMES)  # of columns that are no rivals for a role
NO_IDS = (Look.RATINGS, Look.TRUTHS, Look.TIMES)


def doubt_of_names(head: Head, wanted: Wanted, found: Sequence[Sequence[int]]) -> str | None:
    names = listing([repr(name.strip()[:40]) for name in head.names])
    has = f"Its columns are {names}." if head.has_header else f"It has {head.width} columns and no header."
    for number, (role, columns) in enumerate(zip(wanted.roles, found, strict=True)):
        if len(columns) > 1:
            return either(head, role, columns)
        if not columns:
            name = f" {wanted.given[number]!r}" if wanted.given else ""
            pairs = " If it lists posts without tags, it belongs in `--posts`." * (role == "tag" and wanted.has_posts)
            return f"{head.file} has no {role} column{name}. {has}{pairs}"
    if len({columns[0] for columns in found}) < len(found):
        return f"{head.file}: one column cannot play two parts. {has}"
    return None


def either(head: Head, role: str, columns: Sequence[int]) -> str:
    return f"{head.file}: {' and '.join(repr(head.label(k)) for k in columns)} could each be the {role} column."


def doubt_of_values(head: Head, wanted: Wanted, chosen: Sequence[int]) -> str | None:
    """Why columns that have usual names may still be the wrong ones."""
    by_role = dict(zip(wanted.roles, chosen, strict=True))
    if "tag" in by_role and (text := _text_beside_key(head, by_role["tag"])) is not None:
        return either(head, "tag", [by_role["tag"], text])
    if not wanted.option:  # no answer could be given
        return None
    for role, k in by_role.items():
        if misbehaves(head, by_role, role):
            rivals = [other for other in unexplained(head, wanted) if head.look(other) not in NO_IDS]
            if rivals:
                return either(head, role, [k, rivals[0]])
        if vocabulary.is_weak(head.names[k], role) and (doubt := _doubt_of_weak_name(head, wanted, by_role, role)):
            return doubt
    return None


def _doubt_of_weak_name(head: Head, wanted: Wanted, by_role: Mapping[str, int], role: str) -> str | None:
    k = by_role[role]
    if role == "tag" and _are_verdicts(head, k):
        return f"{head.file}: {head.label(k)!r} seems to hold verdicts, and not tags."
    if role == "user" and head.repeats(by_role["item"]) and head.determines(by_role["item"], k):
        return f"{head.file}: each item has a single {head.label(k)!r}, who may be its maker and not its user."
    if role == "item" and vocabulary.plain(head.names[k]).endswith("id"):
        return None
    rivals = unexplained(head, wanted)
    return either(head, role, [k, rivals[0]]) if rivals else None


def misbehaves(head: Head, by_role: Mapping[str, int], role: str) -> bool:
    """Whether the role's column numbers the rows, or is an item that each user has but one of."""
    k, user = by_role[role], by_role.get("user")
    if user is None or len(head.column(k)) < ROWS_OF_A_COUNTER:
        return False
    if role == "item" and head.repeats(user) and len(set(head.column(user))) > 1 and head.determines(user, k):
        return True
    return head.numbers_rows(k)


def _text_beside_key(head: Head, k: int) -> int | None:
    """The column of tags as text, if column `k` numbers the assignments and not the tags."""
    names = vocabulary.named_for("tag", head.names)
    siblings = (other for other, name in names.items() if other != k and k in names and name.word == names[k].word)
    return next((other for other in siblings if not head.determines(other, k) and not head.repeats(k)), None)


def _are_verdicts(head: Head, k: int) -> bool:
    values = head.column(k)
    few = len(set(values)) < _FEWEST_TAGS <= len(values)
    return few or head.look(k) in (Look.RATINGS, Look.TRUTHS)


def doubt_of_order(head: Head, wanted: Wanted) -> str | None:
    """Why a file without a header may not have its roles first, and in their usual order."""
    if wanted.roles[0] == "id":
        return None
    sign = next(_signs_of_another_order(head, wanted), None)
    return sign and f"{head.file} has no header, and {sign}."


def _signs_of_another_order(head: Head, wanted: Wanted) -> Iterator[str]:
    roles = wanted.roles
    further = [k for k in range(len(roles), head.width) if head.look(k) not in _SILENT and not head.names[k]]
    rated = [k for k in further if head.look(k) is Look.RATINGS]
    has_many_rows = len(head.column(0)) >= ROWS_OF_A_COUNTER
    for k, role in enumerate(roles):
        if head.look(k) in (NO_IDS if role == "tag" else (Look.TIMES,)):
            yield f"its column {k + 1} looks like {head.look(k).name.lower()}"
    if roles == AXES and has_many_rows and head.look(2) is Look.NUMBERS and not head.repeats(0, 1):
        yield "its column 3 has one number for each post, which may be a count"
    if roles == PAIR and any(set(head.column(k)) & set(head.column(1)) for k in further if k not in rated):
        yield "a further column seems to hold items too. Each pair needs a row of its own"
    if head.numbers_rows(0) and (further or (roles == AXES and has_many_rows)):
        yield "its first column seems to number the rows"
    if further and (roles != PAIR or head.look(1) is Look.RATINGS):
        yield "more columns than are needed"
    if rated and takes_ratings(wanted):
        yield f"its column {rated[0] + 1} may hold ratings"


def takes_ratings(wanted: Wanted) -> bool:
    """Whether it is a file of posts, of whose ratings and weights the user has said nothing."""
    is_open = wanted.extras.get("rating", "") is None and "weight" not in wanted.extras
    return is_open and wanted.owns_options and "tag" not in wanted.roles


def unexplained(head: Head, wanted: Wanted) -> list[int]:
    """The columns that could hold ids, and whose names claim no role."""
    claimed = {k for role in wanted.roles for k in vocabulary.named_for(role, head.names)}
    claimed |= {k for role in ("time", "rating") for k in vocabulary.fitting(role, head.names)}
    claimed |= {k for name in wanted.extras.values() if name for k in vocabulary.called(name, head.names)}
    claimed |= {k for k, name in enumerate(head.names) if vocabulary.plain(name).startswith(("date", *DATE_PARTS))}
    return [k for k in range(head.width) if k not in claimed and head.look(k) not in _SILENT]
