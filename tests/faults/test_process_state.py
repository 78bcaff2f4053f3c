"""The compiled kernels' cache, and the settings of processes that folkrec only borrows."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import folkrec
import pyarrow as pa
import scipy.linalg  # noqa: F401  (so that its BLAS is loaded before the first look)
from distributed import Client
from folkrec.runtime.progress import Reporter
from support import needs_linux
from threadpoolctl import threadpool_info, threadpool_limits

CALL_A_KERNEL = """
import numpy as np
from folkrec.kernels.blend import Csr, gather_candidates
one = Csr(np.array([0, 1]), np.zeros(1, np.int32), np.full(1, 3, np.float32))
rest = np.ones(1, int), np.full((1, 1), -1, np.int32), Csr.empty(1), np.empty(0, bool), np.zeros(1, np.int32)
print(gather_candidates((one,), (one,), *rest)[1].max())
"""
CALL_A_SMALL_ONE = """
import numpy as np
from folkrec.kernels.tucker import add_rows
add_rows(sums := np.full((1, 1), 4.0), np.zeros(1, int), np.full((1, 1), 5.0))
print(sums.max())
"""


def call_a_kernel(folder, prelude="", call=CALL_A_SMALL_ONE):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", prelude + call], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert not done.stderr
    return float(done.stdout)


def test_a_change_to_a_helper_in_another_file_recompiles(tmp_path):
    shutil.copytree(Path(folkrec.__file__).parent, tmp_path / "folkrec", ignore=shutil.ignore_patterns("__pycache__"))
    assert call_a_kernel(tmp_path, call=CALL_A_KERNEL) == 9
    products = tmp_path / "folkrec/kernels/products.py"
    products.write_text(products.read_text().replace("before + weight *", "before + 2 * weight *"))
    assert call_a_kernel(tmp_path, call=CALL_A_KERNEL) == 18


@needs_linux
def test_a_full_or_damaged_kernel_cache_only_costs_time(tmp_path):
    no_room = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (0, 0))"
    assert call_a_kernel(tmp_path, no_room) == call_a_kernel(tmp_path) == 9
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:50])
    assert call_a_kernel(tmp_path) == 9


def test_two_kinds_of_cpu_have_a_cache_each(tmp_path):
    other = "import llvmlite.binding as b; own = b.get_host_cpu_name()"
    other += "; b.get_host_cpu_name = lambda: 'x86-64' if own == 'generic' else 'generic'"
    assert call_a_kernel(tmp_path) == call_a_kernel(tmp_path, other) == 9
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


def state():
    return {
        own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"
    }, pa.default_memory_pool().backend_name


def test_overlapping_runs_set_the_process_up_once_and_put_it_back_once(generated, tmp_path, monkeypatch):
    """The run that began first ends first."""
    track, seen = Reporter.track, []
    second_began, first_ended = threading.Event(), threading.Event()
    first_began = threading.Event()

    def tracking(self, label, total):
        if label == "probs: weights":
            first_began.set()
            second_began.wait(60)
        elif label == "diffusion: weights":
            second_began.set()
            first_ended.wait(60)
            seen.append(state())
        return track(self, label, total)

    monkeypatch.setattr(Reporter, "track", tracking)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = state()
        first = pool.submit(folkrec.run, generated, tmp_path / "a", method="probs", quiet=True)
        first_began.wait(60)
        second = pool.submit(folkrec.run, generated, tmp_path / "b", method="diffusion", quiet=True)
        first.result()
        first_ended.set()
        second.result()
        assert seen == [({1}, "system")] and state() == before != seen[0]


def test_a_users_own_workers_end_as_they_began(generated, tmp_path):
    def worker_state():
        import pyarrow
        import threadpoolctl

        threads = {own["num_threads"] for own in threadpoolctl.threadpool_info() if own["user_api"] == "blas"}
        return threads, pyarrow.default_memory_pool().backend_name

    def widen():
        __import__("scipy.linalg")
        import threadpoolctl

        threadpoolctl.threadpool_limits(2, "blas")

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with mock.patch.dict(os.environ), Client(n_workers=1, threads_per_worker=4, **loopback) as client:
        client.run(widen)
        before = client.run(worker_state)
        folkrec.run(generated, tmp_path / "s", cluster=client, quiet=True)
        assert client.run(worker_state) == before
        assert not any(client.run(lambda: len(sys.modules["folkrec.store.cache"]._twins)).values())
