"""Ids and names as Arrow columns, for the files that folkrec writes."""

import numpy as np
import pyarrow as pa

from folkrec.core import arrow
from folkrec.store.arrays import Array


def text_column(array: Array, indices: np.ndarray) -> pa.Array:
    """These rows of a text array. A blank, or an index of -1, is null."""
    used, places = np.unique(indices, return_inverse=True)
    texts = np.full(len(used), "", object)
    texts[used >= 0] = array.gather(used[used >= 0])
    return arrow.from_texts(texts).take(arrow.from_numbers(places.astype(np.int32), (texts != "")[places]))
