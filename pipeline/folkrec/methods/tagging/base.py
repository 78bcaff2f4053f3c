"""What a method that suggests tags provides."""

from abc import abstractmethod
from typing import NamedTuple, TypeVar

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import falling_order, places_in
from folkrec.core.profiles import Profiles
from folkrec.core.ranking import Ranking
from folkrec.core.settings import Section
from folkrec.kernels.top import EVERYTHING, filled
from folkrec.methods.base import Configured
from folkrec.tensor.stored import Tensor

S = TypeVar("S", bound=Section)


class Asked(NamedTuple):
    """Pairs of a user and an item."""

    profiles: Profiles
    rows: np.ndarray  # int32: each pair's user among those
    items: np.ndarray  # int32; -1 for one that the store lacks


class TagMethod(Configured[S]):
    @abstractmethod
    def top(self, tensor: Tensor, asked: Asked, n: int) -> Ranking:
        """Up to `n` tags for each pair."""

    def suggest(self, tensor: Tensor, asked: Asked, n: int) -> Ranking:
        """The same, filled up with the tags that most users have given. Those have no score."""
        n_tags = tensor.sizes.tags
        if not n_tags:
            return Ranking.empty(len(asked.rows), 1)
        found = self.top(tensor, asked, min(n, n_tags))
        return filled(found, tags_by_users(tensor), Csr.empty(len(asked.rows)), EVERYTHING, n_tags)


def tags_by_users(tensor: Tensor) -> np.ndarray:
    return tensor.snapshot.held("tags by users", lambda: falling_order(tensor.transposes.tag_users.lengths()))


def tag_precedence(tensor: Tensor) -> np.ndarray:
    """Ties go to the tag with more users."""
    return tensor.snapshot.held("precedence of tags", lambda: places_in(tags_by_users(tensor)))
