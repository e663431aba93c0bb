"""How much faster ResNet-18 trains on two cores than on one, where the batch is one lane."""

from __future__ import annotations

import os
import statistics
import tempfile

from _timing import IPUCLI, report, report_spread
from _turns import Side, speeds_in_turn

IMAGES, UPDATES_PER_LINE = 4, 4


def side(cores: list[int], folder: str) -> Side:
    flags = (
        "--model-name resnet18 --dataset imagenet --image-size 128 --synthetic-data host "
        f"--backend cpu --precision 32.32 --micro-batch-size {IMAGES} --validation false "
        f"--train-size {IMAGES * UPDATES_PER_LINE} --num-epochs 100000 --ckpts-per-epoch 0 "
        "--format json"
    ).split()
    command = [IPUCLI, "train", *flags, "--checkpoint-output-dir", folder]
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    return Side([*pinned, *command], IMAGES * UPDATES_PER_LINE)


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        sides = {f"On {n}": side(cores[:n], f"{folder}/{n}") for n in (1, 2)}
        speeds = speeds_in_turn(sides, rounds=15, seconds=2)
    for name, each in speeds.items():
        report_spread(name, each, "samples/s")
    one, two = map(statistics.median, speeds.values())
    report("Two cores over one", two / one, "x", least=1.6)
    # Amdahl's law. It leaves out memory's bandwidth, and layers with too few channels to share.
    serial = max(0, 2 * one / two - 1)
    report("The serial share", 100 * serial, "%")
    for n in (8, 32):
        report(f"{n} cores over one, calculated", 1 / (serial + (1 - serial) / n), "x")


if __name__ == "__main__":
    main()
