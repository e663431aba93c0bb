"""The batch script of `plan --slurm`, submitted as it is to a real Slurm."""

import os
import sys
from pathlib import Path

import pytest

from ipucli.checkpoints.lookup import list_checkpoints
from tests.helpers import need_mpi, shell_lines
from tests.slurm_cluster import private_cluster, wait_until

pytestmark = pytest.mark.acceptance
ENDLESS = ("--config", "demo", "--backend", "cpu", "--num-epochs", "100000")


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin")
    with private_cluster() as cluster:
        yield cluster


def log_of(job):
    path = Path(f"slurm-{job}.out")
    return path.read_text() if path.exists() else ""


def test_slurm_warns_two_nodes_and_the_job_goes_on_in_its_next_slot(slurm, cli, write):
    need_mpi()
    write("#SBATCH --time=2\nexport SITE=here\necho site is $SITE", "site.sh")
    shared = ("--instances", "2", "--hosts", "2", "--keep-checkpoint-max", "1")
    write(cli("plan", *ENDLESS, *shared, "--slurm", "--site", "site.sh").stdout, "job.sh")
    job = slurm.submit("job.sh")
    wait_until(lambda: "Resumed     after update" in log_of(job))
    assert (slurm.field(job, "Restarts"), slurm.field(job, "NumNodes")) == ("1", "2")
    assert log_of(job).count("site is here") == 2
    assert "Processes   2 with 1 replica each" in log_of(job)
    assert list_checkpoints(Path(f"runs/demo-{job}"))


@pytest.mark.parametrize("is_sweep", [False, True])
def test_one_task_of_an_array_is_requeued_alone(slurm, cli, write, is_sweep):
    flags = ["--keep-checkpoint-max", "1", *["--matrix.seed", "1", "2"] * is_sweep]
    write(cli("plan", *ENDLESS, *flags, "--slurm").stdout, "job.sh")
    job = slurm.submit(*["--array=1-2"] * (not is_sweep), "job.sh")
    wait_until(lambda: all(" saved " in log_of(f"{job}_{task}") for task in (1, 2)))
    # The last task has the array's own number.
    slurm.run("scancel", "--batch", "--signal=USR1", f"{job}_2")
    wait_until(lambda: "Resumed" in log_of(f"{job}_2"))
    assert [slurm.field(f"{job}_{task}", "Restarts") for task in (1, 2)] == ["0", "1"]
    assert len(cli("compare", "runs", "--format", "json").records) == 2


def test_a_slot_that_makes_no_progress_is_the_last(slurm, cli, write):
    write("(sleep 1; kill -USR1 $$) &", "site.sh")
    write(cli("plan", *ENDLESS, "--slurm", "--site", "site.sh").stdout, "job.sh")
    job = slurm.submit("job.sh")
    wait_until(lambda: not slurm.has_jobs())
    assert "made no progress" in log_of(job)
    assert slurm.field(job, "Restarts") == "0"


def test_the_walk_through(slurm):
    assert " finished\n" in slurm.run("bash", "-ec", shell_lines("first-job.md"))
