"""`demo`: the main methods on a small generated set."""

from typing import Any

from folkrec.api.generating import generate
from folkrec.api.running import run
from folkrec.core.arguments import PathLike
from folkrec.files.temporary import temporary_folder
from folkrec.query.inspecting import inspect
from folkrec.query.recommending import recommend

_METHODS = ("blend", "trending", "trpr", "diffusion")
_USER = "user-1"


def demo(out: PathLike | None = None, *, quiet: bool = False) -> dict[str, Any]:
    """Generate data with times, run the main methods on it, and return one user's tags, items and lists.

    The store, with the reconstruction in it, is kept if `out` names a place for it.
    """
    with temporary_folder() as folder:
        store = out or f"{folder}/demo.zarr"
        generate(f"{folder}/demo.csv", users=300, items=500, tags=100, assignments=12_000, times=True)
        result = run(f"{folder}/demo.csv", store, method=_METHODS, set={"tensor.reconstruct": "always"}, quiet=quiet)
        return {
            "store": out and result["store"],
            "counts": result["counts"],
            "user": inspect(store, user=_USER)["user"],
            "lists": {method: recommend(store, _USER, method=method, n=5) for method in _METHODS},
        }
