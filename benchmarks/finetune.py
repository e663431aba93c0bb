"""`--config finetune` beside transformers with a logistic regression, and its memory.

FLOWER_PHOTOS names the folder of TensorFlow's flower photographs. Each side starts from nothing but
the downloaded model, trains on 500 pictures and scores 1,000. It needs the benchmark extra.
"""

from __future__ import annotations

import os
import shlex
import sys
import tempfile
from pathlib import Path

from _timing import IPUCLI, interleaved, measure, report
from huggingface_hub.constants import HF_HUB_CACHE

sys.path.insert(0, str(Path(__file__).absolute().parent.parent))
from ipucli.models.pretrained import hub
from tests.datasets.formats import split_flowers, write_classes
from tests.helpers import plan_of

RIVAL = str(Path(__file__).absolute().with_name("_pretrained_rivals.py"))


def afresh(*commands: str) -> list[str]:
    """With an empty cache, so that no picture has been checked and no feature computed."""
    caches = f"export HF_HUB_CACHE={shlex.quote(HF_HUB_CACHE)} XDG_CACHE_HOME=$PWD/cache"
    lines = (f"{shlex.quote(IPUCLI)} {command}" for command in commands)
    return ["sh", "-c", " && ".join(["rm -rf run cache", caches, *lines])]


def training(folder: str) -> str:
    return f"train --config finetune --dataset-path {folder} --checkpoint-output-dir run"


def speed(rounds: int) -> None:
    plan = plan_of("finetune")
    theirs = [sys.executable, RIVAL, "flowers/train", "unseen", str(plan.config.image_size)]
    ours = afresh(training("flowers"), "eval run --dataset-path unseen")
    costs = interleaved({"ipucli": (rounds, ours), "transformers": (rounds, theirs)})
    for name, cost in costs.items():
        report(name, cost.seconds, "s")
    report("Over transformers", costs["ipucli"].seconds / costs["transformers"].seconds, "x", 1)


def memory() -> None:
    """At 28 pixels, so that it takes minutes. The features are as large at any size."""
    peaks = {}
    for size in (5_000, 50_000):
        write_classes(str(size), size // 2)
        peaks[size] = measure(
            afresh(f"{training(str(size))} --image-size 28 --num-epochs 2")
        ).megabytes
        report(f"Peak with {size:,} pictures", peaks[size], "MB")
    report(
        "Growth for each picture, of which features are 1.5",
        (peaks[50_000] - peaks[5_000]) / 45,
        "kB",
    )


if __name__ == "__main__":
    hub.fetch("facebook/dinov2-small")
    photos = Path(os.environ.get("FLOWER_PHOTOS") or sys.exit("set FLOWER_PHOTOS")).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        split_flowers(photos, Path())
        speed(rounds=2)
        memory()
