"""Which items an answer may hold."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any, TypedDict

import numpy as np

from folkrec.core.arguments import is_table, listed
from folkrec.core.errors import InputError
from folkrec.core.text import counted, listing
from folkrec.query import naming
from folkrec.query.item_lists import ItemList, Matcher
from folkrec.runtime.progress import Reporter
from folkrec.tensor.stored import Tensor

TAG_SHARE = 0.05  # below it, a tag is mostly one user's slip or whim


class Filters(TypedDict, total=False):
    """Items and tags are ids or names, one or several. So are files, in whose place a table will do."""

    allow: Any
    allow_file: Any
    deny: Any
    deny_file: Any
    item_column: str | int  # of those files
    with_tag: Any  # an item must carry every one
    tag_share: float  # of its taggers, who must have given it the tag


def allowed_items(tensor: Tensor, filters: Filters, reporter: Reporter) -> np.ndarray:
    """A mask of the items that pass, or an empty array if there is no filter."""
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"unexpected option {sorted(unknown)[0]!r}")
    given: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    column = str(given.pop("item_column", "")) or None
    if not isinstance(share := given.pop("tag_share", TAG_SHARE), Real) or not 0 <= float(share) <= 1:
        raise InputError(f"`--tag-share {share}`: give a share from 0 to 1.")
    if not given:
        return np.empty(0, bool)
    allowed = np.ones(tensor.sizes.items, bool)
    for kind in ("allow", "deny"):
        if kind in given or f"{kind}_file" in given:
            lists = _lists(Matcher(tensor, every_case=kind == "deny"), kind, given, column)
            for found in lists:
                _tell(found, reporter)
            items = np.concatenate([found.items for found in lists])
            if kind == "allow":
                allowed &= _marked(items, len(allowed))
            else:
                allowed[items] = False
    for tag in naming.require(tensor, "tag", listed(given.get("with_tag"))):
        allowed &= _marked(_carriers(tensor, tag, float(share)), len(allowed))
    return allowed


def _carriers(tensor: Tensor, tag: int, share: float) -> np.ndarray:
    """The items that have the tag from this share of their taggers, or from the catalogue."""
    items, givers = tensor.transposes.tag_items.select(np.array([tag])).row(0)
    items = items[givers / np.maximum(tensor.taggers[items], 1) >= share]
    if not tensor.sizes.catalogue:
        return items
    catalogue = {axis: tensor.snapshot.array(f"catalogue/{axis}").whole() for axis in ("item", "tag")}
    return np.r_[items, catalogue["item"][catalogue["tag"] == tag]]


def _lists(matcher: Matcher, kind: str, given: Mapping[str, Any], column: str | None) -> list[ItemList]:
    typed: list[Any] = []
    saved = listed(given.get(f"{kind}_file"))
    is_series = hasattr(given.get(kind), "to_frame")
    for value in [given[kind]] if is_series else listed(given.get(kind)):
        (saved if is_series or is_table(value) or isinstance(value, os.PathLike) else typed).append(value)
    in_files = (found for source in saved for found in matcher.saved(source, f"the {kind} table", column))
    return [matcher.typed(f"The {kind} list", typed), *in_files]


def _tell(found: ItemList, reporter: Reporter) -> None:
    if found.skipped:
        reporter.note(f"Skipped, as no list: {listing(found.skipped)}.")
    if found.column:
        reporter.note(f"{found.name}: {counted(len(found.items), 'item')} from {found.column}.")
    if found.unknown:
        reporter.note(f"{found.name} has {counted(len(found.unknown), 'unknown item')}, such as {found.unknown[0]!r}.")


def _marked(items: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    mask[items] = True
    return mask
