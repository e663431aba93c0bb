"""How soon r50 starts computing on a host, and in how much memory, as its batch grows.

An update of the whole recipe takes many minutes, so each run is ended some way into its first.
Given an older version, it times the whole recipe's start in both, in turn.
"""

from __future__ import annotations

import argparse
import statistics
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


def time_start(python: str, batch: tuple[int, int], seconds_of_computing: int) -> Start:
    command = [python, SCRIPT, *map(str, batch), str(seconds_of_computing)]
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


def measure_batch(
    batch: tuple[int, int], older: str | None, rounds: int, seconds_of_computing: int
) -> None:
    print(f"\nmicro batch 16 x accumulation {batch[0]} x replicas {batch[1]}", flush=True)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(time_start(sys.executable, batch, seconds_of_computing))
        if older:
            theirs.append(time_start(older, batch, 0))
    seconds = [start.seconds for start in ours]
    report_spread(f"Until the first {ours[0].images} images are done", seconds, "s", 60)
    if seconds_of_computing:
        report("Peak memory", max(start.megabytes for start in ours), "MB", 8000)
    if older:
        before = [start.seconds for start in theirs]
        report_spread(f"The older version's first {theirs[0].images}", before, "s")
        ratio = statistics.median(seconds) / statistics.median(before)
        report("Over the older version", ratio, "x", 0.5)


def other_python(place: str) -> str:
    """The Python at `place`, or of the environment there. It must have an ipucli of its own."""
    path = Path(place).absolute()  # Resolving its link would lead out of the environment.
    python = str(path / "bin/python" if path.is_dir() else path)
    if package_folder(python) == package_folder(sys.executable):
        raise argparse.ArgumentTypeError(f"{python} imports this same ipucli")
    return python


def package_folder(python: str) -> Path:
    # From the script's folder, since the current one may hold a checkout.
    command = [python, "-c", "import ipucli; print(ipucli.__file__)"]
    try:
        file = subprocess.check_output(command, cwd=Path(SCRIPT).parent, text=True)
    except (OSError, subprocess.CalledProcessError):
        raise argparse.ArgumentTypeError(f"{python} is not a Python that has ipucli") from None
    return Path(file.strip()).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "older", nargs="?", type=other_python, help="another version's environment, or its Python"
    )
    parser.add_argument("--rounds", type=int, default=1, help="runs of each version (1)")
    parser.add_argument(
        "--no-memory", action="store_true", help="time only the whole recipe's start"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be above 0")
    if options.older:
        print(f"The older version is {package_folder(options.older)}")
    seconds_of_computing = 0 if options.no_memory else SECONDS_OF_COMPUTING
    if not options.no_memory:
        measure_batch(SMALL, None, options.rounds, seconds_of_computing)
    measure_batch(WHOLE_RECIPE, options.older, options.rounds, seconds_of_computing)


if __name__ == "__main__":
    main()
