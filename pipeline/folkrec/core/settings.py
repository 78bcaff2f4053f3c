"""Settings: validated sections, filled from a TOML file and ``section.key`` overrides."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError


class Section(BaseModel):
    """The settings under one name. Each method declares its own."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    section: ClassVar[str] = ""

    def flat(self, *names: str) -> dict[str, Any]:
        """The named settings, or all of them, under their full keys."""
        values = self.model_dump(mode="json", include=set(names) or None)
        return {f"{self.section}.{name}": value for name, value in values.items()}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return cls().flat()


S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Settings:
    """What the user set, under keys such as ``tensor.rank``."""

    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        seed = str(self.values.get("seed", 0))
        if not (seed.isdecimal() and int(seed) < 2**32):
            raise InputError(f"seed={seed}: give a whole number from 0 to {2**32 - 1}.")
        return int(seed)

    def of(self, kind: type[S]) -> S:
        prefix = f"{kind.section}."
        given = {key.removeprefix(prefix): v for key, v in self.values.items() if key.startswith(prefix)}
        try:
            return kind(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            raise InputError(f"{prefix}{name}={given[name]}: {fault['msg'].lower()}.") from None

    def check(self, kinds: Iterable[type[Section]]) -> None:
        """Refuse a key that none of these sections has, or a value that its section rejects."""
        owners = {f"{kind.section}.{name}": kind for kind in kinds for name in kind.model_fields}
        for key in self.values.keys() - {"seed"}:
            if key not in owners:
                close = get_close_matches(key, owners, 1) or [k for k in owners if k.endswith(f".{key}")]
                hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(owners)}."
                raise InputError(f"There is no setting {key!r}. {hint}")
            self.of(owners[key])

    def updated(self, values: Mapping[str, Any]) -> "Settings":
        return Settings({**self.values, **flatten(values)})


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn ``{"tensor": {"rank": 8}}`` into ``{"tensor.rank": 8}``."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{name}": inner for name, inner in value.items()})
        else:
            flat[key] = value
    return flat


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a TOML file: {error}.") from None
