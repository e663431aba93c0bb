"""`ipucli train` and `ipucli predict` beside PyTorch and Keras 3. It needs the benchmark extra.

The sides of a row take turns, after each has started and warmed up. Speed is taken from outside,
by when each line of output arrives, so it includes the input pipeline and logging. Of eager and
compiled PyTorch, the faster counts. PyTorch keeps what it compiles, so a second run is shorter.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import _sgemm
from _rows import ROWS, TORCH_SIDES, Row
from _timing import report, report_spread
from _turns import Side, speeds_in_turn

SGEMM = Side([sys.executable, str(Path(_sgemm.__file__).absolute())], _sgemm.FLOPS_PER_LINE)


def measure_row(row: Row, options: argparse.Namespace) -> None:
    contest = row.prepare()
    sides = {**contest.sides, **({} if options.torch_only else contest.extras), "sgemm": SGEMM}
    speeds = speeds_in_turn(sides, options.rounds, options.seconds)
    products = speeds.pop("sgemm")
    report_spread("A large matrix product", [each / 1e9 for each in products], "GFLOP/s")
    for name, each in speeds.items():
        report_spread(name, each, "samples/s")
    speed = {name: statistics.median(each) for name, each in speeds.items()}
    ours, rival = speed["ipucli"], max(TORCH_SIDES, key=speed.__getitem__)
    report(f"Over {rival}", ours / speed[rival], "x", least=row.over_torch)
    if "Keras 3" in speed:
        report("Over Keras 3", ours / speed["Keras 3"], "x", least=row.over_keras)
        report("16.16 over fp32", speed["16.16"] / ours, "x", least=0.7)
    if "bfloat16" in speed:
        report("bfloat16 over fp32", speed["bfloat16"] / ours, "x")
    share = contest.flops * ours / statistics.median(products)
    report("ipucli's share of that product's rate", 100 * share, "%")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (5)")
    parser.add_argument("--seconds", type=float, default=3, help="least length of a turn (3)")
    parser.add_argument(
        "--torch-only", action="store_true", help="leave out Keras 3, 16.16 and bfloat16"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    if min(options.rounds, options.seconds) <= 0:
        parser.error("--rounds and --seconds must be above 0")
    return options


def main() -> None:
    options, home = parse_arguments(), Path.cwd()
    sys.stdout.reconfigure(line_buffering=True)
    for name in options.rows or ROWS:
        print(f"\n{name}: {ROWS[name].title}")
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            measure_row(ROWS[name], options)
            os.chdir(home)


if __name__ == "__main__":
    main()
