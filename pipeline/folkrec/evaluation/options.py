"""What the user says about an evaluation."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from folkrec.core.settings import Section, flatten

# How many splits there are, and the share that each holds out: each paper's own, and six windows.
_DEFAULTS = {"posts": (2, 0.2), "untagged": (4, 0.77), "time": (6, 0.05), "user": (2, 0.2), "last": (1, 0)}


class EvaluateOptions(Section):
    section = "evaluate"

    task: Literal["items", "tags"] = "items"
    # By time where there are times, and else by posts.
    split: Literal["time", "posts", "untagged", "user", "last"] | None = None
    repeats: int | None = Field(None, ge=1, le=1000)
    windows: int | None = Field(None, ge=1, le=1000)
    until: float = Field(1, gt=0, le=1)  # the share of all posts at which the last window ends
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

    def count(self, split: str, implied: int | None) -> int:
        """Of repeats or windows. Other options may have `implied` one, as the files of another tool's lists do."""
        given = (self.windows if split == "time" else self.repeats) or implied
        return given or _DEFAULTS[split][0]

    def share(self, split: str) -> float:
        return self.test_share or _DEFAULTS[split][1]
