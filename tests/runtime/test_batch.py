"""Batch jobs, through an `sbatch` that starts them on this machine. Everything listens on loopback only."""

import os
import subprocess

import folkrec
import pytest
import yaml
from support import COMMAND, ROOT, command, needs_linux, wait_for

pytestmark = needs_linux
SBATCH = """#!/bin/sh
script="$(cat "$1")"
setsid sh -c "$script" >/dev/null 2>&1 &
echo $! | tee -a jobs
"""
LOOPBACK = 'scheduler_options = {host = "127.0.0.1"}\nworker_extra_args = ["--host", "127.0.0.1"]\n'
ONE_JOB = f'system = "slurm"\nwait_seconds = 60\n[options]\nmemory = "4GiB"\n{LOOPBACK}'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, whose name has a blank."""
    (folder := tmp_path / "my work").mkdir()
    for name, script in {"sbatch": SBATCH, "scancel": '#!/bin/bash\nkill -KILL -- "-$1"'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "500ms")
    monkeypatch.chdir(folder)
    yield folder
    for job in (folder / "jobs").read_text().split() if (folder / "jobs").exists() else ():
        subprocess.run(["scancel", job], capture_output=True)


def test_a_cancelled_job_of_several_processes_is_replaced(generated, store, folder):
    (folder / "slurm.toml").write_text(f"{ONE_JOB}cores = 2\nprocesses = 2")
    words = ["run", generated, "--out", "store", "--method", "popular", "--cluster", "slurm.toml"]
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: (folder / "store").exists() or process.poll() is not None)
        subprocess.run(["scancel", (folder / "jobs").read_text().strip()], check=True)
        _, errors = process.communicate(timeout=200)
    assert process.returncode == 0 and "Traceback" not in errors, errors
    assert len((folder / "jobs").read_text().split()) == 2
    assert folkrec.recommend(folder / "store") == store.recommend(method="popular")


@pytest.mark.parametrize(
    "security",
    [
        "security = false",
        '[tls]\nca_file = "my keys/cert.pem"\nclient_cert = "my keys/cert.pem"\nclient_key = "my keys/key.pem"',
    ],
    ids=["none", "own keys"],
)
def test_jobs_with_other_security(folder, security):
    from folkrec.runtime.budget import Cost
    from folkrec.runtime.compute import executing
    from folkrec.runtime.progress import Reporter

    subprocess.run([ROOT / "cluster/hosts/make-keys.sh", "my keys"], check=True, capture_output=True)
    (folder / "slurm.toml").write_text(f"{ONE_JOB}cores = 1\nnanny = false\n{security}")
    with executing("slurm.toml") as executor:
        assert executor.run("pid", [os.getpid], Cost(), Reporter(quiet=True)) != [os.getpid()]
        assert executor.client.scheduler.address.startswith("tls" if "tls" in security else "tcp")


def test_a_job_that_is_refused_is_reported_at_once(generated, folder):
    (folder.parent / "sbatch").write_text("#!/bin/sh\necho 'invalid partition specified' >&2; exit 1")
    (folder / "slurm.toml").write_text((ROOT / "cluster/slurm.toml").read_text() + LOOPBACK)
    done = command("run", generated, "--out", "store", "--cluster", "slurm.toml")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "slurm did not take the jobs of slurm.toml: invalid partition specified" in done.stderr
    assert [file.name for file in folder.iterdir()] == ["slurm.toml"]  # no key is left behind


def test_a_failed_kubernetes_job_ends_and_every_pod_asks_for_resources():
    job = yaml.safe_load((ROOT / "cluster/kubernetes/job.yaml").read_text())["spec"]
    pods = [job["job"], job["cluster"]["spec"]["scheduler"], job["cluster"]["spec"]["worker"]]
    assert job["job"]["spec"]["restartPolicy"] == "Never"  # the operator removes the cluster once the pod has failed
    assert all(pod["spec"]["containers"][0]["resources"]["requests"].keys() == {"cpu", "memory"} for pod in pods)
