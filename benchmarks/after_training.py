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


def predict_memory() -> None:
    """Both folders are named by onnxruntime at 32 pixels, and by the kernels at 224."""
    for count in (1_000, 10_000):
        write_classes(str(count), count, ["any"])
    for side in ("32", "224"):
        few, many = (
            measure([IPUCLI, "predict", RESNET, folder, "--image-size", side]).megabytes
            for folder in ("1000", "10000")
        )
        report(
            f"At {side} pixels, 10,000 pictures over the {few:.0f} MB of 1,000",
            many / few,
            "x",
            1.05,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        compare()
        predict()
        predict_memory()
