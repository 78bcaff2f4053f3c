"""Reads a snapshot's tensor: ids, counts, and users' posts by block."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import balanced, falling_order, offsets, places_in, spans
from folkrec.core.lazy import lazy
from folkrec.core.profiles import PostColumns, Profiles
from folkrec.core.sizes import AXES, Sizes
from folkrec.store.chunked import Matrix, entries_of
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.ids import Ids
from folkrec.tensor.rows import MISSING, NOBODY, REMOVED, UNTAGGED, Rows
from folkrec.tensor.schema import MERGED_TAGS, POST_COLUMNS

if TYPE_CHECKING:
    import sparse

BLOCK_ENTRIES = 1 << 20  # posts plus assignments
_ENTRIES_WORTH_SPLITTING, _MOST_SMALL_BLOCKS = 100_000, 16  # small data is cut finer, to keep every core busy

Block = tuple[int, int]  # a range of users


class Transposes(NamedTuple):
    item_users: Matrix
    item_tags: Matrix
    tag_items: Matrix
    tag_users: Matrix


class Tensor(Ids):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.record = snapshot.record("tensor")
        self._columns = {name: snapshot.array(path) for name, path in POST_COLUMNS.items() if snapshot.holds(path)}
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
        return self.snapshot.matrix("tensor/posts").ones()

    @property
    def post_ages(self) -> Matrix:
        """The same with each post's age. Only data with times has it."""
        return self.posts._replace(values=self._columns["age"])

    @property
    def post_times(self) -> Matrix:
        """And with its time, as int64."""
        return self.posts._replace(values=self.snapshot.array("tensor/posts/time"))

    @lazy
    def transposes(self) -> Transposes:
        return Transposes(*(self.snapshot.matrix(f"transposes/{name}") for name in Transposes._fields))

    def locate(self, axis: str, ids: Iterable[str]) -> np.ndarray:
        """A tag is also found by an alias, and by any member of its cluster."""
        snapshot, ids = self.snapshot, list(ids)
        if axis == "tag" and snapshot.holds("aliases/tag"):
            aliases = Ids(snapshot, "aliases/").locate(axis, ids)
            for place in np.flatnonzero(aliases >= 0):
                (ids[place],) = snapshot.array("aliases/tag").gather(aliases[place : place + 1])
        if axis != "tag" or not snapshot.holds("clusters/tag"):
            return super().locate(axis, ids)
        found = Ids(snapshot, "clusters/").locate(axis, ids)
        found[found >= 0] = snapshot.array("clusters/tag").gather(found[found >= 0])
        return found

    def counts(self, name: str) -> np.ndarray:
        return self.snapshot.array(f"counts/{name}").whole()

    @lazy
    def taggers(self) -> np.ndarray:
        """How many users have tagged each item, whether they liked it or not."""
        counts = self.counts("item_tagged_posts")
        for rows in map(self.disliked, self.blocks() if self.snapshot.holds("disliked/indptr") else ()):
            counts = counts + np.bincount(rows.item[rows.post_starts()], minlength=len(counts))
        return counts

    @lazy
    def merged_tags(self) -> list[Ids]:
        """The tags that have become others."""
        return [Ids(self.snapshot, group) for group in MERGED_TAGS if self.snapshot.holds(f"{group}tag")]

    @lazy
    def by_popularity(self) -> np.ndarray:
        """Items, most posted first, then by id."""
        return falling_order(self.counts("item_posts"))

    @lazy
    def precedence(self) -> np.ndarray:
        """Each item's place in `by_popularity`, which settles ties."""
        return places_in(self.by_popularity)

    @lazy
    def tag_idf(self) -> np.ndarray:
        """ln(1 + items / items of the tag)."""
        return np.log1p(self.sizes.items / self.transposes.tag_items.lengths()).astype(np.float32)

    def blocks(self, *, max_users: int = 1 << 16) -> list[Block]:
        """Ranges of users with like amounts of data. They follow from the data alone, never from the machine."""
        bounds = self.snapshot.array("tensor/indptr").whole() + self.posts.indptr.whole()
        blocks: list[Block] = []
        for start, stop in pairwise(balanced(bounds, block_count(self.sizes))):
            cuts = np.linspace(start, stop, -(-(stop - start) // max_users) + 1).astype(int)
            blocks.extend(pairwise(cuts.tolist()))
        return blocks

    def block(self, block: Block) -> Profiles:
        array, ends = self.snapshot.array, np.array(block)
        posts, assignments = self.posts.indptr.gather(ends), array("tensor/indptr").gather(ends)
        return Profiles(
            users=np.arange(*block, dtype=np.int32),
            posts=self.posts.slice(*block),
            columns=PostColumns(**{name: column.slice(*posts) for name, column in self._columns.items()}),
            tags=array("tensor/tag").slice(*assignments),
            removed=self.snapshot.matrix("tensor/removed").slice(*block),
        )

    def profiles(self, users: np.ndarray) -> Profiles:
        if len(users) == 1:
            return self.block((int(users[0]), int(users[0]) + 1))
        array = self.snapshot.array
        lengths, posts = entries_of(self.posts.indptr, users)
        _, assignments = entries_of(array("tensor/indptr"), users)
        return Profiles(
            users=users.astype(np.int32),
            posts=Csr(offsets(lengths), self.posts.indices.gather(posts), self.posts.values.gather(posts)),
            columns=PostColumns(**{name: column.gather(posts) for name, column in self._columns.items()}),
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

    def disliked(self, block: Block) -> Rows:
        """These users' assignments in posts that they did not like. They describe the items, and not the users."""
        if not self.snapshot.holds("disliked/indptr"):
            return Rows(*np.empty((3, 0), np.int32))
        span = self.snapshot.array("disliked/indptr").gather(np.array(block))
        user, item, tag = (self.snapshot.array(f"disliked/{axis}").slice(*span) for axis in AXES)
        return Rows(user, item, tag)

    def catalogue_spans(self) -> list[tuple[int, int]]:
        return spans(self.sizes.catalogue, BLOCK_ENTRIES)

    def catalogue(self, span: tuple[int, int], extras: Iterable[str] = ()) -> Rows:
        """Some of the tags that items have from nobody, with these extras missing."""
        item, tag = (self.snapshot.array(f"catalogue/{axis}").slice(*span) for axis in ("item", "tag"))
        return Rows(np.full_like(item, NOBODY), item, tag, {name: np.full(len(item), MISSING[name]) for name in extras})

    def rows(self, block: Block, kept: Profiles, *, timed: bool = False) -> Rows:
        """A block's tidy rows, with only the `kept` posts. Ratings are 1 or 0: liked or not.

        If `timed`, each has its post's time.
        """
        posts, removed, bare = kept.posts, kept.removed, kept.columns.tag_count == 0
        of_post = np.r_[kept.per_assignment(np.arange(len(bare))), np.flatnonzero(bare)]
        tags = np.r_[kept.tags, np.full(bare.sum(), UNTAGGED, np.int32)]
        seen = Rows(kept.users[removed.rows()], removed.indices, np.full(len(removed.indices), REMOVED, np.int32))
        disliked = self.disliked(block)
        rows = Rows.joined([Rows(kept.owners()[of_post], posts.indices[of_post], tags), seen, disliked])
        extras = {name: np.full(len(rows.tag), MISSING[name]) for name in self.row_extras + ["time"] * timed}
        if "rating" in extras:
            extras["rating"][: len(tags)] = 1
            extras["rating"][len(rows.tag) - len(disliked.tag) :] = 0
        if kept.columns.weight is not None:
            extras["weight"][: len(tags)] = kept.columns.weight[of_post]
        if timed:
            times = self.post_times.slice(*block)
            places = np.searchsorted(times.keys(), posts.keys())
            extras["time"][: len(tags)] = times.values[places[of_post]]
        return rows._replace(extras=extras).tidy()

    def all_rows(self, block: Block) -> Rows:
        """`rows` of all the block's posts, with any times."""
        return self.rows(block, self.block(block), timed=bool(self.sizes.timed_posts))

    @property
    def row_extras(self) -> list[str]:
        """Those that `rows` have."""
        arrays = {"rating": "disliked/indptr", "weight": POST_COLUMNS["weight"]}
        return [name for name, path in arrays.items() if self.snapshot.holds(path)]


def block_count(sizes: Sizes) -> int:
    total = sizes.posts + sizes.assignments
    return max(-(-total // BLOCK_ENTRIES), min(total // _ENTRIES_WORTH_SPLITTING * 2, _MOST_SMALL_BLOCKS), 1)


def block_bytes(sizes: Sizes, per_entry: float) -> float:
    """The memory that a task takes for its block of users, at so many bytes for each post and assignment."""
    return per_entry * min(BLOCK_ENTRIES + sizes.largest_user, sizes.posts + sizes.assignments)
