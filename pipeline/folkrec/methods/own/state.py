"""Stores the attributes that `fit` has set, as Zarr arrays and plain values. A store holds no pickle."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from folkrec.core.errors import InputError
from folkrec.store.pieces import Bulk
from folkrec.store.snapshot import Snapshot
from folkrec.store.specs import Spec, Specs

_MOST_PLAIN_CHARACTERS = 10_000  # of a value that goes into the manifest
_SPARSE_PARTS = ("data", "indices", "indptr")


class State(NamedTuple):
    arrays: dict[str, Bulk]  # by path
    attributes: dict[str, dict[str, Any]]  # how each is put together again

    def specs(self) -> Specs:
        return {
            path: Spec(" ".join(f"{path.replace('/', '_')}_{k}" for k in range(array.ndim)), array.dtype.name, "fitted")
            for path, array in self.arrays.items()
        }


def state_of(method: str, attributes: Mapping[str, Any]) -> State:
    state = State({}, {})
    for name, value in attributes.items():
        path = f"{method}/fitted_{name}"
        if sp.issparse(value):
            state.arrays.update({f"{path}/{part}": Bulk(getattr(value.tocsr(), part)) for part in _SPARSE_PARTS})
            state.attributes[name] = {"path": path, "sparse": type(value).__name__, "shape": list(value.shape)}
        elif isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biuf":
            state.arrays[path] = Bulk(np.asarray(value))
            state.attributes[name] = {"path": path, "is_matrix": isinstance(value, np.matrix)}
        else:
            state.attributes[name] = {"json": _plain(method, name, value), "is_tuple": type(value) is tuple}
    return state


def restored(snapshot: Snapshot, method: str) -> dict[str, Any]:
    return {name: _value(snapshot, how) for name, how in snapshot.record(method).facts["attributes"].items()}


def _plain(method: str, name: str, value: Any) -> str:
    plain = value.item() if isinstance(value, np.generic) else list(value) if type(value) is tuple else value
    try:
        text = json.dumps(plain)
    except (TypeError, ValueError):
        text = ""
    if not text or len(text) > _MOST_PLAIN_CHARACTERS or (not isinstance(plain, float) and json.loads(text) != plain):
        raise InputError(
            f"{method}: fit left a {type(value).__name__} in self.{name}, which a store cannot hold. Keep what was "
            "learnt as NumPy arrays of numbers, SciPy sparse arrays, and short plain values."
        )
    return text


def _value(snapshot: Snapshot, how: Mapping[str, Any]) -> Any:
    if "json" in how:
        return tuple(json.loads(how["json"])) if how["is_tuple"] else json.loads(how["json"])
    if "sparse" in how:
        parts = tuple(snapshot.array(f"{how['path']}/{part}").read() for part in _SPARSE_PARTS)
        return getattr(sp, how["sparse"])(sp.csr_array(parts, tuple(how["shape"])))
    array = snapshot.array(how["path"]).read()
    return np.asmatrix(array) if how["is_matrix"] else array
