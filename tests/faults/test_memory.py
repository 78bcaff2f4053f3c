"""Measured peaks, against the budget and against each stage's estimate."""

import json
import shutil
import subprocess
import sys

import folkrec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import needs_linux, peak_bytes, write

pytestmark = needs_linux


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_long_ids_stay_within_the_budget(tmp_path, form):
    """20,000 ids of 16 KB are 320 MB, and the lists that name them 640 MB."""
    items = pc.binary_join_element_wise("x" * 16_000, pa.array(np.arange(40_000) // 2).cast(pa.string()), "")
    table = pa.table(
        {"user": np.random.default_rng(0).integers(2000, size=40_000), "item": items, "tag": np.ones(40_000, int)}
    )
    source = tmp_path / f"in.{form}"
    pq.write_table(table, source) if form == "parquet" else pyarrow.csv.write_csv(table, source)
    del table, items
    options = "--method", "probs", "--memory", "1G", "-n", 20, "--export", (lists := tmp_path / f"lists.{form}")
    assert peak_bytes("run", source, "--out", tmp_path / "s", *options) < 1 << 30
    if form == "parquet":
        assert pq.read_metadata(lists).num_rows == 40_000
    else:
        assert lists.stat().st_size > 40_000 * 16_000
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["table", "json"])
def test_listing_every_user_takes_no_more_memory_for_more_users(tmp_path, form):
    peaks = []
    for count in (4_000, 24_000):
        users = np.arange(count)
        source = pa.table({"user": users, "item": users % 50, "tag": users % 7})
        folkrec.run(source, tmp_path / str(count), method="popular", quiet=True)
        peaks.append(peak_bytes("recommend", tmp_path / str(count), *form))
    assert peaks[1] - peaks[0] < 32 << 20  # as dicts, the further 200,000 rows would take 150 MiB


MEASURE = """
import json, re, sys
from pathlib import Path
import folkrec
from folkrec.methods.registry import REGISTRY
from folkrec.runtime import budget, pipeline, tuning

def status(name):
    return int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10

def measured(self, unbuilt, stage, share, build=pipeline.Pipeline._build):
    tuning.give_back()
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before = status("VmRSS")
    built = build(self, unbuilt, stage, share)
    print(json.dumps([stage.name, before, status("VmHWM"), share.peak_bytes, budget.PROCESS_BYTES]))
    return built

    print(json.dumps([stage.name, before, status("VmHWM"), estimate, budget.PROCESS_BYTES]))

def everything(source, name):
    settings = {"tensor.sweeps": 2, "tensor.search_limit": 1e30, "folkrank.tolerance": 1e-4}
    options = {"workers": 1, "quiet": True}
    searched, striped = (settings | {"tensor.reconstruct": route} for route in ("never", "always"))
    folkrec.run(source, name, method=list(REGISTRY), set=searched, item_names="names.csv", **options)
    folkrec.evaluate(source, method="popular", repeats=1, **options)
    folkrec.evaluate(source, method="popular", save_split=name + "-split", **options)  # by time, if there are times
    folkrec.run("small.csv", name + "-striped", method="hooi", set=striped, **options)

everything("small.csv", "warm")  # loads the libraries and the kernels
budget._CACHE_SHARE = 0  # the tightest budget, where an estimate has no slack from a roomy cache
pipeline.Pipeline._build = measured
everything("in.parquet", "store")
"""
SHAPES = {
    "many items": {"users": 1500, "items": 200_000, "tags": 60_000, "assignments": 1_200_000},
    "many users": {"users": 20_000, "items": 3000, "tags": 2000, "assignments": 400_000, "times": True},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_stages_peak_is_within_its_estimate(tmp_path, shape):
    folkrec.generate(tmp_path / "in.parquet", **SHAPES[shape])
    folkrec.generate(tmp_path / "small.csv", users=200, items=400, tags=90, assignments=9000, times=True)
    write(tmp_path / "names.csv", [(f"jazz-guide{k}", f"Guide {k}") for k in range(100_000)], ("id", "name"))
    done = subprocess.run([sys.executable, "-c", MEASURE], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    stages = list(map(json.loads, done.stdout.splitlines()))
    assert {"tensor", "names/item", "blend/ranker", "cp", "recommendations/cts", "heldout"} < {own[0] for own in stages}
    for name, before, peak, estimate, for_the_process in stages:
        assert peak <= estimate, name
        assert peak - before <= estimate - for_the_process, name  # the stage's own terms, without the allowance
