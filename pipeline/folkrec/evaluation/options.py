"""What the user says about an evaluation."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from folkrec.core.settings import Section, flatten

_DEFAULTS = {"posts": (2, 0.2), "untagged": (4, 0.77)}  # each paper's repeats and held-out share


class EvaluateOptions(Section):
    section = "evaluate"

    split: Literal["posts", "untagged"] = "posts"
    repeats: int | None = Field(None, ge=1, le=1000)
    test_share: float | None = Field(None, gt=0, lt=1)
    at: tuple[Annotated[int, Field(ge=1, le=10_000)], ...] | None = None
    ranking_score: bool | None = None  # by default only while it is cheap
    sweep: dict[str, list[Any]] = Field(default_factory=dict)
    choose: str | None = None

    @field_validator("at", mode="before")
    @classmethod
    def _lengths(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else [value] if isinstance(value, int) else value

    @field_validator("sweep", mode="before")
    @classmethod
    def _full_keys(cls, value: Any) -> Any:
        return flatten(value) if isinstance(value, dict) else value

    @property
    def default_repeats(self) -> int:
        return _DEFAULTS[self.split][0]

    @property
    def share(self) -> float:
        return self.test_share or _DEFAULTS[self.split][1]
