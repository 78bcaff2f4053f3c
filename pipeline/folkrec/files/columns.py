"""Which column plays which role: the one plausible reading of a file's head, or else a question."""

from collections.abc import Sequence

from folkrec.core.errors import InputError
from folkrec.files import vocabulary
from folkrec.files.answers import column_answers, extra_answers
from folkrec.files.doubts import doubt_of_names, doubt_of_order, doubt_of_values, either, takes_ratings
from folkrec.files.head import Head, Look
from folkrec.files.vocabulary import DATE_PARTS
from folkrec.files.wanted import Wanted

_MOST_GRADES = 11


def columns_of(head: Head, wanted: Wanted) -> list[int]:
    """The column of each role."""
    found = wanted.candidates(head.names) if head.has_header or wanted.given else _in_order(head, wanted)
    doubt = doubt_of_names(head, wanted, found)
    chosen = [columns[0] for columns in found if columns]
    if not doubt and not wanted.named_in(head.names):
        doubt = doubt_of_values(head, wanted, chosen) if head.has_header else doubt_of_order(head, wanted)
    if not doubt:
        return chosen
    if not wanted.option:
        raise InputError(f"{doubt} Give it a header that names the {' and the '.join(wanted.roles)} column.")
    raise head.question(doubt, column_answers(head, wanted))


def _in_order(head: Head, wanted: Wanted) -> list[list[int]]:
    return [[k] if k < head.width else [] for k in range(len(wanted.roles))]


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
            raise head.question(either(head, role, columns), extra_answers(head, wanted, role, columns))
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
        elif verdicts and takes_ratings(wanted):
            doubt = f"{head.file}: {head.label(verdicts[0])!r} may say that some of these posts were not liked."
            raise head.question(doubt, extra_answers(head, wanted, "rating", verdicts))
    return found


def _may_be_rating(head: Head, k: int) -> bool:
    return head.look(k) is Look.RATINGS and 1 < len(set(head.column(k))) <= _MOST_GRADES
