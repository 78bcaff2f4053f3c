"""`inspect`: what a store holds, whether it is sound, and a look at one user."""

from typing import Any

import numpy as np

from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.core.indexing import falling_order
from folkrec.methods.lowrank.factors import Factors
from folkrec.query import naming
from folkrec.query.recommending import Row
from folkrec.runtime.progress import Reporter
from folkrec.store.schema import FORMAT, spec
from folkrec.store.store import Store
from folkrec.tensor.stored import Tensor

_MODELS = ("hooi", "hosvd", "cp")
_MAX_CELLS = 100_000


def inspect(
    store: PathLike, *, verify: bool = False, user: Any = None, slice: str | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Describe a store: ``complete``, ``counts``, ``stages`` and ``arrays``.

    Parameters
    ----------
    verify
        Read every chunk, and list in ``damaged`` the files that are missing or fail their checksum.
    user
        Adds ``user``: their own tags and items, and each tensor model's candidates and tag preferences for them.
    slice
        Adds ``slice``: cells of the reconstruction, for index ranges of users, items and tags like ``0,0:5,0:8``.
    """
    opened = Store.open(store)
    stages = {
        name: {key: value for key, value in vars(record).items() if key != "arrays"}
        for name, record in opened.stages.items()
    }
    sizes: dict[str, int] = {}
    for key, size in opened.objects.sizes().items():
        path = key.split("/c/")[0].removesuffix("/zarr.json")
        sizes[path] = sizes.get(path, 0) + size
    arrays = {
        path: {
            **layout,
            "dtype": spec(path).dtype,
            "dimensions": spec(path).dimensions.split(),
            "bytes": sizes.get(path, 0),
            "stage": name,
        }
        for name, record in opened.stages.items()
        for path, layout in record.arrays.items()
    }
    found = {
        "store": opened.location,
        "format": FORMAT,
        "complete": bool(stages) and all(map(opened.has, stages)),
        "counts": counts(opened) if opened.has("tensor") else None,
        "stages": stages,
        "arrays": arrays,
    }
    if verify:
        from folkrec.runtime.executor import executing
        from folkrec.runtime.pipeline import find_damage

        with executing() as executor:
            damage = find_damage(opened, filter(opened.has, stages), executor, Reporter(quiet=quiet))
        found["damaged"] = sorted(file for files in damage.values() for file in files)
    if user is not None:
        found["user"] = _user(Tensor(opened), user)
    if slice is not None:
        found["slice"] = _cells(Tensor(opened), slice)
    return found


def counts(store: Store) -> dict[str, int]:
    sizes = Tensor(store).sizes
    return {name: getattr(sizes, name) for name in ("users", "items", "tags", "posts", "assignments")}


def model_in(store: Store, name: str | None = None) -> Factors:
    """The named decomposition, or else the first that the store has."""
    for candidate in [name] if name else _MODELS:
        if store.has(candidate):
            return Factors(store, candidate)
    raise InputError(f"{store.location} has no {name or 'tensor'} model. Run it with --method trpr, max or cp.")


def _scored(tensor: Tensor, axis: str, indices: np.ndarray, values: np.ndarray, key: str) -> list[Row]:
    labels = naming.describe(tensor, axis, indices[indices >= 0])
    return [{**label, key: value} for label, value in zip(labels, values.tolist(), strict=False)]


def _user(tensor: Tensor, user: Any) -> dict[str, Any]:
    index = naming.require(tensor, "user", [user])
    profile = tensor.profiles(index)
    tags, order = profile.user_tags, falling_order(profile.user_tags.values)

    def stored(axis: str, path: str) -> list[Row]:
        indices, scores = (tensor.store.array(path + end).gather(index)[0] for end in ("s", "_scores"))
        return _scored(tensor, axis, indices, scores, "score")

    models = {
        model: {
            "candidates": stored("item", f"{model}/candidate"),
            "tag_preferences": stored("tag", f"{model}/tag_preference"),
        }
        for model in _MODELS
        if tensor.store.has(f"{model}/candidates")
    }
    return {
        "id": tensor.ids("user", index)[0],
        "index": int(index[0]),
        "tags": _scored(tensor, "tag", tags.indices[order], tags.values[order].astype(int), "uses"),
        "items": naming.describe(tensor, "item", profile.posts.indices),
        "models": models,
    }


def _cells(tensor: Tensor, ranges: str) -> dict[str, Any]:
    factors, axes, indices = model_in(tensor.store), ("user", "item", "tag"), []
    try:
        for axis, text in zip(axes, ranges.split(","), strict=True):
            everything, ends = (
                range(getattr(tensor.sizes, f"{axis}s")),
                [int(end) if end.strip() else None for end in text.split(":")],
            )
            indices.append(np.array(everything[slice(*ends)] if len(ends) > 1 else [everything[int(text)]], np.int64))
    except (ValueError, IndexError, TypeError):
        raise InputError(f"--slice {ranges}: give index ranges of users, items and tags, like 0,0:5,0:8.") from None
    if not 0 < np.prod([float(len(chosen)) for chosen in indices]) <= _MAX_CELLS:
        raise InputError(f"--slice {ranges}: choose from 1 to {_MAX_CELLS:,} cells. folkrec.open() reads any number.")
    labels = {f"{axis}s": tensor.ids(axis, chosen).tolist() for axis, chosen in zip(axes, indices, strict=True)}
    return {"model": factors.name, **labels, "cells": factors.cells(*indices).tolist()}
