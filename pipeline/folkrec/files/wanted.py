"""What is to be taken from a file, and what the user has said about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from folkrec.files import vocabulary
from folkrec.files.vocabulary import is_position

NO_COLUMN = "none"
PAIR = ("user", "item")
ITEM_TAG = ("item", "tag")


@dataclass(frozen=True)
class Wanted:
    """From `header` on, a field is the option of the same name."""

    roles: tuple[str, ...]
    option: str | None = None  # the one that names the roles' columns, if there is one
    given: tuple[str, ...] | None = None  # and its value
    extras: Mapping[str, str | None] = field(default_factory=dict)  # further roles, each with any name that is given
    only_seen: bool = False  # its pairs are no posts
    owns_options: bool = True  # false for test pairs: an option that named their ratings would name the input's too
    encoding_option: str | None = "--encoding"
    separator_option: str = "tag_separator"  # the one that gives `tag_separator`
    header: bool | None = None
    encoding: str = "utf-8"
    quotes: str | None = None
    date_order: str | None = None
    tag_separator: str | None = None
    null: str | None = None
    sheet: str | None = None
    private_bookmarks: str | None = None

    @property
    def takes_data_options(self) -> bool:
        return self.option in ("columns", "post_columns", "item_tag_columns")

    @property
    def has_posts(self) -> bool:
        return "user" in self.roles and not self.only_seen

    @property
    def positions(self) -> list[int] | None:
        """The columns, if all were given by position."""
        if self.given and all(map(is_position, self.given)):
            return [int(name) - 1 for name in self.given]
        return None

    def without_positions(self) -> Self:
        extras = {role: name for role, name in self.extras.items() if not is_position(name) or role != "weight"}
        extras = {role: None if is_position(name) else name for role, name in extras.items()}
        return replace(self, given=None if self.positions else self.given, extras=extras)

    def named_in(self, header: Sequence[str]) -> list[list[int]] | None:
        """For each role, the columns with the given name. A file that has none of them is read by the usual ones."""
        found = [vocabulary.called(given, header) for given in self.given or ()]
        return found if any(found) else None

    def candidates(self, header: Sequence[str]) -> list[list[int]]:
        if named := self.named_in(header):
            return named
        found = [vocabulary.fitting(role, header) for role in self.roles]
        if self.roles != ITEM_TAG:
            return found
        items, tags = found  # in a table of items, more names will do
        return [items or vocabulary.called("id", header), tags + vocabulary.fitting("subject", header)]

    def answered(self, options: Mapping[str, Any]) -> Self:
        """What is wanted once the user has added these options."""
        wanted = self
        for name, value in options.items():
            if name == "posts":
                wanted = replace(wanted, roles=PAIR, option="post_columns", given=None)
            elif name == wanted.option:
                wanted = replace(wanted, given=tuple(value.split(",")))
            elif name == self.separator_option:
                wanted = replace(wanted, tag_separator=value)
            elif name.endswith("_column"):
                extras = {**wanted.extras, name.removesuffix("_column"): value}
                wanted = replace(wanted, extras={role: own for role, own in extras.items() if own != NO_COLUMN})
            else:
                wanted = replace(wanted, **{name: value})
        return wanted
