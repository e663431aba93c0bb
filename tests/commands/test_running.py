import contextlib
import csv
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import FAKE_IPUCLI, IPUCLI, REPOSITORY, last_checkpoint

DEMO = ("train", "--config", "demo", "--checkpoint-output-dir", "run")
# It has nothing to compile, so it starts sooner.
TOY = (*DEMO, "--model-name", "toy_model")
SHORT = (*DEMO, "--num-epochs", "2", "--lr-schedule-params.epochs_to_total_decay", "2")


def start(*arguments, program=IPUCLI, **keywords):
    return subprocess.Popen([*program, *arguments], text=True, **keywords)


@pytest.mark.slow
@pytest.mark.smoke
def test_train_then_eval(cli, cli_process):
    plan = cli("plan", *SHORT[1:], "--backend", "cpu").stdout.split("\n\n")[0].splitlines()
    done = cli_process(*SHORT)  # Only a new process shows whether TensorFlow starts quietly.
    assert done.stderr == ""
    lines = done.stdout.splitlines()
    plan = plan[: next(n for n, line in enumerate(plan) if line.startswith("Speed"))]
    assert re.search(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d update .* left$", done.stdout, re.M)
    assert [line for line in plan if line not in lines] == []
    assert "Seed        1" in lines
    for pattern in (r"throughput: *(.*?) samples/sec", r"loss: *(\d*\.\d*)", r"epoch \d took"):
        assert len(re.findall(pattern, done.stdout)) == 2

    evaluated = cli("eval", "--conv-dithering", "run", "--predictions", "p.csv", "--format", "json")
    (record,) = evaluated.records
    assert record["accuracy"] > 0.8
    assert f"validation_accuracy: {100 * record['accuracy']:.2f} %" in done.stdout
    assert "no effect of conv-dithering" in evaluated.stderr
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert ",".join(rows[0]) == "index,label,predicted,confidence,file,label_name,predicted_name"
    assert sum(row["label"] == row["predicted"] for row in rows) / 360 == record["accuracy"]
    assert "already holds a run" in cli(*SHORT, status=1).stderr


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("eval run", "--checkpoint-input-dir other"),
        ("eval run", "--clean-dir"),
        ("eval run", "--num-epochs 3"),
        ("ckpt export run model.onnx", "--precision 16.16"),
        ("ckpt export run model.onnx", "--image-size 64"),
    ],
)
def test_a_flag_that_a_command_ignores_is_reported_once(cli, fake_backend, command, flag):
    cli(*TOY, "--max-steps", 2)
    said = cli(*command.split(), *flag.split()).stderr
    assert said.count(f"{flag.split()[0][2:]} has no effect") == 1


def test_unsetting_an_option_that_eval_refuses_draws_no_warning(cli, fake_backend):
    cli(*TOY, "--max-steps", 2)
    assert "no effect" not in cli("eval", "run", "--matrix", "null").stderr


def test_resuming_on_another_machine_says_that_rounding_differs(cli, fake_backend, monkeypatch):
    longer = (*DEMO, "--resume", "--force", "--max-steps")
    assert "machine-changed" not in cli(*longer, 2).stderr + cli(*longer, 3).stderr
    monkeypatch.setattr("tests.fake_backend.FakeBackend.arithmetic", {"cores": 8})
    said = " ".join(cli(*longer, 4).stderr.split())
    assert re.search(r"machine-changed.*\(cores: 2 then, 8 now\)", said)


def test_bfloat16_is_refused_only_where_an_ipu_may_run_it(cli):
    check = ("validate", "--config", "demo", "--bfloat16")
    assert "backend: cpu" in cli(*check, status=1).stdout
    assert "bfloat16" not in cli(*check, "--backend", "cpu", "--strict").stdout


def test_a_run_names_its_checkpoints_by_update_and_epoch(cli, fake_backend):
    trained = cli(*DEMO, "--max-steps", 226).stdout
    assert "saved update 226 (epoch 5.14) of run\n" in trained
    assert re.search(r"Best +[\d.]+% at update \d+ \(epoch [\d.]+\); `ckpt best`", trained)
    scored = cli("eval", "run", "--report", "report").stdout
    page = Path("report/index.html").read_text()
    assert "checkpoint: update 226 (epoch 5.14) of run\n" in scored
    resumed = cli(*DEMO, "--max-steps", 230, "--resume", "--force").stdout
    assert "Resumed     after update 226 (epoch 5.14) of run\n" in resumed
    assert ".h5" not in trained + scored + page + resumed + cli("compare", "run").stdout


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    arguments = (*DEMO, "--precision", "16.16", "--num-epochs", "10")
    process = start(*arguments, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal with an error.
        while chunk := os.read(ours, 65536):
            screen += chunk
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", screen.decode())
    assert process.wait() == 0
    assert re.search(r"fp16 emulated.*underflowed", text, re.DOTALL)
    assert re.search(r"━.* left\s+loss [\d.]+  accuracy [\d.]+%  rate \S+  [\d,]+ samples/s", text)
    assert re.search(r"epoch 2 +loss .* \d\.\d s", text)


@pytest.mark.slow
def test_ctrl_c_saves_even_when_nobody_reads_the_output():
    process = start(
        *DEMO,
        "--num-epochs",
        "10000",
        "--ckpts-per-epoch",
        "0",
        program=FAKE_IPUCLI,
        stdout=subprocess.PIPE,
    )
    assert any("loss" in line for line in process.stdout)
    process.stdout.close()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert last_checkpoint(Path("run")).update >= 44


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_wait_for_the_graph_and_a_second_run_is_refused(cli):
    endless = (
        "--synthetic-data",
        "host",
        "--train-size",
        "4e7",
        "--gradient-accumulation",
        "1e6",
        "--no-shuffle",
    )
    with start(*TOY, *endless, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert any(line.startswith("Back end") for line in process.stdout)
        assert "in use by process" in cli(*DEMO, "--resume", status=1).stderr
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(4)  # By now it is inside its first update, which takes minutes.
        for _ in range(2):
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            time.sleep(0.5)
        assert process.wait(30) == 130


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_checkpoints_whole(cli, fake_backend):
    cli(*SHORT)

    def shrink_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    arguments = (*SHORT, "--resume", "--num-epochs", "3", "--keep-checkpoint-max", "1")
    process = start(
        *arguments, program=FAKE_IPUCLI, preexec_fn=shrink_the_disk, stderr=subprocess.PIPE
    )
    assert "cannot write run/epoch_3.0.h5" in process.communicate()[1]
    assert process.returncode == 3
    assert cli("ckpt", "verify", "run").stdout == "ok: update 88 (epoch 2) of run\n"


@pytest.mark.slow
def test_a_short_soak():
    done = subprocess.run(
        [sys.executable, REPOSITORY / "benchmarks/soak.py", "4", *FAKE_IPUCLI], capture_output=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("module", ["typer", "h5py"])
def test_ctrl_c_during_an_import_is_quiet(write, module):
    write("import os, time; os.kill(os.getpid(), 2); time.sleep(60)", f"slow/{module}.py")
    process = start(*DEMO, env={**os.environ, "PYTHONPATH": "slow"}, stderr=subprocess.PIPE)
    assert (process.communicate()[1], process.returncode) == ("", 130)
