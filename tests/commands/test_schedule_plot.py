import csv
import subprocess
from pathlib import Path

import pytest

from ipucli import api
from tests.helpers import IPUCLI, REPOSITORY

TRIANGLE = ("--lr-schedule", "triangle", "--lr-schedule-params", "{lr: 0.5}", "--max-steps", "5")
EXAMPLE = REPOSITORY / "examples/triangle.py"


@pytest.mark.smoke
def test_the_plot_comes_with_words(cli):
    text = cli("schedule-plot", "--config", "r50").stdout
    assert "starts at 0.00128, peaks at 0.9938 and ends at 0.0002467" in text
    assert "| end of warm-up   ^ checkpoint" in text
    assert max(map(len, text.splitlines())) <= 80


def test_several_configs_on_a_log_scale_in_ascii(cli_process):
    plain = {"PYTHONIOENCODING": "ascii"}
    text = cli_process(
        "schedule-plot", "r50", "lenet", "--log", "--axis", "updates", env=plain
    ).stdout
    assert "* r50" in text
    assert "+ lenet" in text
    assert "\\u" not in text


def test_csv_and_json_agree_and_a_name_stays_text(cli, write):
    write("'=1+1, x': {extends: demo, max-steps: 20001}")
    (record,) = cli("schedule-plot", "--all", "--format", "json").records
    cli("schedule-plot", "--all", "--output", "rates.csv")
    rows = list(csv.DictReader(Path("rates.csv").read_text().splitlines()))
    assert [float(row["lr"]) for row in rows] == record["lr"]
    assert (len(rows), rows[44]["epoch"], rows[0]["config"]) == (20001, "1.0", "'=1+1, x")


def test_streaming_ends_with_its_reader():
    command = [*IPUCLI, "schedule-plot", "--max-steps", "2e9", "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"config,update,epoch,lr\n"
        process.stdout.close()
        assert process.wait(60) == 0


def test_a_runs_rates_lie_over_the_plan(cli, write):
    write("extends: demo", "run/config.yml")
    record = '"event": "train", "epoch": 1, "loss": 1, "accuracy": 1, "samples_per_second": 1'
    write(f'{{{record}, "update": 440, "lr": 0.005}}\n{{"event": "tr', "run/metrics.jsonl")
    assert "the run was at 0.005 after 440" in " ".join(
        cli("schedule-plot", "--run", "run").stdout.split()
    )
    cli("schedule-plot", "--run", "run", "--output", "a.svg")
    assert "used by the run" in Path("a.svg").read_text()


def test_it_warns_of_a_rate_that_sits_at_zero(cli):
    assert "rate-is-zero" in cli("schedule-plot", "demo", "--num-epochs", "40").stderr


def test_a_plugin_is_loaded_by_flag_or_entry_point_and_never_by_a_file(cli, cli_process, write):
    (record,) = cli("schedule-plot", "--plugin", EXAMPLE, *TRIANGLE, "--format", "json").records
    assert record["lr"] == pytest.approx([1 / 6, 0.5, 5 / 14, 3 / 14, 1 / 14])
    (planned,) = cli("plan", "--plugin", EXAMPLE, *TRIANGLE, "--format", "json").records
    assert str(EXAMPLE) in planned["launch"]

    write("Metadata-Version: 2.1\nName: mine\nVersion: 1", "site/mine-1.dist-info/METADATA")
    write("[ipucli.plugins]\nt = triangle", "site/mine-1.dist-info/entry_points.txt")
    cli_process("validate", *TRIANGLE, env={"PYTHONPATH": f"site:{EXAMPLE.parent}"})

    write("open('ran', 'w')", "evil.py")
    write("plugin: evil.py", "flat.yml")
    assert "never runs code" in cli("validate", "flat.yml", status=1).stdout
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("api.register_scheduler('triangle', lambda t, run, lr: 1 / t, {'lr': float})", "ZeroDiv"),
        ("api.register_scheduler('triangle', lambda t, run, lr: -lr, {'lr': float})", "gives -0.5"),
        ("api.register_scheduler('triangle', lambda t, run, lr: 1)", "has no type"),
        ("api.register_scheduler('COSINE', lambda t, run: 1)", "already a schedule"),
        ("1 / 0", "mine.py:2 failed"),
    ],
)
def test_a_faulty_plugin_is_named(cli, write, body, said):
    write(f"from ipucli import api\n{body}", "mine.py")
    done = cli("validate", "--plugin", "mine.py", *TRIANGLE, status=1)
    assert said in " ".join((done.stdout + done.stderr).split())


def test_get_scheduler_refuses_what_it_does_not_know():
    with pytest.raises(api.IpucliError, match="no schedule"):
        api.get_scheduler("CosineAnealing")
