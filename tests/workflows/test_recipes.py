"""The files in workflows/ and cluster/, as far as they run without a batch system or Kubernetes."""

import configparser
import os
import socket
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

import folkrec
import jsonschema
import pyarrow.parquet as pq
import pytest
import yaml
from folkrec.cli.parser import build_parser
from support import ROOT, needs_linux, started

NIGHTLY = ROOT / "workflows/nightly.sh"


@pytest.fixture(autouse=True)
def commands_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def test_the_trpr_recipe_gives_f1_against_n(generated):
    found = folkrec.evaluate(generated, config=ROOT / "workflows/trpr.toml", set={"tensor.rank": 4}, quiet=True)
    assert list(found["methods"]) == ["trpr", "max", "hooi", "cp", "cts"] and found["repeats"] == 2
    assert all(0 < own[f"f1@{n}"] < 1 for own in found["methods"].values() for n in (1, 20))


def test_the_diffusion_recipe_approaches_probs(generated, tmp_path):
    options = {"config": ROOT / "workflows/diffusion.toml", "repeats": 1, "quiet": True}
    found = folkrec.evaluate(generated, plots=tmp_path, **options)["methods"]
    assert found["diffusion[diffusion.epsilon=1000]"]["ranking_score"] == pytest.approx(
        found["probs"]["ranking_score"], abs=0.005
    )
    assert {"sweep-diffusion.epsilon.svg", "weights.svg"} <= {file.name for file in tmp_path.iterdir()}


def test_the_hybrid_recipe_starts_from_probs(generated):
    options = {"config": ROOT / "workflows/hybrid.toml", "method": "probs,hybrid", "repeats": 1, "quiet": True}
    found = folkrec.evaluate(generated, **options)["methods"]
    for metric in ("ndcg@10", "ranking_score"):
        assert found["hybrid[hybrid.heat=0, hybrid.tags=0]"][metric] == pytest.approx(found["probs"][metric], 1e-4)


def test_the_clusters_recipe_changes_the_lists(generated):
    options = {"config": ROOT / "workflows/clusters.toml", "set": {"tensor.rank": 4}, "repeats": 1, "quiet": True}
    found = folkrec.evaluate(generated, min_posts=2, **options)["methods"]
    assert found["trpr[tags.clusters=0]"]["ndcg@10"] != found["trpr[tags.clusters=50]"]["ndcg@10"] > 0


@needs_linux
def test_the_nightly_job_keeps_its_readers_paths(generated, tmp_path):
    assert subprocess.run([NIGHTLY, tmp_path, generated, "-q", "--method", "popular"]).returncode == 0
    assert pq.read_table(tmp_path / "current/lists.parquet").to_pylist() == folkrec.recommend(
        tmp_path / "current/store.zarr"
    )


@needs_linux
def test_stored_stripes_on_plain_hosts_over_tls(generated, tmp_path, monkeypatch):
    hosts, options = ROOT / "cluster/hosts", {"config": ROOT / "workflows/trpr-stripes.toml", "quiet": True}
    monkeypatch.chdir(tmp_path)
    subprocess.run([hosts / "make-keys.sh", "keys"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    Path("cluster.toml").write_text((hosts / "cluster.toml").read_text().replace("scheduler.example.org:8786", address))
    worker = ("worker", "keys", address, "--host", "127.0.0.1", "--no-nanny")
    with started(hosts / "start.sh", "scheduler", "keys", address), started(hosts / "start.sh", *worker):
        folkrec.run(generated, "remote", cluster="cluster.toml", **options)
    folkrec.run(generated, "local", **options)
    assert "hooi/reconstruction" in folkrec.inspect("remote")["arrays"]
    assert folkrec.recommend("remote") == folkrec.recommend("local")


def closed(schema):
    """Kubernetes drops a misspelt key silently. This schema refuses it."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return (
        inner | {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else inner
    )


def test_the_kubernetes_job_fits_the_operators_schema():
    definition = next(file for file in files("dask-kubernetes") if file.match("crds/daskjob.yaml"))
    schema = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    validator = jsonschema.Draft4Validator(closed(schema["properties"]["spec"]))
    text = (ROOT / "cluster/kubernetes/job.yaml").read_text()
    validator.validate(yaml.safe_load(text)["spec"])
    assert not validator.is_valid(yaml.safe_load(text.replace("volumeMounts", "volumeMount"))["spec"])


def test_the_service_files_give_commands_that_parse():
    deployment = next(yaml.safe_load_all((ROOT / "cluster/kubernetes/serve.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    served = build_parser().parse_args(container["args"][1:])
    assert served.port == container["ports"][0]["containerPort"] and container["env"][0]["name"] == "FOLKREC_TOKEN"
    unit = configparser.ConfigParser()
    unit.read(ROOT / "cluster/folkrec.service")
    assert (
        build_parser().parse_args(unit["Service"]["ExecStart"].split()[1:]).store == unit["Service"]["ReadWritePaths"]
    )
