"""The size of a tensor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """How large a tensor is, for estimating what its stages cost."""

    users: int
    items: int
    tags: int
    posts: int
    assignments: int
    largest_user: int = 0  # the most posts plus assignments that one user has
    co_posts: int = 0  # the sum over items of their posts squared
