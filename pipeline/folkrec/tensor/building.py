"""Stores sorted rows as a tensor: counts them, filters them, and drops the ids that no row is left with."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from folkrec.core import arrow
from folkrec.core.errors import InputError
from folkrec.core.indexing import offsets
from folkrec.core.sizes import Sizes
from folkrec.core.text import counted
from folkrec.runtime.budget import MIB, Cost
from folkrec.runtime.stage import Facts, Job
from folkrec.store.cache import CACHE
from folkrec.store.chunked import Chunked, Matrix
from folkrec.store.scratch import Joined, Output, Piece
from folkrec.tensor import texts
from folkrec.tensor.rows import AXES, REMOVED, Rows

Source = Callable[[], Rows]
_ID_ROWS = 1 << 16


@dataclass(frozen=True)
class Draft:
    """A tensor that is not yet stored: tidy rows, in order, with no post split between two sources."""

    sources: Sequence[Source]
    ids: Sequence[Chunked]


def cost(sizes: Sizes, id_bytes: float) -> Cost:
    ids = sizes.users + sizes.items + sizes.tags
    stored = 12 * sizes.assignments + 8 * sizes.posts + 16 * ids + id_bytes
    return Cost(
        task_bytes=max(260 * MIB, 48 * ids),
        resident_bytes=8 * ids,
        stored_bytes=stored,
        scratch_bytes=2 * stored,
        core_seconds=0.05 + 1e-7 * sizes.assignments + 1.5e-6 * ids,
    )


def store_tensor(job: Job, draft: Draft, *, min_posts: int = 1, core: bool = False) -> Facts:
    """Write the tensor's arrays. The facts have its sizes, and those before filtering."""
    counts = unfiltered = job.one("count", _count, draft)
    filtered, rounds = draft, 0
    while counts["rarest"] < min_posts and (core or not rounds):
        rounds += 1
        keep = partial(_filtered, counts.bare(), min_posts)
        filtered = replace(draft, sources=[partial(keep, source) for source in draft.sources])
        counts = job.one(f"count after filter {rounds}", _count, filtered)
    sizes, before = Sizes(**counts["sizes"]), Sizes(**unfiltered["sizes"])
    if not sizes.posts:
        raise InputError(
            f"--min-posts {min_posts} leaves no posts. Lower it." if rounds else "The input holds no rows."
        )
    job.admit(sizes)

    blocks = job.map("renumber blocks", partial(_block, counts.bare()), filtered.sources)
    contents: dict[str, Chunked | Matrix] = {f"tensor/{axis}": Joined(blocks, f"{axis}_index") for axis in AXES}
    contents["tensor/indptr"] = Joined([counts], "assignment_indptr")
    for name in ("posts", "removed"):
        columns = Joined(blocks, f"{name}_indices"), Joined(blocks, f"{name}_values")
        contents[f"tensor/{name}"] = Matrix(Joined([counts], f"{name}_indptr"), *columns)
    for name in ("item_posts", "item_tagged_posts", "item_assignments"):
        contents[f"counts/{name}"] = Joined([counts], name)
    for axis, ids in zip(AXES, draft.ids, strict=True):
        if getattr(sizes, f"{axis}s") < len(ids):
            starts = range(0, len(ids), _ID_ROWS)
            ids = texts.JoinedText(job.map(f"{axis} ids", partial(_used_ids, counts.bare(), axis, ids), starts), "ids")
        contents[f"ids/{axis}"] = ids
    job.publish(contents)

    notes = []
    if rounds:
        lost = (
            counted(getattr(before, f"{noun}s") - getattr(sizes, f"{noun}s"), noun)
            for noun in (*AXES, "post", "assignment")
        )
        notes.append(f"--min-posts {min_posts} removed {', '.join(lost)}. Removed users get no list.")
    return {
        "sizes": asdict(sizes),
        "untagged_posts": counts["untagged"],
        "distinct_rows": before.assignments + unfiltered["untagged"],
        "notes": notes,
    }


def _tally(total: np.ndarray, indices: np.ndarray) -> None:
    if len(indices):
        low = indices.min()
        found = np.bincount(indices - low)
        total[low : low + len(found)] += found


def _count(draft: Draft) -> Output:
    """Stream all rows once. An id is in use if it has a post; the vectors to store leave out the others."""
    n_users, n_items, n_tags = map(len, draft.ids)
    user_posts, user_assignments, user_removed = np.zeros((3, n_users), np.int64)
    item_posts, item_tagged_posts, item_assignments = np.zeros((3, n_items), np.int64)
    tag_posts = np.zeros(n_tags, np.int64)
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

    posts_of = dict(zip(AXES, (user_posts, item_posts, tag_posts), strict=True))
    sizes = Sizes(
        **{f"{axis}s": int(np.count_nonzero(posts)) for axis, posts in posts_of.items()},
        posts=int(user_posts.sum()),
        assignments=int(tag_posts.sum()),
        largest_user=int((user_posts + user_assignments).max(initial=0)),
        co_posts=int(np.square(item_posts, dtype=float).sum()),
    )
    arrays = {
        **{f"{axis}_occurrences": posts.astype(np.int32) for axis, posts in posts_of.items()},
        "assignment_indptr": offsets(user_assignments[users]),
        "posts_indptr": offsets(user_posts[users]),
        "removed_indptr": offsets(user_removed[users]),
        "item_posts": item_posts[items].astype(np.int32),
        "item_tagged_posts": item_tagged_posts[items].astype(np.int32),
        "item_assignments": item_assignments[items].astype(np.int32),
    }
    rarest = min(int(posts.min(initial=2**31, where=posts > 0)) for posts in posts_of.values())
    return Output(
        arrays, {"sizes": asdict(sizes), "rarest": rarest, "untagged": sizes.posts - int(item_tagged_posts.sum())}
    )


def _filtered(counts: Piece, min_posts: int, source: Source) -> Rows:
    """The rows whose user, item and tag all occur often enough. A post that loses every tag stays as seen."""
    users, items, tags = (Joined([counts], f"{axis}_occurrences").whole() for axis in AXES)
    rows = source()
    rows = rows.take((users[rows.user] >= min_posts) & (items[rows.item] >= min_posts))
    rare = rows.tag >= 0
    rare[rare] = tags[rows.tag[rare]] < min_posts
    return rows._replace(tag=np.where(rare, REMOVED, rows.tag)).tidy()


def _new_indices(counts: Piece, axis: str) -> np.ndarray:
    """Each id's index among those in use, or -1."""

    def number() -> np.ndarray:
        used = counts.read(f"{axis}_occurrences") > 0
        return np.where(used, np.cumsum(used, dtype=np.int32) - 1, -1)

    return CACHE.get((counts.objects.location, counts.key, axis), number)


def _block(counts: Piece, source: Source) -> Output:
    users, items, tags = (_new_indices(counts, axis) for axis in AXES)
    rows = source()
    starts = rows.post_starts()
    posts, tagged = rows.take(starts), rows.take(rows.tag >= 0)
    real = posts.tag != REMOVED
    removed = items[posts.item[~real & (users[posts.user] >= 0)]]
    removed = removed[removed >= 0]
    arrays = {
        "posts_indices": items[posts.item[real]],
        "posts_values": (np.diff(starts, append=len(rows.tag)) * (posts.tag >= 0))[real].astype(np.float32),
        "removed_indices": removed,
        "removed_values": np.ones(len(removed), np.float32),
    }
    return Output(arrays | Rows(users[tagged.user], items[tagged.item], tags[tagged.tag]).arrays())


def _used_ids(counts: Piece, axis: str, ids: Chunked, start: int) -> Output:
    stop = min(start + _ID_ROWS, len(ids))
    used = ids.read(start, stop)[counts.read(f"{axis}_occurrences", start, stop) > 0]
    return Output(texts.to_arrays(arrow.from_texts(used), "ids"))
