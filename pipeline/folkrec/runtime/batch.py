"""Workers as jobs of SLURM or a system like it, through dask-jobqueue."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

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


@contextmanager
def submitted(file: str, config: Mapping[str, Any], security: Any) -> Iterator[Any]:
    """The cluster that a config file describes. Without `security` it uses TLS with keys made for this run."""
    try:
        import dask_jobqueue
    except ImportError:
        raise InputError("Batch systems need the jobqueue extra: install folkrec[jobqueue].") from None
    options = {"security": security or True, "silence_logs": "error", **config.get("options", {})}
    options["scheduler_options"] = {"dashboard_address": LOOPBACK, **options.get("scheduler_options", {})}
    options["worker_extra_args"] = ["--dashboard-address", LOOPBACK, *options.get("worker_extra_args", [])]
    jobs = config.get("jobs", 1)
    with ExitStack() as stack:
        try:
            shared = Path(options.get("shared_temp_directory", ".")).expanduser().resolve()
            keys = stack.enter_context(tempfile.TemporaryDirectory(prefix=".folkrec-keys-", dir=shared))
            cluster = getattr(dask_jobqueue, SYSTEMS[config["system"]])(**options | {"shared_temp_directory": keys})
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{file}: {error}") from None
        stack.callback(_close, cluster)
        try:
            cluster.sync(_submit, cluster, jobs)
        except (OSError, RuntimeError) as error:
            cause = " ".join(str(error).rpartition("stderr:")[2].split())
            raise FolkrecError(f"{config['system']} did not take the jobs of {file}: {cause}") from None
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)  # unlike scale(), this replaces a job that ends early
        yield cluster


async def _submit(cluster: Any, jobs: int) -> None:
    """`scale` submits in the background, where a refusal is only logged while the run waits for the job."""
    for _ in range(jobs):
        cluster.worker_spec.update(cluster.new_worker_spec())
    await cluster


def _close(cluster: Any) -> None:
    for job in cluster.workers.values():
        if job.status == Status.created:  # it was refused, and Dask would object to closing
            job.status = Status.failed
    cluster.close()
