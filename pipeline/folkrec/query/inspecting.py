"""`inspect`: what a store holds, whether it is sound, and a look at one user."""

import copy
from itertools import chain
from typing import Any

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.indexing import falling_order
from folkrec.core.sizes import AXES
from folkrec.methods.lowrank.factors import Factors
from folkrec.query import naming
from folkrec.query.handles import Source, unshared_view, view_of
from folkrec.query.recommending import Row
from folkrec.query.views import View
from folkrec.runtime.progress import Reporter
from folkrec.store import commits
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor

_MODELS = ("hooi", "hosvd", "cp")
_MAX_CELLS = 100_000


def inspect(
    store: Source, *, verify: bool = False, user: Any = None, slice: str | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Describe a store: ``complete``, ``counts``, how its input was ``read``, ``stages`` and ``arrays``.

    Parameters
    ----------
    verify
        Read every chunk, and list in ``damaged`` the files that are missing or fail their checksum.
    user
        Adds ``user``: their own tags and items, and each tensor model's candidates and tag preferences for them.
    slice
        Adds ``slice``: cells of the reconstruction, for index ranges of users, items and tags like ``0,0:5,0:8``.
    """
    view = unshared_view(store) if verify else view_of(store)
    snapshot = view.snapshot
    stages = {
        name: {key: copy.deepcopy(value) for key, value in vars(record).items() if key not in ("arrays", "claims")}
        for name, record in snapshot.stages.items()
    }
    found = {
        "store": snapshot.location,
        "format": snapshot.manifest.format,
        "complete": snapshot.is_complete(),
        "counts": Tensor.of(snapshot).sizes.counts() if snapshot.has("tensor") else None,
        "read": stages.get("tensor", {}).get("facts", {}).get("read", []),
        "stages": stages,
        "arrays": _arrays(snapshot),
    }
    if verify:
        found["damaged"] = damage_in(snapshot, Reporter(quiet=quiet))
    if user is not None:
        found["user"] = _user(view, user)
    if slice is not None:
        found["slice"] = _cells(Tensor.of(snapshot), slice)
    return found


def _arrays(snapshot: Snapshot) -> dict[str, Any]:
    sizes: dict[str, int] = {}
    for key, size in snapshot.objects.sizes().items():
        path = key.split("/c/")[0].removesuffix("/zarr.json")
        sizes[path] = sizes.get(path, 0) + size
    return {
        path: {
            "shape": list(layout.shape),
            "chunks": list(layout.chunks),
            "dtype": layout.dtype,
            "dimensions": list(layout.dimensions),
            "bytes": sizes.get(path, 0),
            "stage": name,
        }
        for name, record in snapshot.stages.items()
        for path, layout in record.arrays.items()
    }


def damage_in(snapshot: Snapshot, reporter: Reporter) -> list[str]:
    from folkrec.runtime.audit import audit
    from folkrec.runtime.compute import executing

    documents = commits.faulty_documents(snapshot.objects, snapshot.manifest)
    with executing() as executor:
        faults = audit(snapshot, snapshot.stages, executor, reporter).faults
    return sorted([*documents, *chain.from_iterable(faults.values())])


def model_in(snapshot: Snapshot, name: str | None = None) -> Factors:
    """The named decomposition, or else the first that the store has."""
    for candidate in [name] if name else _MODELS:
        if snapshot.has(candidate):
            return Factors(snapshot, candidate)
    raise InputError(f"{snapshot.location} has no {name or 'tensor'} model. Run it with `--method trpr`, max or cp.")


def _scored(tensor: Tensor, axis: str, indices: np.ndarray, values: np.ndarray, key: str) -> list[Row]:
    labels = naming.describe(tensor, axis, indices[indices >= 0])
    return [{**label, key: value} for label, value in zip(labels, values.tolist(), strict=False)]


def _user(view: View, user: Any) -> dict[str, Any]:
    tensor, users = view.tensor, view.users([user], required=True)
    index, profile = users.indices, users.profile(tensor, 0)
    tags, order = profile.user_tags, falling_order(profile.user_tags.values)

    def stored(axis: str, path: str) -> list[Row]:
        indices, scores = (tensor.snapshot.array(path + end).gather(index)[0] for end in ("s", "_scores"))
        return _scored(tensor, axis, indices, scores, "score")

    models = {
        model: {
            "candidates": stored("item", f"{model}/candidate"),
            "tag_preferences": stored("tag", f"{model}/tag_preference"),
        }
        for model in _MODELS
        if tensor.snapshot.has(f"{model}/candidates") and index[0] >= 0
    }
    return {
        "id": users.ids[0],
        "index": int(index[0]),
        "tags": _scored(tensor, "tag", tags.indices[order], tags.values[order].astype(int), "uses"),
        "items": naming.describe(tensor, "item", profile.posts.indices),
        "models": models,
    }


def _cells(tensor: Tensor, ranges: str) -> dict[str, Any]:
    factors, indices = model_in(tensor.snapshot), []
    try:
        for axis, text in zip(AXES, ranges.split(","), strict=True):
            everything = range(tensor.sizes.along(axis))
            ends = [int(end) if end.strip() else None for end in text.split(":")]
            indices.append(np.array(everything[slice(*ends)] if len(ends) > 1 else [everything[int(text)]], np.int64))
    except (ValueError, IndexError, TypeError):
        raise InputError(f"`--slice {ranges}`: give index ranges of users, items and tags, like 0,0:5,0:8.") from None
    if not 0 < np.prod([float(len(chosen)) for chosen in indices]) <= _MAX_CELLS:
        raise InputError(f"`--slice {ranges}`: choose from 1 to {_MAX_CELLS:,} cells. folkrec.open() reads any number.")
    labels = {f"{axis}s": tensor.ids(axis, chosen).tolist() for axis, chosen in zip(AXES, indices, strict=True)}
    return {"model": factors.name, **labels, "cells": factors.cells(*indices).tolist()}
