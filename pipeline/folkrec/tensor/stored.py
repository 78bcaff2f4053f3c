"""Reads a snapshot's tensor: ids, counts, and users' posts by block."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import balanced, falling_order, offsets, places_in
from folkrec.core.lazy import lazy
from folkrec.core.profiles import PostColumns, Profiles
from folkrec.core.sizes import AXES, Sizes
from folkrec.core.text import MIB
from folkrec.store.chunked import Matrix, Ones, TextBytes, entries_of
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.schema import POST_COLUMNS

if TYPE_CHECKING:
    import sparse

BLOCK_ENTRIES = 1 << 20  # posts plus assignments
_ENTRIES_WORTH_SPLITTING, _MOST_SMALL_BLOCKS = 100_000, 16  # small data is cut finer, to keep every core busy
MAX_ID_BYTES = 16_384
BATCH_BYTES = 16 * MIB  # of text that is gathered at once
Block = tuple[int, int]  # a range of users


class Transposes(NamedTuple):
    item_users: Matrix
    item_tags: Matrix
    tag_items: Matrix
    tag_users: Matrix


class Tensor:
    identity = "tensor"  # see `runtime.identity`

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.record = snapshot, snapshot.record("tensor")
        self.sizes = Sizes(**self.record.facts["sizes"])

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Tensor":
        """The one that all readers of the snapshot share."""
        return snapshot.held("tensor", partial(cls, snapshot))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.of, (self.snapshot,)

    @lazy
    def posts(self) -> Matrix:
        """User × item, with a one for each post."""
        indptr, items, _ = self.snapshot.matrix("tensor/posts")
        return Matrix(indptr, items, Ones(items))

    @lazy
    def transposes(self) -> Transposes:
        return Transposes(*(self.snapshot.matrix(f"transposes/{name}") for name in Transposes._fields))

    def counts(self, name: str) -> np.ndarray:
        return self.snapshot.array(f"counts/{name}").whole()

    @lazy
    def by_popularity(self) -> np.ndarray:
        """Items, most posted first, then by id."""
        return falling_order(self.counts("item_posts"))

    @lazy
    def precedence(self) -> np.ndarray:
        """Each item's place in `by_popularity`, which settles ties."""
        return places_in(self.by_popularity)

    def blocks(self, *, max_users: int = 1 << 16) -> list[Block]:
        """Ranges of users with like amounts of data. They follow from the data alone, never from the machine."""
        bounds = self.snapshot.array("tensor/indptr").whole() + self.posts.indptr.whole()
        total = int(bounds[-1])
        count = max(-(-total // BLOCK_ENTRIES), min(total // _ENTRIES_WORTH_SPLITTING * 2, _MOST_SMALL_BLOCKS), 1)
        blocks: list[Block] = []
        for start, stop in pairwise(balanced(bounds, count)):
            cuts = np.linspace(start, stop, -(-(stop - start) // max_users) + 1).astype(int)
            blocks.extend(pairwise(cuts.tolist()))
        return blocks

    def block(self, block: Block) -> Profiles:
        array, ends = self.snapshot.array, np.array(block)
        posts, assignments = self.posts.indptr.gather(ends), array("tensor/indptr").gather(ends)
        return Profiles(
            users=np.arange(*block, dtype=np.int32),
            posts=self.posts.slice(*block),
            columns=PostColumns(**{name: array(path).slice(*posts) for name, path in POST_COLUMNS.items()}),
            tags=array("tensor/tag").slice(*assignments),
            removed=self.snapshot.matrix("tensor/removed").slice(*block),
        )

    def profiles(self, users: np.ndarray) -> Profiles:
        array = self.snapshot.array
        lengths, posts = entries_of(self.posts.indptr, users)
        _, assignments = entries_of(array("tensor/indptr"), users)
        return Profiles(
            users=users.astype(np.int32),
            posts=Csr(offsets(lengths), self.posts.indices.gather(posts), self.posts.values.gather(posts)),
            columns=PostColumns(**{name: array(path).gather(posts) for name, path in POST_COLUMNS.items()}),
            tags=array("tensor/tag").gather(assignments),
            removed=self.snapshot.matrix("tensor/removed").select(users),
        )

    def coo(self, block: Block) -> "sparse.COO":
        """A block of the 0/1 tensor, with its users numbered from zero."""
        import sparse

        first, last = self.snapshot.array("tensor/indptr").gather(np.array(block))
        coords = np.stack([self.snapshot.array(f"tensor/{axis}").slice(first, last) for axis in AXES])
        coords[0] -= block[0]
        shape = (block[1] - block[0], self.sizes.items, self.sizes.tags)
        return sparse.COO(coords, np.ones(last - first, np.float32), shape, sorted=True, has_duplicates=False)

    def ids(self, axis: str, indices: np.ndarray) -> np.ndarray:
        return self.snapshot.array(f"ids/{axis}").gather(indices)

    def names(self, axis: str, indices: np.ndarray) -> np.ndarray | None:
        path = f"names/{axis}"
        return self.snapshot.array(path).gather(indices) if self.snapshot.holds(path) else None

    def text_batches(self, **indices: np.ndarray) -> list[slice]:
        """Cut rows into runs whose ids and names are small enough to hold. Each axis gives an index a row, or -1."""
        row_bytes = np.zeros(len(next(iter(indices.values()))), np.int64)
        if 2 * len(indices) * len(row_bytes) * MAX_ID_BYTES <= BATCH_BYTES:
            return [slice(None)]
        for axis, own in indices.items():
            for path in filter(self.snapshot.holds, (f"ids/{axis}", f"names/{axis}")):
                row_bytes[own >= 0] += TextBytes(self.snapshot.array(path)).gather(own[own >= 0])
        bounds = offsets(row_bytes)
        return [slice(*span) for span in pairwise(balanced(bounds, int(bounds[-1]) // BATCH_BYTES + 1).tolist())]

    def locate(self, axis: str, ids: Iterable[str]) -> np.ndarray:
        """The index of each id, or -1. Ids are sorted, so each costs a few chunks."""
        array = self.snapshot.array(f"ids/{axis}")
        ids = list(ids)
        found = np.full(len(ids), -1, np.int32)
        chunk = np.empty(0, object)
        for place in sorted(range(len(ids)), key=ids.__getitem__):
            wanted = ids[place]
            if not len(chunk) or wanted > chunk[-1]:
                number = bisect_right(range(array.n_chunks), wanted, key=lambda k: array.chunk(k)[0]) - 1
                if number < 0:
                    continue
                chunk = array.chunk(number)
            row = bisect_left(chunk, wanted)
            if row < len(chunk) and chunk[row] == wanted:
                found[place] = array.borders[number] + row
        return found


def block_bytes(sizes: Sizes, per_entry: float) -> float:
    """The memory that a task takes for its block of users, at so many bytes for each post and assignment."""
    return per_entry * min(BLOCK_ENTRIES + sizes.largest_user, sizes.posts + sizes.assignments)
