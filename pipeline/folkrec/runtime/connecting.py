"""Finds or starts the cluster that ``--cluster`` names: local processes, a running scheduler, or batch jobs."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import dask
import distributed
from dask.system import CPU_COUNT
from distributed import Client

from folkrec.core.errors import FolkrecError, InputError
from folkrec.core.settings import read_toml
from folkrec.runtime import batch, budget
from folkrec.runtime.budget import Cost
from folkrec.runtime.cluster import WAIT_SECONDS, Cluster, local_share

# Sent as text, so that it runs before the imports that it speeds up.
_WORKER_START = "from folkrec.core.startup import spare_the_collector; spare_the_collector()"


@contextmanager
def connected(cluster: Any, workers: int | None, budget_bytes: int) -> Iterator[Cluster]:
    """A `Client` is left open, and its workers end as they began."""
    with ExitStack() as stack:
        executor = _connect(stack, cluster, workers, budget_bytes)
        stack.callback(executor.release_workers)
        yield executor


def _connect(stack: ExitStack, cluster: Any, workers: int | None, budget_bytes: int) -> Cluster:
    if isinstance(cluster, Client):
        return Cluster(cluster)
    if cluster == "local":
        count = workers or max(min(CPU_COUNT, budget_bytes // (3 * budget.PROCESS_BYTES)), 1)
        local_share("first", Cost(), budget_bytes, count)
        return Cluster(_client(stack, stack.enter_context(_local(count))), budget_bytes, own_workers=True)
    if "://" in (name := os.fspath(cluster)):
        return Cluster(_client(stack, name))
    if not Path(name).is_file():
        raise InputError(f"`--cluster {name}`: give local, tcp://…, tls://…, a scheduler file or a .toml file.")
    return _configured(stack, name) if name.endswith(".toml") else Cluster(_client(stack, scheduler_file=name))


def _client(stack: ExitStack, address: Any = None, **options: Any) -> Client:
    try:
        return stack.enter_context(Client(address, set_as_default=False, **options))
    except (OSError, TypeError, ValueError) as error:
        raise FolkrecError(f"Cannot connect to the scheduler: {error}") from None


@contextmanager
def _local(count: int) -> Iterator[distributed.LocalCluster]:
    """Single-threaded processes that listen on loopback only. folkrec's budget replaces Dask's memory limit."""
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=batch.LOOPBACK,
            worker_dashboard_address=batch.LOOPBACK,
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            preload=_WORKER_START,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def _configured(stack: ExitStack, file: str) -> Cluster:
    """An existing scheduler with its certificates, or batch jobs through dask-jobqueue."""
    config = read_toml(file)
    if unknown := config.keys() - {"address", "scheduler_file", "system", "jobs", "wait_seconds", "tls", "options"}:
        raise InputError(f"{file} has no use for {', '.join(sorted(unknown))}. See the examples in cluster/.")
    security = None
    if "tls" in config:
        files = {f"tls_{name}": path for name, path in config["tls"].items()}
        for role, part in product(("scheduler", "worker"), ("cert", "key")):  # of the processes that we may start
            files.setdefault(f"tls_{role}_{part}", files.get(f"tls_client_{part}"))
        try:
            security = distributed.Security(require_encryption=True, **files)
        except TypeError as error:
            raise InputError(f"{file}: [tls]: {error}") from None
    if "address" in config or "scheduler_file" in config:
        client = _client(stack, config.get("address"), scheduler_file=config.get("scheduler_file"), security=security)
        return Cluster(client, wait_seconds=config.get("wait_seconds", WAIT_SECONDS))
    if config.get("system") not in batch.SYSTEMS:
        raise InputError(f"{file} needs an address, a scheduler_file, or a system: {', '.join(batch.SYSTEMS)}.")
    cluster = stack.enter_context(batch.submitted(file, config, security))
    return Cluster(_client(stack, cluster), wait_seconds=config.get("wait_seconds", 3600), own_workers=True)
