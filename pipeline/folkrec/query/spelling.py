"""Which tags are spellings of one another."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from folkrec.query import likeness
from folkrec.query.vectors import Vector
from folkrec.tensor.stored import Tensor

# Between two digits, and at the start or the end, a mark may well mean something: 1.5, .net, a-.
_JOINERS = re.compile(r"(?<=\w)[-_ ./'’]+(?=[^\W\d])|(?<=[^\W\d])[-_ ./'’]+(?=\w)")
_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")  # in other scripts, such marks make other words
_SHORTEST_SINGULAR = 4
_LEAST_COMPANY = 0.6  # the cosine from which a word and its plural mean alike. Blues is not blue.
_SAMPLED_ITEMS = 200


def variants(tensor: Tensor, tag: int | None = None) -> np.ndarray:
    """Pairs of a spelling and the commonest spelling of the same tag, as (pairs, 2): all, or those of one tag."""
    groups = tensor.snapshot.held("tags by their letters", lambda: _by_stem(tensor))
    if tag is None:
        wanted = list(groups.values())
    else:
        wanted = [groups.get(_stem(_letters(_labels(tensor, np.array([tag]))[0])), {})]
    pairs = [
        pair
        for group in wanted
        for alike in _alike(tensor, group)
        if tag in (None, *alike)
        for pair in _paired(tensor, alike)
    ]
    return np.array(pairs, np.int32).reshape(-1, 2)


def _letters(label: str) -> str:
    return _JOINERS.sub("", _ACCENTS.sub("", unicodedata.normalize("NFD", label.casefold()))).replace("&", "and")


def _stem(letters: str) -> str:
    return letters[:-1] if re.search(r"[^s\d]s$", letters) and len(letters) > _SHORTEST_SINGULAR else letters


def _labels(tensor: Tensor, tags: np.ndarray) -> list[str]:
    ids, names = tensor.ids("tag", tags), tensor.names("tag", tags)
    return ids.tolist() if names is None else [name or own for name, own in zip(names, ids, strict=True)]


def _by_stem(tensor: Tensor) -> dict[str, dict[str, list[int]]]:
    """The tags that share theirs with another, by their stem and then by their letters."""
    spans = tensor.id_array("tag").spans()
    hashes = np.array([hash(_stem(_letters(own))) for span in spans for own in _labels(tensor, np.arange(*span))])
    _, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    tags = np.flatnonzero(counts[places] > 1)
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for tag, letters in zip(tags.tolist(), map(_letters, _labels(tensor, tags)), strict=True):
        groups[_stem(letters)][letters].append(tag)
    return groups


def _alike(tensor: Tensor, group: dict[str, list[int]]) -> list[list[int]]:
    """The same letters are the same tag. A plural joins its singular if they keep the same company."""
    forms = list(group.values())
    if len(forms) == 2:
        both = [tag for form in forms for tag in form]
        first, second = (_company(tensor, form, both) for form in forms)
        if first.values @ second.at(first.indices) >= _LEAST_COMPANY:
            return [both]
    return forms


def _company(tensor: Tensor, tags: list[int], apart: list[int]) -> Vector:
    """The other tags of some of their items, at length one."""
    items = tensor.transposes.tag_items.select(np.array(tags)).indices
    rows = likeness.weighted(tensor, tensor.transposes.item_tags.select(items[:: len(items) // _SAMPLED_ITEMS + 1]))
    rows = rows.where(~np.isin(rows.indices, apart)).unit()
    total = Vector.summed(rows.indices, rows.values)
    return Vector(total.indices, total.values / max(np.linalg.norm(total.values), 1e-30))


def _paired(tensor: Tensor, tags: list[int]) -> list[tuple[int, int]]:
    users, items = tensor.transposes.tag_users.lengths(), tensor.transposes.tag_items.lengths()
    commonest = max(tags, key=lambda tag: (users[tag], items[tag]))
    return [(tag, commonest) for tag in tags if tag != commonest]
