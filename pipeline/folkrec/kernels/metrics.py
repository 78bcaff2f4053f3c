"""The one metric that needs a loop over the training posts."""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.jit import kernel


@kernel
def pair_similarities(lists: np.ndarray, item_users: Csr, n_users: int) -> np.ndarray:
    """For each prefix of each list, the sum over its pairs of items of their cosine on users (Wu and Zhang, Eq. 8).

    An item meets all before it at once, through the running sum of their unit vectors. Negative entries add nothing.
    """
    found, earlier = np.zeros(lists.shape), np.zeros(n_users)
    for row in range(len(lists)):
        total = 0.0
        for rank in range(lists.shape[1]):
            item = lists[row, rank]
            if item >= 0:
                start, stop = item_users.indptr[item], item_users.indptr[item + 1]
                unit = 1 / np.sqrt(stop - start)
                for k in range(start, stop):
                    total += unit * earlier[item_users.indices[k]]
                    earlier[item_users.indices[k]] += unit
            found[row, rank] = total
        for item in lists[row]:
            if item >= 0:
                for k in range(item_users.indptr[item], item_users.indptr[item + 1]):
                    earlier[item_users.indices[k]] = 0
    return found
