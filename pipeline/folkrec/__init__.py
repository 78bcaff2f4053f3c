"""Item recommendations from social tagging data.

The functions here are the command line's verbs. Each is imported on first use, so that a program which only
looks up lists never loads Dask or the compiler.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from folkrec.core.errors import DamagedStoreError, FolkrecError, InputError, Question

if TYPE_CHECKING:
    from folkrec.api.demonstration import demo
    from folkrec.api.evaluating import evaluate
    from folkrec.api.generating import generate
    from folkrec.api.publishing import block, forget, publish, rollback, update
    from folkrec.api.running import plan, run
    from folkrec.api.upgrading import upgrade
    from folkrec.query.comparing import compare
    from folkrec.query.exporting import export
    from folkrec.query.inspecting import inspect
    from folkrec.query.recommending import recommend
    from folkrec.query.related import similar, similar_users
    from folkrec.query.results import Results, open
    from folkrec.query.tags import related_tags, suggest_tags
    from folkrec.server.serving import serve

_HOMES = {
    "Results": "query.results",
    "block": "api.publishing",
    "compare": "query.comparing",
    "demo": "api.demonstration",
    "forget": "api.publishing",
    "publish": "api.publishing",
    "rollback": "api.publishing",
    "update": "api.publishing",
    "evaluate": "api.evaluating",
    "export": "query.exporting",
    "generate": "api.generating",
    "inspect": "query.inspecting",
    "open": "query.results",
    "plan": "api.running",
    "recommend": "query.recommending",
    "run": "api.running",
    "serve": "server.serving",
    "similar": "query.related",
    "similar_users": "query.related",
    "related_tags": "query.tags",
    "suggest_tags": "query.tags",
    "upgrade": "api.upgrading",
}
__all__ = [
    "DamagedStoreError",
    "FolkrecError",
    "InputError",
    "Question",
    "Results",
    "block",
    "compare",
    "demo",
    "evaluate",
    "export",
    "forget",
    "generate",
    "inspect",
    "open",
    "plan",
    "publish",
    "recommend",
    "related_tags",
    "rollback",
    "run",
    "serve",
    "similar",
    "similar_users",
    "suggest_tags",
    "update",
    "upgrade",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("folkrec")
    if name not in _HOMES:
        raise AttributeError(f"module 'folkrec' has no attribute {name!r}")
    return getattr(import_module(f"folkrec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
