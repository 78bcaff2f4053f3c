"""What each route takes. These models check a request, and describe it in OpenAPI."""

from functools import cache
from typing import Annotated, Any, Literal, Self, TypeVar, get_origin
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, StrictStr, ValidationError, model_validator
from starlette.requests import Request

from folkrec.query.filters import TAG_SHARE
from folkrec.server.guard import Refusal
from folkrec.server.settings import MAX_EXPLAINED, MAX_RANK, MAX_VALUES

Values = Annotated[list[str], Field(default_factory=list, max_length=MAX_VALUES)]
Length = Annotated[int, Field(ge=1, le=MAX_RANK)]
Unknown = Literal["error", "fallback"]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Filtered(Parameters):
    allow: Values
    deny: Values
    with_tag: Values
    tag_share: float = Field(TAG_SHARE, ge=0, le=1)

    def filters(self) -> dict[str, Any]:
        lists = {name: values for name in ("allow", "deny", "with_tag") if (values := getattr(self, name))}
        return lists | {"tag_share": self.tag_share} if self.with_tag else lists


class Recommend(Filtered):
    user: str | None = None
    item: Values
    tag: Values
    method: str | None = None
    n: Length | None = None
    offset: int = Field(0, ge=0, lt=MAX_RANK)
    why: bool = False
    unknown: Unknown = "error"

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.user is None and not self.item and not self.tag:
            raise ValueError("give a user, or the items or tags of a new one")
        most, last = MAX_EXPLAINED if self.why else MAX_RANK, self.offset + (self.n or 1)
        if last > most:
            raise ValueError(f"offset + n may be {most:,} at most{' with why' * self.why}")
        return self


class Similar(Filtered):
    item: str
    n: Length = 10


class SuggestTags(Parameters):
    user: str | None = None
    item: str | None = None
    n: Length = 5
    unknown: Unknown = "error"


class RelatedTags(Parameters):
    tag: str
    n: Length = 10


class SimilarUsers(Parameters):
    user: str
    n: Length = 10


class OneUser(Parameters):
    user: str = Field(min_length=1)


class OneItem(Parameters):
    item: str = Field(min_length=1)


class OnePost(OneUser, OneItem):
    pass


class Post(Parameters):
    user: StrictStr | StrictInt
    item: StrictStr | StrictInt
    tags: list[StrictStr | StrictInt] = Field(default_factory=list, max_length=MAX_VALUES)
    time: StrictStr | StrictInt | StrictFloat | None = Field(None, description="Unix time or ISO 8601; by default now")


P = TypeVar("P", bound=Parameters)


def parsed(kind: type[P], request: Request) -> P:
    given: dict[str, Any] = {}
    try:
        pairs = parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise Refusal(400, "The query is not UTF-8.") from None
    for name, value in pairs:
        if name in _repeatable(kind):
            given.setdefault(name, []).append(value)
        elif given.setdefault(name, value) != value:
            raise Refusal(422, f"{name}: give it once.")
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise refusal_of(error) from None


@cache
def _repeatable(kind: type[Parameters]) -> set[str]:
    return {name for name, own in kind.model_fields.items() if get_origin(own.annotation) is list}


def refusal_of(error: ValidationError) -> Refusal:
    fault = error.errors(include_input=False)[0]
    place = ", ".join(f"entry {part + 1}" if isinstance(part, int) else part for part in fault["loc"][:2])
    cause = fault["msg"].removeprefix("Value error, ")
    return Refusal(422, f"{place}: {cause}." if place else f"{cause[0].upper()}{cause[1:]}.")


def in_openapi(kind: type[Parameters]) -> dict[str, Any]:
    schema = kind.model_json_schema()
    described = [
        {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": own}
        for name, own in schema["properties"].items()
    ]
    return {"parameters": described}
