"""The most posted items that the user has not posted."""

from collections.abc import Iterator

import numpy as np

from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.core.sizes import Sizes
from folkrec.methods.base import Method, Signal
from folkrec.methods.lists import recommend
from folkrec.runtime.budget import Cost
from folkrec.tensor.stored import Tensor


class Popular(Method[Section]):
    name = "popular"
    scores_all_items = True

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(task_bytes=8 * sizes.items, core_seconds=1e-6 * sizes.users + 1e-7 * sizes.items)

    def top(self, tensor: Tensor, profiles: Profiles, n: int, allowed: np.ndarray) -> Ranking:
        items = recommend(None, tensor, profiles, n, allowed).indices
        return Ranking(items, np.where(items >= 0, tensor.counts("item_posts")[items], np.nan))

    def explain(self, tensor: Tensor, profile: Profiles, item: int) -> list[Signal]:
        return [Signal("popularity", float(tensor.counts("item_posts")[item]))]

    def scores(self, tensor: Tensor, profiles: Profiles) -> Iterator[np.ndarray]:
        return (tensor.counts("item_posts").astype(float) for _ in range(len(profiles)))
