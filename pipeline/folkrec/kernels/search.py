"""Each user's candidate items and preferred tags, exactly, from a small corner of the reconstruction.

A cell is Ŷ[i, t] = v_i · G · w_t, so |Ŷ[i, t]| ≤ ‖v_i·G‖ ‖w_t‖ ≤ σ₁(G) ‖v_i‖ ‖w_t‖. With items and tags sorted by
norm, the search walks out from the large corner and skips whatever cannot beat the lists' weakest entries.
"""

from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.ranking import Ranking
from folkrec.kernels.jit import helper, kernel
from folkrec.kernels.top import BY_INDEX, clear, heaps, offer, position, settled

FLOOR = 1e-6  # cells are of order one at most, and float32 factors leave this much of them to rounding
_ITEMS_AT_ONCE = 64
_MOST_TAGS_AT_ONCE = 512
_SAFETY = 1.001
_CORNER_ITEMS, _CORNER_TAGS = 4160, 32  # the first look's reach, beyond twice the lists' lengths
# The tags' level is renewed after every group of items at first, when it rises fast, and later at intervals.
_EARLY_ROWS, _RENEWAL_ROWS = 1024, 512


class Sorted(NamedTuple):
    """A factor's rows by falling norm."""

    rows: np.ndarray  # float32 (n, rank)
    norms: np.ndarray  # float32 (n,)
    indices: np.ndarray  # int32 (n,), the item or tag of each row


class _Group(NamedTuple):
    """Room for the items that are scanned together."""

    items: np.ndarray  # int32
    levels: np.ndarray  # what a cell of each must reach to matter
    rows: np.ndarray  # float32: their factor rows v
    mixed: np.ndarray  # float32: v·G
    best: np.ndarray  # float32: their largest cells
    cells: np.ndarray  # float32: a block of cells, flat


class _Rules(NamedTuple):
    """Which items a user may get, and how ties are settled."""

    seen: Csr
    allowed: np.ndarray
    item_precedence: np.ndarray
    tag_precedence: np.ndarray


def search(
    slabs: np.ndarray,
    items: Sorted,
    tags: Sorted,
    seen: Csr,
    allowed: np.ndarray,
    precedence: np.ndarray,
    n_candidates: int,
    n_preferences: int,
    *,
    max_cells: float = 1e300,
) -> tuple[Ranking, Ranking, np.ndarray]:
    """The candidates, the tag preferences and the number of cells computed, for each slab G.

    `allowed` limits the candidates only. A user who passes `max_cells` is abandoned: the lists are then
    incomplete, and the count includes every cell that the bound has not yet ruled out.
    """
    gram = slabs @ slabs.transpose(0, 2, 1)
    gains = np.sqrt(np.sqrt(np.square(gram, dtype=float).sum(axis=(1, 2))))  # (Σσ⁴)^¼, which is at least σ₁
    candidates = heaps(len(slabs), n_candidates)
    preferences = heaps(len(slabs), min(n_preferences, len(tags.indices)))
    group = _Group(
        items=np.empty(_ITEMS_AT_ONCE, np.int32),
        levels=np.empty(_ITEMS_AT_ONCE),
        rows=np.empty((_ITEMS_AT_ONCE, slabs.shape[1]), np.float32),
        mixed=np.empty((_ITEMS_AT_ONCE, slabs.shape[2]), np.float32),
        best=np.empty(_ITEMS_AT_ONCE, np.float32),
        cells=np.empty(_ITEMS_AT_ONCE * _MOST_TAGS_AT_ONCE, np.float32),
    )
    rules = _Rules(seen, allowed, precedence, BY_INDEX)
    cells = _search(slabs, _SAFETY * gains, items, tags, rules, group, candidates, preferences, float(max_cells))
    padded = Ranking.empty(len(slabs), n_preferences)
    for full, found in zip(padded, settled(preferences, BY_INDEX), strict=True):
        full[:, : found.shape[1]] = found
    return settled(candidates, precedence), padded, cells


@kernel
def fold_maxima(cells: np.ndarray, rows: np.ndarray, row_best: np.ndarray, column_best: np.ndarray) -> None:
    """Raise `row_best[rows[k]]` to row k's largest cell, and `column_best` to each column's. Negative `rows` skip.

    The bests are non-negative. Such floats are ordered as their bits are, and integer maxima vectorise.
    """
    bits, row_bits, column_bits = cells.view(np.int32), row_best.view(np.int32), column_best.view(np.int32)
    for k in range(len(bits)):
        if rows[k] >= 0:
            most = row_bits[rows[k]]
            for column in range(bits.shape[1]):
                most = max(most, bits[k, column])
                column_bits[column] = max(column_bits[column], bits[k, column])
            row_bits[rows[k]] = most


@kernel
def _scan_tags(
    rows: np.ndarray,
    levels: np.ndarray,
    tags: Sorted,
    n_tags: int,
    item_best: np.ndarray,
    tag_best: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """Multiply `rows`, each a v·G, with ever longer runs of tags, dropping a row once it cannot reach its level.

    Returns the number of cells computed and of tags reached. `rows` is overwritten.
    """
    alive, owners, needed = len(rows), np.empty(len(rows), np.int32), np.empty(len(rows))
    for row in range(alive):
        square = np.float32(0)
        for r in range(rows.shape[1]):
            square += rows[row, r] * rows[row, r]
        owners[row], item_best[row] = row, 0
        needed[row] = levels[row] / (_SAFETY * np.sqrt(square) + 1e-30)  # the least tag norm that could do
    cells = start = 0
    while start < n_tags:
        kept = 0
        for row in range(alive):
            if tags.norms[start] >= needed[owners[row]]:
                if kept < row:
                    owners[kept] = owners[row]
                    for r in range(rows.shape[1]):
                        rows[kept, r] = rows[row, r]
                kept += 1
        alive = kept
        if not alive:
            break
        stop = min(start + min(max(start // 2, 32), _MOST_TAGS_AT_ONCE), n_tags)
        block = scratch[: alive * (stop - start)].reshape(alive, stop - start)
        np.dot(rows[:alive], tags.rows[start:stop].T, block)
        fold_maxima(block, owners, item_best, tag_best[start:stop])
        cells, start = cells + block.size, stop
    return cells, start


@helper
def _unruled_cells(gain: float, items: Sorted, start: int, tags: Sorted, level: float) -> float:
    cells, width = 0.0, len(tags.norms)
    for row in range(start, len(items.norms)):
        while width and gain * items.norms[row] * tags.norms[width - 1] < level:
            width -= 1
        cells += width
    return cells


@kernel
def _search(
    slabs: np.ndarray,
    gains: np.ndarray,
    items: Sorted,
    tags: Sorted,
    rules: _Rules,
    group: _Group,
    candidates: Ranking,
    preferences: Ranking,
    max_cells: float,
) -> np.ndarray:
    """A list's level is what a cell must reach to enter it. Levels only rise, and with them less is computed."""
    tag_best, cells = np.zeros(len(tags.norms), np.float32), np.zeros(len(slabs))
    corner_items = min(len(items.norms), _CORNER_ITEMS + 2 * candidates.indices.shape[1])
    corner_tags = min(len(tags.norms), _CORNER_TAGS + 2 * preferences.indices.shape[1])
    for user in range(len(slabs)):
        item_level = tag_level = FLOOR
        # A first look at the very corner gives levels that the full walk's lists are sure to reach.
        for first_look in (True, False):
            n_items, n_tags = (corner_items, corner_tags) if first_look else (len(items.norms), len(tags.norms))
            clear(candidates.indices, candidates.scores, user)
            row = tags_reached = 0
            while row < n_items and not (first_look and item_level > FLOOR):
                count, row = _pick(group, items, row, n_items, gains[user], tags, rules, user, item_level, tag_level)
                if not count:
                    break
                mixed = group.mixed[:count]
                np.dot(group.rows[:count], slabs[user], mixed)
                computed, width = _scan_tags(mixed, group.levels, tags, n_tags, group.best, tag_best, group.cells)
                cells[user] += computed
                tags_reached = max(tags_reached, width)
                item_level = _offer_items(candidates, user, group, count, item_level, rules)
                if row < _EARLY_ROWS or row % _RENEWAL_ROWS < _ITEMS_AT_ONCE:
                    _rank_tags(preferences, user, tags, tag_best[:tags_reached], tag_level, rules.tag_precedence)
                    tag_level = max(tag_level, preferences.scores[user, 0] / _SAFETY)
                if cells[user] > max_cells:
                    cells[user] += _unruled_cells(gains[user], items, row, tags, min(item_level, tag_level))
                    break
            _rank_tags(preferences, user, tags, tag_best[:tags_reached], tag_level, rules.tag_precedence)
            for k in range(tags_reached):
                tag_best[k] = 0
    return cells


@helper
def _pick(
    group: _Group,
    items: Sorted,
    row: int,
    n_items: int,
    gain: float,
    tags: Sorted,
    rules: _Rules,
    user: int,
    item_level: float,
    tag_level: float,
) -> tuple[int, int]:
    """Fill the group with the next unseen items whose bound reaches a level. Returns their number and the next row."""
    count, lower_level = 0, min(item_level, tag_level)
    while row < n_items and count < _ITEMS_AT_ONCE:
        item, bound = items.indices[row], gain * items.norms[row] * tags.norms[0]
        if bound < lower_level:  # and so is that of every later item
            return count, n_items
        level = lower_level if not len(rules.allowed) or rules.allowed[item] else tag_level
        if bound >= level and position(rules.seen, user, item) < 0:
            group.items[count], group.levels[count] = item, level
            for r in range(group.rows.shape[1]):
                group.rows[count, r] = items.rows[row, r]
            count += 1
        row += 1
    return count, row


@helper
def _offer_items(candidates: Ranking, user: int, group: _Group, count: int, level: float, rules: _Rules) -> float:
    """Returns the candidates' new level."""
    for k in range(count):
        if group.best[k] >= level and (not len(rules.allowed) or rules.allowed[group.items[k]]):
            offer(candidates.indices, candidates.scores, user, group.items[k], group.best[k], rules.item_precedence)
    return max(level, candidates.scores[user, 0] / _SAFETY)


@helper
def _rank_tags(
    preferences: Ranking, user: int, tags: Sorted, tag_best: np.ndarray, level: float, precedence: np.ndarray
) -> None:
    clear(preferences.indices, preferences.scores, user)
    for k in range(len(tag_best)):
        if tag_best[k] >= level:
            offer(preferences.indices, preferences.scores, user, tags.indices[k], tag_best[k], precedence)
