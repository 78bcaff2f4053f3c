"""The methods by name: folkrec's own, those that packages have installed, and classes that a caller has passed."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from secrets import token_hex
from typing import TYPE_CHECKING, Any

from folkrec.core.errors import InputError

if TYPE_CHECKING:
    from folkrec.core.settings import Section
    from folkrec.methods.base import Method
    from folkrec.methods.tagging.base import TagMethod

DEFAULT = "blend"
REGISTRY = {  # a new one is a module with a `base.Method`, and a line here
    "blend": "blend.method:Blend",
    "trpr": "lowrank.ranking:Trpr",
    "diffusion": "diffusion.method:Diffusion",
    "probs": "diffusion.method:Probs",
    "hybrid": "hybrid:Hybrid",
    "max": "lowrank.ranking:Max",
    "hooi": "lowrank.ranking:Hooi",
    "cp": "lowrank.ranking:Cp",
    "cts": "cts:Cts",
    "folkrank": "folkrank:FolkRank",
    "itemknn": "neighbours:ItemKnn",
    "rp3beta": "neighbours:Rp3Beta",
    "ease": "ease:Ease",
    "popular": "popular:Popular",
    "trending": "trending:Trending",
}
FROM_IMPLICIT = {"als": "factorisation:Als", "bpr": "factorisation:Bpr"}
TAG_METHODS = {  # that suggest tags; the first is the one that `suggest-tags` uses
    "suggester": "tagging.suggester:Suggester",
    "mix": "tagging.baselines:Mix",
    "bll": "tagging.baselines:Bll",
    "folkrank": "tagging.baselines:TagFolkRank",
}
ENTRY_POINTS = "folkrec.methods"
LISTS = "recommendations"  # the group of every method's lists
# A method's name is also that of its stage, of its group in a store, and of its settings.
_TAKEN = {
    *(LISTS, "tensor", "transposes", "ids", "names", "counts", "disliked", "log", "catalogue", "aliases", "clusters"),
    *("hosvd", "newcomers", "heldout", "results", "test", "validation", "data", "evaluate", "tags"),
}
_passed: "dict[str, type[Method]]" = {}  # so that a store's queries find them by name, for as long as the process lives


def load(name: str) -> "type[Method]":
    """A method's class. Its module, and with it the compiler, is imported only now."""
    if (found := find(name)) is None:
        from importlib.metadata import entry_points

        names = ", ".join([*REGISTRY, *FROM_IMPLICIT, *sorted(entry_points(group=ENTRY_POINTS).names)])
        raise InputError(f"There is no method {name!r}. The methods are: {names}. In Python, pass your own class.")
    return found


def find(name: str) -> "type[Method] | None":
    if name in REGISTRY:
        return imported(REGISTRY[name])
    if name in _passed:
        return _passed[name]
    from importlib.metadata import entry_points

    from folkrec.methods.own.adapter import adapted

    if name in FROM_IMPLICIT:
        return adapted(imported(FROM_IMPLICIT[name]), name)
    installed = entry_points(group=ENTRY_POINTS)
    return adapted(installed[name].load(), name) if name in installed.names - _TAKEN else None


def load_for_tags(name: str) -> "type[TagMethod]":
    if name not in TAG_METHODS:
        raise InputError(f"{name} does not suggest tags. These do: {', '.join(TAG_METHODS)}.")
    return imported(TAG_METHODS[name])


def sections(further: Iterable[str]) -> "list[type[Section]]":
    """The settings of folkrec's own methods, and of these."""
    kinds = filter(None, map(find, dict.fromkeys([*REGISTRY, *FROM_IMPLICIT, *further])))
    return [*(kind.section for kind in kinds), *(load_for_tags(name).section for name in TAG_METHODS)]


def check_installed(name: str) -> None:
    """Before a method is fitted. What is stored answers without."""
    if name in FROM_IMPLICIT and not find_spec("implicit"):
        raise InputError(f"{name} needs the implicit extra: install folkrec[implicit].")


def check_lasting(name: str) -> None:
    """For a site, which other processes serve and update."""
    if name not in _passed:
        return
    from importlib.metadata import entry_points

    if name not in entry_points(group=ENTRY_POINTS).names:
        raise InputError(
            f"A site's server and updates need {name} too. Install it, as an entry point of {ENTRY_POINTS}."
        )


def name_of(method: Any) -> str:
    """Of a name, or of a user's own class or an instance of it, which `load` knows from now on."""
    if isinstance(method, str):
        return method
    from folkrec.methods.own.adapter import adapted

    kind = method if isinstance(method, type) else type(method)
    name = getattr(kind, "name", kind.__name__.lower())
    if name in {*REGISTRY, *FROM_IMPLICIT, *TAG_METHODS, *_TAKEN}:
        raise InputError(f"folkrec has its own use for the name {name!r}. Give the class another: name = 'my-{name}'.")
    _passed[name] = adapted(kind, name, token_hex(8))
    return name


def imported(place: str) -> Any:
    module, kind = place.split(":")
    return getattr(import_module(f"{__package__}.{module}"), kind)
