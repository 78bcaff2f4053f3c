"""Finds the users, items and tags that a caller means, by id or by name."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from folkrec.core.arguments import PathLike, choice
from folkrec.core.errors import InputError
from folkrec.core.indexing import first_key, minor_of, pair_keys
from folkrec.core.text import normal
from folkrec.store.arrays import Array
from folkrec.tensor.stored import Tensor

_SHOWN = 8
Finder = Callable[[Tensor, str, Sequence[Any]], np.ndarray]


def as_id(tensor: Tensor, axis: str, value: Any) -> str:
    return normal(str(value), fold=axis == "tag" and not tensor.record.settings.get("data.keep_tag_case"))


def finder(unknown: str) -> Finder:
    """What ``--unknown`` asks for."""
    return require if choice("--unknown", unknown, "error", "fallback") == "error" else find


def describe(tensor: Tensor, axis: str, indices: np.ndarray) -> list[dict[str, Any]]:
    """Each one's id, and its name if the store has names."""
    ids, names = tensor.ids(axis, indices), tensor.names(axis, indices)
    if names is None:
        return [{axis: found} for found in ids]
    return [{axis: found, f"{axis}_name": name or None} for found, name in zip(ids, names, strict=True)]


def find(tensor: Tensor, axis: str, values: Sequence[Any], *, ids_win: bool = False) -> np.ndarray:
    """The index of each id or name, or -1. ``id:`` or ``name:`` in front says which of the two is meant.

    Text that fits several raises `InputError`, unless `ids_win` and it is an id.
    """
    texts = [normal(str(value)) for value in values]
    found = tensor.locate(axis, (as_id(tensor, axis, text) for text in texts))
    marked = [k for k, text in enumerate(texts) if found[k] < 0 and text.startswith("id:")]
    found[marked] = tensor.locate(axis, (as_id(tensor, axis, texts[k][3:]) for k in marked))
    open_ = [k for k in set(range(len(texts))) - set(marked) if found[k] < 0 or not ids_win]
    if not open_ or not tensor.snapshot.holds(f"names/{axis}"):
        return found
    for k in open_:
        name = texts[k].removeprefix("name:")
        alike = _bearers(tensor.snapshot.array(f"names/{axis}"), name)
        matches = {index for index, spelt in alike if spelt == name} or {index for index, _ in alike}
        matches |= {int(found[k])} - {-1}
        if len(matches) > 1:
            raise InputError(
                f"{texts[k]!r} fits several {axis}s: {_listing(tensor, axis, sorted(matches))}. Give one by its id:."
            )
        found[k] = matches.pop() if matches else -1
    return found


def require(tensor: Tensor, axis: str, values: Sequence[Any]) -> np.ndarray:
    """`find`, where an unknown one is an error that shows what comes close."""
    found = find(tensor, axis, values)
    for value in (value for value, index in zip(values, found, strict=True) if index < 0):
        hint = ""
        if axis != "user":
            part = normal(str(value), fold=True)
            close = [index for index, name in _all_names(tensor, axis) if part in name.casefold()]
            if axis == "item":
                close.sort(key=tensor.precedence.__getitem__)
            hint = f" These come close: {_listing(tensor, axis, close)}." if close else ""
        if (least := tensor.record.settings.get("data.min_posts", 1)) > 1:
            hint += f" The store was made with --min-posts {least}, which may have removed it."
        raise InputError(f"There is no {axis} {str(value)!r} in {tensor.snapshot.location}.{hint}")
    return found


def read_items(file: PathLike) -> list[str]:
    """One item a line, or the item column of a delimited file with a header."""
    from folkrec.files.columns import Wanted
    from folkrec.files.dialect import SEPARATORS, cells

    try:
        lines = [line for line in Path(file).read_text("utf-8-sig").split("\n") if line.strip()]
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    for separator in SEPARATORS if lines else ():
        header = cells(lines[0], separator)
        columns = Wanted(("item",)).candidates(header)[0] or Wanted(("id",)).candidates(header)[0]
        if columns and len(header) > 1:
            return [value for line in lines[1:] for value in cells(line, separator)[columns[0] : columns[0] + 1]]
    return [cells(line, "\t")[0] if line.startswith('"') and line.rstrip().endswith('"') else line for line in lines]


def _bearers(names: Array, name: str) -> list[tuple[int, str]]:
    """The index and spelling of each name that is this one in some case."""

    def index() -> np.ndarray:
        hashes = np.array([_name_hash(own) for _, chunk in names.by_chunk() for own in chunk], np.int32)
        return np.sort(pair_keys(hashes, np.arange(len(hashes))))

    keys, own = names.derived("by folded hash", index), _name_hash(name)
    indices = minor_of(keys[slice(*np.searchsorted(keys, [first_key(own), first_key(own + 1)]))]) if name else keys[:0]
    spellings = zip(indices.tolist(), names.gather(indices), strict=True)
    return [(index, spelt) for index, spelt in spellings if spelt.casefold() == name.casefold()]


def _name_hash(name: str) -> int:
    """It differs between processes, and so never leaves one."""
    return hash(name.casefold()) % 2**30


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
