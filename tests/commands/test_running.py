import contextlib
import csv
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ipucli.checkpoints.lookup import open_checkpoint

DEMO = ("train", "--config", "demo", "--checkpoint-output-dir", "run")
SHORT = (*DEMO, "--num-epochs", "2", "--logs-per-epoch", "1")


def start(*arguments, **keywords):
    return subprocess.Popen([sys.executable, "-m", "ipucli", *arguments], text=True, **keywords)


@pytest.mark.smoke
def test_train_then_eval(cli):
    plan = cli("plan", *SHORT[1:], "--backend", "cpu").stdout.split("\n\n")[0].splitlines()
    done = cli(*SHORT)
    assert done.stderr == ""
    lines = done.stdout.splitlines()
    assert [line for line in plan if line not in lines] == []
    assert "Seed        1" in lines
    for pattern in (r"throughput: *(.*?) samples/sec", r"loss: *(\d*\.\d*)", r"epoch \d took"):
        assert len(re.findall(pattern, done.stdout)) == 2

    evaluated = cli("eval", "--nanoo", "run", "--predictions", "p.csv", "--format", "json")
    (record,) = evaluated.records
    assert record["accuracy"] > 0.8
    assert f"validation_accuracy: {100 * record['accuracy']:.2f} %" in done.stdout
    assert "no effect of nanoo" in evaluated.stderr
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert list(rows[0]) == ["index", "label", "predicted", "confidence"]
    assert sum(row["label"] == row["predicted"] for row in rows) / 360 == record["accuracy"]
    assert "already holds a run" in cli(*SHORT, status=1).stderr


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
    assert "the host computes in fp32" in text
    assert re.search(r"━.* left\s+loss [\d.]+  accuracy [\d.]+%  rate \S+  [\d,]+ samples/s", text)
    assert re.search(r"epoch 2 +loss .* \d\.\d s", text)


def test_ctrl_c_saves_even_when_nobody_reads_the_output():
    process = start(
        *DEMO, "--num-epochs", "10000", "--ckpts-per-epoch", "0", stdout=subprocess.PIPE
    )
    assert any("loss" in line for line in process.stdout)
    process.stdout.close()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert open_checkpoint(Path("run")).update >= 44
