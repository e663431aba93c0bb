"""What `train` shows of a sweep, around what it shows of each point."""

from __future__ import annotations

from typing import Callable

from ipucli.config.resolve import Resolved
from ipucli.core.text import count
from ipucli.engine.prepare import Job
from ipucli.engine.sweep import Sweep
from ipucli.runs.comparison import compare_runs, is_run

from .render.comparison import show_ranking
from .render.console import err, out
from .render.findings import show_error
from .render.progress import WaitDisplay
from .shared import Format, print_json


def run_sweep(grid: Resolved, train: Callable[[Job], int], output_format: Format) -> int:
    """Returns the exit status: the highest of any point's."""
    sweep, outcomes, said = Sweep(grid), [], set()
    terminal, is_first = out if output_format is Format.TEXT else err, not grid.launch.instance
    for outcome in sweep.run(train, WaitDisplay()):
        outcomes.append(outcome)
        name, folder, error = outcome
        if not is_first:
            continue
        if error and error.message not in said:
            said.add(error.message)
            show_error(error)
        if output_format is Format.JSON:
            ending = {"ok": not error, "problem": error and error.message}
            print_json({"event": "point", "point": name, "run": str(folder), **ending})
        mark = ("failed", "bold red") if error else ("done", "bold green")
        terminal.say(mark, f": point {len(outcomes)} of {len(sweep.points)}, {name}")
        terminal.say()
    failed = [outcome for outcome in outcomes if outcome.error]
    if is_first and (folders := [each.folder for each in outcomes if is_run(each.folder)]):
        show_ranking(terminal, compare_runs(folders))
        terminal.say()
        terminal.say(("Files       ", "bold"), sweep.place)
    if is_first and failed:
        err.say((f"{len(failed)} of {count(len(outcomes), 'point')} failed:", "bold red"))
        for name, _, error in failed:
            err.hang(f"  {name}: ", "bold", str(error), indent=4)
    return max((each.error.exit_status for each in outcomes if each.error), default=0)
