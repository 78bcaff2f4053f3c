"""All that a file's head settles, whatever its format."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from folkrec.core.errors import InputError
from folkrec.files import tag_lists, vocabulary
from folkrec.files.columns import columns_of, extras_in
from folkrec.files.head import SHOWN_ROWS, Head, Look
from folkrec.files.tag_lists import WHOLE, ListForm
from folkrec.files.vocabulary import is_plural
from folkrec.files.wanted import Wanted

_ENOUGH_TAGS = 100  # without a sign of lists, to settle that a column has none


class Layout(NamedTuple):
    labels: Sequence[str]  # of all the file's columns
    has_header: bool
    columns: Mapping[str, int]  # by role
    extras: Mapping[str, int]
    tag_lists: ListForm | None = None  # None while there has been no sign of any
    counts_days: bool = False  # whether its times are a spreadsheet's numbers
    unused_numbers: Sequence[int] = ()  # columns; looked for only where rows are ranked

    @property
    def taken(self) -> list[int]:
        """In the order of a batch's columns."""
        return [*self.columns.values(), *self.extras.values()]

    def name_of(self, role: str) -> str:
        return self.labels[self.columns[role]] if self.has_header else ""

    def sources(self) -> dict[str, str]:
        return {role: self.labels[k] for role, k in {**self.columns, **self.extras}.items()}

    def unused(self) -> list[str]:
        return [label for k, label in enumerate(self.labels) if k not in self.taken]


def layout_of(head: Head, wanted: Wanted) -> Layout:
    numbered = list(filter(vocabulary.is_numbered_tag, head.names))
    if numbered and "tag" in wanted.roles and not wanted.given:
        raise InputError(
            f"{head.file} spreads its tags over several columns, such as {numbered[-1]!r}. Give each tag a row of its "
            "own or join them in one column, or take a single column with `--columns`."
        )
    chosen = columns_of(head, wanted)
    layout = Layout(
        labels=[head.label(k) for k in range(head.width)],
        has_header=head.has_header,
        columns=dict(zip(wanted.roles, chosen, strict=True)),
        extras=extras_in(head, wanted, chosen),
    )
    if "time" in layout.extras:
        layout = layout._replace(counts_days=head.counts_days(layout.extras["time"]))
    if "rank" in wanted.extras:
        unused = (k for k in range(head.width) if k not in layout.taken)
        layout = layout._replace(unused_numbers=[k for k in unused if head.look(k) in (Look.NUMBERS, Look.RATINGS)])
    if "tag" not in wanted.roles:
        return layout
    *post, tag = chosen
    if tag in head.lists:
        return layout._replace(tag_lists=WHOLE)
    name = layout.name_of("tag")
    values = [value for value in head.column(tag) if value]
    if (
        len(values) >= SHOWN_ROWS
        and all(re.fullmatch("b?'.*'", value) for value in values)
        and not wanted.tag_separator
    ):
        raise InputError(f"{head.file} has single quotes around its tags, as in {values[0]}. Save it with double ones.")
    form = tag_lists.form_of(head.column(tag), head.file, name, wanted, lambda: head.repeats(*post))
    is_plainly_single = not is_plural(name) and len(values) >= _ENOUGH_TAGS
    return layout._replace(tag_lists=form or (WHOLE if is_plainly_single else None))
