"""What the user says about the input."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, field_validator

from folkrec.core.ids import TAG_FORM, IdForm
from folkrec.core.settings import Section
from folkrec.core.sizes import AXES
from folkrec.files.wanted import ITEM_TAG, NO_COLUMN, PAIR, Wanted


class DataOptions(Section):
    """How rows are read and filtered. All of it shapes the tensor."""

    section = "data"

    min_posts: int = Field(default=1, ge=1)
    core: bool = False
    columns: tuple[str, str, str] | None = None
    post_columns: tuple[str, str] | None = None
    header: bool | None = None
    quotes: Literal["double", "backslash", "r", "none", "dump"] | None = None
    tag_separator: str | None = Field(default=None, min_length=1)
    keep_tag_case: bool = False
    encoding: str = "utf-8"
    null: str | None = Field(default=None, min_length=1)
    sheet: str | None = None
    private_bookmarks: Literal["skip", "read"] | None = None
    time_column: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    rating_column: str | None = None
    liked_from: float | None = None
    weight_column: str | None = None
    item_tag_columns: tuple[str, str] | None = None
    item_tag_separator: str | None = Field(default=None, min_length=1)

    @property
    def tag_form(self) -> IdForm:
        return TAG_FORM._replace(folds_case=not self.keep_tag_case)

    def wanted(self, kind: str, *, owns_options: bool) -> Wanted:
        """What to take from an input of "tags", "item tags", "posts", "seen" or "remove"."""
        shared = {"header", "encoding", "quotes", "date_order", "tag_separator", "null", "sheet", "private_bookmarks"}
        tags = Wanted(
            AXES, "columns", self.columns, self.extras(), owns_options=owns_options, **self.model_dump(include=shared)
        )
        if kind == "tags":
            return tags
        if kind == "item tags":
            columns: dict[str, Any] = {"roles": ITEM_TAG, "option": "item_tag_columns", "given": self.item_tag_columns}
            lists: dict[str, Any] = {"separator_option": "item_tag_separator", "tag_separator": self.item_tag_separator}
            return replace(tags, extras={}, **columns, **lists)
        inherited = self.columns[:2] if self.columns and not tags.positions else None
        pairs = replace(tags, roles=PAIR, option="post_columns", given=self.post_columns or inherited)
        if kind == "remove":
            return replace(pairs, extras={}, only_seen=True)
        only_time = {role: name for role, name in pairs.extras.items() if role == "time"}
        return pairs if kind == "posts" else replace(pairs, extras=only_time, only_seen=True)

    def extras(self) -> dict[str, str | None]:
        """The further columns to look for, each under its given name or else under the usual ones."""
        given = {"time": self.time_column, "rating": self.rating_column, "weight": self.weight_column or NO_COLUMN}
        return {role: name for role, name in given.items() if name != NO_COLUMN}

    @field_validator("time_column", "rating_column", "weight_column", "sheet", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int) else value

    @field_validator("columns", "post_columns", "item_tag_columns", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if isinstance(value, Sequence):
            return [str(name).strip() for name in (value.split(",") if isinstance(value, str) else value)]
        return value

    @field_validator("encoding")
    @classmethod
    def _known(cls, value: str) -> str:
        try:
            "".encode(value)
            return codecs.lookup(value).name.replace("utf-8-sig", "utf-8")
        except LookupError:
            raise ValueError("no such encoding") from None


class TagSettings(Section):
    section = "tags"

    clusters: int = Field(default=0, ge=0, le=2000)  # zero keeps every tag
