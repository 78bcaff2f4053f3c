"""Merges tags of like meaning, as the TRPR paper proposes. Each cluster goes by the id of its most used tag.

Two tags mean alike when they share items with the same other tags. The most used tags are clustered by that, with
Ward's method, and each of the rest joins the cluster that leads on most of its items.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from folkrec.core.csr import Csr, power
from folkrec.core.indexing import falling_order, pair_keys
from folkrec.kernels.products import top_products
from folkrec.kernels.top import strongest
from folkrec.runtime.graph import later
from folkrec.runtime.shuffle import Entries, regrouped_matrix
from folkrec.runtime.stage import Job
from folkrec.store.chunked import Matrix
from folkrec.store.pieces import Bulk
from folkrec.tensor.drafts import Draft, Source
from folkrec.tensor.rows import Rows

HEAD_TAGS = 2048  # the matrix of their likeness is dense
_ITEM_TAGS = 64  # the most given, which say what an item is about


def leaders(job: Job, draft: Draft, uses: Bulk, count: int) -> Bulk:
    """For each of the draft's tags, the most used one of its cluster. `uses` counts their posts."""
    item_tags = regrouped_matrix(job, "counts", _item_tags, each=draft.sources, n_rows=len(draft.ids["item"]))
    of_head, tiles = job.start_one("head", _head_leaders, item_tags, uses, count), later(Matrix.tiles, item_tags)
    about = len(draft.sources)
    votes = regrouped_matrix(job, "votes", _votes, item_tags, of_head, each=tiles, about=about, n_rows=len(uses))
    return job.wait(job.start_one("tail", _all_leaders, votes, of_head))


def merged(leaders: Bulk, rows: Rows) -> Rows:
    tags = np.where(rows.tag >= 0, leaders.whole()[np.maximum(rows.tag, 0)], rows.tag)
    return rows._replace(tag=tags).tidy().distinct()


def _item_tags(source: Source) -> Entries:
    rows = source()
    return pair_keys(rows.item, rows.tag)[rows.tag >= 0], None


def _head_leaders(item_tags: Matrix, uses: Bulk, count: int) -> Bulk:
    """The tags outside the head have -1."""
    posts = uses.read()
    head = falling_order(posts)[: min(HEAD_TAGS, np.count_nonzero(posts))]
    found = np.full(len(posts), -1, np.int32)
    found[head] = head
    if len(head) > count:
        meanings = _meanings(_co_occurrences(item_tags, head, len(posts)))
        distances = np.sqrt(np.maximum(2 - 2 * meanings @ meanings.T, 0))
        labels = fcluster(linkage(squareform(distances, checks=False), "ward"), count, "maxclust")
        _, firsts, clusters = np.unique(labels, return_index=True, return_inverse=True)
        found[head] = head[firsts[clusters]]
    return Bulk(found)


def _co_occurrences(item_tags: Matrix, head: np.ndarray, n_tags: int) -> np.ndarray:
    total = np.zeros((len(head), len(head)))
    for tile in item_tags.tiles():
        counts = strongest(item_tags.slice(*tile), _ITEM_TAGS)
        rows = counts.with_values(np.sqrt(counts.values)).unit().to_scipy(n_tags)[:, head]
        total += (rows.T @ rows).toarray()
    return total


def _meanings(together: np.ndarray) -> np.ndarray:
    """Each tag's co-occurrences, each over the root of that other tag's, at length one."""
    rows = np.sqrt(together * power(together.sum(axis=0), -0.5))
    return rows * power(np.linalg.norm(rows, axis=1, keepdims=True), -1)


def _votes(item_tags: Matrix, of_head: Bulk, tile: tuple[int, int]) -> Entries:
    """Tag × leader: the uses of each tag outside the head, by the cluster that leads on the item."""
    counts, leaders = item_tags.slice(*tile), of_head.whole()
    memberships = Csr.identity(len(leaders))._replace(indices=leaders).where(leaders >= 0)
    leading = top_products(counts, memberships, len(leaders), 1).indices[counts.rows(), 0]
    voting = (leaders[counts.indices] < 0) & (leading >= 0)
    return pair_keys(counts.indices, leading)[voting], counts.values[voting]


def _all_leaders(votes: Matrix, of_head: Bulk) -> Bulk:
    """A tag that shares no item with the head stays alone."""
    found = np.where(of_head.read() >= 0, of_head.read(), np.arange(len(of_head), dtype=np.int32))
    for start, stop in votes.tiles():
        chosen = strongest(votes.slice(start, stop), 1)
        found[start + chosen.rows()] = chosen.indices
    return Bulk(found)
