"""Which items an answer may hold."""

from typing import Any, TypedDict

import numpy as np

from folkrec.core.arguments import PathLike, listed
from folkrec.core.text import counted
from folkrec.query import naming
from folkrec.runtime.progress import Reporter
from folkrec.tensor.stored import Tensor


class Filters(TypedDict, total=False):
    """Items and tags are ids or names, one or several. A file holds one item a line."""

    allow: Any
    allow_file: PathLike
    deny: Any
    deny_file: PathLike
    with_tag: Any  # an item must carry every one


def allowed_items(tensor: Tensor, filters: Filters, reporter: Reporter) -> np.ndarray:
    """A mask of the items that pass, or an empty array if there is no filter."""
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"unexpected option {sorted(unknown)[0]!r}")
    given: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    if not given:
        return np.empty(0, bool)
    allowed = np.ones(tensor.sizes.items, bool)
    for kind in ("allow", "deny"):
        if kind in given or f"{kind}_file" in given:
            wanted = listed(given.get(kind)) + (
                naming.read_items(given[f"{kind}_file"]) if f"{kind}_file" in given else []
            )
            found = naming.find(tensor, "item", wanted, ids_win=True)
            if len(missing := np.flatnonzero(found < 0)):
                reporter.note(
                    f"The {kind} list has {counted(len(missing), 'unknown item')}, such as {wanted[missing[0]]!r}."
                )
            allowed &= _marked(found[found >= 0], len(allowed)) == (kind == "allow")
    for tag in naming.require(tensor, "tag", listed(given.get("with_tag"))):
        allowed &= _marked(tensor.transposes.tag_items.select(np.array([tag])).indices, len(allowed))
    return allowed


def _marked(items: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    mask[items] = True
    return mask
