"""The tensor's arrays, from a draft's parts. The large ones are made as they are copied into the store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from folkrec.core.sizes import AXES, Sizes
from folkrec.runtime.graph import Later, later
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Chunked, Ones
from folkrec.store.joined import Joined
from folkrec.store.pieces import Bulk
from folkrec.tensor import clock
from folkrec.tensor.compacting import Compacted, ids_in_use, new_indices
from folkrec.tensor.counting import Tally
from folkrec.tensor.drafts import Draft, Part
from folkrec.tensor.rows import BulkRows, Rows, joined_columns
from folkrec.tensor.schema import POST_COLUMNS

Contents = dict[str, Chunked | Later[Chunked]]  # by path


class _Repeated(Chunked):
    """Each value as often as its count says."""

    def __init__(self, values: Chunked, counts: Chunked, length: int) -> None:
        self.values, self.counts, self.cache, self.is_remote = values, counts, values.cache, values.is_remote
        self.key, self.shape, self.dtype = f"{values.key} times {counts.key}", (length,), values.dtype

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self.values.read().repeat(self.counts.read().astype(np.int64))[start:stop]


class _Others(NamedTuple):
    """Under the numbers of the ids in use."""

    disliked: BulkRows  # the assignments of disliked posts
    catalogue: BulkRows
    removed_items: Bulk


def assembled(job: Job, draft: Draft, parts: Sequence[Part], counts: Tally) -> Contents:
    sizes, uses = Sizes(**counts.sizes), counts.occurrences
    has_idle = {axis: sizes.along(axis) < len(draft.ids[axis]) for axis in AXES}

    def in_use(axis: str, indices: Chunked) -> Chunked:
        return Compacted(indices, uses[axis]) if has_idle[axis] else indices

    posts = {name: Joined(part.posts[name] for part in parts) for name in parts[0].posts}
    items = [in_use("item", part.posts["item"]) for part in parts]
    users = [(in_use("user", own.indices), own.counts["assignments"]) for own in (part.sums["user"] for part in parts)]
    contents: Contents = {
        "tensor/user": Joined(_Repeated(*own, len(part.tags)) for own, part in zip(users, parts, strict=True)),
        "tensor/item": Joined(
            _Repeated(own, part.posts["tag_count"], len(part.tags)) for own, part in zip(items, parts, strict=True)
        ),
        "tensor/tag": Joined(in_use("tag", part.tags) for part in parts),
        "tensor/posts/indices": Joined(items),
        **{POST_COLUMNS[name]: posts[name] for name in ("tag_count", "weight") if name in posts},
        **_others(job, parts, counts),
        **counts.arrays,
    }
    if sizes.timed_posts:
        samples = job.start("clock", _clock_sample, sizes.timed_posts, each=posts["time"].parts)
        ages = job.start("ages", _ages, samples, each=posts["time"].parts)
        contents |= {"tensor/posts/time": posts["time"], POST_COLUMNS["age"]: later(Joined, ages)}
    for axis, ids in draft.ids.items():
        contents[f"ids/{axis}"] = ids_in_use(job, axis, ids, uses[axis]) if has_idle[axis] else ids
    return contents


def _others(job: Job, parts: Sequence[Part], counts: Tally) -> Contents:
    sources = [part.others for part in parts if len(part.others.user)]
    if not sources:
        return _removed(parts[0].others.item)
    found = job.wait(job.start("other rows", _renumbered, counts.occurrences, each=sources))
    contents = _removed(Joined(own.removed_items for own in found))
    if "disliked/indptr" in counts.arrays:
        contents |= {f"disliked/{axis}": own for axis, own in joined_columns([own.disliked for own in found]).items()}
    if counts.sizes["catalogue"]:
        catalogue = joined_columns([own.catalogue for own in found])
        contents |= {f"catalogue/{axis}": catalogue[axis] for axis in ("item", "tag")}
    return contents


def _removed(items: Chunked) -> Contents:
    return {"tensor/removed/indices": items, "tensor/removed/values": Ones(items)}


def _renumbered(uses: Mapping[str, Bulk], others: BulkRows) -> _Others:
    users, items, tags = (new_indices(uses[axis]) for axis in AXES)

    def assignments(rows: Rows) -> BulkRows:
        tagged = Rows(*rows.axes).take(rows.tag >= 0)
        return Rows(users[tagged.user], items[tagged.item], tags[tagged.tag]).bulk()

    catalogue, unliked = others.read().parted()
    unliked = unliked.take((users[unliked.user] >= 0) & (items[unliked.item] >= 0))
    return _Others(
        disliked=assignments(unliked),
        catalogue=assignments(catalogue.take(items[catalogue.item] >= 0)),
        removed_items=Bulk(items[unliked.item[unliked.post_starts()]]),
    )


def _clock_sample(timed_posts: int, times: Bulk) -> np.ndarray:
    return clock.sampled(times.read(), timed_posts)


def _ages(samples: Sequence[np.ndarray], times: Bulk) -> Bulk:
    return Bulk(clock.Clock(samples).ages(times.read()))
