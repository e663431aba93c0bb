"""`compare` on 50 runs, and the start-up and memory of `predict`."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from _timing import IPUCLI, interleaved, measure, report

sys.path.insert(0, str(Path(__file__).absolute().parent.parent))
from tests.datasets.formats import write_classes

RESNET = "hf-hub:timm/resnet18.a1_in1k"


def compare() -> None:
    """Each run has 110 records."""
    train = "train --config demo --num-epochs 10 --logs-per-epoch 11 --checkpoint-output-dir one"
    measure([IPUCLI, *train.split()])
    for number in range(50):
        shutil.copytree("one", f"runs/{number}")
    cost = interleaved({"compare": (7, [IPUCLI, "compare", "runs"])})["compare"]
    report("compare, with 50 runs", cost.seconds, "s", 1)


def predict() -> None:
    write_classes("3", 3, ["any"])
    costs = interleaved(
        {
            "predict": (5, [IPUCLI, "predict", RESNET, "3"]),
            "import": (5, [sys.executable, "-c", "import tensorflow"]),
        }
    )
    report("predict, with ResNet-18 on three pictures", costs["predict"].seconds, "s")
    report("Over importing TensorFlow", costs["predict"].seconds / costs["import"].seconds, "x")
    peaks = []
    for size in (1_000, 10_000):
        write_classes(str(size), size, ["any"])
        peaks.append(
            measure([IPUCLI, "predict", RESNET, str(size), "--image-size", "64"]).megabytes
        )
    report(
        f"Memory for 10,000 pictures over the {peaks[0]:.0f} MB for 1,000",
        peaks[1] / peaks[0],
        "x",
        1.05,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        compare()
        predict()
