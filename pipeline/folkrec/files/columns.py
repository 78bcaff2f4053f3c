"""Which column plays which role: the one plausible reading of a file's head, or else a question."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any

from folkrec.core.errors import InputError
from folkrec.core.text import listing
from folkrec.files import vocabulary
from folkrec.files.head import Head, Look
from folkrec.files.vocabulary import DATE_PARTS
from folkrec.files.wanted import NO_COLUMN, Wanted

Answer = dict[str, Any]  # options that settle a question
_MOST_ANSWERS = 6  # every order of three columns
_MOST_RIVALS = 12  # for one role, in the search for those
_ROWS_OF_A_COUNTER = 20  # fewer users than this may well have one row each, in order
_FEWEST_TAGS = 4  # a column with fewer values, each used several times, holds verdicts such as "clicked"
_MOST_GRADES = 11
_SILENT = (Look.BLANK, Look.TIMES)  # of columns that are no rivals for a role
_NO_IDS = (Look.RATINGS, Look.TRUTHS, Look.TIMES)


def columns_of(head: Head, wanted: Wanted) -> list[int]:
    """The column of each role."""
    found = wanted.candidates(head.names) if head.has_header or wanted.given else _in_order(head, wanted)
    doubt = _doubt_of_names(head, wanted, found)
    chosen = [columns[0] for columns in found if columns]
    if not doubt and not wanted.named_in(head.names):
        doubt = _doubt_of_values(head, wanted, chosen) if head.has_header else _doubt_of_order(head, wanted)
    if not doubt:
        return chosen
    if not wanted.option:
        raise InputError(f"{doubt} Give it a header that names the {' and the '.join(wanted.roles)} column.")
    raise head.question(doubt, answers(head, wanted))


def _in_order(head: Head, wanted: Wanted) -> list[list[int]]:
    return [[k] if k < head.width else [] for k in range(len(wanted.roles))]


def _doubt_of_names(head: Head, wanted: Wanted, found: Sequence[Sequence[int]]) -> str | None:
    names = listing([repr(name.strip()[:40]) for name in head.names])
    has = f"Its columns are {names}." if head.has_header else f"It has {head.width} columns and no header."
    for number, (role, columns) in enumerate(zip(wanted.roles, found, strict=True)):
        if len(columns) > 1:
            return f"{head.file}: {_both(head, columns)} could each be the {role} column."
        if not columns:
            name = f" {wanted.given[number]!r}" if wanted.given else ""
            pairs = " If it lists posts without tags, it belongs in `--posts`." if role == "tag" else ""
            return f"{head.file} has no {role} column{name}. {has}{pairs}"
    if len({columns[0] for columns in found}) < len(found):
        return f"{head.file}: one column cannot play two parts. {has}"
    return None


def _both(head: Head, columns: Sequence[int]) -> str:
    return " and ".join(repr(head.label(k)) for k in columns)


def _doubt_of_values(head: Head, wanted: Wanted, chosen: Sequence[int]) -> str | None:
    """Why columns that have usual names may still be the wrong ones."""
    by_role = dict(zip(wanted.roles, chosen, strict=True))
    for role, k in by_role.items():
        if role == "tag" and (key := _text_beside_key(head, k)) is not None:
            return f"{head.file}: {_both(head, [k, key])} could each be the tag column."
        if (
            wanted.option
            and len(by_role) > 1
            and _misbehaves(head, by_role, role)
            and (rivals := _rivals(head, wanted, chosen))
        ):
            return f"{head.file}: {_both(head, [k, rivals[0]])} could each be the {role} column."
        if not wanted.option or not vocabulary.is_weak(head.names[k], role):
            continue
        if role == "tag" and _are_verdicts(head, k):
            return f"{head.file}: {head.label(k)!r} seems to hold verdicts, and not tags."
        if role == "user" and head.repeats(by_role["item"]) and head.determines(by_role["item"], k):
            return f"{head.file}: each item has a single {head.label(k)!r}, who may be its maker and not its user."
        has_id = vocabulary.plain(head.names[k]).endswith("id")
        if not (has_id and role == "item") and (rivals := _unexplained(head, wanted)):
            return f"{head.file}: {_both(head, [k, rivals[0]])} could each be the {role} column."
    return None


def _misbehaves(head: Head, by_role: Mapping[str, int], role: str) -> bool:
    """Whether the role's column numbers the rows, or is an item that each user has but one of."""
    k, user = by_role[role], by_role["user"]
    if len(head.column(k)) < _ROWS_OF_A_COUNTER:
        return False
    if role == "item" and head.repeats(user) and len(set(head.column(user))) > 1 and head.determines(user, k):
        return True
    return head.numbers_rows(k)


def _rivals(head: Head, wanted: Wanted, chosen: Sequence[int]) -> list[int]:
    return [k for k in _unexplained(head, wanted) if k not in chosen and head.look(k) not in _NO_IDS]


def _text_beside_key(head: Head, k: int) -> int | None:
    """The column of tags as text, if column `k` numbers the assignments and not the tags."""
    names = vocabulary.named_for("tag", head.names)
    siblings = (other for other, name in names.items() if other != k and name.word == names[k].word)
    return next((other for other in siblings if not head.determines(other, k) and not head.repeats(k)), None)


def _are_verdicts(head: Head, k: int) -> bool:
    values = head.column(k)
    few = len(set(values)) < _FEWEST_TAGS <= len(values)
    return few or head.look(k) in (Look.RATINGS, Look.TRUTHS)


def _doubt_of_order(head: Head, wanted: Wanted) -> str | None:
    """Why a file without a header may not have its roles first, and in their usual order."""
    count, start = len(wanted.roles), f"{head.file} has no header, and"
    if wanted.roles[0] == "id":
        return None
    for k, role in enumerate(wanted.roles):
        if head.look(k) is Look.TIMES or (role == "tag" and head.look(k) in (Look.RATINGS, Look.TRUTHS)):
            return f"{start} its column {k + 1} looks like {head.look(k).name.lower()}."
    further = [k for k in range(count, head.width) if head.look(k) not in _SILENT and not head.names[k]]
    if (
        count == 3
        and head.look(2) is Look.NUMBERS
        and len(head.column(2)) >= _ROWS_OF_A_COUNTER
        and not head.repeats(0, 1)
    ):
        return f"{start} its column 3 has one number for each post, which may be a count."
    if count == 2 and any(
        head.look(k) is not Look.RATINGS and set(head.column(k)) & set(head.column(1)) for k in further
    ):
        return f"{start} a further column seems to hold items too. Each pair needs a row of its own."
    if head.numbers_rows(0) and (further or (count == 3 and len(head.column(0)) >= _ROWS_OF_A_COUNTER)):
        return f"{start} its first column seems to number the rows."
    if further and (count != 2 or head.look(1) is Look.RATINGS):
        return f"{start} more columns than are needed."
    if _takes_ratings(wanted) and (rated := [k for k in further if head.look(k) is Look.RATINGS]):
        return f"{start} its column {rated[0] + 1} may hold ratings."
    return None


def _takes_ratings(wanted: Wanted) -> bool:
    """Whether it is a file of posts, of whose ratings and weights the user has said nothing."""
    is_open = wanted.extras.get("rating", "") is None and "weight" not in wanted.extras
    return is_open and wanted.owns_options and "tag" not in wanted.roles


def _unexplained(head: Head, wanted: Wanted) -> list[int]:
    """The columns that could hold ids, and whose names claim no role."""
    claimed = {k for role in wanted.roles for k in vocabulary.named_for(role, head.names)}
    claimed |= {k for role in ("time", "rating") for k in vocabulary.fitting(role, head.names)}
    claimed |= {k for name in wanted.extras.values() if name for k in vocabulary.called(name, head.names)}
    claimed |= {k for k, name in enumerate(head.names) if vocabulary.plain(name).startswith(("date", *DATE_PARTS))}
    return [k for k in range(head.width) if k not in claimed and head.look(k) not in _SILENT]


def answers(head: Head, wanted: Wanted) -> list[Answer]:
    """The options for each plausible choice of columns, the likeliest first."""
    if len(wanted.roles) == 1:
        return [{str(wanted.option): _addressed(head, [k])} for k in range(head.width)]
    spare = _unexplained(head, wanted)
    if not head.has_header and len(spare) < len(wanted.roles):
        spare = list(range(head.width))
    named = [_named_pool(head, wanted, role) for role in wanted.roles]
    is_open = [
        all(vocabulary.is_weak(head.names[k], role) for k in own) for role, own in zip(wanted.roles, named, strict=True)
    ]
    if head.has_header and all(len(own) >= 1 for own in named) and len(wanted.roles) > 1:
        by_role = {role: own[0] for role, own in zip(wanted.roles, named, strict=True)}
        is_open = [
            opened or _misbehaves(head, by_role, role) for role, opened in zip(wanted.roles, is_open, strict=True)
        ]
    pools = [(own + spare * opened)[:_MOST_RIVALS] for own, opened in zip(named, is_open, strict=True)]
    choices = [columns for columns in product(*pools) if len(set(columns)) == len(columns)]
    choices = [columns for columns in choices if not any(map(head.has_gaps, columns[:2]))] or choices
    choices.sort(key=lambda columns: _oddness(head, wanted, columns))
    found = [answer for columns in choices[:_MOST_ANSWERS] for answer in _choosing(head, wanted, columns)]
    if "tag" not in wanted.roles or not is_open[-1] or head.from_table:
        return found
    as_posts = {"posts": head.file}
    if not choices or head.look(choices[0][-1]) in _NO_IDS:
        return [as_posts, *found]
    is_named = all(len(own) == 1 for own in named[:2])
    return [*found, as_posts if is_named else as_posts | {"post_columns": _addressed(head, choices[0][:2])}]


def _named_pool(head: Head, wanted: Wanted, role: str) -> list[int]:
    given = (wanted.named_in(head.names) or [[]] * len(wanted.roles))[wanted.roles.index(role)]
    usual = list(vocabulary.named_for(role, head.names)) if role == "tag" else vocabulary.fitting(role, head.names)
    return given or usual


def _oddness(head: Head, wanted: Wanted, columns: Sequence[int]) -> tuple[int, int]:
    """How many columns do not look their part, and how far they are from the usual order."""
    misfits = sum(head.look(k) in _NO_IDS or _is_key(head, k) for k in columns)
    if "tag" in wanted.roles:
        misfits += head.look(columns[-1]) is not Look.TEXT and any(head.look(k) is Look.TEXT for k in columns)
    return misfits, sum(earlier > later for earlier, later in combinations(columns, 2))


def _is_key(head: Head, k: int) -> bool:
    is_likely = k == 0 or vocabulary.plain(head.names[k]) == "id" or len(head.column(k)) >= _ROWS_OF_A_COUNTER
    return is_likely and head.numbers_rows(k)


def _choosing(head: Head, wanted: Wanted, columns: Sequence[int]) -> Iterator[Answer]:
    answer = {str(wanted.option): _addressed(head, columns)}
    if not head.has_header and _takes_ratings(wanted):
        for k in range(head.width):
            if k not in columns and not head.names[k] and head.look(k) is Look.RATINGS:
                yield answer | {"rating_column": str(k + 1)}
    yield answer


def _addressed(head: Head, columns: Sequence[int]) -> str:
    """As an option's value: by name, unless one would not find its column."""
    names = [head.names[k].strip() for k in columns]
    by_name = head.has_header and all(
        name and name.isprintable() and "," not in name and vocabulary.called(name, head.names) == [k]
        for name, k in zip(names, columns, strict=True)
    )
    return ",".join(names if by_name else (str(k + 1) for k in columns))


def extras_in(head: Head, wanted: Wanted, taken: Sequence[int]) -> dict[str, int]:
    """The column of each extra that the file has. A time may come as three, the `DATE_PARTS`."""
    found: dict[str, int] = {}
    for role, given in wanted.extras.items():
        used = {*taken, *found.values()}
        free = ["" if k in used else name for k, name in enumerate(head.names)]
        columns = vocabulary.called(given, head.names) if given else vocabulary.fitting(role, free)
        if role == "time" and not given and not columns and not head.has_header:
            columns = [k for k in range(head.width) if k not in used and head.look(k) is Look.TIMES]
        columns = [k for k in columns if k not in used]
        if len(columns) > 1:
            doubt = f"{head.file}: {_both(head, columns)} could each be the {role} column."
            raise head.question(doubt, _extra_answers(head, wanted, role, columns))
        if columns:
            found[role] = columns[0]
    free_names = {vocabulary.plain(name): k for k, name in enumerate(head.names) if k not in taken}
    parts = {name.removeprefix("date"): k for name, k in free_names.items()}  # HetRec has day, or date_day
    if wanted.extras.get("time", "") is None and "time" not in found and parts.keys() >= set(DATE_PARTS):
        found |= {part: parts[part] for part in DATE_PARTS}
    if wanted.extras.get("rating", "") is None and "rating" not in found and "tag" not in wanted.roles:
        verdicts = [k for k in vocabulary.fitting("verdict", head.names) if k not in taken and _may_be_rating(head, k)]
        if verdicts and not wanted.owns_options:  # a test pair that is marked with a zero is no target
            found["rating"] = verdicts[0]
        elif verdicts and _takes_ratings(wanted):
            doubt = f"{head.file}: {head.label(verdicts[0])!r} may say that some of these posts were not liked."
            raise head.question(doubt, _extra_answers(head, wanted, "rating", verdicts))
    return found


def _may_be_rating(head: Head, k: int) -> bool:
    return head.look(k) is Look.RATINGS and 1 < len(set(head.column(k))) <= _MOST_GRADES


def _extra_answers(head: Head, wanted: Wanted, role: str, columns: Sequence[int]) -> list[Answer]:
    names = [*(_addressed(head, [k]) for k in columns), NO_COLUMN]
    return [{f"{role}_column": name} for name in names] if wanted.takes_data_options else []
