"""Stores sorted rows as a tensor: counts them, filters them, and drops the ids that no row is left with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.sizes import AXES, Sizes
from folkrec.core.text import MIB, counted
from folkrec.core.times import format_time
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.chunked import Chunked, Ones
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.tensor import clock, schema
from folkrec.tensor.aliases import NO_ALIASES, Aliases
from folkrec.tensor.compacting import ids_in_use, new_indices
from folkrec.tensor.counting import Draft, Idle, Source, Tally, tally
from folkrec.tensor.log import log_arrays
from folkrec.tensor.options import DataOptions
from folkrec.tensor.posts import Liking, RatingRange, are_liked, settled
from folkrec.tensor.rows import NOBODY, REMOVED, BulkRows, Rows, joined_columns
from folkrec.tensor.schema import POST_COLUMNS


class _Block(NamedTuple):
    """One source's rows, under the numbers of the ids in use."""

    assignments: BulkRows
    disliked: BulkRows  # the assignments of disliked posts
    catalogue: BulkRows
    posts: dict[str, Bulk]  # the arrays of tensor/posts
    removed_items: Bulk
    clock: Bulk


def stage(build: Callable[[Job], Facts], cost: Callable[[Sizes], Cost], **declared: Any) -> Stage:
    """The stage of a `build` that ends in `store_tensor`."""
    return Stage("tensor", build, cost, arrays=schema.ARRAYS, **declared)


def cost(sizes: Sizes, id_bytes: float) -> Cost:
    ids = sizes.users + sizes.items + sizes.tags
    stored = {"assignments": 12 * sizes.assignments, "posts": 8 * sizes.posts, "ids": 16 * ids + id_bytes}
    stored["the catalogue"] = 8 * sizes.catalogue
    stored["times"] = 12 * sizes.posts if sizes.timed_posts else 0
    return Cost(
        task={"a part of the input, or the counts of all ids": max(260 * MIB, 48 * ids)},
        resident={"each id's posts and new number": 8 * ids},
        stored=stored,
        scratch={"the rows before and after a step": 2 * sum(stored.values())},
        seconds={"start": 0.05, "assignments": 1e-7 * sizes.assignments, "ids": 1.5e-6 * ids},
    )


def store_tensor(
    job: Job,
    draft: Draft,
    options: DataOptions,
    *,
    clusters: int = 0,
    keeps_unposted: bool = True,
    aliases: Aliases = NO_ALIASES,
    needs_log: Callable[[Sizes], bool] = lambda _: False,
) -> Facts:
    """Write the tensor's arrays and, if it needs one, its log. The facts have its sizes."""
    liking, as_read = _liking(job, draft, options.liked_from), draft
    draft = filtered = draft.through(partial(settled, liking.least))
    idle = Idle(users=True, items=keeps_unposted) if options.min_posts == 1 else Idle()
    counts = unfiltered = job.one("count", partial(tally, idle), draft)
    rounds = 0
    while counts.rarest < options.min_posts and (options.core or not rounds):
        rounds += 1
        filtered = draft.through(partial(_filtered, counts.occurrences, options.min_posts))
        counts = job.one(f"count after filter {rounds}", partial(tally, idle), filtered)
    sizes, before = Sizes(**counts.sizes), Sizes(**unfiltered.sizes)
    if not sizes.posts:
        if not before.posts and unfiltered.disliked:
            raise InputError(
                f"Every post is rated {liking.words}. Lower `--liked-from`, or use `--rating-column none`."
            )
        raise InputError(
            f"`--min-posts {options.min_posts}` leaves no posts. Lower it." if rounds else "The input holds no rows."
        )
    notes = []
    if "rating" in draft.extras:
        notes.append(f"{counted(unfiltered.disliked, 'post')} rated {liking.words}: seen, and not liked.")
    if rounds:
        lost = (counted(count - sizes.counts()[name], name[:-1]) for name, count in before.counts().items())
        notes.append(f"--min-posts {options.min_posts} removed {', '.join(lost)}. Removed users get no list.")
    if sizes.catalogue:
        unposted = counted(counts.unposted, "item") if idle.items else "--min-posts leaves out any item"
        notes.append(
            f"--item-tags adds {counted(sizes.catalogue, 'tag')} to items, and {unposted} that nobody has posted."
        )
    of_tags = aliases.arrays(job)
    if clusters and sizes.tags:
        filtered, counts, members = _clustered(job.part("clusters"), filtered, counts, clusters, idle)
        notes.append(f"tags.clusters made {counted(counts.sizes['tags'], 'tag')} of {sizes.tags:,}.")
        sizes, of_tags = Sizes(**counts.sizes), of_tags | members
    job.admit(sizes)

    blocks = job.map("renumber blocks", partial(_block, counts.occurrences, sizes), filtered.sources)
    log, log_facts = log_arrays(job, as_read) if needs_log(sizes) else ({}, None)
    contents = {**_joined(blocks), **counts.arrays, **of_tags, **log}
    if sizes.timed_posts:
        ages = job.map("ages", partial(_ages, [own.clock for own in blocks]), [own.posts["time"] for own in blocks])
        contents[POST_COLUMNS["age"]] = Joined(ages)
    if "disliked/indptr" in contents:
        contents |= {f"disliked/{axis}": own for axis, own in joined_columns([own.disliked for own in blocks]).items()}
    if sizes.catalogue:
        catalogue = joined_columns([own.catalogue for own in blocks])
        contents |= {f"catalogue/{axis}": catalogue[axis] for axis in ("item", "tag")}
    for axis in AXES:
        all_in_use = sizes.along(axis) == len(ids := draft.ids[axis])
        contents[f"ids/{axis}"] = ids if all_in_use else ids_in_use(job, axis, ids, counts.occurrences[axis])
    job.publish(contents)
    return {
        "sizes": asdict(sizes),
        "untagged_posts": counts.untagged,
        "disliked_posts": unfiltered.disliked,
        "liked_from": liking.least if "rating" in draft.extras else None,
        "times": list(map(format_time, counts.times)),
        "distinct_rows": unfiltered.rows,
        "log": log_facts,
        "notes": notes,
    }


def _clustered(
    job: Job, draft: Draft, counts: Tally, clusters: int, idle: Idle
) -> tuple[Draft, Tally, dict[str, Chunked]]:
    """The draft and its counts once its tags are merged, and the arrays that say which went where."""
    from folkrec.tensor import clustering  # which loads the compiler

    uses = counts.occurrences["tag"]
    leaders = clustering.leaders(job, draft, uses, clusters)
    merged = draft.through(partial(clustering.merged, leaders))
    counts = job.one("count", partial(tally, idle), merged)
    members = job.one("members", partial(_members, leaders, uses), counts.occurrences["tag"])
    return merged, counts, {"clusters/ids/tag": ids_in_use(job, "tag", draft.ids["tag"], uses), "clusters/tag": members}


def _members(leaders: Bulk, uses_before: Bulk, uses_after: Bulk) -> Bulk:
    return Bulk(new_indices(uses_after)[leaders.read()[uses_before.read() > 0]])


def _liking(job: Job, draft: Draft, liked_from: float | None) -> Liking:
    if liked_from is not None or "rating" not in draft.extras:
        return Liking.from_rating(liked_from or 0)
    return Liking.of_scale(reduce(RatingRange.beside, job.map("rating scale", _rating_range, draft.sources)))


def _rating_range(source: Source) -> RatingRange:
    return RatingRange.of(source().extras["rating"])


def _joined(blocks: Sequence[_Block]) -> dict[str, Chunked]:
    removed = Joined(block.removed_items for block in blocks)
    return {
        **{f"tensor/{axis}": own for axis, own in joined_columns([block.assignments for block in blocks]).items()},
        **{f"tensor/posts/{name}": Joined(block.posts[name] for block in blocks) for name in blocks[0].posts},
        "tensor/removed/indices": removed,
        "tensor/removed/values": Ones(removed),
    }


def _ages(samples: Sequence[Bulk], times: Bulk) -> Bulk:
    return Bulk(clock.Clock([sample.read() for sample in samples]).ages(times.read()))


def _filtered(occurrences: Mapping[str, Bulk], min_posts: int, rows: Rows) -> Rows:
    """The rows whose user, item and tag all occur often enough. A post that loses every tag stays as seen."""
    users, items, tags = (occurrences[axis].whole() for axis in AXES)
    rows = rows.take(((users[rows.user] >= min_posts) | (rows.user == NOBODY)) & (items[rows.item] >= min_posts))
    rare = rows.tag >= 0
    rare[rare] = tags[rows.tag[rare]] < min_posts
    return rows._replace(tag=np.where(rare, REMOVED, rows.tag)).tidy().distinct()


def _block(occurrences: Mapping[str, Bulk], sizes: Sizes, source: Source) -> _Block:
    users, items, tags = (new_indices(occurrences[axis]) for axis in AXES)

    def assignments(rows: Rows) -> BulkRows:
        tagged = Rows(*rows.axes).take(rows.tag >= 0)
        return Rows(users[tagged.user], items[tagged.item], tags[tagged.tag]).bulk()

    catalogue, rows = source().parted()
    liked = are_liked(rows)
    unliked = rows.take(np.flatnonzero(~liked))
    unliked = unliked.take((users[unliked.user] >= 0) & (items[unliked.item] >= 0))
    rows = rows if liked.all() else rows.take(liked)
    starts = rows.post_starts()
    posts = rows.take(starts)
    tag_counts = np.diff(starts, append=len(rows.tag)) * (posts.tag >= 0)
    arrays = {"indices": items[posts.item], "values": tag_counts.astype(np.float32)}
    if "weight" in posts.extras:
        arrays["weight"] = posts.extras["weight"]
    if sizes.timed_posts:
        arrays["time"] = posts.extras["time"]
    return _Block(
        assignments=assignments(rows),
        disliked=assignments(unliked),
        catalogue=assignments(catalogue.take(items[catalogue.item] >= 0)),
        posts={name: Bulk(array) for name, array in arrays.items()},
        removed_items=Bulk(items[unliked.item[unliked.post_starts()]]),
        clock=Bulk(clock.sampled(arrays.get("time", np.empty(0, np.int64)), max(sizes.timed_posts, 1))),
    )
