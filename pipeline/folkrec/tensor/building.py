"""Stores sorted rows as a tensor: counts them, filters them, and drops the ids that no row is left with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.indexing import offsets
from folkrec.core.profiles import PostColumns
from folkrec.core.sizes import AXES, Sizes
from folkrec.core.text import MIB, counted
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Chunked, Ones
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.tensor import schema
from folkrec.tensor.rows import REMOVED, BulkRows, Rows
from folkrec.tensor.schema import POST_COLUMNS
from folkrec.tensor.texts import JoinedTexts, Texts

Source = Callable[[], Rows]


@dataclass(frozen=True)
class Draft:
    """A tensor that is not yet stored: tidy rows, in order, with no post split between two sources."""

    sources: Sequence[Source]
    ids: Mapping[str, Chunked]  # by axis


class _Counts(NamedTuple):
    occurrences: dict[str, Bulk]  # by axis: the posts of each of the draft's ids. One that has any is in use.
    arrays: dict[str, Bulk]  # to store, by path. They leave out the ids that are not in use.
    sizes: dict[str, int]
    rarest: int  # the fewest posts of an id in use
    untagged: int


class _Block(NamedTuple):
    """One source's rows, under the numbers of the ids in use."""

    assignments: BulkRows
    posted_items: Bulk
    post_columns: dict[str, Bulk]
    removed_items: Bulk


def stage(build: Callable[[Job], Facts], cost: Callable[[Sizes], Cost], **declared: Any) -> Stage:
    """The stage of a `build` that ends in `store_tensor`."""
    return Stage("tensor", build, cost, arrays=schema.ARRAYS, **declared)


def cost(sizes: Sizes, id_bytes: float) -> Cost:
    ids = sizes.users + sizes.items + sizes.tags
    stored = {"assignments": 12 * sizes.assignments, "posts": 8 * sizes.posts, "ids": 16 * ids + id_bytes}
    return Cost(
        task={"a part of the input, or the counts of all ids": max(260 * MIB, 48 * ids)},
        resident={"each id's posts and new number": 8 * ids},
        stored=stored,
        scratch={"the rows before and after a step": 2 * sum(stored.values())},
        seconds={"start": 0.05, "assignments": 1e-7 * sizes.assignments, "ids": 1.5e-6 * ids},
    )


def store_tensor(job: Job, draft: Draft, *, min_posts: int = 1, core: bool = False) -> Facts:
    """Write the tensor's arrays. The facts have its sizes, and those before filtering."""
    counts = unfiltered = job.one("count", _count, draft)
    filtered, rounds = draft, 0
    while counts.rarest < min_posts and (core or not rounds):
        rounds += 1
        keep = partial(_filtered, counts.occurrences, min_posts)
        filtered = replace(draft, sources=[partial(keep, source) for source in draft.sources])
        counts = job.one(f"count after filter {rounds}", _count, filtered)
    sizes, before = Sizes(**counts.sizes), Sizes(**unfiltered.sizes)
    if not sizes.posts:
        raise InputError(
            f"--min-posts {min_posts} leaves no posts. Lower it." if rounds else "The input holds no rows."
        )
    job.admit(sizes)

    blocks = job.map("renumber blocks", partial(_block, counts.occurrences), filtered.sources)
    ids = {f"ids/{axis}": _ids_in_use(job, axis, draft.ids[axis], counts) for axis in AXES}
    job.publish({**_joined(blocks), **counts.arrays, **ids})

    notes = []
    if rounds:
        lost = (counted(count - sizes.counts()[name], name[:-1]) for name, count in before.counts().items())
        notes.append(f"--min-posts {min_posts} removed {', '.join(lost)}. Removed users get no list.")
    return {
        "sizes": asdict(sizes),
        "untagged_posts": counts.untagged,
        "distinct_rows": before.assignments + unfiltered.untagged,
        "notes": notes,
    }


def _joined(blocks: Sequence[_Block]) -> dict[str, Chunked]:
    removed = Joined(block.removed_items for block in blocks)
    return {
        **{f"tensor/{axis}": Joined(getattr(block.assignments, axis) for block in blocks) for axis in AXES},
        "tensor/posts/indices": Joined(block.posted_items for block in blocks),
        **{path: Joined(block.post_columns[name] for block in blocks) for name, path in POST_COLUMNS.items()},
        "tensor/removed/indices": removed,
        "tensor/removed/values": Ones(removed),
    }


def _tally(total: np.ndarray, indices: np.ndarray) -> None:
    if len(indices):
        low = indices.min()
        found = np.bincount(indices - low)
        total[low : low + len(found)] += found


def _count(draft: Draft) -> _Counts:
    """Stream all rows once."""
    user_posts, user_assignments, user_removed = np.zeros((3, len(draft.ids["user"])), np.int64)
    item_posts, item_tagged_posts, item_assignments = np.zeros((3, len(draft.ids["item"])), np.int64)
    tag_posts = np.zeros(len(draft.ids["tag"]), np.int64)
    with_removed = []
    for source in draft.sources:
        rows = source()
        posts, tagged = rows.take(rows.post_starts()), rows.take(rows.tag >= 0)
        real = posts.tag != REMOVED
        _tally(user_posts, posts.user[real])
        _tally(item_posts, posts.item[real])
        _tally(item_tagged_posts, posts.item[posts.tag >= 0])
        for total, column in zip((user_assignments, item_assignments, tag_posts), tagged, strict=True):
            _tally(total, column)
        if not real.all():
            with_removed.append(source)
    users, items = user_posts > 0, item_posts > 0
    for source in with_removed:
        rows = source()
        _tally(user_removed, rows.user[(rows.tag == REMOVED) & items[rows.item]])

    posts_of = {"user": user_posts, "item": item_posts, "tag": tag_posts}
    sizes = Sizes(
        **{f"{axis}s": int(np.count_nonzero(posts)) for axis, posts in posts_of.items()},
        posts=int(user_posts.sum()),
        assignments=int(tag_posts.sum()),
        largest_user=int((user_posts + user_assignments).max(initial=0)),
        co_posts=int(np.square(item_posts, dtype=float).sum()),
    )
    arrays = {
        "tensor/indptr": offsets(user_assignments[users]),
        "tensor/posts/indptr": offsets(user_posts[users]),
        "tensor/removed/indptr": offsets(user_removed[users]),
        "counts/item_posts": item_posts[items].astype(np.int32),
        "counts/item_tagged_posts": item_tagged_posts[items].astype(np.int32),
        "counts/item_assignments": item_assignments[items].astype(np.int32),
    }
    return _Counts(
        occurrences={axis: Bulk(posts.astype(np.int32)) for axis, posts in posts_of.items()},
        arrays={path: Bulk(array) for path, array in arrays.items()},
        sizes=asdict(sizes),
        rarest=min(int(posts.min(initial=2**31, where=posts > 0)) for posts in posts_of.values()),
        untagged=sizes.posts - int(item_tagged_posts.sum()),
    )


def _filtered(occurrences: Mapping[str, Bulk], min_posts: int, source: Source) -> Rows:
    """The rows whose user, item and tag all occur often enough. A post that loses every tag stays as seen."""
    users, items, tags = (occurrences[axis].whole() for axis in AXES)
    rows = source()
    rows = rows.take((users[rows.user] >= min_posts) & (items[rows.item] >= min_posts))
    rare = rows.tag >= 0
    rare[rare] = tags[rows.tag[rare]] < min_posts
    return rows._replace(tag=np.where(rare, REMOVED, rows.tag)).tidy()


def _new_indices(occurrences: Bulk) -> np.ndarray:
    """Each id's index among those in use, or -1."""

    def number() -> np.ndarray:
        used = occurrences.read() > 0
        return np.where(used, np.cumsum(used, dtype=np.int32) - 1, -1)

    return occurrences.derived("new indices", number)


def _block(occurrences: Mapping[str, Bulk], source: Source) -> _Block:
    users, items, tags = (_new_indices(occurrences[axis]) for axis in AXES)
    rows = source()
    starts = rows.post_starts()
    posts, tagged = rows.take(starts), rows.take(rows.tag >= 0)
    real = posts.tag != REMOVED
    removed = items[posts.item[~real & (users[posts.user] >= 0)]]
    rows_of_post = np.diff(starts, append=len(rows.tag))
    columns = PostColumns(tag_count=(rows_of_post * (posts.tag >= 0)).astype(np.float32)).take(real)
    return _Block(
        assignments=Rows(users[tagged.user], items[tagged.item], tags[tagged.tag]).bulk(),
        posted_items=Bulk(items[posts.item[real]]),
        post_columns={name: Bulk(column) for name, column in columns._asdict().items()},
        removed_items=Bulk(removed[removed >= 0]),
    )


def _ids_in_use(job: Job, axis: str, ids: Chunked, counts: _Counts) -> Chunked:
    if Sizes(**counts.sizes).along(axis) == len(ids):
        return ids
    return JoinedTexts(job.map(f"{axis} ids", partial(_used_ids, ids, counts.occurrences[axis]), ids.spans()))


def _used_ids(ids: Chunked, occurrences: Bulk, span: tuple[int, int]) -> Texts:
    return Texts.of(arrow.from_texts(ids.read(*span)[occurrences.read(*span) > 0]))
