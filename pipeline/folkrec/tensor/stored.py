"""Reads a store's tensor: ids, counts, and users' posts by block."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from folkrec.core.indexing import balanced, expand, falling_order, places_in
from folkrec.core.profiles import Profiles
from folkrec.core.sizes import Sizes
from folkrec.store.cache import CACHE
from folkrec.store.chunked import Matrix
from folkrec.store.store import Store

if TYPE_CHECKING:
    import sparse

BLOCK_ENTRIES = 1 << 20  # posts plus assignments
Block = tuple[int, int]  # a range of users


class Transposes(NamedTuple):
    item_users: Matrix
    item_tags: Matrix
    tag_items: Matrix
    tag_users: Matrix


@dataclass(frozen=True)
class Tensor:
    store: Store

    @property
    def sizes(self) -> Sizes:
        return Sizes(**self.store.record("tensor").facts["sizes"])

    @property
    def posts(self) -> Matrix:
        return self.store.matrix("tensor/posts")

    @property
    def transposes(self) -> Transposes:
        return Transposes(*(self.store.matrix(f"transposes/{name}") for name in Transposes._fields))

    def counts(self, name: str) -> np.ndarray:
        return self.store.array(f"counts/{name}").whole()

    def by_popularity(self) -> np.ndarray:
        """Items, most posted first, then by id."""
        posts = self.store.array("counts/item_posts")
        return CACHE.get((posts.key, "order"), lambda: falling_order(posts.whole()))

    def precedence(self) -> np.ndarray:
        """Each item's place in `by_popularity`, which settles ties."""
        key = self.store.array("counts/item_posts").key
        return CACHE.get((key, "precedence"), lambda: places_in(self.by_popularity()))

    def blocks(self, *, max_users: int = 1 << 16) -> list[Block]:
        """Ranges of users with like amounts of data. They follow from the data alone, never from the machine."""
        bounds = self.store.array("tensor/indptr").whole() + self.posts.indptr.whole()
        total = int(bounds[-1])
        count = max(-(-total // BLOCK_ENTRIES), min(total // 100_000 * 2, 16))
        blocks: list[Block] = []
        for start, stop in pairwise(balanced(bounds, max(count, 1))):
            cuts = np.linspace(start, stop, -(-(stop - start) // max_users) + 1).astype(int)
            blocks.extend(pairwise(cuts.tolist()))
        return blocks

    def block(self, block: Block) -> Profiles:
        start, stop = block
        first, last = self.store.array("tensor/indptr").gather(np.array(block))
        return Profiles(
            np.arange(start, stop, dtype=np.int32),
            self.posts.slice(start, stop),
            self.store.array("tensor/tag").slice(first, last),
            self.store.matrix("tensor/removed").slice(start, stop),
        )

    def profiles(self, users: np.ndarray) -> Profiles:
        indptr = self.store.array("tensor/indptr")
        starts = indptr.gather(users)
        tags = self.store.array("tensor/tag").gather(expand(starts, indptr.gather(users + 1) - starts))
        removed = self.store.matrix("tensor/removed").select(users)
        return Profiles(users.astype(np.int32), self.posts.select(users), tags, removed)

    def coo(self, block: Block) -> "sparse.COO":
        """A block of the 0/1 tensor, with its users numbered from zero."""
        import sparse

        first, last = self.store.array("tensor/indptr").gather(np.array(block))
        coords = np.stack([self.store.array(f"tensor/{axis}").slice(first, last) for axis in ("user", "item", "tag")])
        coords[0] -= block[0]
        shape = (block[1] - block[0], self.sizes.items, self.sizes.tags)
        return sparse.COO(coords, np.ones(last - first, np.float32), shape, sorted=True, has_duplicates=False)

    def ids(self, axis: str, indices: np.ndarray) -> np.ndarray:
        return self.store.array(f"ids/{axis}").gather(indices)

    def names(self, axis: str, indices: np.ndarray) -> np.ndarray | None:
        path = f"names/{axis}"
        return self.store.array(path).gather(indices) if self.store.holds(path) else None

    def locate(self, axis: str, ids: Iterable[str]) -> np.ndarray:
        """The index of each id, or -1. Ids are sorted, so each costs a few chunks."""
        array = self.store.array(f"ids/{axis}")
        numbers = range(len(array.borders) - 1 if len(array) else 0)
        ids = list(ids)
        found = np.full(len(ids), -1, np.int32)
        chunk = np.empty(0, object)
        for place in sorted(range(len(ids)), key=ids.__getitem__):
            wanted = ids[place]
            if not len(chunk) or wanted > chunk[-1]:
                number = bisect_right(numbers, wanted, key=lambda k: array.chunk(k)[0]) - 1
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
