"""The ASGI application."""

import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

import folkrec
from folkrec.core.errors import FolkrecError, InputError
from folkrec.core.wording import for_python
from folkrec.query.naming import UnknownId
from folkrec.server.explorer import add_pages
from folkrec.server.following import Follower
from folkrec.server.guard import Guard, Refusal
from folkrec.server.routes import add_routes, as_json
from folkrec.server.settings import SETTINGS, TOKEN, ServerSettings
from folkrec.site.journal import ForgottenError


def from_environment() -> ASGIApp:
    return application(ServerSettings(**json.loads(os.environ[SETTINGS])), os.environ.get(TOKEN, ""))


def application(settings: ServerSettings, token: str) -> ASGIApp:
    """It is warm when this returns."""
    follower = Follower(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        follower.start(keeps_export=bool(token) and follower.is_local)
        yield
        follower.stop()

    app = FastAPI(title="folkrec", version=folkrec.__version__, docs_url=None, redoc_url=None, lifespan=lifespan)

    @app.get("/healthz")
    async def healthz() -> Response:
        """Answers once the store is warm, and while a site's journal can be read."""
        follower.view()
        return as_json({"status": "ok"})

    add_routes(app, follower)

    @app.get("/metrics")
    def metrics() -> Response:
        """For Prometheus, over all workers."""
        registry = CollectorRegistry()
        registry.register(_StoreMetrics(follower))
        registry.register(MultiProcessCollector(None) if "PROMETHEUS_MULTIPROC_DIR" in os.environ else REGISTRY)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    add_pages(app, follower)
    for kind in (Refusal, FolkrecError, HTTPException):
        app.add_exception_handler(kind, _refused)
    app.openapi().setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return Guard(app, settings, token)


async def _refused(_: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            return error.response
        case HTTPException():
            return Refusal(
                error.status_code, f"{error.detail}. /openapi.json lists the routes.", error.headers
            ).response
        case UnknownId():
            return Refusal(404, f"{error.start}.").response
        case InputError():
            return Refusal(409 if isinstance(error, ForgottenError) else 422, for_python(error.message)).response
    return Refusal(503, str(error)).response


class _StoreMetrics(Collector):
    def __init__(self, follower: Follower) -> None:
        self.follower = follower

    def collect(self) -> Iterator[GaugeMetricFamily]:
        view, site = self.follower.view(), self.follower.site
        sizes = GaugeMetricFamily("folkrec_store_size", "What the store that answers holds.", labels=["of"])
        for name, count in view.tensor.sizes.counts().items():
            sizes.add_metric([name], count)
        yield sizes
        info = GaugeMetricFamily("folkrec_store_info", "Which store answers.", labels=["store"])
        info.add_metric([view.snapshot.location], 1)
        yield info
        if site:
            state = site.journal.state()
            for name, meaning, value in (
                ("journal_writes_pending", "Writes since the store was begun.", state.position - view.position),
                ("erasure_pending", "1 while a store may hold a forgotten user.", state.erasures_at > view.position),
                ("blocked_items", "Items that are blocked.", len(site.journal.blocks())),
            ):
                yield GaugeMetricFamily(f"folkrec_{name}", meaning, value)
