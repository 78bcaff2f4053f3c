"""What a group of users has posted."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import expand, major_of, minor_of, offsets, pair_keys, union
from folkrec.core.lazy import lazy
from folkrec.core.ranking import Ranking


class PostColumns(NamedTuple):
    """What is known of posts beside their user and item. Each column has a value for every post."""

    tag_count: np.ndarray  # float32; zero for an untagged post
    # The rest are None where the data has no such thing.
    age: np.ndarray | None = None  # float32: the share of all posts that came later; one where the time is missing
    weight: np.ndarray | None = None  # float32, such as plays; NaN where it is missing

    def take(self, which: np.ndarray) -> "PostColumns":
        return self._replace(**{name: column[which] for name, column in self._asdict().items() if column is not None})


@dataclass(frozen=True)
class Profiles:
    """All that a group of users has posted.

    Attributes
    ----------
    users : int32 (users,)
        Their indices, or -1 for a user who is not in the store.
    posts : Csr, user × item
        A one for each post. Items ascend.
    columns : PostColumns
        In the order of `posts`.
    tags : int32 (assignments,)
        The tags of each post in turn.
    removed : Csr, user × item
        Posts that a filter took out. They teach nothing, and are still never recommended.
    interests : Csr, user × tag, optional
        Tags that new users named without an item.
    are_fresh : bool
        Whether they have changed since the store was made, so that what it keeps of these users is out of date.
    """

    users: np.ndarray
    posts: Csr
    columns: PostColumns
    tags: np.ndarray
    removed: Csr
    interests: Csr | None = None
    are_fresh: bool = False

    @classmethod
    def blank(cls, count: int) -> Self:
        """Users of whom nothing is known."""
        nothing = Csr.empty(count)
        return cls(np.full(count, -1, np.int32), nothing, PostColumns(nothing.values), nothing.indices, nothing)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def are_as_stored(self) -> bool:
        return not self.are_fresh and bool((self.users >= 0).all())

    @lazy
    def tag_offsets(self) -> np.ndarray:
        """Where each post's tags start in `tags`."""
        return offsets(self.columns.tag_count.astype(np.int64))

    @lazy
    def weighted_posts(self) -> Csr:
        """`posts`, each at 1 + log(1 + its weight), scaled so that a user's average one. A missing weight gives one."""
        if self.columns.weight is None:
            return self.posts
        known = ~np.isnan(self.columns.weight)
        raw = self.posts.with_values(np.where(known, 1 + np.log1p(self.columns.weight), 0))
        scaled = raw.scaled(self.posts.with_values(known).sums() * power(raw.sums(), -1))
        return self.posts.with_values(np.where(known, scaled.values, 1))

    @lazy
    def ages(self) -> Csr:
        """`posts`, each at its age. Those of a user who is not in the store are brand new."""
        return self.posts.with_values(
            np.zeros_like(self.posts.values) if self.columns.age is None else self.columns.age
        )

    def owners(self) -> np.ndarray:
        """The user of each post."""
        return self.users[self.posts.rows()]

    def per_assignment(self, per_post: np.ndarray) -> np.ndarray:
        return per_post.repeat(self.tag_offsets[1:] - self.tag_offsets[:-1])

    @lazy
    def user_tags(self) -> Csr:
        """On how many items each user used each tag."""
        rows, tags = self.per_assignment(self.posts.rows()), self.tags
        if self.interests is not None:
            times = self.interests.values.astype(np.int64)
            rows = np.r_[rows, np.repeat(self.interests.rows(), times)]
            tags = np.r_[tags, np.repeat(self.interests.indices, times)]
        return Csr.tally(rows, tags, len(self))

    @lazy
    def seen(self) -> Csr:
        """The items that each user's list must not hold, ascending."""
        if not len(self.removed.indices):
            return self.posts
        keys = union(self.posts.keys(), self.removed.keys())
        return Csr.from_keys(keys, np.ones(len(keys)), len(self))

    def themselves(self) -> Csr:
        """User × user, with an entry where a user meets their own stored self."""
        return Ranking(self.users[:, None], np.ones((len(self), 1))).as_csr()

    def select(self, rows: np.ndarray) -> "Profiles":
        bounds = self.tag_offsets[self.posts.indptr]
        tags = self.tags[expand(bounds[rows], bounds[rows + 1] - bounds[rows])]
        interests = None if self.interests is None else self.interests.select(rows)
        columns = self.columns.take(self.posts.entries_of(rows))
        posts, removed = self.posts.select(rows), self.removed.select(rows)
        return Profiles(self.users[rows], posts, columns, tags, removed, interests, self.are_fresh)

    def with_blanks(self, is_own: np.ndarray) -> "Profiles":
        """These users at the marked places, among others of whom nothing is known."""
        users, borders = np.full(len(is_own), -1, np.int32), offsets(is_own)
        users[is_own] = self.users
        posts, removed = (rows._replace(indptr=rows.indptr[borders]) for rows in (self.posts, self.removed))
        return Profiles(users, posts, self.columns, self.tags, removed)

    def changed(self, gone: np.ndarray, items: np.ndarray, tagged: np.ndarray, tags: np.ndarray) -> "Profiles":
        """One user's, without the posts of `gone` and with brand-new ones of `items`, of which `tagged` get `tags`."""
        kept = self.where(~np.isin(self.posts.indices, gone)) if len(gone) else self
        posts = union(kept.posts.indices, items).astype(np.int32)
        keys = union(pair_keys(kept.per_assignment(kept.posts.indices), kept.tags), pair_keys(tagged, tags))

        def column(old: np.ndarray | None, new: float) -> np.ndarray | None:
            if old is None:
                return None
            values = np.full(len(posts), new, np.float32)
            values[np.searchsorted(posts, kept.posts.indices)] = old
            return values

        tag_count = np.bincount(np.searchsorted(posts, major_of(keys)), minlength=len(posts)).astype(np.float32)
        return Profiles(
            users=self.users,
            posts=Csr(np.array([0, len(posts)]), posts, np.ones(len(posts), np.float32)),
            columns=PostColumns(tag_count, age=column(kept.columns.age, 0), weight=column(kept.columns.weight, np.nan)),
            tags=minor_of(keys),
            removed=self.removed,
            interests=self.interests,
            are_fresh=True,
        )

    def where(self, keep: np.ndarray) -> "Profiles":
        """With only the posts marked in `keep`."""
        tags = self.tags[self.per_assignment(keep)]
        return Profiles(self.users, self.posts.where(keep), self.columns.take(keep), tags, self.removed)
