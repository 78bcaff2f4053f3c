"""Checks that a list of pairs, such as what was seen or is to be tested on, speaks of the data's users and items."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.ids import loose, spelt_otherwise
from folkrec.store.chunked import Chunked
from folkrec.tensor.ids import Ids

# Some ids differ from another only in case or by a slash, and really are other ids. So it takes these shares, of a
# list's unknown ids and of all its ids, to show a fault.
_SHARE_OF_UNKNOWN, _SHARE_OF_ALL = 0.2, 0.01
_SAMPLE = 20_000  # of unknown ids


def check_listed(name: str, axis: str, listed: Sequence[str], data: Ids, *, must_match: bool) -> None:
    """`listed` has the list's distinct ids."""
    found, ids = data.locate(axis, listed), data.id_array(axis)
    unlisted = np.ones(len(ids), bool)
    unlisted[found[found >= 0]] = False
    unknown = np.flatnonzero(found < 0)
    sample = [listed[k] for k in _sampled(unknown)]
    _check(name, axis, len(listed), len(unknown), sample, _where(ids, unlisted), must_match=must_match)


def check_marked(
    name: str, axis: str, ids: Chunked, known: np.ndarray, listed: np.ndarray, *, must_match: bool
) -> None:
    """The same, where `ids` has both the data's and the list's, and two masks say which are whose."""
    unknown = np.flatnonzero(listed & ~known)
    sample, unlisted = _sample(ids, unknown), _where(ids, known & ~listed)
    _check(name, axis, int(listed.sum()), len(unknown), sample, unlisted, must_match=must_match)


def check_new(name: str, axis: str, ids: Chunked, known: np.ndarray, listed: np.ndarray) -> None:
    """For a list of which nothing need be in the data, and nothing is."""
    if listed.any():
        _refuse_twins(name, axis, 1, _sample(ids, np.flatnonzero(listed)), _where(ids, known), loose)


def _sample(ids: Chunked, places: np.ndarray) -> list[str]:
    sampled = np.zeros(len(ids), bool)
    sampled[_sampled(places)] = True
    return list(_where(ids, sampled))


def _sampled(places: np.ndarray) -> np.ndarray:
    return places[:: len(places) // _SAMPLE + 1]


def _where(ids: Chunked, mask: np.ndarray) -> Iterator[str]:
    for start, stop in ids.spans():
        if mask[start:stop].any():
            yield from ids.read(start, stop)[mask[start:stop]]


def _check(
    name: str, axis: str, total: int, unknown: int, sample: Sequence[str], unlisted: Iterator[str], *, must_match: bool
) -> None:
    if not unknown:
        return
    _refuse_twins(name, axis, unknown / total, sample, unlisted, _number_in if unknown == total else loose)
    if must_match and unknown == total:
        raise InputError(f"None of the {axis}s in {name}, such as {sample[0]!r}, is in the data.")


def _refuse_twins(
    name: str,
    axis: str,
    unknown_share: float,
    sample: Sequence[str],
    unlisted: Iterator[str],
    key: Callable[[str], str],
) -> None:
    by_key = {key(piece): text for text in sample for piece in (text, re.split("[|,;]", text)[0])}
    twins = {by_key[own]: text for text in unlisted if (own := key(text)) in by_key}
    share = len(twins) / len(sample)
    if share >= _SHARE_OF_UNKNOWN and share * unknown_share >= _SHARE_OF_ALL:
        raise spelt_otherwise(name, axis, *next(iter(twins.items())))
    for text, known in twins.items():  # no two ids differ in just these ways by chance
        if text.removesuffix(".0") == known or (known.isdecimal() and re.fullmatch(r"\d+([|,;] ?\d+)+", text)):
            raise spelt_otherwise(name, axis, text, known)


def _number_in(text: str) -> str:
    """Where no id at all matches, ``user_7`` may well be ``7``."""
    return loose(re.sub(r"^\D+(?=\d+$)", "", text))
