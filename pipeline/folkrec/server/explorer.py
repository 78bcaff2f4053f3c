"""The explorer: pages for looking at a store. All that they show passes through the templates' escaping."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from fastapi import FastAPI
from starlette.responses import HTMLResponse, Response

from folkrec.core.errors import InputError
from folkrec.core.indexing import falling_order
from folkrec.core.text import format_bytes, format_seconds
from folkrec.methods import registry
from folkrec.query import naming
from folkrec.query.filters import allowed_items
from folkrec.query.inspecting import inspect
from folkrec.query.lists import stored_methods
from folkrec.query.recommending import recommend
from folkrec.query.related import similar, similar_users
from folkrec.query.tags import related_tags
from folkrec.query.views import View
from folkrec.runtime.progress import Reporter
from folkrec.server.following import Follower
from folkrec.server.heat import heat_map

_EXAMPLES = 12
_SHOWN = 60  # of a user's posts, and of tags
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("folkrec.server"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters |= {"bytes": format_bytes, "seconds": format_seconds, "count": "{:,}".format}
Context = dict[str, Any]


def add_pages(app: FastAPI, follower: Follower) -> None:
    page = partial(app.get, include_in_schema=False)

    def rendered(name: str, context_of: Callable[[View], Context]) -> Response:
        try:
            return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(follower.answer(context_of)))
        except InputError as error:
            might_show_blocked = isinstance(error, naming.UnknownId) and follower.view().unblocked is not None
            cause = f"{error.args[0]}." if might_show_blocked else error.shell_lines()[0]
            return HTMLResponse(_TEMPLATES.get_template("missing.html").render(cause=cause), 404)

    @page("/")
    def store() -> Response:
        return rendered("store", _store)

    @page("/user")
    def user(id: str = "") -> Response:
        return rendered("user", partial(_user, id))

    @page("/item")
    def item(id: str = "") -> Response:
        return rendered("item", partial(_item, id))

    @page("/tag")
    def tag(id: str = "") -> Response:
        return rendered("tag", partial(_tag, id))

    @page("/style.css")
    def style() -> Response:
        return Response(files("folkrec.server").joinpath("templates/style.css").read_bytes(), media_type="text/css")


def _store(view: View) -> Context:
    tensor = view.tensor
    spread = np.unique(np.linspace(0, tensor.sizes.users - 1, _EXAMPLES).astype(int))
    return {
        "store": inspect(view),
        "users": view.stored_users(spread).ids,
        "items": naming.describe(tensor, "item", _unblocked(view, tensor.by_popularity[:_SHOWN])[:_EXAMPLES]),
    }


def _user(typed: str, view: View) -> Context:
    tensor, users = view.tensor, view.users([typed], required=True)
    profile = users.profile(tensor, 0)
    latest = np.argsort(profile.ages.values, kind="stable")
    latest = (latest if view.unblocked is None else latest[view.unblocked[profile.posts.indices[latest]]])[:_SHOWN]
    posts = naming.describe(tensor, "item", profile.posts.indices[latest])
    for post, place in zip(posts, latest, strict=True):
        post["tags"] = naming.describe(tensor, "tag", profile.tags[slice(*profile.tag_offsets[place : place + 2])])
    lists = {name: _list(view, typed, name) for name in stored_methods(view.snapshot)}
    return {
        "user": users.ids[0],
        "post_count": len(profile.posts.indices),
        "posts": posts,
        "tags": _counted_tags(view, *profile.user_tags.row(0)),
        "lists": lists,
        "neighbours": similar_users(view, typed),
        "heat": heat_map(view, profile, profile.posts.indices[latest]) if users.indices[0] >= 0 else None,
    }


def _list(view: View, user: str, method: str) -> list[Context]:
    """Of a method whose class this process lacks, what is stored."""
    if registry.find(method):
        return recommend(view, user, method=method, n=10, why=True, quiet=True)
    with suppress(InputError):
        return recommend(view, user, method=method, quiet=True)[:10]
    return []


def _tag(typed: str, view: View) -> Context:
    tensor = view.tensor
    index = naming.require(tensor, "tag", [typed])
    items, givers = tensor.transposes.tag_items.select(index).row(0)
    carries = view.with_blocks(allowed_items(tensor, {"with_tag": typed}, Reporter(quiet=True)))[items]
    most = np.flatnonzero(carries)[falling_order(givers[carries])[: _EXAMPLES * 2]]
    labels = naming.describe(tensor, "item", items[most])
    return {
        "tag": naming.describe(tensor, "tag", index)[0],
        "user_count": int(tensor.transposes.tag_users.lengths()[index[0]]),
        "item_count": int(carries.sum()),
        "items": [label | {"uses": int(count)} for label, count in zip(labels, givers[most], strict=True)],
        "related": related_tags(view, typed, n=_EXAMPLES * 2),
    }


def _item(typed: str, view: View) -> Context:
    tensor = view.tensor
    index = naming.require(tensor, "item", [typed])
    return {
        "item": naming.describe(tensor, "item", index)[0],
        "is_blocked": not len(_unblocked(view, index)),
        "post_count": int(tensor.counts("item_posts")[index[0]]),
        "tags": _counted_tags(view, *tensor.transposes.item_tags.select(index).row(0)),
        "catalogue": naming.describe(tensor, "tag", _catalogue_tags(view, index[0])),
        "neighbours": similar(view, typed, n=20, quiet=True),
    }


def _catalogue_tags(view: View, item: int) -> np.ndarray:
    if not view.tensor.sizes.catalogue:
        return np.empty(0, np.int32)
    items, tags = (view.snapshot.array(f"catalogue/{axis}") for axis in ("item", "tag"))
    return tags.slice(*np.searchsorted(items.whole(), [item, item + 1]))[:_SHOWN]


def _counted_tags(view: View, tags: np.ndarray, uses: np.ndarray) -> list[Context]:
    most = falling_order(uses.copy())[:_SHOWN]
    labels = naming.describe(view.tensor, "tag", tags[most])
    return [label | {"uses": int(count)} for label, count in zip(labels, uses[most], strict=True)]


def _unblocked(view: View, items: np.ndarray) -> np.ndarray:
    return items if view.unblocked is None else items[view.unblocked[items]]
