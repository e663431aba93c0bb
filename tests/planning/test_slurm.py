"""What the batch script asks for. tests/acceptance/test_slurm.py submits it."""

import re
import subprocess

import pytest

from ipucli import api


@pytest.fixture
def script(cli):
    def script(*flags):
        text = cli("plan", *flags, "--slurm").stdout
        subprocess.run(["bash", "-n"], input=text, text=True, check=True)
        return text, dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", text))

    return script


def seconds(asked):
    hours, minutes, _ = map(int, asked["time"].split(":"))
    return 3600 * hours + 60 * minutes


def test_a_pod_gets_its_time_its_cores_and_its_hosts(script):
    text, asked = script("--config", "r50", "--ipus", "64", "--hosts", "4")
    speed = api.plan("r50", ipus=64, hosts=4)["speed"]
    assert seconds(asked) > speed["seconds"] * speed["images_per_second"] / speed["low"]
    assert (asked["nodes"], asked["ntasks-per-node"]) == ("4", "1")
    assert int(asked["cpus-per-task"]) >= 16
    assert "--backend ipu" in text
    assert '--host "$(scontrol show hostnames "$SLURM_JOB_NODELIST"' in text
    assert "host1" not in text


def test_the_notice_follows_the_execution_and_fits_the_slot(script):
    def notice(*flags):
        return int(script("--config", *flags)[1]["signal"].partition("@")[2])

    assert notice("r50", "--max-updates-per-execution", "4") < 40 < notice("r50") < 300
    assert notice("demo", "--backend", "cpu", "--time-limit", "1m") == 15


def test_the_sites_lines_come_last_and_its_time_wins(script, write):
    write("#!/bin/sh\n#SBATCH -p ipu\n#SBATCH --time=30\nmodule load poplar", "site.sh")
    text, asked = script("--config", "r50", "--site", "site.sh")
    assert (text.count("--time="), asked["time"], text.count("#!")) == (1, "30", 1)
    assert text.index("#SBATCH -p ipu") < text.index("module load") < text.index("poprun")
    assert seconds(script("--config", "r50", "--time-limit", "90m")[1]) == 5400


def test_compiling_under_poprun_asks_for_no_ipus(script):
    text, asked = script("--config", "r50", "--compile-only")
    assert "--offline-mode=on" in text
    assert "requeue" not in asked


def test_an_unset_variable_stops_only_what_opens_the_path(cli, script):
    flags = ("--config", "demo", "--checkpoint-output-dir", "runs/${SOME_JOB}")
    assert "warning[unset-variable]" in cli("validate", *flags).stdout
    assert "error[unset-variable]" in cli("train", *flags, status=1).stderr
    assert 'run=runs/"${SOME_JOB}"' in script(*flags)[0]
