"""`ipucli compare`"""

from pathlib import Path
from typing import List, Optional

import typer

from ipucli.runs.comparison import compare_runs

from .render.comparison import draw_curves, show_curves, show_ranking
from .render.console import err, out
from .shared import FORMAT, Format, print_json


def compare(
    runs: List[Path] = typer.Argument(metavar="RUN...", help="Runs' folders, or a sweep's."),
    output: Optional[Path] = typer.Option(
        None, metavar="FILE", dir_okay=False, help="Draw the curves into this .png or .svg file."
    ),
    output_format: Format = FORMAT,
) -> None:
    """Set runs side by side, best first.

    \b
    Examples:
      ipucli compare runs
      ipucli compare first second --output curves.png

    Gives each run's validation accuracy and loss, its time, its state, and the options that
    differ. Runs may still be going. Needs no TensorFlow.
    """
    ranking = compare_runs(runs)
    if output:
        draw_curves(ranking, output)
    if output_format is Format.JSON:
        for record in ranking.records():
            print_json(record)
    else:
        show_ranking(out, ranking)
        if not output:
            show_curves(out, ranking)
    if output:
        err.say(f"Wrote {output}")
