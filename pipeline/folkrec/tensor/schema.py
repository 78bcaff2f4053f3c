"""The arrays that hold the tensor."""

from folkrec.core.sizes import AXES
from folkrec.store.specs import Spec, matrix_specs

# The array of each of the `PostColumns`.
MERGED_TAGS = {"aliases/": "alias", "clusters/": "member"}  # groups with the ids of former tags, and their dimensions
POST_COLUMNS = {"tag_count": "tensor/posts/values", "age": "tensor/posts/age", "weight": "tensor/posts/weight"}
_TIME = "in microseconds since 1970; 2⁶³ - 1 if it is missing"

ARRAYS = {
    **{f"ids/{axis}": Spec(axis, "string", f"the id of each {axis}, sorted") for axis in AXES},
    **{
        f"tensor/{axis}": Spec("assignment", "int32", f"the {axis} of each assignment, sorted by user, item and tag")
        for axis in AXES
    },
    "tensor/indptr": Spec("user_border", "int64", "where each user's assignments start"),
    **matrix_specs("tensor/posts", "user", "item", "the post's number of tags"),
    **matrix_specs("tensor/removed", "user", "item", "one, for a pair that is seen and teaches nothing"),
    "tensor/posts/time": Spec("entry", "int64", f"the time of the post's earliest row, {_TIME}"),
    "tensor/posts/age": Spec("entry", "float32", "the share of all timed posts that came later; 1 without a time"),
    "tensor/posts/weight": Spec("entry", "float32", "the post's weight, or NaN"),
    "disliked/indptr": Spec("user_border", "int64", "where each user's entries start"),
    **{
        f"disliked/{axis}": Spec("entry", "int32", f"the {axis} of each assignment in a disliked post") for axis in AXES
    },
    **{
        f"catalogue/{axis}": Spec("entry", "int32", f"the {axis} of each tag that an item has from nobody")
        for axis in ("item", "tag")
    },
    "aliases/ids/tag": Spec("alias", "string", "each spelling that stands for another tag, sorted"),
    "aliases/tag": Spec("alias", "string", "the id of the tag that it stands for"),
    "clusters/ids/tag": Spec("member", "string", "the id of each tag before they were clustered, sorted"),
    "clusters/tag": Spec("member", "int32", "the tag that its cluster has become"),
    **{f"log/ids/{axis}": Spec(f"log_{axis}", "string", f"the id of each {axis} before filtering") for axis in AXES},
    **{f"log/{axis}": Spec("row", "int32", f"the {axis} of each row of the input, sorted") for axis in AXES},
    "log/time": Spec("row", "int64", f"the row's time, {_TIME}"),
    **{f"log/{name}": Spec("row", "float32", f"the row's {name}, or NaN") for name in ("rating", "weight")},
    "counts/item_posts": Spec("item", "int32", "posts of the item"),
    "counts/item_tagged_posts": Spec("item", "int32", "posts of the item that have a tag"),
    "counts/item_assignments": Spec("item", "int32", "assignments to the item"),
}
