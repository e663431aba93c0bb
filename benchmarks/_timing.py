"""Times commands in turn, round after round, so that a busy machine slows all alike."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

IPUCLI = str(Path(sys.executable).with_name("ipucli"))
# An installed package has its bytecode, so an editable one must be allowed to keep its own.
_ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: Sequence[str]) -> Cost:
    quiet, began = subprocess.DEVNULL, time.perf_counter()
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=_ENVIRONMENT) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    per_megabyte = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return Cost(time.perf_counter() - began, usage.ru_maxrss / per_megabyte)


def interleaved(commands: Mapping[str, tuple[int, Sequence[str]]]) -> dict[str, Cost]:
    """The medians of (rounds, command), after one round that is not counted."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for number in range(1 + max(rounds for rounds, _ in commands.values())):
        for name, (rounds, command) in commands.items():
            if number <= rounds:
                costs[name].append(measure(command))
    return {name: Cost(*map(statistics.median, zip(*each[1:]))) for name, each in costs.items()}


def report(
    what: str, value: float, unit: str, most: float | None = None, *, least: float | None = None
) -> None:
    verdict = "" if most is None else f"  {'within' if value <= most else 'OVER'} {most:g}"
    verdict += "" if least is None else f"  {'at least' if value >= least else 'UNDER'} {least:g}"
    print(f"{what:<56}{value:>9.2f} {unit}{verdict}")


def report_spread(what: str, values: Sequence[float], unit: str, most: float | None = None) -> None:
    """Report the median, with the range."""
    spread = f"{min(values):,.1f} to {max(values):,.1f}"
    report(f"{what} ({spread})", statistics.median(values), unit, most)
