"""The settings that all tensor methods share."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from folkrec.core.settings import Section

Rank = Annotated[int, Field(ge=1, le=128)]


class TensorSettings(Section):
    section = "tensor"

    rank: tuple[Rank, Rank, Rank] = (32, 32, 32)
    tolerance: float = Field(1e-3, ge=0)
    sweeps: int = Field(50, ge=1, le=10_000)
    reconstruct: Literal["auto", "always", "never"] = "auto"
    stripe: int = Field(32, ge=1, le=1 << 20)
    candidates: int = Field(50, ge=1, le=100_000)
    preferences: int = Field(20, ge=1, le=1_000)
    search_limit: float = Field(1e13, gt=0, exclude=True)  # cells; it changes no result

    @field_validator("rank", mode="before")
    @classmethod
    def _per_mode(cls, value: Any) -> Any:
        """One rank for all modes, or three as ``64x32x16``, ``64,32,16`` or a list."""
        if isinstance(value, str):
            value = value.strip("[]() ").replace("x", ",").split(",")
        value = list(value) if isinstance(value, list | tuple) else [value]
        return value * 3 if len(value) == 1 else value
