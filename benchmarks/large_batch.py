"""How soon r50 starts computing on a host, and in how much memory, as its batch grows.

An update of the whole recipe takes many minutes, so each run is ended some way into its first.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from _timing import report, report_spread

SCRIPT = str(Path(__file__).absolute().with_name("_first_micro_batch.py"))
SECONDS_OF_COMPUTING = 45
# Accumulation and replicas.
SMALL, WHOLE_RECIPE = (8, 1), (128, 4)


class Start(NamedTuple):
    """`seconds` run from the command until its first `images` have been computed."""

    seconds: float
    images: int
    megabytes: float


def time_start(batch: tuple[int, int], seconds_of_computing: int) -> Start:
    command = [sys.executable, SCRIPT, *map(str, batch), str(seconds_of_computing)]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, **pipes, cwd=folder, text=True) as process:
            images = process.stdout.readline()
            seconds = time.perf_counter() - began
            megabytes, said = process.stdout.readline(), process.stderr.read()
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{said}")
    return Start(seconds, int(images), float(megabytes))


def measure_batch(batch: tuple[int, int], rounds: int, seconds_of_computing: int) -> None:
    print(f"\nmicro batch 16 x accumulation {batch[0]} x replicas {batch[1]}", flush=True)
    starts = [time_start(batch, seconds_of_computing) for _ in range(rounds)]
    seconds = [start.seconds for start in starts]
    report_spread(f"Until the first {starts[0].images} images are done", seconds, "s", 60)
    if seconds_of_computing:
        report("Peak memory", max(start.megabytes for start in starts), "MB", 8000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="runs of each batch (1)")
    parser.add_argument(
        "--no-memory", action="store_true", help="time only the whole recipe's start"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be above 0")
    seconds_of_computing = 0 if options.no_memory else SECONDS_OF_COMPUTING
    if not options.no_memory:
        measure_batch(SMALL, options.rounds, seconds_of_computing)
    measure_batch(WHOLE_RECIPE, options.rounds, seconds_of_computing)


if __name__ == "__main__":
    main()
