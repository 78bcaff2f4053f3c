"""The parts of the graph that come from the catalogue.

Its narrow tags count like any that users gave. Its broad ones, such as genres, would make all items a little alike and
blur every signal, so they are left out of those, and have a signal of their own.
"""

from typing import NamedTuple

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import pair_keys
from folkrec.kernels.top import strongest
from folkrec.methods.blend import graph
from folkrec.methods.blend.graph import Traits
from folkrec.store.chunked import Matrix
from folkrec.store.pieces import Bulk, bulk_matrix
from folkrec.tensor.stored import Tensor

_BROAD_SHARE = 0.005  # of all items, that a broad tag has; and more than a walk would follow


class Catalogue(NamedTuple):
    item_tags: Matrix
    broad: dict[str, Bulk]  # the sorted `pair_keys` of those entries, for each order that has them


def of(tensor: Tensor) -> Catalogue:
    _, items, tags, _ = tensor.catalogue((0, tensor.sizes.catalogue))
    keys = pair_keys(items, tags)
    is_broad = np.bincount(tags)[tags] > max(_BROAD_SHARE * tensor.sizes.items, graph.TAG_ITEMS)
    broad = {"item_tags": Bulk(keys[is_broad]), "tag_items": Bulk(np.sort(pair_keys(tags, items)[is_broad]))}
    return Catalogue(bulk_matrix(Csr.from_keys(keys, np.ones(len(keys)), tensor.sizes.items)), broad)


def unposted_items(item_tags: Matrix, item_traits: Traits, n_tags: int) -> Matrix:
    """Where a tag has too many, those with the most tags stay: they can fit a user best."""
    rows = item_tags.read()
    items = rows.rows()
    is_unposted = item_traits.whole().column("posts")[items] == 0
    by_tag = Csr.tally(rows.indices[is_unposted], items[is_unposted], n_tags)
    return bulk_matrix(strongest(by_tag.with_values(rows.lengths()[by_tag.indices]), graph.TAG_UNPOSTED_ITEMS).ones())
