"""Products of a block of the sparse tensor with factor rows, without any unfolding.

With v a post's item row and s the sum of its tags' rows, a user's moment is M = Σ v ⊗ s. Given each user's
slab G (item rank × tag rank), a post adds G·s to its item's row and v·G to each of its tags' rows.
"""

from typing import NamedTuple

import numpy as np

from folkrec.kernels.fetching import fetch_row_ahead
from folkrec.kernels.jit import helper, kernel

_POSTS_AT_ONCE = 256  # keeps the operands in cache, however large a user is


class Posts(NamedTuple):
    """Tagged posts by user. Items and tags are numbered as the factor rows that go with them."""

    user_bounds: np.ndarray  # int64 (users + 1,), into the posts
    item: np.ndarray  # int32 (posts,)
    tag_bounds: np.ndarray  # int64 (posts + 1,), into `tag`
    tag: np.ndarray  # int32 (assignments,)


@helper
def _gather_items(posts: Posts, first: int, item_rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        fetch_row_ahead(item_rows, posts.item, first + row)
        item = np.uint32(posts.item[first + row])
        for r in range(out.shape[1]):
            out[row, r] = item_rows[item, r]


@helper
def _sum_tags(posts: Posts, first: int, tag_rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for r in range(out.shape[1]):
            out[row, r] = 0
        for k in range(posts.tag_bounds[first + row], posts.tag_bounds[first + row + 1]):
            fetch_row_ahead(tag_rows, posts.tag, k)
            tag = np.uint32(posts.tag[k])
            for r in range(out.shape[1]):
                out[row, r] += tag_rows[tag, r]


@kernel
def moments(posts: Posts, start: int, stop: int, item_rows: np.ndarray, tag_rows: np.ndarray) -> np.ndarray:
    """M for users `start` to `stop`, as float32 (users, item rank, tag rank)."""
    item_rank, tag_rank = item_rows.shape[1], tag_rows.shape[1]
    found = np.zeros((stop - start, item_rank, tag_rank), np.float32)
    v, s = np.empty((_POSTS_AT_ONCE, item_rank), np.float32), np.empty((_POSTS_AT_ONCE, tag_rank), np.float32)
    part = np.empty((item_rank, tag_rank), np.float32)
    for user in range(start, stop):
        end = posts.user_bounds[user + 1]
        for first in range(posts.user_bounds[user], end, _POSTS_AT_ONCE):
            count = min(end - first, _POSTS_AT_ONCE)
            _gather_items(posts, first, item_rows, v[:count])
            _sum_tags(posts, first, tag_rows, s[:count])
            np.dot(v[:count].T, s[:count], part)
            for a in range(item_rank):
                for b in range(tag_rank):
                    found[user - start, a, b] += part[a, b]
    return found


@kernel
def add_to_items(posts: Posts, start: int, slabs: np.ndarray, tag_rows: np.ndarray, sums: np.ndarray) -> None:
    """Add G·s to `sums` for each post of the users from `start` on, one for each slab."""
    s, out = (
        np.empty((_POSTS_AT_ONCE, slabs.shape[2]), np.float32),
        np.empty((_POSTS_AT_ONCE, slabs.shape[1]), np.float32),
    )
    for user in range(start, start + len(slabs)):
        end = posts.user_bounds[user + 1]
        for first in range(posts.user_bounds[user], end, _POSTS_AT_ONCE):
            count = min(end - first, _POSTS_AT_ONCE)
            _sum_tags(posts, first, tag_rows, s[:count])
            np.dot(s[:count], slabs[user - start].T, out[:count])
            for row in range(count):
                fetch_row_ahead(sums, posts.item, first + row)
                item = np.uint32(posts.item[first + row])
                for r in range(out.shape[1]):
                    sums[item, r] += out[row, r]


@kernel
def add_to_tags(posts: Posts, start: int, slabs: np.ndarray, item_rows: np.ndarray, sums: np.ndarray) -> None:
    """Add v·G to `sums` for each assignment of the users from `start` on, one for each slab."""
    v, out = (
        np.empty((_POSTS_AT_ONCE, slabs.shape[1]), np.float32),
        np.empty((_POSTS_AT_ONCE, slabs.shape[2]), np.float32),
    )
    for user in range(start, start + len(slabs)):
        end = posts.user_bounds[user + 1]
        for first in range(posts.user_bounds[user], end, _POSTS_AT_ONCE):
            count = min(end - first, _POSTS_AT_ONCE)
            _gather_items(posts, first, item_rows, v[:count])
            np.dot(v[:count], slabs[user - start], out[:count])
            for row in range(count):
                for k in range(posts.tag_bounds[first + row], posts.tag_bounds[first + row + 1]):
                    fetch_row_ahead(sums, posts.tag, k)
                    tag = np.uint32(posts.tag[k])
                    for r in range(out.shape[1]):
                        sums[tag, r] += out[row, r]


@kernel
def add_rows(sums: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """``sums[rows] += values``."""
    for k in range(len(rows)):
        row = np.uint32(rows[k])
        for r in range(sums.shape[1]):
            sums[row, r] += values[k, r]
