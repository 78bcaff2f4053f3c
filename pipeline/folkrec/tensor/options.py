"""What the user says about the input."""

import codecs
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, field_validator

from folkrec.core.settings import Section


class DataOptions(Section):
    """How rows are read and filtered. All of it shapes the tensor."""

    section = "data"

    min_posts: int = Field(1, ge=1)
    core: bool = False
    columns: tuple[str, str, str] | None = None
    post_columns: tuple[str, str] | None = None
    header: bool | None = None
    quotes: Literal["double", "backslash", "none"] | None = None
    tag_separator: str | None = Field(None, min_length=1)
    keep_tag_case: bool = False
    encoding: str = "utf-8"

    @field_validator("columns", "post_columns", mode="before")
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
