"""The arrays that hold the tensor."""

from folkrec.core.sizes import AXES
from folkrec.store.specs import Spec, matrix_specs

POST_COLUMNS = {"tag_count": "tensor/posts/values"}  # the array of each of the `PostColumns`

ARRAYS = {
    **{f"ids/{axis}": Spec(axis, "string", f"the id of each {axis}, sorted") for axis in AXES},
    **{
        f"tensor/{axis}": Spec("assignment", "int32", f"the {axis} of each assignment, sorted by user, item and tag")
        for axis in AXES
    },
    "tensor/indptr": Spec("user_border", "int64", "where each user's assignments start"),
    **matrix_specs("tensor/posts", "user", "item", "the post's number of tags"),
    **matrix_specs("tensor/removed", "user", "item", "one, for a post that the filter removed"),
    "counts/item_posts": Spec("item", "int32", "posts of the item"),
    "counts/item_tagged_posts": Spec("item", "int32", "posts of the item that have a tag"),
    "counts/item_assignments": Spec("item", "int32", "assignments to the item"),
}
