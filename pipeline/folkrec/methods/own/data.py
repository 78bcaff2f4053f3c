"""What a method of the user's own is given."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.profiles import Profiles
from folkrec.tensor.stored import Tensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Users:
    """Some users and what they have posted. Each array is made at its first use, and is the caller's to change."""

    def __init__(self, tensor: Tensor, profiles: Profiles) -> None:
        self._tensor, self._profiles = tensor, profiles

    def __len__(self) -> int:
        return len(self._profiles)

    @cached_property
    def indices(self) -> np.ndarray:
        """Each one's row in the `Data` that was fitted; -1 for a user who is new or has posted since."""
        return np.full(len(self), -1) if self._profiles.are_fresh else self._profiles.users.copy()

    @cached_property
    def posts(self) -> "csr_array":
        """User × item: one for each post or, with a weight column, its scaled weight."""
        return _as_scipy(self._profiles.weighted_posts, self._tensor.sizes.items)

    @cached_property
    def ages(self) -> "csr_array":
        """The same entries, each at the share of all posts that came later; zero without times."""
        return _as_scipy(self._profiles.ages, self._tensor.sizes.items)

    @cached_property
    def user_tags(self) -> "csr_array":
        """User × tag: to how many items the user gave the tag."""
        return _as_scipy(self._profiles.user_tags, self._tensor.sizes.tags)

    @cached_property
    def triples(self) -> np.ndarray:
        """(assignments, 3): the row, item and tag of each."""
        own = self._profiles
        return np.column_stack([own.per_assignment(own.posts.rows()), own.per_assignment(own.posts.indices), own.tags])


class Data(Users):
    """All the training data: every user, and the items' tags."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor, tensor.block((0, tensor.sizes.users)))

    @cached_property
    def item_tags(self) -> "csr_array":
        """Item × tag: how many gave the item the tag."""
        return _as_scipy(self._tensor.transposes.item_tags.read(), self._tensor.sizes.tags)

    def ids(self, axis: str) -> np.ndarray:
        """The id of each index along "user", "item" or "tag"."""
        return self._tensor.id_array(axis).read()


def _as_scipy(rows: Csr, n_columns: int) -> "csr_array":
    """With 32-bit indices where they do, since many libraries take no others."""
    index_type = np.int32 if len(rows.indices) < 2**31 else np.int64
    return Csr(rows.indptr.astype(index_type), rows.indices.astype(index_type), rows.values.copy()).to_scipy(n_columns)
