"""Random draws that belong to ids and not to positions, so that a small change in the data changes few of them."""

from collections.abc import Collection, Sequence

import numpy as np
import xxhash

_GOLDEN, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def keys_of(ids: Collection[str]) -> np.ndarray:
    """A uint64 for each, from its text alone."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids))


def mixed(*keys: np.ndarray | int) -> np.ndarray:
    """One uint64 key from several, which broadcast. Each goes through SplitMix64's finaliser in turn."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = (state ^ np.asarray(key).astype(np.uint64)) + _GOLDEN
        state = (state ^ (state >> np.uint64(30))) * _FIRST
        state = (state ^ (state >> np.uint64(27))) * _SECOND
        state ^= state >> np.uint64(31)
    return state


def lots(*keys: np.ndarray | int) -> np.ndarray:
    """A uniform number from 0 to 1 for each combination of keys."""
    return (mixed(*keys) >> np.uint64(11)) / 2.0**53


def random_rows(seed: Sequence[int], keys: np.ndarray, width: int) -> np.ndarray:
    """A float32 row for each key, uniform around zero."""
    bits = mixed(mixed(*seed, keys)[:, None], np.arange(-(-width // 4)))
    return bits.view(np.int16)[:, :width] / np.float32(2**14)
