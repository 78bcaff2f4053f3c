"""Stores sorted rows as a tensor: counts them, filters them, and drops the ids that no row is left with."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial, reduce
from typing import Any

import numpy as np

from folkrec.core.errors import InputError
from folkrec.core.sizes import AXES, Sizes
from folkrec.core.text import MIB, counted
from folkrec.core.times import format_time
from folkrec.runtime.budget import Cost
from folkrec.runtime.stage import Facts, Job, Stage
from folkrec.store.pieces import Bulk
from folkrec.tensor import schema
from folkrec.tensor.aliases import NO_ALIASES, Aliases
from folkrec.tensor.assembling import Contents, assembled
from folkrec.tensor.compacting import ids_in_use, new_indices
from folkrec.tensor.counting import Idle, Tally, tally
from folkrec.tensor.drafts import Draft, Part, Source
from folkrec.tensor.log import log_arrays
from folkrec.tensor.options import DataOptions
from folkrec.tensor.posts import Liking, RatingRange, settled
from folkrec.tensor.rows import NOBODY, REMOVED, Rows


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
        seconds={"assignments": 1e-7 * sizes.assignments, "ids": 1.2e-6 * ids},
        serial={"start": 0.05, "the counts' sums, and the commit": 3e-7 * ids},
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
    parts, counts = tally(job, "count", draft, idle)
    unfiltered, rounds = counts, 0
    while counts.rarest < options.min_posts and (options.core or not rounds):
        rounds += 1
        filtered = draft.through(partial(_filtered, counts.occurrences, options.min_posts))
        job.discard(parts)
        parts, counts = tally(job, f"count after filter {rounds}", filtered, idle)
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
    of_tags: Contents = {**aliases.arrays(job)}
    if clusters and sizes.tags:
        job.discard(parts)
        parts, counts, members = _clustered(job.part("clusters"), filtered, counts, clusters, idle)
        notes.append(f"tags.clusters made {counted(counts.sizes['tags'], 'tag')} of {sizes.tags:,}.")
        sizes, of_tags = Sizes(**counts.sizes), of_tags | members
    job.admit(sizes)

    log, log_facts = log_arrays(job, as_read) if needs_log(sizes) else ({}, None)
    job.publish({**assembled(job, draft, parts, counts), **of_tags, **log})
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


def _clustered(job: Job, draft: Draft, counts: Tally, clusters: int, idle: Idle) -> tuple[list[Part], Tally, Contents]:
    """The draft's parts and counts once its tags are merged, and the arrays that say which went where."""
    from folkrec.tensor import clustering  # which loads the compiler

    uses = counts.occurrences["tag"]
    leaders = clustering.leaders(job, draft, uses, clusters)
    merged = draft.through(partial(clustering.merged, leaders))
    parts, counts = tally(job, "count", merged, idle)
    members = job.one("members", partial(_members, leaders, uses), counts.occurrences["tag"])
    return parts, counts, {"clusters/ids/tag": ids_in_use(job, "tag", draft.ids["tag"], uses), "clusters/tag": members}


def _members(leaders: Bulk, uses_before: Bulk, uses_after: Bulk) -> Bulk:
    return Bulk(new_indices(uses_after)[leaders.read()[uses_before.read() > 0]])


def _liking(job: Job, draft: Draft, liked_from: float | None) -> Liking:
    if liked_from is not None or "rating" not in draft.extras:
        return Liking.from_rating(liked_from or 0)
    return Liking.of_scale(reduce(RatingRange.beside, job.map("rating scale", _rating_range, draft.sources)))


def _rating_range(source: Source) -> RatingRange:
    return RatingRange.of(source().extras["rating"])


def _filtered(occurrences: Mapping[str, Bulk], min_posts: int, rows: Rows) -> Rows:
    """The rows whose user, item and tag all occur often enough. A post that loses every tag stays as seen."""
    users, items, tags = (occurrences[axis].whole() for axis in AXES)
    rows = rows.take(((users[rows.user] >= min_posts) | (rows.user == NOBODY)) & (items[rows.item] >= min_posts))
    rare = rows.tag >= 0
    rare[rare] = tags[rows.tag[rare]] < min_posts
    return rows._replace(tag=np.where(rare, REMOVED, rows.tag)).tidy().distinct()
