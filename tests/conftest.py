import logging
import os
import shutil
import threading
from pathlib import Path

import folkrec
import folkrec.api.running  # so that no module first imports a constant while it is patched
import pytest
from folkrec.core.startup import spare_the_collector
from folkrec.methods.registry import REGISTRY
from hypothesis import HealthCheck, settings
from support import SECRET, triples

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
spare_the_collector()
if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 8 << 30:  # most tests write many small files
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")


def pytest_make_parametrize_id(val, argname):
    """File contents make poor names: some are huge, and gzip's differ from one worker to the next."""
    return argname if isinstance(val, bytes) or (isinstance(val, str) and "\n" in val) else None


@pytest.fixture(params=REGISTRY)
def method(request):
    """Every method in turn, so that a new one inherits the tests."""
    return request.param


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    path = tmp_path_factory.mktemp("generated") / "tags.csv"
    folkrec.generate(path, users=200, items=400, tags=90, assignments=9000)
    return path


@pytest.fixture(scope="session")
def generated_with_times(tmp_path_factory):
    path = tmp_path_factory.mktemp("generated") / "timed.csv"
    folkrec.generate(path, users=300, items=500, tags=90, assignments=14_000, times=True)
    return path


@pytest.fixture(scope="session")
def store(generated):
    """Every method's lists for the generated data. Tests only read it."""
    folkrec.run(generated, generated.parent / "store", method=list(REGISTRY), set={"tensor.rank": 12}, quiet=True)
    return folkrec.open(generated.parent / "store")


@pytest.fixture
def read(tmp_path):
    """Ingest some content, paths or tables, and give back what was stored."""
    stores = (tmp_path / f"store-{number}" for number in range(100))

    def read(source, **options):
        if isinstance(source, bytes) or (isinstance(source, str) and "://" not in source[:5] and source[:1] != "/"):
            (tmp_path / "in.txt").write_bytes(source.encode() if isinstance(source, str) else source)
            source = tmp_path / "in.txt"
        read.store = next(stores)
        read.result = folkrec.run(source, read.store, method="popular", quiet=True, **options)
        read.notes = " ".join(read.result["notes"])
        return triples(read.store)

    return read


@pytest.fixture
def s3(monkeypatch):
    """A client of an S3 server on loopback, which has an empty bucket called "bucket".

    Its `meddle` is given each request and the server's own way to answer, and returns the response.
    """
    import boto3
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug import Request, Response, serving

    moto = DomainDispatcherApplication(create_backend_app)
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)

    @Request.application
    def application(request):
        return client.meddle(request, lambda: Response.from_app(moto, request.environ, buffered=True))

    server = serving.make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
    client = boto3.Session().client("s3")
    client.meddle = plainly = lambda _, answer: answer()
    client.create_bucket(Bucket="bucket")
    yield client
    client.meddle = plainly
    for page in client.get_paginator("list_objects_v2").paginate(Bucket="bucket"):  # moto's buckets outlive a server
        for entry in page.get("Contents", ()):
            client.delete_object(Bucket="bucket", Key=entry["Key"])
    server.shutdown()


@pytest.fixture
def several_blocks(monkeypatch):
    """Cuts the generated data into a few blocks and tiles."""
    monkeypatch.setattr("folkrec.tensor.stored.BLOCK_ENTRIES", 4000)
    monkeypatch.setattr("folkrec.store.chunked.TILE_ENTRIES", 1500)
    monkeypatch.setattr("folkrec.runtime.shuffle.RANGE_ROWS", 3000)


@pytest.fixture
def small_blocks(monkeypatch):
    """Shrinks every unit of work, so that small data crosses all the borders that large data does."""
    for name, value in {
        "tensor.stored.BLOCK_ENTRIES": 200,
        "store.chunked.TILE_ENTRIES": 150,
        "store.chunked.CHUNK_BYTES": 1024,
        "store.chunked.TEXT_CHUNK_ROWS": 7,
        "files.reader.PART_BYTES": 1500,
        "tensor.numbering._RANGE_BYTES": 128,
        "runtime.shuffle.RANGE_ROWS": 200,
        "methods.tall._STRIPE_BYTES": 512,
        "methods.diffusion.scorer.ITEM_ENTRIES_AT_ONCE": 300,
        "methods.lowrank.stripes._CHUNK_CELLS": 400,
        "runtime.budget._LEAST_CACHE_BYTES": 0,
        "runtime.shuffle.STRIDE": 4,
        "runtime.shuffle.MOST_RUNS": 4,
        "query.exporting._SECTION_ROWS": 100,
        "query.exporting._ROWS_WORTH_TASKS": 100,
        "store.pieces._BLOCK_BYTES": 256,
        "tensor.ids.BATCH_BYTES": 20_000,
        "query.recommending._ROWS_AT_ONCE": 70,
    }.items():
        monkeypatch.setattr(f"folkrec.{name}", value)
