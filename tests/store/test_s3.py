"""S3 as it really is: it fails now and then, costs a round trip for each request, and is set up the AWS way."""

import gzip
import itertools
import multiprocessing
import os
import socket
import threading
import time

import folkrec
import pandas as pd
import pytest
from folkrec import FolkrecError, InputError
from folkrec.store.cache import Cache
from folkrec.store.objects import Objects
from folkrec.store.writer import writing
from support import needs_linux, random_rows, triples, write
from werkzeug import Response

QUIET = {"method": "probs", "quiet": True}


def refusal(request):
    request.get_data()
    return Response("<Error><Code>SlowDown</Code><Message>Later</Message></Error>", 503)


def cut_off(request, content):
    yield content[:1]
    request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)


@pytest.fixture
def inputs(tmp_path, s3):
    """The same files on S3 and in the folder that is returned."""
    (folder := tmp_path / "in").mkdir()
    write(folder / "a.csv", random_rows(0))
    (folder / "b.csv.gz").write_bytes(gzip.compress(write(tmp_path / "b", random_rows(1)).read_bytes()))
    pd.DataFrame(random_rows(2), columns=["user", "item", "tag"]).to_parquet(folder / "c.parquet")
    for file in folder.iterdir():
        s3.upload_file(str(file), "bucket", f"in/{file.name}")
    return folder


def test_brief_faults_change_nothing(tmp_path, s3, inputs, monkeypatch):
    """One request in twenty fails: before it is carried out, after that, or midway. Once, all do for five seconds."""
    monkeypatch.setenv("AWS_TIMEOUT", "2s")  # a response that is cut off may just fall silent
    count, outage_end = itertools.count(1), []

    def meddle(request, answer):
        number = next(count)
        if number == 150:
            outage_end.append(time.monotonic() + 5)
        if outage_end and time.monotonic() < outage_end[0]:
            return refusal(request)
        if number % 20:
            return answer()
        if number % 40:
            return refusal(request)
        response = answer()
        if request.method != "GET" or len(content := response.get_data()) < 2:
            return refusal(request)
        return Response(cut_off(request, content), response.status, response.headers)

    s3.meddle = meddle
    folkrec.run("s3://bucket/in", "s3://bucket/store", export="s3://bucket/lists.csv", **QUIET)
    folkrec.run(inputs, tmp_path / "store", export=tmp_path / "lists.csv", **QUIET)
    assert outage_end
    assert Objects("s3://bucket").find("lists.csv") == (tmp_path / "lists.csv").read_bytes()


@pytest.mark.parametrize("name", ["b.csv.gz", "c.parquet"])
def test_a_lasting_fault_is_not_called_damage(tmp_path, s3, inputs, monkeypatch, name):
    """Whichever read of the file it hits, and a store that was begun is kept."""
    monkeypatch.setattr("folkrec.store.bucket.PATIENCE_SECONDS", 0)
    for first_failing in itertools.count():
        reads = itertools.count()

        def meddle(request, answer, reads=reads, first_failing=first_failing):
            return refusal(request) if "Range" in request.headers and next(reads) >= first_failing else answer()

        s3.meddle = meddle
        try:
            folkrec.run(f"s3://bucket/in/{name}", tmp_path / "store", **QUIET)
            break
        except FolkrecError as error:
            assert not isinstance(error, InputError) and "Cannot use s3://bucket/in" in str(error)
    assert first_failing > 2


def test_a_file_takes_few_requests_and_several_are_opened_at_once(tmp_path, s3):
    files, requests, overlap = 8, [], threading.Barrier(2)
    for number in range(files):
        s3.upload_file(str(write(tmp_path / "part", random_rows(number))), "bucket", f"in/{number}.csv")

    def meddle(request, answer):
        requests.append(request.path)
        if request.method == "HEAD" and request.path.endswith(("0.csv", "1.csv")):
            overlap.wait(10)
        return answer()

    s3.meddle = meddle
    folkrec.run("s3://bucket/in", tmp_path / "store", **QUIET)
    assert not overlap.broken and sum(path.endswith(".csv") for path in requests) <= 6 * files


def test_a_shuffles_reads_do_not_grow_with_runs_times_ranges(tmp_path, small_blocks, monkeypatch):
    get, reads = Objects.get, []
    monkeypatch.setattr(Objects, "get", lambda self, key, *span: reads.append(key) or get(self, key, *span))
    rows = random_rows(0, users=400, items=400, count=10_000, untagged=0)
    source, counts = write(tmp_path / "in.csv", rows), {}
    monkeypatch.setattr("folkrec.tensor.numbering._RANGE_BYTES", 6000)
    for most_runs in (4, 10_000):
        monkeypatch.setattr("folkrec.runtime.shuffle.MOST_RUNS", most_runs)
        folkrec.run(source, store := tmp_path / str(most_runs), method="popular", quiet=True)
        counts[most_runs] = sum(key.startswith("_scratch") for key in reads)
        reads.clear()
        assert triples(store) == set(rows)
    assert counts[4] < counts[10_000] / 2


def test_a_profile_gives_the_keys_the_region_and_the_endpoint(tmp_path, s3, monkeypatch):
    s3.put_object(Bucket="bucket", Key="key", Body=b"content")
    (tmp_path / "config").write_text(
        f"[profile work]\nregion = eu-north-1\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}\n"
        "aws_access_key_id = dummy-of-work\naws_secret_access_key = dummy"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    signatures = []
    s3.meddle = lambda request, answer: signatures.append(request.headers["Authorization"]) or answer()
    assert Objects("s3://bucket").find("key") == b"content"
    assert "dummy-of-work/" in signatures[0] and "/eu-north-1/" in signatures[0]
    monkeypatch.setenv("AWS_PROFILE", "missing")
    with pytest.raises(FolkrecError, match=r"profile \(missing\) could not be found"):
        Objects("s3://bucket").find("key")


def test_a_request_that_hangs_is_repeated_after_the_timeout(s3, monkeypatch):
    s3.put_object(Bucket="bucket", Key="key", Body=b"content")
    count, released = itertools.count(), threading.Event()
    s3.meddle = lambda _, answer: (next(count) or released.wait(20), answer())[1]
    monkeypatch.setenv("AWS_TIMEOUT", "200ms")
    assert Objects("s3://bucket").find("key") == b"content" and next(count) > 1
    released.set()


@needs_linux
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_forked_child_can_use_what_its_parent_has_used(s3):
    s3.put_object(Bucket="bucket", Key="key", Body=b"content")
    objects = Objects("s3://bucket")
    assert objects.find("key") == b"content"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(objects.find, ["key"]).get(30) == b"content"


def test_a_store_deletes_nothing_outside_its_prefix(s3):
    others = {"zarr.json", "_scratch/x", "tensor/user/c/0", "store-2/zarr.json"}
    for key in others:
        s3.put_object(Bucket="bucket", Key=key, Body=b"mine")
    with writing("s3://bucket/store", Cache()) as writer:
        writer.fence.delete_folder("tensor")
        writer.unmake()
    assert Objects("s3://bucket").sizes().keys() == others
