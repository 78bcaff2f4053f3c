"""Real processes: schedulers, kills and S3. Everything listens on loopback only."""

import os
import pickle
import random
import signal
import sys
import time
from contextlib import contextmanager

import folkrec
import pandas as pd
import psutil
import pytest
from dask.dataframe import from_pandas
from distributed import Client
from distributed.core import Status
from folkrec import FolkrecError, InputError
from folkrec.runtime import cluster
from folkrec.runtime.budget import Cost
from folkrec.runtime.progress import Reporter
from support import COMMAND, SECRET, at_step, command, started, wait_for

OPTIONS = {
    "method": ["blend", "trpr", "diffusion"],
    "set": {"tensor.rank": 8, "tensor.reconstruct": "never"},
    "quiet": True,
}
ARGUMENTS = ["--method", "blend,trpr,diffusion", "--set", "tensor.rank=8", "--set", "tensor.reconstruct=never"]
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Large enough for several blocks."""
    path = tmp_path_factory.mktemp("processes") / "tags.csv"
    folkrec.generate(path, users=1200, items=5000, tags=900, assignments=90_000)
    return path


@pytest.fixture(scope="module")
def expected(source):
    folkrec.run(source, source.parent / "store", export=source.parent / "lists.csv", workers=1, **OPTIONS)
    return (source.parent / "lists.csv").read_bytes()


@contextmanager
def scheduler(folder):
    file = folder / "scheduler.json"
    with started(sys.executable, "-m", "dask", "scheduler", "--port", 0, "--scheduler-file", file, *LOOPBACK):
        wait_for(file.exists)
        yield file


def worker(file):
    return started(
        sys.executable, "-m", "dask", "worker", "--scheduler-file", file, "--nthreads", 1, "--no-nanny", *LOOPBACK
    )


def pause(client, status=Status.paused):
    """As Dask's memory guard does."""
    client.run(lambda dask_worker: setattr(dask_worker, "status", status))


def running(source, folder, *more):
    return started(
        *COMMAND, "run", source, "--out", folder / "store", "--export", folder / "lists.csv", *ARGUMENTS, *more
    )


def test_two_threads(source, expected, tmp_path):
    folkrec.run(source, tmp_path / "store", export=tmp_path / "lists.csv", workers=2, **OPTIONS)
    assert (tmp_path / "lists.csv").read_bytes() == expected


def test_a_local_cluster_listens_on_loopback_only(source, expected, tmp_path):
    with running(source, tmp_path, "--cluster", "local", "--workers", 2) as process:
        wait_for((tmp_path / "store/tensor").exists)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        listening = {link.laddr.ip for member in family for link in member.net_connections() if link.status == "LISTEN"}
        assert process.wait() == 0
    assert listening == {"127.0.0.1"}
    assert (tmp_path / "lists.csv").read_bytes() == expected


def test_separate_workers_of_which_one_is_killed(source, expected, tmp_path):
    with scheduler(tmp_path) as file, worker(file), worker(file) as doomed, Client(scheduler_file=file) as client:
        client.wait_for_workers(2)
        with running(source, tmp_path, "--cluster", file) as process:
            wait_for((tmp_path / "store/transposes").exists)
            doomed.kill()
            assert process.wait() == 0
        assert (tmp_path / "lists.csv").read_bytes() == expected

        frame = from_pandas(pd.read_csv(source, dtype=str), npartitions=3)
        folkrec.run(frame, tmp_path / "other", export=tmp_path / "other.csv", cluster=client, **OPTIONS)
        assert (tmp_path / "other.csv").read_bytes() == expected and client.status == "running"


def test_a_cluster_is_checked_before_the_work(source, tmp_path, monkeypatch):
    with scheduler(tmp_path) as file:
        (tmp_path / "cluster.toml").write_text(f'scheduler_file = "{file}"\nwait_seconds = 0.2')
        with pytest.raises(FolkrecError, match="no worker"):
            folkrec.run(source, tmp_path / "store", cluster=tmp_path / "cluster.toml")
        with worker(file), Client(scheduler_file=file) as client:
            with pytest.raises(InputError, match="needs `out`"):
                folkrec.evaluate(source, cluster=client)
            with pytest.raises(InputError, match=r"cannot see the input /nowhere\.csv"):
                cluster.Cluster(client).check_access([("/nowhere.csv", 1)], str(tmp_path), "scheduler.json")
            with pytest.raises(InputError, match="cannot see the store"):
                cluster.Cluster(client).check_access([], str(tmp_path), "no-such-lease")
            executor = cluster.Cluster(client, wait_seconds=0.2)
            client.run(lambda dask_worker: dask_worker.periodic_callbacks["memory_monitor"].stop())
            with pytest.raises(FolkrecError, match="paused every worker"), at_step("stuck", lambda: pause(client)):
                executor.run("stuck", [os.getpid], Cost(), Reporter(quiet=True))
            pause(client, Status.running)
            monkeypatch.setattr(cluster, "source_digest", lambda _: "other")
            with pytest.raises(InputError, match=r"has folkrec .* this machine has [\d.]+\+other"):
                folkrec.run(source, tmp_path / "store", cluster=client)
    assert not (tmp_path / "store").exists()


def test_killed_and_interrupted_runs_resume(source, expected, tmp_path):
    chance, store = random.Random(0), tmp_path / "store"
    for sign, ending in [
        ("_scratch", signal.SIGKILL),
        ("transposes", signal.SIGINT),
        ("blend", signal.SIGKILL),
        ("hooi", signal.SIGKILL),
    ]:
        with running(source, tmp_path) as process:
            wait_for((store / sign).exists)
            time.sleep(chance.uniform(0, 0.05))
            process.send_signal(ending)
            assert process.wait() in (130, -signal.SIGKILL)
        assert not (tmp_path / "lists.csv").exists()
    assert command("run", source, "--out", store, "--export", tmp_path / "lists.csv", *ARGUMENTS).returncode == 0
    assert (tmp_path / "lists.csv").read_bytes() == expected


def test_input_and_store_on_s3_with_separate_workers(source, expected, tmp_path, monkeypatch, s3):
    s3.upload_file(str(source), "bucket", "in/tags.csv")
    graphs, get = [], Client.get
    monkeypatch.setattr(
        Client, "get", lambda self, *graph, **more: graphs.append(pickle.dumps(graph)) or get(self, *graph, **more)
    )
    with scheduler(tmp_path) as file, worker(file), worker(file):
        folkrec.run(
            "s3://bucket/in/*.csv", "s3://bucket/store", export="s3://bucket/lists.csv", cluster=file, **OPTIONS
        )
    assert s3.get_object(Bucket="bucket", Key="lists.csv")["Body"].read() == expected
    manifest = s3.get_object(Bucket="bucket", Key="store/zarr.json")["Body"].read()
    assert graphs and not any(SECRET.encode() in content for content in (*graphs, manifest))
    assert folkrec.recommend("s3://bucket/store", "user-1") == folkrec.recommend(source.parent / "store", "user-1")
    assert "Contents" not in s3.list_objects_v2(Bucket="bucket", Prefix="store/_scratch")


def test_a_secret_in_an_address_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="AWS_") as refusal:
        folkrec.open(f"s3://key:{SECRET}/x@bucket/store")
    assert SECRET not in str(refusal.value)
