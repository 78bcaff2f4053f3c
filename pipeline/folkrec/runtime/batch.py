"""Workers as jobs of SLURM or a system like it, through dask-jobqueue."""

import asyncio
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed.core import Status

from folkrec.core.errors import FolkrecError, InputError

LOOPBACK = "127.0.0.1:0"
SYSTEMS = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
_ROLL_CALL_SECONDS = 0.5


@contextmanager
def submitted(file: str, config: Mapping[str, Any], security: Any) -> Iterator[Any]:
    """The cluster that a config file describes. Without `security` it uses TLS with keys made for this run."""
    try:
        import dask_jobqueue
    except ImportError:
        raise InputError("Batch systems need the jobqueue extra: install folkrec[jobqueue].") from None
    kind = getattr(dask_jobqueue, SYSTEMS[config["system"]])
    options = {"security": security or True, "silence_logs": "error", **config.get("options", {})}
    options["security"] = options["security"] or None
    options["scheduler_options"] = {"dashboard_address": LOOPBACK, **options.get("scheduler_options", {})}
    options["worker_extra_args"] = ["--dashboard-address", LOOPBACK, *options.get("worker_extra_args", [])]
    with ExitStack() as stack:
        try:
            shared = Path(options.get("shared_temp_directory", ".")).expanduser().resolve()
            keys = stack.enter_context(tempfile.TemporaryDirectory(prefix=".folkrec-keys-", dir=shared))
            cluster = kind(**options | {"shared_temp_directory": keys, "job_cls": _quoting(kind.job_cls)})
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{file}: {error}") from None
        stack.callback(_close, cluster)
        jobs = config.get("jobs", 1)
        try:
            cluster.sync(_submit, cluster, jobs)
        except (OSError, RuntimeError) as error:
            cause = " ".join(str(error).rpartition("stderr:")[2].split())
            raise FolkrecError(f"{config['system']} did not take the jobs of {file}: {cause}") from None
        keeping = asyncio.run_coroutine_threadsafe(_keep(cluster, jobs), cluster.loop.asyncio_loop)
        stack.callback(keeping.cancel)
        yield cluster


def _quoting(job_class: Any) -> type:
    """dask-jobqueue joins a worker's command with blanks, so a path that has one would come apart."""

    class Job(job_class):
        def __init__(self, *arguments: Any, security: Any = None, **options: Any) -> None:
            if not (options.get("python") or dask.config.get(f"jobqueue.{self.config_name}.python", None)):
                options["python"] = shlex.quote(sys.executable)
            super().__init__(*arguments, security=security and _QuotedPaths(security), **options)

    Job.__name__ = job_class.__name__  # which its messages use
    return Job


class _QuotedPaths:
    """What a job asks of a `Security`."""

    def __init__(self, security: Any) -> None:
        self._security = security

    def get_tls_config_for_role(self, role: str) -> dict[str, str]:
        paths = self._security.get_tls_config_for_role(role).items()
        return {name: shlex.quote(os.path.abspath(path)) for name, path in paths if path}  # noqa: PTH100


async def _submit(cluster: Any, jobs: int) -> None:
    """Up to this many. `scale` submits in the background, where a refusal is only logged."""
    while len(cluster.worker_spec) < jobs:
        cluster.worker_spec.update(cluster.new_worker_spec())
    await cluster


async def _keep(cluster: Any, jobs: int) -> None:
    """Replace each job whose workers have come and gone. Dask's own scaling misses one that has several."""
    patience = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))  # for a worker's restart
    last_seen: dict[str, float] = {}
    while True:
        await asyncio.sleep(_ROLL_CALL_SECONDS)
        names, now = {str(worker.name) for worker in cluster.scheduler.workers.values()}, time.monotonic()
        for job in list(cluster.worker_spec):
            if any(name == job or name.startswith(f"{job}-") for name in names):
                last_seen[job] = now
        if ended := [job for job, seen in last_seen.items() if now - seen > patience]:
            with suppress(OSError, RuntimeError):  # if the system refuses, it is asked again after as long
                await _replace(cluster, ended, jobs)
                last_seen = {job: seen for job, seen in last_seen.items() if job not in ended}
            last_seen |= dict.fromkeys(last_seen.keys() & ended, now)


async def _replace(cluster: Any, ended: list[str], jobs: int) -> None:
    _give_up_refused(cluster)
    for job in ended:
        cluster.worker_spec.pop(job, None)
    await cluster  # which cancels whatever is left of them
    await _submit(cluster, jobs)


def _give_up_refused(cluster: Any) -> None:
    """Dask would object to closing a job that was never taken."""
    for job in cluster.workers.values():
        if job.status == Status.created:
            job.status = Status.failed


def _close(cluster: Any) -> None:
    _give_up_refused(cluster)
    cluster.close()
