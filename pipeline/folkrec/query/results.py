"""`folkrec.open`: a store's contents as lazy arrays, and its queries as methods."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from folkrec.core.arguments import PathLike
from folkrec.methods.lowrank.factors import Factors
from folkrec.query import inspecting, related, tags
from folkrec.query.handles import Handle
from folkrec.query.lists import Lists, stored_methods
from folkrec.query.recommending import Row, recommend
from folkrec.runtime.budget import budget_of, default_budget
from folkrec.runtime.progress import Reporter
from folkrec.store.arrays import Array
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    import dask.array as da
    import scipy.sparse


class Model(NamedTuple):
    core: np.ndarray
    user: "da.Array"
    item: "da.Array"
    tag: "da.Array"


class Results(Handle):
    """A store or a site. Every call reads its newest commit, so a handle follows a switch to a new store.

    A lazy array stays with the commit that it was taken from, and raises if ``--force`` has replaced its data.
    """

    def __repr__(self) -> str:
        return f"folkrec.open({self.location!r})"

    @property
    def _tensor(self) -> Tensor:
        return Tensor.of(self.snapshot())

    @property
    def counts(self) -> dict[str, int]:
        return self._tensor.sizes.counts()

    @property
    def methods(self) -> list[str]:
        return stored_methods(self._tensor.snapshot)

    def ids(self, axis: str) -> np.ndarray:
        """The id of each index along "user", "item" or "tag"."""
        return self._tensor.snapshot.array(f"ids/{axis}")[:]

    @property
    def posts(self) -> "scipy.sparse.csr_array":
        """User × item, with a one for each post, in memory."""
        tensor = self._tensor
        return tensor.posts.read().to_scipy(tensor.sizes.items)

    @property
    def item_tags(self) -> "scipy.sparse.csr_array":
        """Item × tag: how many users gave the item the tag, in memory."""
        tensor = self._tensor
        return tensor.transposes.item_tags.read().to_scipy(tensor.sizes.tags)

    @property
    def tensor(self) -> "da.Array":
        """The 0/1 user × item × tag tensor, in `sparse.COO` blocks of users."""
        import dask.array as da

        tensor = self._tensor
        blocks, sizes, name = (tensor.blocks(), tensor.sizes, f"folkrec-{tensor.record.fingerprint}")
        tasks = {(name, k, 0, 0): (partial(tensor.coo, block),) for k, block in enumerate(blocks)}
        chunks = (tuple(stop - start for start, stop in blocks), (sizes.items,), (sizes.tags,))
        return da.Array(tasks, name, chunks, meta=tensor.coo((0, 0)))

    def factors(self, model: str | None = None) -> Model:
        """The core and the factors of "hooi", "hosvd" or "cp"."""
        found = inspecting.model_in(self._tensor.snapshot, model)
        return Model(found.core.copy(), *(_lazy(found.factor(axis)) for axis in ("user", "item", "tag")))

    def reconstruction(
        self, model: str | None = None, *, users: Any = None, items: Any = None, tags: Any = None
    ) -> "da.Array":
        """Ŷ, computed lazily from the factors, for all indices or for the slices or index lists given.

        Choose the part here rather than by slicing the result: all of a large tensor has too many chunks for Dask.
        """
        import dask.array as da

        found = inspecting.model_in(self._tensor.snapshot, model)
        parts = {"user": users, "item": items, "tag": tags}
        chosen = [
            np.atleast_1d(np.arange(len(found.factor(axis)))[slice(None) if part is None else part])
            for axis, part in parts.items()
        ]
        stripe = max(32, len(chosen[2]) // 1024)
        lengths = (max((1 << 24) // (stripe * min(max(len(chosen[1]), 1), 1 << 14)), 1), 1 << 14, stripe)
        u, i, t = (da.from_array(indices, length) for indices, length in zip(chosen, lengths, strict=True))
        return da.blockwise(
            partial(Factors.cells, found), "uit", u, "u", i, "i", t, "t", meta=np.empty((0, 0, 0), np.float32)
        )

    def lists(self, method: str | None = None) -> tuple["da.Array", "da.Array"]:
        """Item indices and scores, as (user, rank). -1 pads a short list, and a NaN score marks the fallback."""
        found = Lists.of(self.view(), method, None, np.empty(0, bool), Reporter(quiet=True))
        items, scores = map(_lazy, found.arrays())
        return items[:, : found.n], scores[:, : found.n]

    def recommend(self, user: Any = None, **options: Any) -> list[Row]:
        return recommend(self, user, **options)

    def similar(self, item: Any, **options: Any) -> list[Row]:
        return related.similar(self, item, **options)

    def suggest_tags(self, user: Any = None, item: Any = None, **options: Any) -> list[Row]:
        return tags.suggest_tags(self, user, item, **options)

    def related_tags(self, tag: Any = None, **options: Any) -> list[Row]:
        return tags.related_tags(self, tag, **options)

    def similar_users(self, user: Any, **options: Any) -> list[Row]:
        return related.similar_users(self, user, **options)

    def inspect(self, **options: Any) -> dict[str, Any]:
        return inspecting.inspect(self, **options)

    def export(self, file: PathLike, **options: Any) -> dict[str, Any]:
        from folkrec.query.exporting import export

        return export(self, file, **options)


def open(store: PathLike, *, memory: str | int | None = None) -> Results:
    """Open a store or a site for reading. It keeps what it has read, up to `memory` or a quarter of the machine's."""
    return Results(store, default_budget() // 3 if memory is None else budget_of(memory))


def _lazy(array: Array) -> "da.Array":
    import dask.array as da
    from dask.base import tokenize

    return da.from_array(
        array, array.chunks, name=f"folkrec-{tokenize(array.key)}", meta=np.empty((0,) * len(array.shape), array.dtype)
    )
