"""The size of a tensor."""

from dataclasses import dataclass

AXES = ("user", "item", "tag")


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """How large a tensor is, for estimating what its stages cost."""

    users: int = 0
    items: int = 0
    tags: int = 0
    posts: int = 0
    assignments: int = 0
    largest_user: int = 0  # the most posts plus assignments that one user has
    co_posts: int = 0  # the sum over items of their posts squared
    timed_posts: int = 0  # none, unless their times differ
    catalogue: int = 0  # tags that items have from nobody

    def along(self, axis: str) -> int:
        return {"user": self.users, "item": self.items, "tag": self.tags}[axis]

    def counts(self) -> dict[str, int]:
        """The sizes that users are shown."""
        return {name: getattr(self, name) for name in ("users", "items", "tags", "posts", "assignments")}
