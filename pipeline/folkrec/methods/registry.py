"""The methods by name. A new one is a module with a `base.Method`, and a line here."""

from importlib import import_module
from typing import TYPE_CHECKING

from folkrec.core.errors import InputError

if TYPE_CHECKING:
    from folkrec.methods.base import Method

DEFAULT = "blend"
REGISTRY = {
    "blend": "blend.method:Blend",
    "trpr": "lowrank.ranking:Trpr",
    "diffusion": "diffusion.method:Diffusion",
    "probs": "diffusion.method:Probs",
    "max": "lowrank.ranking:Max",
    "hooi": "lowrank.ranking:Hooi",
    "cp": "lowrank.ranking:Cp",
    "cts": "cts:Cts",
    "popular": "popular:Popular",
    "trending": "trending:Trending",
}
LISTS = "recommendations"  # the group of every method's lists


def load(name: str) -> "type[Method]":
    """A method's class. Its module, and with it the compiler, is imported only now."""
    if name not in REGISTRY:
        raise InputError(f"There is no method {name!r}. The methods are: {', '.join(REGISTRY)}.")
    module, kind = REGISTRY[name].split(":")
    return getattr(import_module(f"{__package__}.{module}"), kind)
