"""Kills a run at random moments, saves included, and holds what is left against an unbroken one.

python benchmarks/soak.py [KILLS [COMMAND...]]

The command is `ipucli` unless another is given.
"""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from _timing import IPUCLI

from ipucli.checkpoints.file import read_whole
from ipucli.checkpoints.lookup import checkpoint_paths
from ipucli.runs.retention import choose_checkpoint

COMMAND, UPDATES_PER_KILL = sys.argv[2:] or [IPUCLI], 60
OPTIONS = (
    "--config demo --backend cpu --save-checkpoint-steps 3 --keep-checkpoint-max 2 "
    "--logs-per-epoch 11 --validations-per-epoch 1 --lr-schedule-params.epochs_to_total_decay 200"
)


def train(folder: Path, updates: int) -> subprocess.Popen[bytes]:
    command = [*COMMAND, "train", *OPTIONS.split(), "--max-steps", str(updates), "--resume"]
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*command, "--checkpoint-output-dir", str(folder)], **quiet)


def kill_once(folder: Path, updates: int, chance: random.Random) -> bool:
    """Returns whether it was caught in the middle of a save."""
    with train(folder, updates) as process:
        assert process.stdout is not None
        if chance.random() < 0.1:  # While it starts, and takes the folder over.
            time.sleep(chance.uniform(0.1, 1))
        else:
            next(line for line in process.stdout if b" saved " in line)
            time.sleep(chance.uniform(0, 0.2))
            aims = chance.random() < 0.5
            while aims and process.poll() is None and not any(folder.glob(".epoch*.partial")):
                pass
        assert process.poll() is None, "the run ended before it was killed"
        process.kill()
    return any(folder.glob(".epoch*.partial"))


def outcome(folder: Path, updates: int) -> object:
    with train(folder, updates) as process:
        process.communicate()
    assert process.returncode == 0
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    figures = [
        [record[key] for key in ("event", "update", "loss", "accuracy")] for record in records
    ]
    names = [path.name for path in checkpoint_paths(folder)]
    return read_whole(choose_checkpoint(folder)[0].path)[1]._asdict(), figures, names


def main(kills: int) -> None:
    chance, updates, in_saves = random.Random(0), UPDATES_PER_KILL * (kills + 2), 0
    with tempfile.TemporaryDirectory() as name:
        broken = Path(name, "broken")
        for _ in range(kills):
            in_saves += kill_once(broken, updates, chance)
            for path in checkpoint_paths(broken):
                read_whole(path)
        np.testing.assert_equal(outcome(broken, updates), outcome(Path(name, "whole"), updates))
    print(f"{kills} kills, {in_saves} of them inside a save: every checkpoint was whole, and the")
    print("weights, the optimizer's state and the records are those of the unbroken run")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
