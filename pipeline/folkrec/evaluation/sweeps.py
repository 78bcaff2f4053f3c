"""The variants of each method that a sweep asks for, and the config file for the one that is chosen."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from folkrec.core.errors import InputError
from folkrec.core.settings import Settings
from folkrec.files.outputs import Output
from folkrec.methods.base import Method
from folkrec.methods.tagging.base import TagMethod
from folkrec.tensor.options import DataOptions, TagSettings

MAX_VARIANTS = 2000


@dataclass(frozen=True, eq=False)
class Variant:
    method: Method | TagMethod
    settings: Settings
    swept: Mapping[str, Any]

    @property
    def clusters(self) -> int:
        return self.settings.of(TagSettings).clusters

    @property
    def label(self) -> str:
        values = ", ".join(f"{key}={value}" for key, value in self.swept.items())
        return f"{self.method.name}[{values}]" if values else self.method.name


def variants(
    methods: Sequence[type[Method | TagMethod]], settings: Settings, sweep: Mapping[str, Sequence[Any]]
) -> list[Variant]:
    """For each method, every combination of the swept settings that concern it."""
    found, unused = [], set(sweep)
    for method in methods:
        known = method(settings).settings()
        own = {key: values for key, values in sweep.items() if key in known or key.startswith(("data.", "tags."))}
        unused -= own.keys()
        for values in product(*own.values()):
            swept = dict(zip(own, values, strict=True))
            found.append(Variant(method(settings.updated(swept)), settings.updated(swept), swept))
            if len(found) > MAX_VARIANTS:
                raise InputError(f"The sweep has more than {MAX_VARIANTS:,} variants, which is the limit.")
    if unused:
        raise InputError(
            f"`--sweep {min(unused)}` concerns none of the methods. Add the one that it does with `--method`."
        )
    return list({variant.label: variant for variant in found}.values())


def save_config(output: Output, variant: Variant, reason: str) -> None:
    """A TOML file for ``run --config``. JSON's scalars and lists are valid TOML."""
    data = variant.settings.of(DataOptions).model_dump(mode="json", exclude_defaults=True)
    values = {"method": variant.method.name, **variant.method.settings(), **{f"data.{k}": v for k, v in data.items()}}
    values |= variant.settings.of(TagSettings).flat() if variant.clusters else {}
    lines = [
        f"# Chosen by folkrec evaluate: {reason}",
        *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items() if value is not None),
    ]
    output.write("".join(f"{line}\n" for line in lines).encode())
