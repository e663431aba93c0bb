"""Runs' loss and accuracy over the epochs, in the terminal or in a file."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from ipucli.runs.comparison import Ranking
from ipucli.runs.metrics import EvalRecord, TrainRecord

from .comparison import run_names
from .console import Terminal, visible
from .pictures import COLOURS, new_figure, save
from .terminal_plot import STYLES, TerminalPlot

_HEIGHT, _MOST_POINTS = 12, 200
# That of guessing among 20,000 classes.
_SANE_LOSS = 10


def show_curves(terminal: Terminal, ranking: Ranking) -> None:
    """Those of the best runs. Accuracy is validation's, if they were validated more than once."""
    runs = ranking.runs[: len(STYLES)]
    is_validated = any(len(run.scores) > 1 for run in runs)
    panels = {
        "Training loss": [_curve(run.logs, "loss") for run in runs],
        f"{'Validation' if is_validated else 'Training'} accuracy, %": [
            _curve(run.scores if is_validated else run.logs, "accuracy") for run in runs
        ],
    }
    plot = None
    for title, curves in panels.items():
        if not (heights := [y for _, ys in curves for y in ys]):
            continue
        plot, low = TerminalPlot(terminal, len(runs), _HEIGHT), min(heights)
        high = _ceiling(curves) if "loss" in title else max(heights)
        high = high if high > low else low + 1
        for number, (xs, ys) in reversed([*enumerate(curves)]):  # The best lies on top.
            plot.add_line(number, xs, [min(y, high) for y in ys])
        plot.canvas.ylim(low, high)
        terminal.say()
        terminal.say((title, "bold"))
        plot.show("epoch", max(x for xs, _ in curves for x in xs) or 1, low, high, "{:5.3g}".format)
    if plot:
        for number, name in enumerate(run_names(ranking)[: len(runs)]):
            plot.show_key(number, name)
        if rest := len(ranking.runs) - len(runs):
            terminal.say((f"and {rest} more, which --output FILE.png draws too", "dim"))


def draw_curves(ranking: Ranking, path: Path) -> None:
    drawing = new_figure(path, 11, 5)
    named = [*zip(ranking.runs, run_names(ranking), COLOURS)]
    for panel, metric in zip(drawing.subplots(1, 2), ("loss", "accuracy")):
        for run in ranking.runs[len(named) :]:
            panel.plot(*_curve(run.logs, metric), color="#dddddd", linewidth=1)
        keys = {}
        for run, name, colour in reversed(named):
            (keys[visible(name)],) = panel.plot(*_curve(run.logs, metric), color=colour)
            panel.plot(*_curve(run.scores, metric), "o:", color=colour, markersize=4)
        panel.set(xlabel="epoch", title={"loss": "Loss", "accuracy": "Accuracy, %"}[metric])
        panel.set_xlim(left=0)
        panel.grid(alpha=0.25)
        if metric == "loss":
            curves = [_curve(each, metric) for run, *_ in named for each in (run.logs, run.scores)]
            panel.set_ylim(0, 1.05 * _ceiling(curves) or 1)
    title = "Lines are training and dots are validation. Best first:"
    handles, labels = [*keys.values()][::-1], [*keys][::-1]
    drawing.legend(handles, labels, loc="outside lower center", ncol=2, frameon=False, title=title)
    save(drawing, path)


def _curve(records: Sequence[TrainRecord | EvalRecord], metric: str) -> tuple[list[float], ...]:
    shown = records[:: -(len(records) // _MOST_POINTS + 1)][::-1]
    scale = 100 if metric == "accuracy" else 1
    return [r.epoch or 0 for r in shown], [scale * getattr(r, metric) for r in shown]


def _ceiling(curves: Sequence[tuple[list[float], ...]]) -> float:
    """One run whose loss explodes must not flatten the others."""
    peaks = [max(ys) for _, ys in curves if ys] or [0]
    return max(peak for peak in peaks if peak <= max(5 * peaks[0], _SANE_LOSS))
