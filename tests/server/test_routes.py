"""The server's answers, writes and refusals. The application runs in this process, so nothing listens."""

import io
import re
from contextlib import ExitStack

import folkrec
import pyarrow.parquet as pq
import pytest
from folkrec import InputError
from folkrec.server.app import application
from folkrec.server.settings import ServerSettings
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient
from support import TOKEN, files_in, random_rows, wait_for, write

BEARER = {"Authorization": f"Bearer {TOKEN}"}
URL = "http://a/?x=1&y=2#é"


@pytest.fixture
def client_of():
    with ExitStack() as stack:

        def client_of(store, *, is_private=True, token=TOKEN, hosts=(), headers=BEARER):
            app = application(ServerSettings(str(store), is_private, hosts, 1 << 30), token)
            return stack.enter_context(TestClient(app, "http://localhost:8080", headers=headers))

        yield client_of


@pytest.fixture
def site(tmp_path):
    folkrec.publish(
        tmp_path / "site",
        write(tmp_path / "in.csv", [*random_rows(0), (URL, URL, "t001"), (URL, "i001", "")]),
        quiet=True,
    )
    return tmp_path / "site"


def items(client, **asked):
    return [row["item"] for row in client.get("/v1/recommend", params=asked).raise_for_status().json()]


def test_answers_are_those_of_python(client_of, store):
    client = client_of(store.location)
    for route, asked in [
        ("recommend", {"user": "user-1"}),
        ("recommend", {"user": "user-1", "method": "trpr", "n": 3, "why": True}),
        (
            "recommend",
            {"user": "user-2", "item": ["jazz-guide", "unseen"], "deny": ["jazz-notes"], "with_tag": ["jazz"]},
        ),
        ("recommend", {"item": ["jazz-guide"], "tag": ["jazz"]}),
        ("recommend", {"user": "nobody", "unknown": "fallback"}),
        ("similar", {"item": "jazz-guide", "n": 4}),
        ("similar", {"item": "jazz-guide", "with_tag": ["cooking"], "tag_share": 0}),
        ("related-tags", {"tag": "jazz", "n": 3}),
        ("similar-users", {"user": "user-1"}),
        ("suggest-tags", {"user": "user-1", "item": "jazz-notes"}),
    ]:
        assert client.get(f"/v1/{route}", params=asked).json() == getattr(store, route.replace("-", "_"))(**asked)
    pages = [item for offset in range(0, 80, 10) for item in items(client, user="user-1", offset=offset)]
    assert pages == items(client, user="user-1", n=80)
    assert client.post("/v1/posts", json=[]).status_code == 405
    assert len(client.get("/openapi.json").json()["paths"]) == 10


def current_export(site):
    """Read in one go. Given a path, Arrow opens it twice, and the server may replace it in between."""
    return pq.read_table(io.BytesIO((site / "current/lists.parquet").read_bytes()))


def test_writes_count_at_once(client_of, site):
    client = client_of(site)
    first, second, *_ = before = items(client, user=URL)
    for _ in range(2):
        posts = [
            {"user": URL, "item": first, "tags": ["t001", "unseen"]},
            {"user": 7, "item": "unseen", "time": "2020-01-01"},
        ]
        assert client.post("/v1/posts", json=posts).json() == {"posts": 2}
    assert first not in items(client, user=URL) and len(items(client, user=7)) == 10
    client.delete("/v1/posts", params={"user": URL, "item": first}).raise_for_status()
    assert items(client, user=URL) == before

    def exported():
        return {value for name in ("user", "item") for value in current_export(site)[name].to_pylist()}

    client.put("/v1/blocks", params={"item": second}).raise_for_status()
    assert second not in items(client, user=URL)
    wait_for(lambda: second not in exported())
    client.delete("/v1/blocks", params={"item": second}).raise_for_status()
    assert items(client, user=URL) == before

    assert client.delete("/v1/users", params={"user": URL}).status_code == 202
    assert client.get("/v1/recommend", params={"user": URL}).status_code == 404
    assert client.post("/v1/posts", json=posts).status_code == 409
    wait_for(lambda: URL not in {row["user"] for row in current_export(site).to_pylist()})

    def metric(name):
        families = text_string_to_metric_families(client.get("/metrics").text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    assert metric("folkrec_erasure_pending") == 1 and metric("folkrec_request_seconds_count") > 10
    folkrec.update(site, quiet=True)
    assert len(items(client, user="u001", n=40)) > 10  # though the night that it was answering from is gone
    wait_for(lambda: metric("folkrec_erasure_pending") == 0)
    assert len(list(site.glob("night-*"))) == 1 and URL not in folkrec.open(site).ids("item")


def test_a_write_takes_ids_as_a_query_does(client_of, site):
    client = client_of(site)
    client.post("/v1/posts", json=[{"user": user, "item": "new"} for user in (" \ufeffann", "bob")]).raise_for_status()
    client.delete("/v1/posts?user=id:u001&item=id:i000").raise_for_status()
    client.delete("/v1/users?user=id:ann").raise_for_status()
    client.put("/v1/blocks?item=id:new").raise_for_status()
    folkrec.update(site, quiet=True)
    assert {"ann", "bob"} & set(folkrec.open(site).ids("user")) == {"bob"}
    assert {"new", "i000"} & {row["item"] for row in folkrec.recommend(site, "u001", n=50)} == {"i000"}


def test_a_bad_request_gets_its_cause_and_changes_nothing(client_of, site):
    client, before, good = client_of(site), files_in(site), {"user": "u001", "item": "x"}
    for asked, status, cause in [
        ("recommend", 422, "Give a user"),
        ("recommend?user=nobody", 404, "There is no user 'nobody'."),
        ("similar?item=nothing", 404, "There is no item"),
        ("recommend?user=u001&n=1001", 422, "n: .* 1000"),
        ("recommend?user=u001&n=600&offset=600", 422, "1,000 at most"),
        ("recommend?user=u001&n=101&why=true", 422, "100 at most with why"),
        ("recommend?user=u001&user=u002", 422, "user: give it once"),
        ("recommend?user=u001&denied=i001", 422, "denied: Extra"),
        ("recommend?user=u001&method=nope", 422, "no nope lists"),
        ("recommend?user=%ff", 400, "not UTF-8"),
        ("recommend?user=u001" + "&deny=x" * 1001, 422, "deny: .* 1000"),
        ("recommend?user=" + "x" * 40_000, 414, "longer than the limit"),
        ("nothing", 404, "openapi.json"),
    ]:
        answer = client.get(f"/v1/{asked}")
        assert answer.status_code == status and re.search(cause, answer.json()["error"]), asked
    for body, status, cause in [
        ([good, {"user": " ", "item": "x"}], 422, "Post 2: the user is missing"),
        ([good, good | {"item": " \ufeff "}], 422, "Post 2: the item is missing"),
        ([good, {"item": "x"}], 422, "entry 2, user: Field required"),
        ([good, good | {"tags": "one"}], 422, "entry 2, tags"),
        ([good, good | {"tags": ["x" * 20_000]}], 422, "Post 2: the tag is longer"),
        ([good, good | {"time": "soon"}], 422, "Post 2: its time cannot be read"),
        ([good, good | {"item": "1.23457E+18"}], 422, "rounded"),
        ([good] * 1001, 422, "at most 1000"),
        ([good | {"item": "x" * 2000}] * 600, 413, "larger than the limit"),
        (good, 422, "array"),
    ]:
        answer = client.post("/v1/posts", json=body)
        assert answer.status_code == status and re.search(cause, answer.json()["error"]), cause
    assert client.post("/v1/posts", content=b'[{"user": "\\ud800", "item": "x"}]').status_code == 422
    assert files_in(site) == before


def test_hosts_origins_and_tokens(client_of, site):
    def statuses(client, **headers):
        asked = [("GET", "/healthz"), ("GET", "/v1/recommend?user=u001"), ("GET", "/"), ("PUT", "/v1/blocks?item=x")]
        return [client.request(*own, headers=headers).status_code for own in asked]

    private = client_of(site, headers={}, hosts=["lists.example"])
    assert statuses(private) == statuses(private, Authorization="Bearer wrong") == [200, 200, 200, 401]
    assert statuses(private, **BEARER, Host="Lists.example", Origin="https://lists.example") == [200] * 4
    for foreign in ({"Host": "other.example"}, {"Origin": "http://localhost:3000"}, {"Origin": "null"}):
        assert statuses(private, **BEARER, **foreign) == [403] * 4
    assert statuses(client_of(site, token=""))[-1] == 403

    public = client_of(site, is_private=False, headers={})
    assert statuses(public) == [200, 401, 401, 401] and statuses(public, **BEARER, Host="other.example") == [200] * 4
    public.auth = ("anyone", TOKEN)
    assert statuses(public) == [200, 200, 200, 401]


def test_another_address_needs_a_token(site, monkeypatch):
    monkeypatch.delenv("FOLKREC_TOKEN", raising=False)
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(InputError, match="every request needs a token"):
        folkrec.serve(site, host="0.0.0.0")


def test_a_site_on_s3_is_followed_and_read_only(s3, client_of, tmp_path):
    folkrec.publish(
        site := "s3://bucket/site", write(tmp_path / "in.csv", random_rows(0)), method="popular", quiet=True
    )
    client = client_of(site)
    first, *_ = items(client, user="u020")
    assert client.put("/v1/blocks", params={"item": first}).status_code == 405
    folkrec.block(site, first, quiet=True)
    wait_for(lambda: first not in items(client, user="u020"))
