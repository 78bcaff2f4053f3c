"""The options that a question about columns offers."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

from folkrec.core.sizes import AXES
from folkrec.files import vocabulary
from folkrec.files.doubts import NO_IDS, ROWS_OF_A_COUNTER, misbehaves, takes_ratings, unexplained
from folkrec.files.head import Head, Look
from folkrec.files.wanted import NO_COLUMN, Wanted

Answer = dict[str, Any]  # options that settle a question
_MOST_ANSWERS = 6  # every order of three columns
_MOST_RIVALS = 12  # for one role, in the search for those


def column_answers(head: Head, wanted: Wanted) -> list[Answer]:
    """The options for each plausible choice of columns, the likeliest first."""
    if len(wanted.roles) == 1:
        return [{str(wanted.option): _addressed(head, [k])} for k in range(head.width)]
    spare = unexplained(head, wanted)
    if not head.has_header and len(spare) < len(wanted.roles):
        spare = list(range(head.width))
    named = [_named_pool(head, wanted, role) for role in wanted.roles]
    is_open = _are_open(head, wanted, named)
    pools = [(own + spare * opened)[:_MOST_RIVALS] for own, opened in zip(named, is_open, strict=True)]
    choices = [columns for columns in product(*pools) if len(set(columns)) == len(columns)]
    choices = [columns for columns in choices if not any(map(head.has_gaps, columns[:2]))] or choices
    choices.sort(key=lambda columns: _oddness(head, wanted, columns))
    found = [answer for columns in choices[:_MOST_ANSWERS] for answer in _choosing(head, wanted, columns)]
    if wanted.roles != AXES or not is_open[-1] or head.from_table:
        return found
    as_posts = {"posts": head.file}
    if not choices or head.look(choices[0][-1]) in NO_IDS:
        return [as_posts, *found]
    is_named = all(len(own) == 1 for own in named[:2])
    return [*found, as_posts if is_named else as_posts | {"post_columns": _addressed(head, choices[0][:2])}]


def _are_open(head: Head, wanted: Wanted, named: Sequence[Sequence[int]]) -> list[bool]:
    """For each role, whether a column that is not named for it may be meant."""
    pools = dict(zip(wanted.roles, named, strict=True))
    by_role = {role: own[0] for role, own in pools.items() if own}
    return [
        all(vocabulary.is_weak(head.names[k], role) for k in own) or misbehaves(head, by_role, role)
        for role, own in pools.items()
    ]


def _named_pool(head: Head, wanted: Wanted, role: str) -> list[int]:
    given = (wanted.named_in(head.names) or [[]] * len(wanted.roles))[wanted.roles.index(role)]
    usual = list(vocabulary.named_for(role, head.names)) if role == "tag" else vocabulary.fitting(role, head.names)
    return given or usual


def _oddness(head: Head, wanted: Wanted, columns: Sequence[int]) -> tuple[int, int]:
    """How many columns do not look their part, and how far they are from the usual order."""
    misfits = sum(head.look(k) in NO_IDS or _is_key(head, k) for k in columns)
    if "tag" in wanted.roles:
        misfits += head.look(columns[-1]) is not Look.TEXT and any(head.look(k) is Look.TEXT for k in columns)
    return misfits, sum(earlier > later for earlier, later in combinations(columns, 2))


def _is_key(head: Head, k: int) -> bool:
    is_likely = k == 0 or vocabulary.plain(head.names[k]) == "id" or len(head.column(k)) >= ROWS_OF_A_COUNTER
    return is_likely and head.numbers_rows(k)


def _choosing(head: Head, wanted: Wanted, columns: Sequence[int]) -> Iterator[Answer]:
    answer = {str(wanted.option): _addressed(head, columns)}
    if not head.has_header and takes_ratings(wanted):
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


def extra_answers(head: Head, wanted: Wanted, role: str, columns: Sequence[int]) -> list[Answer]:
    names = [*(_addressed(head, [k]) for k in columns), NO_COLUMN]
    return [{f"{role}_column": name} for name in names] if wanted.takes_data_options else []
