"""How much each item has been posted of late."""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.jit import helper, kernel


@kernel
def add_trends(ages: Csr, half_lives: np.ndarray, spree_exponent: float, trends: np.ndarray, ends: np.ndarray) -> None:
    """Add Σ 2^(-age / half-life) over these users' posts to `trends`, as (items, half-lives).

    A user's part is divided by their own total to the `spree_exponent`, where that total passes one. `ends` keeps
    each item's greatest and least age, as (items, 2).
    """
    rates, totals = np.log(2) / half_lives, np.zeros(len(half_lives))
    for user in range(len(ages.indptr) - 1):
        start, stop = ages.indptr[user], ages.indptr[user + 1]
        for h in range(len(rates)):
            total = 0.0
            for post in range(start, stop):
                total += _decayed(ages.values[post] * rates[h])
            totals[h] = max(total, 1.0) ** -spree_exponent
        for post in range(start, stop):
            item, age = np.uint32(ages.indices[post]), ages.values[post]
            for h in range(len(rates)):
                trends[item, h] += _decayed(age * rates[h]) * totals[h]
            ends[item, 0], ends[item, 1] = max(ends[item, 0], age), min(ends[item, 1], age)


@helper
def _decayed(exponent: float) -> float:
    return np.exp(-exponent) if exponent < 20 else 0.0  # most posts are old, and this spares them the exponential
