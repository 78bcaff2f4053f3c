"""What an evaluation says of itself: the command, and the names of what its examples show."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from folkrec.core.arguments import listed
from folkrec.core.settings import flatten
from folkrec.core.wording import as_flags
from folkrec.files.frames import is_path
from folkrec.methods import registry
from folkrec.tensor.stored import Tensor

_UNSAID = ("quiet", "force", "workers", "memory", "cluster")  # they change no result
_JOINED = ("at", "columns", "post_columns", "item_tag_columns")  # by commas, and not repeated
_SWITCHED_OFF = ("header", "ranking_score")  # the options that have a --no- form


def command_of(verb: str, inputs: Any, options: Mapping[str, Any]) -> str:
    """As it would be typed, also when it was called from Python. A table has no such form, and appears as TABLE."""
    flags = (flag for name, value in options.items() if name not in _UNSAID for flag in _flags(name, value))
    return " ".join(["folkrec", verb, *(shlex.quote(_word(own)) for own in listed(inputs)), *flags])


def _flags(name: str, value: Any) -> Iterator[str]:
    if value is None or (value is False and name not in _SWITCHED_OFF):
        return
    words: Sequence[str | bool]
    if isinstance(value, bool):
        words = [value]
    elif name == "n":
        yield f"-n {value}"
        return
    elif name == "method":
        words = [",".join(map(registry.name_of, listed(value)))]
    elif name in _JOINED:
        words = [",".join(map(str, listed(value)))]
    elif name in ("set", "sweep"):
        words = [f"{key}={','.join(map(str, listed(own)))}" for key, own in flatten(value).items() if own is not None]
    elif name == "lists":
        words = [f"{key}={_word(file)}" for key, files in value.items() for file in listed(files)]
    else:
        words = list(map(_word, listed(value)))
    yield from (as_flags({name: word}) for word in words)


def _word(value: Any) -> str:
    return os.fspath(value) if is_path(value) else str(value) if isinstance(value, int | float) else "TABLE"


def names_in(examples: Sequence[Mapping[str, Any]], listed_axis: str, data: Tensor) -> dict[str, dict[str, str]]:
    """By axis and id, for those that have one."""
    ids: dict[str, set[str]] = {"item": set(), "tag": set()}
    for example in examples:
        ids["item"].update(example["about"])
        ids[listed_axis].update(example["wanted"], *example["lists"].values())
    return {axis: _names(data, axis, sorted(own)) for axis, own in ids.items()}


def _names(data: Tensor, axis: str, ids: Sequence[str]) -> dict[str, str]:
    indices = data.locate(axis, ids)
    names = data.names(axis, indices[indices >= 0])
    known = (own for own, index in zip(ids, indices, strict=True) if index >= 0)
    return {} if names is None else {own: name for own, name in zip(known, names, strict=True) if name}
