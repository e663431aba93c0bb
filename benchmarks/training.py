"""`ipucli train` beside Keras 3's `fit` and eager PyTorch. It needs the benchmark extra.

Every run is a new process. Its speed is taken from outside, by when each epoch's line arrives,
so it includes the input pipeline, logging and saving. The first epoch is left out, since it
traces. Name cases by number to run only those.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple, Sequence

from _timing import IPUCLI, report

sys.path.insert(0, str(Path(__file__).absolute().parent.parent))
from tests.helpers import plan_of, write_cifar, write_mnist

ROUNDS, EPOCHS = 5, 3


class Case(NamedTuple):
    model: str
    dataset: str
    micro: int
    accumulation: int
    images: int
    over_keras: float
    over_torch: float


CASES = (
    Case("lenet5", "mnist", 32, 1, 32_000, 4, 1.5),
    Case("cifar_resnet8", "cifar10", 8, 8, 3_840, 3, 1.5),
    Case("cifar_resnet8", "cifar10", 32, 1, 3_840, 2, 1.1),
)


def commands(case: Case, folder: str) -> dict[str, list[str]]:
    ours = (
        f"train --model-name {case.model} --dataset {case.dataset} --dataset-path {folder} "
        f"--micro-batch-size {case.micro} --gradient-accumulation-count {case.accumulation} "
        f"--num-epochs {EPOCHS} --optimizer-params.momentum 0.9 --validation false --format json"
    )
    rivals = [sys.executable, str(Path(__file__).absolute().with_name("_rivals.py"))]
    theirs = f"{case.model} {case.micro} {case.accumulation} {case.images} {EPOCHS}".split()
    return {
        "ipucli": [IPUCLI, *ours.split(), "--precision", "32.32"],
        "16.16": [IPUCLI, *ours.split(), "--precision", "16.16", "--loss-scaling", "128"],
        "keras": [*rivals, "keras", *theirs],
        "torch": [*rivals, "torch", *theirs],
    }


def samples_per_second(command: Sequence[str], images: int, folder: str) -> float:
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdout=pipe, stderr=quiet, cwd=folder) as process:
        ends = [time.perf_counter() for _ in process.stdout]
    if process.returncode or len(ends) != EPOCHS:
        raise SystemExit(f"{' '.join(command)} failed")
    return images * (EPOCHS - 1) / (ends[-1] - ends[0])


def sgemm_flops() -> float:
    """oneDNN's, which on some CPUs is twice as fast as NumPy's."""
    from ipucli.engine.compat import tf

    matrix, seconds = tf.ones((2048, 2048)), []
    for _ in range(40):
        began = time.perf_counter()
        (matrix @ matrix).numpy()
        seconds.append(time.perf_counter() - began)
    return 2 * len(matrix) ** 3 / min(seconds)


def run(case: Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_mnist(folder, case.images)
        write_cifar(folder, case.images // 5)
        each = commands(case, folder)
        rounds = [
            {name: samples_per_second(each[name], case.images, folder) for name in each}
            for _ in range(ROUNDS)
        ]
    speed = {name: statistics.median(found[name] for found in rounds) for name in each}
    print(f"\n{case.model}, micro batch {case.micro}, accumulation {case.accumulation}")
    for name in each:
        low, high = (extreme(found[name] for found in rounds) for extreme in (min, max))
        report(f"{name} ({low:,.0f} to {high:,.0f})", speed[name], "samples/s")
    report("Over Keras 3", speed["ipucli"] / speed["keras"], "x", least=case.over_keras)
    report("Over PyTorch", speed["ipucli"] / speed["torch"], "x", least=case.over_torch)
    report("16.16 over fp32", speed["16.16"] / speed["ipucli"], "x", least=0.7)
    graph = plan_of(model_name=case.model, dataset=case.dataset).graph
    flops, peak = 3 * sum(layer.flops for layer in graph.layers), sgemm_flops()
    report(f"Share of sgemm's {peak / 1e9:.0f} GFLOP/s", 100 * flops * speed["ipucli"] / peak, "%")


if __name__ == "__main__":
    for number in map(int, sys.argv[1:] or "123"):
        run(CASES[number - 1])
