"""`serve`: checks its settings, and starts the server's processes."""

import ipaddress
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from folkrec.core.arguments import PathLike, listed
from folkrec.core.errors import FolkrecError, InputError
from folkrec.files.temporary import temporary_folder
from folkrec.query.handles import Handle
from folkrec.runtime.budget import budget_of
from folkrec.server.settings import SETTINGS, TOKEN, ServerSettings

_LEAST_TOKEN_CHARACTERS = 16  # where other machines can try to guess it
_CACHE_SHARE = 0.4  # of a worker's memory, since it holds two nights during a switch


def serve(
    store: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    workers: int = 1,
    allow_host: str | Sequence[str] = (),
    memory: str | int | None = None,
    quiet: bool = False,
) -> None:
    """Answer queries over HTTP until interrupted. The token comes from ``FOLKREC_TOKEN``."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError("The server needs an extra: pip install 'folkrec[serve]'.")
    import uvicorn

    if workers < 1 or not 0 <= port < 2**16:
        raise InputError("`--workers` starts at 1, and `--port` runs from 0 to 65535.")
    is_private = _is_loopback(host)
    if not is_private and len(os.environ.get(TOKEN, "")) < _LEAST_TOKEN_CHARACTERS:
        raise InputError(
            f"With `--host {host}`, other machines can reach the server, so every request needs a token. "
            f"Set {TOKEN} to a secret of {_LEAST_TOKEN_CHARACTERS} characters or more."
        )
    Handle(store).snapshot().record("tensor")
    cache_bytes = int(_CACHE_SHARE * budget_of(memory) / workers)
    hosts = [name.lower() for name in (host, *listed(allow_host))]
    settings = ServerSettings(os.fspath(store), is_private, hosts, cache_bytes)
    with temporary_folder() as folder:
        environment = {SETTINGS: json.dumps(asdict(settings))}
        if workers > 1:
            environment["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
        options: dict[str, Any] = {"host": host, "port": port, "workers": workers, "factory": True, "lifespan": "on"}
        # An access log would keep users' ids, and a proxy's word for the host is not to be trusted.
        options |= {"access_log": False, "proxy_headers": False, "server_header": False, "ws": "none"}
        try:
            os.environ.update(environment)
            uvicorn.run("folkrec.server.app:from_environment", log_level="warning" if quiet else "info", **options)
        except SystemExit:
            raise FolkrecError(f"The server could not start on {host}, port {port}. The cause is above.") from None
        finally:
            for name in environment:
                del os.environ[name]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
