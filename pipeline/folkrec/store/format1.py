"""Reads the manifest of a format 1 store as today's.

Its arrays are those of format 2. Its manifest has no digests, and leaves types and names to the reader, so
they stand here as that format fixed them.
"""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from folkrec.core.digests import digest
from folkrec.core.sizes import AXES, Sizes
from folkrec.store.manifest import Layout, Manifest, Record

_MATRIX_ROWS = {
    "user": "tensor/posts tensor/removed cts/user_tags */shares blend/user_items",
    "item": "*/item_users */item_tags",
    "tag": "*/tag_items */tag_users",
    "position": "*/inflows",
    "test_user": "heldout/posts",
}
_TYPES = {  # the first pattern that fits a path gives its type and dimensions
    **{
        f"{matrix}/indptr": f"int64 {row}_border"
        for row, matrices in _MATRIX_ROWS.items()
        for matrix in matrices.split()
    },
    "*/indices": "int32 entry",
    "*/values": "float32 entry",
    "tensor/indptr": "int64 user_border",
    "tensor/*": "int32 assignment",
    **{f"{group}/{axis}": f"string {axis}" for group in ("ids", "names") for axis in AXES},
    "counts/*": "int32 item",
    "*/core": "float32 user_rank item_rank tag_rank",
    **{f"*/{axis}_factor": f"float32 {axis} {axis}_rank" for axis in AXES},
    "*/reconstruction": "float32 user item tag",
    "*/candidates": "int32 user candidate",
    "*/candidate_scores": "float32 user candidate",
    "*/tag_preferences": "int32 user preference",
    "*/tag_preference_scores": "float32 user preference",
    "cts/user_norm": "float32 user",
    "*/inflow_item": "int32 position",
    "*/inflow_total": "float32 position",
    "*/inflow_reach": "float32 item",
    "blend/item_traits": "float32 item item_trait",
    "blend/tag_traits": "float32 tag tag_trait",
    "blend/head": "int32 head_item",
    "blend/basis": "float32 head_item component",
    "heldout/*": "int32 test_user",
    "results/*": "float64 test_user measure",
    "recommendations/*/item": "int32 user rank",
    "recommendations/*/score": "float64 user rank",
}
_COLUMNS = {
    "blend/item_traits": ("posts", "user activity", "tags", "assignments", "tag popularity", "tag scale"),
    "blend/tag_traits": ("assignments", "items", "idf", "log users"),
}
_SIGNAL_WEIGHTS = ("share", "strength", "strength_if_rare", "share_by_experience")
_TRAIT_WEIGHTS = {
    "popularity": ("log posts", "rarity", "log posts by experience", "distance from habit"),
    "item traits": ("user activity", "log tags", "log assignments", "tag popularity"),
}
_SIGNALS = (
    *("spectral", "spectral likeness", "neighbours", "closest neighbours"),
    *("own tags", "share of own tags", "share of rare own tags", "tag likeness", "tag coverage"),
)


def converted(attribute: Mapping[str, Any]) -> Manifest:
    """Raises `ValueError`, `KeyError` or `TypeError` for a manifest that contradicts itself."""
    stages = {name: _record(name, **record) for name, record in attribute["stages"].items()}
    if "tensor" in stages and stages["tensor"].complete:
        _check_sizes(stages)
    return Manifest(stages, attribute["request"], format=1, checksum=digest(json.dumps(attribute).encode()))


def _record(name: str, *, arrays: dict[str, Any], facts: dict[str, Any], complete: bool, **rest: Any) -> Record:
    if not complete:
        return Record(version=1, claims=list(arrays), **rest)
    layouts = {path: _layout(path, **own) for path, own in arrays.items()}
    facts = _named_weights(**facts) if name == "blend/ranker" else facts
    return Record(version=1, complete=True, facts=facts, arrays=layouts, **rest)


def _layout(path: str, shape: list[int], chunks: list[int]) -> Layout:
    (found, *_) = (entry for pattern, entry in _TYPES.items() if fnmatchcase(path, pattern))
    dtype, *dimensions = found.split()
    return Layout(shape, chunks, dtype, dimensions, _COLUMNS.get(path, ()))


def _named_weights(weights: dict[str, list[float]], scales: list[float], users: int) -> dict[str, Any]:
    names = dict.fromkeys(_SIGNALS, _SIGNAL_WEIGHTS) | _TRAIT_WEIGHTS
    return {
        "weights": {group: dict(zip(own, weights[group], strict=True)) for group, own in names.items()},
        "scales": dict(zip(_SIGNALS, scales, strict=True)),
        "users": users,
    }


def _check_sizes(stages: Mapping[str, Record]) -> None:
    """With no checksum to go by, the sizes must at least agree with the shapes."""
    sizes = Sizes(**stages["tensor"].facts["sizes"])
    lengths = {axis: sizes.along(axis) for axis in AXES}
    lengths |= {"assignment": sizes.assignments, "user_border": sizes.users + 1}
    for layout in (layout for record in stages.values() for layout in record.arrays.values()):
        for dimension, length in zip(layout.dimensions, layout.shape, strict=True):
            if lengths.get(dimension, length) != length:
                raise ValueError(f"the sizes and the shapes disagree on {dimension}")
