"""The routes under /v1. A query's body is the rows that ``--json`` prints."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from folkrec.api.publishing import mark_forgotten, set_blocked
from folkrec.kernels.top import EVERYTHING
from folkrec.query import related, tags
from folkrec.query.lists import Lists
from folkrec.query.recommending import Row, recommend
from folkrec.query.views import View
from folkrec.runtime.progress import Reporter
from folkrec.server import parameters, posts
from folkrec.server.following import Follower
from folkrec.server.guard import Refusal
from folkrec.server.parameters import (
    OneItem,
    OnePost,
    OneUser,
    Post,
    Recommend,
    RelatedTags,
    Similar,
    SimilarUsers,
    SuggestTags,
    parsed,
)
from folkrec.server.settings import MAX_BODY_BYTES, MAX_POSTS, MAX_RANK
from folkrec.site.folder import Site
from folkrec.store.snapshot import Snapshot

_POSTS: TypeAdapter[list[Post]] = TypeAdapter(Annotated[list[Post], Field(max_length=MAX_POSTS)])
_QUICK_METHODS = ("blend", "popular", "trending")  # whose work for one list has a bound
_QUICK_RANK = 100
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}}
_REFUSED: Any = {"4XX": {"description": "The cause", "content": {"application/json": {"schema": _ERROR}}}}


def as_json(content: Any, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")


def add_routes(app: FastAPI, follower: Follower) -> None:
    routes = _Routes(follower)
    body = {
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {
                    "schema": {"type": "array", "maxItems": MAX_POSTS, "items": Post.model_json_schema()}
                }
            },
        }
    }
    for method, path, endpoint, described in (
        ("GET", "recommend", routes.recommend, parameters.in_openapi(Recommend)),
        ("GET", "similar", routes.similar, parameters.in_openapi(Similar)),
        ("GET", "suggest-tags", routes.suggest_tags, parameters.in_openapi(SuggestTags)),
        ("GET", "related-tags", routes.related_tags, parameters.in_openapi(RelatedTags)),
        ("GET", "similar-users", routes.similar_users, parameters.in_openapi(SimilarUsers)),
        ("POST", "posts", routes.add_posts, body),
        ("DELETE", "posts", routes.delete_post, parameters.in_openapi(OnePost)),
        ("DELETE", "users", routes.forget, parameters.in_openapi(OneUser)),
        ("PUT", "blocks", routes.block, parameters.in_openapi(OneItem)),
        ("DELETE", "blocks", routes.unblock, parameters.in_openapi(OneItem)),
    ):
        security: dict[str, Any] = {} if method == "GET" else {"security": [{"token": []}]}
        app.add_api_route(
            f"/v1/{path}", endpoint, methods=[method], responses=_REFUSED, openapi_extra=described | security
        )


class _Routes:
    def __init__(self, follower: Follower) -> None:
        self.follower = follower

    async def recommend(self, request: Request) -> Response:
        """A list for a known user, with any fresh posts as `item`, or for a new one."""
        asked = parsed(Recommend, request)
        return await self._answer(partial(_list, asked), is_quick=_is_quick(asked, self.follower.snapshot))

    async def similar(self, request: Request) -> Response:
        """The items most like an item."""
        asked = parsed(Similar, request)
        query = partial(related.similar, item=asked.item, n=asked.n, quiet=True, **asked.filters())
        return await self._answer(query, is_quick=asked.n <= _QUICK_RANK and not asked.with_tag)

    async def suggest_tags(self, request: Request) -> Response:
        """Tags that a user is likely to give an item."""
        return await self._answer(
            partial(tags.suggest_tags, **parsed(SuggestTags, request).model_dump()), is_quick=True
        )

    async def related_tags(self, request: Request) -> Response:
        """A tag's other spellings, and the tags that go with it."""
        return await self._answer(partial(tags.related_tags, **parsed(RelatedTags, request).model_dump()))

    async def similar_users(self, request: Request) -> Response:
        """The users most like a user."""
        return await self._answer(partial(related.similar_users, **parsed(SimilarUsers, request).model_dump()))

    async def add_posts(self, request: Request) -> Response:
        """Record posts, all or none. They are durable, and count, once this answers."""
        journal = self._site().journal
        try:
            sent = _POSTS.validate_json(await _body(request))
        except ValidationError as error:
            raise parameters.refusal_of(error) from None
        await run_in_threadpool(lambda: journal.record(posts.as_changes(sent)))
        return as_json({"posts": len(sent)})

    async def delete_post(self, request: Request) -> Response:
        """Take a post back, with all its tags."""
        journal, asked = self._site().journal, parsed(OnePost, request)
        await self._answer(lambda view: journal.record([posts.as_deletion(view, asked.user, asked.item)]))
        return as_json({"deleted": True})

    async def forget(self, request: Request) -> Response:
        """Stop answering for a user at once. The next `publish`, `update` or `forget` erases them from the stores."""
        site, asked = self._site(), parsed(OneUser, request)
        await self._answer(lambda view: mark_forgotten(site, view, asked.user, Reporter(quiet=True)))
        return as_json({"forgotten": True, "erased": False}, 202)

    async def block(self, request: Request) -> Response:
        """Hide an item from every answer."""
        return await self._set_blocked(request, blocked=True)

    async def unblock(self, request: Request) -> Response:
        """Show an item again."""
        return await self._set_blocked(request, blocked=False)

    async def _set_blocked(self, request: Request, *, blocked: bool) -> Response:
        site, item, quiet = self._site(), parsed(OneItem, request).item, Reporter(quiet=True)
        return await self._answer(
            lambda view: {"items": set_blocked(site, view.tensor, item, quiet, blocked=blocked), "blocked": blocked}
        )

    async def _answer(self, query: Callable[[View], Any], *, is_quick: bool = False) -> Response:
        """A query of a few milliseconds runs in the event loop: in threads, several would only fight for the GIL."""
        if is_quick and self.follower.is_local:
            return as_json(self.follower.answer(query))
        return as_json(await run_in_threadpool(self.follower.answer, query))

    def _site(self) -> Site:
        if self.follower.site is None or not self.follower.is_local:
            raise Refusal(405, "The server is read-only. Writes need a site on a disk.", {"allow": "GET"})
        return self.follower.site


def _is_quick(asked: Recommend, snapshot: Snapshot) -> bool:
    method = asked.method or snapshot.manifest.request.get("method")
    return method in _QUICK_METHODS and asked.offset + (asked.n or 0) <= _QUICK_RANK and not asked.with_tag


def _list(asked: Recommend, view: View) -> list[Row]:
    n = asked.n
    if asked.offset:
        page = Lists.of(view, asked.method, n, EVERYTHING, Reporter(quiet=True)).n
        n = min(asked.offset + page, MAX_RANK)
    posts: dict[str, Any] = {"item": asked.item or None, "tag": asked.tag or None}
    options: dict[str, Any] = {"n": n, "method": asked.method, "unknown": asked.unknown, "why": asked.why}
    return recommend(view, asked.user, quiet=True, **posts, **options, **asked.filters())[asked.offset :]


async def _body(request: Request) -> bytes:
    too_large = Refusal(413, f"The body is larger than the limit, {MAX_BODY_BYTES:,} bytes.", {"connection": "close"})
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        if len(body := body + part) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)
