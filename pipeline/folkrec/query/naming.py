"""Finds the users, items and tags that a caller means, by id or by name."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from folkrec.core.arguments import choice
from folkrec.core.errors import InputError
from folkrec.core.ids import ID_FORM, TAG_FORM, as_text, loose
from folkrec.core.indexing import minor_of, pair_keys
from folkrec.store.arrays import Array
from folkrec.tensor.ids import Ids, id_form
from folkrec.tensor.stored import Tensor

_SHOWN = 8
Lookup = Callable[[Tensor, str, Sequence[Any]], np.ndarray]


class UnknownId(InputError):
    """The rest of its message passes over all names, so it is made only if it is read."""

    def __init__(self, start: str, rest: Callable[[], str] = str) -> None:
        super().__init__(start)
        self.start, self._rest = start, rest

    @property
    def message(self) -> str:
        return self.start + self._rest()

    def __reduce__(self) -> tuple[Any, ...]:
        return UnknownId, (self.message,)


def as_id(tensor: Tensor, axis: str, value: Any) -> str:
    return id_form(axis, tensor.record.settings).of(as_text(value))


def finder(unknown: str) -> Lookup:
    """What ``--unknown`` asks for."""
    return require if is_strict(unknown) else find


def is_strict(unknown: str) -> bool:
    return choice("--unknown", unknown, "error", "fallback") == "error"


def describe(tensor: Tensor, axis: str, indices: np.ndarray) -> list[dict[str, Any]]:
    """Each one's id, and its name if the store has names."""
    ids, names = tensor.ids(axis, indices), tensor.names(axis, indices)
    if names is None:
        return [{axis: found} for found in ids]
    return [{axis: found, f"{axis}_name": name or None} for found, name in zip(ids, names, strict=True)]


def find(tensor: Tensor, axis: str, values: Sequence[Any]) -> np.ndarray:
    """The index of each id or name, or -1. Text that fits several raises `InputError`."""
    texts = [ID_FORM.of(as_text(value)) for value in values]
    found = by_id(tensor, axis, texts)
    if axis == "user" or not texts or (tensor.name_array(axis) is None and found.min() >= 0):
        return found
    named = by_name(tensor, axis, texts)
    unknown = [k for k in np.flatnonzero(found < 0).tolist() if not named[k]]
    recased = dict(zip(unknown, by_id_in_any_case(tensor, axis, [texts[k] for k in unknown]), strict=True))
    for k, text in enumerate(texts):
        found[k] = only_one(tensor, axis, text, {int(found[k]), *named[k], *recased.get(k, ())} - {-1})
    return found


def only_one(tensor: Tensor, axis: str, text: str, matches: Collection[int]) -> int:
    if len(matches) > 1:
        raise InputError(
            f"{text!r} fits several {axis}s: {_listing(tensor, axis, sorted(matches))}. Give one by its id:."
        )
    return next(iter(matches), -1)


def by_id(tensor: Tensor, axis: str, texts: Sequence[str]) -> np.ndarray:
    """The index of each id, or -1. ``id:`` in front says that no name is meant."""
    form = id_form(axis, tensor.record.settings)
    found = tensor.locate(axis, map(form.of, texts))
    if marked := [k for k, text in enumerate(texts) if text.startswith("id:") and found[k] < 0]:
        found[marked] = tensor.locate(axis, (form.of(texts[k].removeprefix("id:")) for k in marked))
    return found


def by_id_in_any_case(tensor: Tensor, axis: str, texts: Sequence[str]) -> list[list[int]]:
    if id_form(axis, tensor.record.settings).folds_case:
        return [[] for _ in texts]
    return [
        _in_any_case(text.removeprefix("id:"), own)
        for text, own in zip(texts, ids_like(tensor, axis, texts), strict=True)
    ]


def ids_like(tensor: Tensor, axis: str, texts: Sequence[str]) -> list[dict[int, str]]:
    """For each text, the ids that are `loose`ly the same, by their indices."""
    return _alike(tensor.id_array(axis), [text.removeprefix("id:") for text in texts])


def by_name(tensor: Tensor, axis: str, texts: Sequence[str]) -> list[list[int]]:
    """Those with each name, or else with that name in another case. ``name:`` in front says that no id is meant."""
    found = _named(tensor, axis, texts)
    for merged in tensor.merged_tags if axis == "tag" else ():
        for place, own in enumerate(_named(merged, axis, texts)):
            if own and not found[place]:
                found[place] = sorted({*tensor.locate(axis, merged.ids(axis, np.array(own))).tolist()} - {-1})
    return found


def _named(ids: Ids, axis: str, texts: Sequence[str]) -> list[list[int]]:
    if (array := ids.name_array(axis)) is None:
        return [[] for _ in texts]
    names = ["" if text.startswith("id:") else text.removeprefix("name:") for text in texts]
    return [
        [index for index, spelt in alike.items() if spelt == name] or _in_any_case(name, alike)
        for name, alike in zip(names, _alike(array, names), strict=True)
    ]


def _in_any_case(text: str, spellings: Mapping[int, str]) -> list[int]:
    return [index for index, spelt in spellings.items() if spelt.casefold() == text.casefold()]


def require(tensor: Tensor, axis: str, values: Sequence[Any]) -> np.ndarray:
    """`find`, where an unknown one is an error that shows what comes close."""
    found = find(tensor, axis, values)
    for value in (value for value, index in zip(values, found, strict=True) if index < 0):
        raise unknown(tensor, axis, value)
    return found


def unknown(tensor: Tensor, axis: str, value: Any) -> UnknownId:
    def hint() -> str:
        found = ""
        if axis != "user":
            part = TAG_FORM.of(as_text(value))
            close = [index for index, name in _all_names(tensor, axis) if part in name.casefold()]
            if axis == "item":
                close.sort(key=tensor.precedence.__getitem__)
            found = f" These come close: {_listing(tensor, axis, close)}." if close else ""
        if (least := tensor.record.settings.get("data.min_posts", 1)) > 1:
            found += f" The store was made with `--min-posts {least}`, which may have removed it."
        return f" in {tensor.snapshot.location}.{found}"

    return UnknownId(f"There is no {axis} {str(value)!r}", hint)


def _alike(array: Array, texts: Sequence[str]) -> list[dict[int, str]]:
    def index() -> np.ndarray:
        hashes = np.concatenate([_loose_hashes(chunk) for _, chunk in array.by_chunk()])
        return np.sort(pair_keys(hashes, np.arange(len(hashes))))

    found: list[dict[int, str]] = [{} for _ in texts]
    if not any(texts):
        return found
    keys, hashes = array.derived("by loose hash", index), _loose_hashes(texts)
    starts, stops = (np.searchsorted(keys, pair_keys(own, np.zeros_like(own))) for own in (hashes, hashes + 1))
    for k in (k for k in np.flatnonzero(stops > starts).tolist() if texts[k]):
        indices = minor_of(keys[starts[k] : stops[k]])
        pairs = zip(indices.tolist(), array.gather(indices), strict=True)
        found[k] = {index: spelt for index, spelt in pairs if loose(spelt) == loose(texts[k])}
    return found


def _loose_hashes(texts: Iterable[str]) -> np.ndarray:
    """They differ between processes, and so never leave one."""
    return (np.fromiter(map(hash, map(loose, texts)), np.int64) % 2**30).astype(np.int32)


def _all_names(tensor: Tensor, axis: str) -> Any:
    """(index, name) for each in turn, with the ids standing in if the store has no names."""
    array = tensor.snapshot.array(f"{'names' if tensor.snapshot.holds(f'names/{axis}') else 'ids'}/{axis}")
    return enumerate(name for number in range(len(array.borders) - 1) for name in array.chunk(number))


def _listing(tensor: Tensor, axis: str, indices: Sequence[int]) -> str:
    shown = describe(tensor, axis, np.array(indices[:_SHOWN]))
    parts = [
        f"{row[f'{axis}_name']} (id:{row[axis]})" if row.get(f"{axis}_name") else f"id:{row[axis]}" for row in shown
    ]
    return ", ".join(parts) + (f" and {len(indices) - _SHOWN:,} more" if len(indices) > _SHOWN else "")
