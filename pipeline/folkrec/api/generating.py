"""Seeded, synthetic tagging data with the shape of the real thing, written a block of users at a time.

Items and tags each belong to a topic, and have power-law popularity within it. A user likes a few topics and
has a vocabulary of their own. A post's tags come from the item, from its topic, and from that vocabulary.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from folkrec.core.arguments import PathLike
from folkrec.core.errors import InputError
from folkrec.core.indexing import balanced, offsets
from folkrec.core.lots import lots
from folkrec.files.outputs import Output
from folkrec.files.tabular import format_of, write_table
from folkrec.tensor.rows import UNTAGGED, Rows

TOPICS = [
    "jazz",
    "cooking",
    "astronomy",
    "cycling",
    "poetry",
    "robotics",
    "gardening",
    "chess",
    "cinema",
    "sailing",
    "history",
    "pottery",
    "birds",
    "climbing",
    "python",
    "opera",
    "baking",
    "maps",
    "comics",
    "physics",
    "tango",
    "knitting",
    "coffee",
    "trains",
]
ASPECTS = [
    "basics",
    "classics",
    "tools",
    "tips",
    "reviews",
    "ideas",
    "people",
    "events",
    "theory",
    "gear",
    "stories",
    "news",
]
KINDS = ["guide", "notes", "atlas", "diary", "primer", "journal", "almanac", "digest"]
_TAGS_PER_POST = 3.3
_UNTAGGED_SHARE = 0.04
_FIRST_SECOND, _SECONDS = 1_704_067_200, 2 * 365 * 86_400  # the years 2024 and 2025
_NEW_ITEM_SHARE, _BURST_SHARE, _ERA_SHARE = 0.5, 0.5, 0.35
_BURST, _ERA = 0.05, 0.2  # their usual lengths, as shares of all time
_BLOCK_ROWS = 1 << 19
_MOST_THREADS = 8  # which make rows as fast as one can write them
_SITE = "https://www.example.org/bookmarks"
SCHEMA = pa.schema(dict.fromkeys(("user", "item", "tag"), pa.string()))


@dataclass(frozen=True)
class Shape:
    users: int
    items: int
    tags: int
    assignments: int
    skew: float

    @property
    def topics(self) -> int:
        return max(min(int(np.sqrt(self.users) / 2), self.items // 20, self.tags // 6), 1)


def generate(
    file: PathLike,
    *,
    users: int,
    items: int,
    tags: int,
    assignments: int,
    seed: int = 0,
    skew: float = 1.0,
    urls: bool = False,
    times: bool = False,
    force: bool = False,
) -> int:
    """Write a tagging file as ``.csv``, ``.parquet`` or ``.jsonl``, and return its number of rows.

    There are exactly `assignments` distinct triples, and some untagged posts besides. Every user occurs and,
    given enough assignments, nearly every item and tag. `skew` 0 makes popularity flat; `urls` makes item ids long.
    `times` adds a timestamp to the same rows.
    """
    if min(users, items, tags) < 1 or max(users, items, tags) >= 2**31 or seed < 0 or not 0 <= skew <= 2:
        raise InputError(
            "`--users`, `--items` and `--tags` run from 1 to 2³¹, `--seed` from 0, and `--skew` from 0 to 2."
        )
    if not users <= assignments <= users * max(items // 2, 1):
        raise InputError(
            f"`--assignments` must lie between {users:,} and {users * max(items // 2, 1):,} for this shape."
        )
    format_of(file)
    output = Output(file, "generated", force=force, replaceable=False)
    shape = Shape(users, items, tags, assignments, skew)
    schema = SCHEMA.append(pa.field("timestamp", pa.int64())) if times else SCHEMA

    quotas = _quotas(shape, seed)
    bounds = offsets(quotas)

    def table(block: tuple[int, int]) -> pa.Table:
        user, item, tag = _rows(shape, seed, block, quotas[slice(*block)], bounds[list(block)] / assignments)
        named = _named(shape, user, item, tag, urls=urls)
        return named.append_column("timestamp", pa.array(_times(shape, user, item, seed))) if times else named

    blocks = pairwise(balanced(bounds, assignments // _BLOCK_ROWS + 1).tolist())
    return write_table(output, schema, _ahead(table, blocks), raw=True).rows


def _ahead(make: Callable[[tuple[int, int]], pa.Table], blocks: Iterable[tuple[int, int]]) -> Iterator[pa.Table]:
    """In order, while the next few are being made."""
    threads, coming = min(os.cpu_count() or 1, _MOST_THREADS), deque[Future[pa.Table]]()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            coming.append(pool.submit(make, block))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (own.result() for own in coming)


def _ranks(uniform: np.ndarray, count: int | np.ndarray, exponent: float) -> np.ndarray:
    """Ranks below `count` with a power-law frequency, from uniform numbers."""
    lift = 1 - exponent + 1e-9
    return np.minimum(((1 + uniform * ((count + 1.0) ** lift - 1)) ** (1 / lift)).astype(np.int64), count) - 1


def _mix(keys: np.ndarray, salt: int) -> np.ndarray:
    """A uniform number that depends on the key alone, so that all blocks agree on an item's own tags."""
    mixed = (keys.astype(np.uint64) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2.0**53


def _member(shape: Shape, topic: np.ndarray, uniform: np.ndarray, total: int, exponent: float) -> np.ndarray:
    """An item or tag of each topic. Number k is in topic k mod topics, and lower numbers are more popular."""
    return topic + shape.topics * _ranks(uniform, (total - 1 - topic) // shape.topics + 1, exponent * shape.skew)


def _quotas(shape: Shape, seed: int) -> np.ndarray:
    """Each user's number of assignments."""
    weights = np.random.default_rng(seed).permutation(
        (np.arange(shape.users) + 1 + shape.users / 200) ** (-0.8 * shape.skew)
    )
    quotas, room = np.ones(shape.users, np.int64), max(shape.items // 2, 1)
    while left := shape.assignments - quotas.sum():
        shares = np.cumsum(weights * (quotas < room))
        quotas = np.minimum(quotas + np.diff(np.rint(shares / shares[-1] * left), prepend=0).astype(np.int64), room)
    return quotas


def _rows(shape: Shape, seed: int, block: tuple[int, int], quotas: np.ndarray, share: np.ndarray) -> list[np.ndarray]:
    """The user, item and tag of a block's rows. `share` says where it starts and ends among all assignments."""
    users, random = np.arange(*block), np.random.default_rng([seed, block[0]])
    complete, short = [], _as_rows([], [], [])  # the rows of the users who have their quota, and of the rest
    missing, attempt = quotas, 0
    while missing.any():  # duplicates are drawn again, ever more evenly
        user, item, tag, post = _draw(shape, random, users.repeat(missing), seed, attempt)
        if not attempt:
            _cover(shape, random, item, tag, post, share)
        short = Rows.joined([short, _as_rows(user, item, tag)]).tidy()
        places = short.user - users[0]
        missing = np.where(missing > 0, quotas - np.bincount(places, minlength=len(users)), 0)
        is_short = missing[places] > 0
        complete.append(short.take(~is_short))
        short, attempt = short.take(is_short), attempt + 1
    owners = random.choice(users.repeat(quotas), int(quotas.sum() / _TAGS_PER_POST * _UNTAGGED_SHARE))
    bare = _as_rows(owners, _items(shape, random, owners, seed, 0), np.full(len(owners), UNTAGGED))
    return [column.astype(np.int64) for column in Rows.joined([*complete, bare]).tidy().axes]


def _as_rows(*axes: ArrayLike) -> Rows:
    return Rows(*np.array(axes, np.int32))


def _items(shape: Shape, random: np.random.Generator, user: np.ndarray, seed: int, attempt: int) -> np.ndarray:
    liked = _ranks(
        _mix(user * 4 + random.choice(4, len(user), p=[0.6, 0.25, 0.1, 0.05]), seed), shape.topics, 0.6 * shape.skew
    )
    stray = random.random(len(user)) < 0.05 + 0.1 * max(attempt - 3, 0)
    topic = np.where(stray, _ranks(random.random(len(user)), shape.topics, 0.6 * shape.skew), liked)
    return _member(shape, topic, random.random(len(user)), shape.items, 0.95 * 0.9**attempt)


def _draw(
    shape: Shape, random: np.random.Generator, user: np.ndarray, seed: int, attempt: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """An item and a tag for each entry of `user`, and the post to which each entry belongs."""
    opens = (random.random(len(user)) < (0.13 if attempt else 1 / _TAGS_PER_POST)) | (np.diff(user, prepend=-1) != 0)
    post = np.cumsum(opens) - 1
    item = _items(shape, random, user[opens], seed, attempt)[post]
    topic, source, slot = (item % shape.topics, random.random(len(user)), random.integers(0, 1 << 30, len(user)))
    uniform = np.where(source < 0.55, _mix(item * 8 + slot % 8, seed + 1), random.random(len(user)))
    tag = _member(shape, topic, uniform, shape.tags, 1.2)
    own = _ranks(_mix(user * 16 + slot % 16, seed + 2), shape.tags, 0.9 * shape.skew)
    return user, item, np.where(source > 0.85, own, tag), post


def _cover(
    shape: Shape, random: np.random.Generator, item: np.ndarray, tag: np.ndarray, post: np.ndarray, share: np.ndarray
) -> None:
    """Work this block's share of all items and tags into its rows, in place, so that the long tail occurs too."""
    items = np.zeros(post[-1] + 1, np.int64)
    items[post] = item
    for column, total in ((items, shape.items), (tag, shape.tags)):
        low, high = np.rint(share * total).astype(int)
        wanted = random.permutation(np.arange(low, high) * 2_147_483_647 % total)[: len(column) * 3 // 5]
        places = random.choice(len(column), len(wanted), replace=False)
        # Pairing both in topic order keeps most rows in or near their topic.
        column[places[np.argsort(column[places] % shape.topics)]] = wanted[np.argsort(wanted % shape.topics)]
    item[:] = items[post]


def _times(shape: Shape, user: np.ndarray, item: np.ndarray, seed: int) -> np.ndarray:
    """Unix seconds for each row's post: in its item's burst, in its user's era for the topic, or at any time.

    Half of the items are there from the start, and have their burst at some time. The others burst as they appear.
    """
    onset, is_new = lots(seed, 1, item), lots(seed, 2, item) < _NEW_ITEM_SHARE
    born, cause, spread = onset * is_new, lots(seed, 3, user, item), lots(seed, 4, user, item)
    in_burst = onset - _BURST * (0.25 + 1.5 * lots(seed, 5, item)) * np.log1p(-spread)
    in_era = lots(seed, 6, user, item % shape.topics) + _ERA * (spread - 0.5)
    time = np.select([cause < _BURST_SHARE, cause < _BURST_SHARE + _ERA_SHARE], [in_burst, in_era], -1.0)
    time = np.where((time >= born) & (time < 1), time, born + (1 - born) * lots(seed, 7, user, item))
    return _FIRST_SECOND + (time * _SECONDS).astype(np.int64)


def _words(words: list[str], numbers: np.ndarray) -> pa.Array:
    """The words in turn, and then again with 2, 3, … after them."""
    lap = pc.if_else(numbers < len(words), "", pa.array(numbers // len(words) + 1).cast(pa.string()))
    return pc.binary_join_element_wise(pa.array(words).take(numbers % len(words)), lap, "")


def _named(shape: Shape, user: np.ndarray, item: np.ndarray, tag: np.ndarray, *, urls: bool) -> pa.Table:
    join = pc.binary_join_element_wise

    def user_ids(user: np.ndarray) -> pa.Array:
        return join("user", pa.array(user + 1).cast(pa.string()), "-")

    def item_ids(item: np.ndarray) -> pa.Array:
        topic, title = _words(TOPICS, item % shape.topics), _words(KINDS, item // shape.topics)
        return join(_SITE, topic, "articles", title, "/") if urls else join(topic, title, "-")

    def tag_ids(tag: np.ndarray) -> pa.Array:
        topic, aspect = (_words(TOPICS, tag % shape.topics), _words(ASPECTS, np.maximum(tag // shape.topics - 1, 0)))
        return pc.if_else(tag < 0, "", pc.if_else(tag < shape.topics, topic, join(topic, aspect, " ")))

    def each_once(ids_of: Callable[[np.ndarray], pa.Array], numbers: np.ndarray) -> pa.Array:
        found = pa.array(numbers).dictionary_encode()
        return ids_of(found.dictionary.to_numpy()).take(found.indices)

    return pa.table([each_once(user_ids, user), each_once(item_ids, item), each_once(tag_ids, tag)], schema=SCHEMA)
