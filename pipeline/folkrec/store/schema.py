"""Every array that a store can hold: its path, dimensions, type and meaning."""

from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

FORMAT = 1


class Spec(NamedTuple):
    dimensions: str
    dtype: str
    meaning: str


def _matrix(path: str, row: str, column: str, value: str) -> dict[str, Spec]:
    return {
        f"{path}/indptr": Spec(f"{row}_border", "int64", f"where each {row}'s entries start"),
        f"{path}/indices": Spec("entry", "int32", f"the {column} of each entry"),
        f"{path}/values": Spec("entry", "float32", value),
    }


ARRAYS = {
    **{f"ids/{axis}": Spec(axis, "string", f"the id of each {axis}, sorted") for axis in ("user", "item", "tag")},
    **{f"names/{axis}": Spec(axis, "string", f"the name of each {axis}, or blank") for axis in ("item", "tag")},
    **{
        f"tensor/{axis}": Spec("assignment", "int32", f"the {axis} of each assignment, sorted by user, item and tag")
        for axis in ("user", "item", "tag")
    },
    "tensor/indptr": Spec("user_border", "int64", "where each user's assignments start"),
    **_matrix("tensor/posts", "user", "item", "the post's number of tags"),
    **_matrix("tensor/removed", "user", "item", "one, for a post that the filter removed"),
    "counts/item_posts": Spec("item", "int32", "posts of the item"),
    "counts/item_tagged_posts": Spec("item", "int32", "posts of the item that have a tag"),
    "counts/item_assignments": Spec("item", "int32", "assignments to the item"),
    **_matrix("transposes/item_users", "item", "user", "one"),
    **_matrix("transposes/item_tags", "item", "tag", "users who gave the item the tag"),
    **_matrix("transposes/tag_items", "tag", "item", "users who gave the item the tag"),
    **_matrix("transposes/tag_users", "tag", "user", "items to which the user gave the tag"),
    "*/core": Spec("user_rank item_rank tag_rank", "float32", "the core tensor"),
    **{
        f"*/{axis}_factor": Spec(f"{axis} {axis}_rank", "float32", f"the factor row of each {axis}")
        for axis in ("user", "item", "tag")
    },
    "*/reconstruction": Spec("user item tag", "float32", "the model's value of each cell, chunked by tag stripe"),
    "*/candidates": Spec("user candidate", "int32", "unposted items, by their largest cell; -1 pads"),
    "*/candidate_scores": Spec("user candidate", "float32", "each candidate's largest cell"),
    "*/tag_preferences": Spec("user preference", "int32", "tags, by their largest unposted cell; -1 pads"),
    "*/tag_preference_scores": Spec("user preference", "float32", "each preferred tag's largest cell"),
    **_matrix("cts/user_tags", "user", "tag", "items to which the user gave the tag"),
    "cts/user_norm": Spec("user", "float32", "the length of the user's row of tag counts"),
    **_matrix("*/shares", "user", "item", "the share of the user's resource that goes to the item"),
    **_matrix("*/inflows", "position", "user", "the share of the user's resource that goes to the item"),
    "*/inflow_item": Spec("position", "int32", "the item in each row of inflows, heaviest first"),
    "*/inflow_total": Spec("position", "float32", "the sum of each row of inflows"),
    "*/inflow_reach": Spec("item", "float32", "the posts of all the item's users together"),
    **_matrix("blend/user_items", "user", "item", "the weight with which a walk goes on to the item"),
    **_matrix("blend/item_users", "item", "user", "the weight with which a walk goes on to the user"),
    **_matrix("blend/item_tags", "item", "tag", "users who gave the item the tag"),
    **_matrix("blend/tag_items", "tag", "item", "the weight with which a walk goes on to the item"),
    "blend/item_traits": Spec("item item_trait", "float32", "what the ranker knows of each item"),
    "blend/tag_traits": Spec("tag tag_trait", "float32", "assignments, items, idf and log(1 + users)"),
    "blend/head": Spec("head_item", "int32", "the most posted items, ascending, on which the basis is fitted"),
    "blend/basis": Spec("head_item component", "float32", "right singular vectors, scaled by the filter's root"),
    "heldout/user": Spec("test_user", "int32", "each test user's index in this tensor, or -1"),
    "heldout/source_user": Spec("test_user", "int32", "each test user's index in the data that was split"),
    **_matrix("heldout/posts", "test_user", "item, past the last for one absent from training,", "one"),
    "results/*/per_user": Spec("test_user measure", "float64", "each test user's metrics; the record names them"),
    "recommendations/*/item": Spec("user rank", "int32", "the listed items, best first; -1 pads a short list"),
    "recommendations/*/score": Spec("user rank", "float64", "their scores; NaN marks the fallback"),
}


@cache
def spec(path: str) -> Spec:
    return ARRAYS.get(path) or next(found for pattern, found in ARRAYS.items() if fnmatchcase(path, pattern))
