"""What a query sees: a snapshot and, at a site, what the journal has that the snapshot lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from folkrec.core.forgetting import Forgotten
from folkrec.core.ids import ID_FORM, as_text
from folkrec.core.lazy import lazy
from folkrec.core.profiles import Profiles
from folkrec.query import naming
from folkrec.site.journal import Change, Journal
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor

_NO_MASK = np.empty(0, bool)
_FEW_USERS = 8  # for whom the journal is asked one by one


class Users(NamedTuple):
    """Those whom a query is about."""

    indices: np.ndarray  # -1 for one whom the store lacks
    ids: Sequence[str | None]
    fresh: dict[int, Profiles]  # by their place here: those who have changed since

    def profile(self, tensor: Tensor, place: int) -> Profiles:
        if place in self.fresh:
            return self.fresh[place]
        return tensor.profiles(self.indices[place : place + 1]) if self.indices[place] >= 0 else Profiles.blank(1)


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    unblocked: np.ndarray | None = None  # a mask of items, if any is blocked
    forgotten: Forgotten = Forgotten()  # noqa: RUF009 (it is frozen)
    journal: Journal | None = None  # if it has any changes after
    position: int = 0  # this one

    @lazy
    def tensor(self) -> Tensor:
        return Tensor.of(self.snapshot)

    def with_blocks(self, allowed: np.ndarray) -> np.ndarray:
        """A mask of allowed items, or an empty one for all, without the blocked ones."""
        if self.unblocked is None:
            return allowed
        return allowed & self.unblocked if len(allowed) else self.unblocked

    def users(self, typed: Sequence[Any], *, required: bool) -> Users:
        """A forgotten user is unknown, and one who has posted since the store was made is known."""
        texts = [ID_FORM.of(as_text(value)) for value in typed]
        indices = naming.by_id(self.tensor, "user", texts)
        ids = [self._id_of(text, index) for text, index in zip(texts, indices.tolist(), strict=True)]
        if self.forgotten.digests:
            indices[[self.forgotten.has(user) for user in ids]] = -1
        found = self._with_changes(indices, ids)
        for place, index in enumerate(indices.tolist() if required else ()):
            if index < 0 and place not in found.fresh:
                raise naming.unknown(self.tensor, "user", typed[place])
        return found

    def _id_of(self, text: str, index: int) -> str:
        if not text.startswith("id:"):
            return text
        if index >= 0:
            return self.tensor.ids("user", np.array([index]))[0]
        return (
            text
            if self.journal and self.journal.changes_of(text, self.position)
            else ID_FORM.of(text.removeprefix("id:"))
        )

    def stored_users(self, indices: np.ndarray, *, with_ids: bool = True) -> Users:
        """These, but for the forgotten."""
        if not with_ids and not self.forgotten.digests and not self.journal:
            return Users(indices, (), {})
        ids = self.tensor.ids("user", indices).tolist()
        kept = [place for place, user in enumerate(ids) if not self.forgotten.has(user)]
        return self._with_changes(indices[kept], [ids[place] for place in kept])

    def _with_changes(self, indices: np.ndarray, ids: Sequence[str]) -> Users:
        found = Users(indices, ids, {})
        if self.journal is None:
            return found
        changed = self.journal.changed_users(self.position) if len(ids) > _FEW_USERS else ids
        for place, user in enumerate(ids):
            if user in changed and (changes := self.journal.changes_of(user, self.position)):
                found.fresh[place] = self._changed(found.profile(self.tensor, place), changes)
        return found

    def _changed(self, profile: Profiles, changes: Sequence[Change]) -> Profiles:
        """Items and tags that the store lacks play no part."""
        gone = self.tensor.locate("item", (own.item for own in changes if own.tags is None))
        posts = [own for own in changes if own.tags is not None]
        items = self.tensor.locate("item", (own.item for own in posts))
        tags = [naming.as_id(self.tensor, "tag", tag) for own in posts for tag in own.tags or ()]
        return with_posts(profile, items, [len(own.tags or ()) for own in posts], self.tensor.locate("tag", tags), gone)


def with_posts(
    profile: Profiles, items: np.ndarray, tag_counts: Sequence[int], tags: np.ndarray, gone: np.ndarray = _NO_MASK
) -> Profiles:
    """One user's profile with further posts, whose `tags` follow each other. An index of -1 is skipped."""
    tagged = np.repeat(items, tag_counts)
    usable = (tagged >= 0) & (tags >= 0)
    return profile.changed(gone, items[items >= 0], tagged[usable], tags[usable])


class Overlay:
    """One night's views. It keeps what it has made of the blocks and the forgotten users until they change."""

    def __init__(self, snapshot: Snapshot, journal: Journal, position: int) -> None:
        self.snapshot, self.journal, self.position = snapshot, journal, position
        self._unblocked: Mapping[int, np.ndarray | None] = {0: None}  # by the position of their last change
        self._forgotten: Mapping[int, Forgotten] = {}

    def view(self) -> View:
        state, unblocked, forgotten = self.journal.state(), self._unblocked, self._forgotten
        if state.blocks_at not in unblocked:
            unblocked = self._unblocked = {state.blocks_at: self._mask()}
        if state.forgotten_at not in forgotten:
            are_erased = state.erasures_at <= self.position
            forgotten = self._forgotten = {state.forgotten_at: Forgotten() if are_erased else self.journal.forgotten()}
        journal = self.journal if state.changes_at > self.position else None
        return View(self.snapshot, unblocked[state.blocks_at], forgotten[state.forgotten_at], journal, self.position)

    def _mask(self) -> np.ndarray | None:
        tensor = Tensor.of(self.snapshot)
        blocked = tensor.locate("item", self.journal.blocks())
        if not (blocked >= 0).any():
            return None
        mask = np.ones(tensor.sizes.items, bool)
        mask[blocked[blocked >= 0]] = False
        return mask
