"""The weight of each post, W."""

from dataclasses import dataclass

import numpy as np

from folkrec.core.csr import Csr, power
from folkrec.core.profiles import Profiles
from folkrec.kernels import diffusion as kernels
from folkrec.tensor.stored import Tensor


@dataclass(frozen=True)
class Weighting:
    epsilon: float | None = None  # None gives every post a weight of one
    normalize: bool = True

    def weights(self, tensor: Tensor, profiles: Profiles) -> Csr:
        """These users' rows of W."""
        posts = profiles.weighted_posts
        return (
            posts
            if self.epsilon is None
            else posts.with_values(posts.values * (self.epsilon + tag_weights(tensor, profiles)))
        )

    def shares(self, tensor: Tensor, profiles: Profiles) -> Csr:
        """Their rows of S."""
        weights = self.weights(tensor, profiles)
        return weights.scaled(power(weights.sums(), -1)) if self.normalize else weights


def tag_weights(tensor: Tensor, profiles: Profiles) -> np.ndarray:
    """Eq. 1 for each post."""
    return kernels.tag_weights(profiles.posts.indptr, profiles.tag_offsets, profiles.tags, idf_by_users(tensor))


def idf_by_users(tensor: Tensor) -> np.ndarray:
    """ln(users who have a post / users of the tag)."""

    def compute() -> np.ndarray:
        return np.log(np.count_nonzero(tensor.posts.lengths()) / np.maximum(tensor.transposes.tag_users.lengths(), 1))

    return tensor.snapshot.held("idf by users", compute)
