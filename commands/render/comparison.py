"""Runs side by side, as a table and as curves."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any, Iterator, List, Mapping, Sequence

from ipucli.config.names import short_names
from ipucli.config.writer import value_text
from ipucli.core.text import duration
from ipucli.runs.comparison import Ranking, RunHistory
from ipucli.runs.metrics import EvalRecord, TrainRecord

from .console import Terminal, visible
from .plots import COLOURS, STYLES, TerminalPlot, new_figure, save

Columns = Mapping[str, List[str]]
_FIGURES = ("Best", "Last", "Loss", "Time", "State")
_ABSENT, _LONGEST_VALUE = "-", 40
# A run works these out from its other options, or from its data.
_DERIVED = ("pretrained_record", "class_names")
_HEIGHT, _MOST_POINTS = 12, 200
# That of guessing among 20,000 classes.
_SANE_LOSS = 10


def show_ranking(terminal: Terminal, ranking: Ranking) -> None:
    """With a column for each option that differs, or where those do not fit, a list below."""
    runs, names, options = ranking.runs, run_names(ranking), dict(_option_columns(ranking))
    if options.get("global-batch-size") == options.get("micro-batch-size"):
        options.pop("global-batch-size", None)
    options = dict(zip(short_names([*options]), options.values()))
    # A sweep's folders are named after their options, which need not be said twice.
    others = {
        title: cells
        for title, cells in options.items()
        if not all(f",{title}=" in f",{run.folder.name}" for run in runs)
    }
    numbers = {"#": [str(number) for number in range(1, len(runs) + 1)]}
    figures = dict(zip(_FIGURES, map(list, zip(*map(_figures, runs)))))
    named = {**numbers, "Run": names, **figures}
    whole = [{**named, **others}, *[{**numbers, **options, **figures}] * (others != options)]
    fitting = (each for each in (*whole, named) if _width(each) <= terminal.width)
    shown = next(fitting, {**numbers, **figures})
    right = [n for n, title in enumerate(shown) if title in ("#", *_FIGURES[:-1])]
    terminal.table([*shown], [*map(list, zip(*shown.values()))], right=right)
    if shown not in whole:
        terminal.say()
        _list_options(terminal, others, [""] * len(runs) if "Run" in shown else names)
    if len({(run.options["dataset"], run.best.samples) for run in runs if run.best}) > 1:
        terminal.hang("note: ", "bold blue", "these runs were not all scored on the same images")
    if any(run.options["multi_label"] for run in runs):
        terminal.hang(
            "note: ", "bold blue", "with several labels, a score is mean average precision"
        )
    if len(runs) > 1 and any(run.best.is_test for run in runs if run.best):
        message = "test pictures gave scores here, so choosing by them flatters the winner"
        terminal.hang("note: ", "bold blue", f"{message}; train with validation-split: 0.1")


def _width(columns: Columns) -> int:
    return sum(max(map(len, [title, *cells])) + 1 for title, cells in columns.items()) - 1


def _list_options(terminal: Terminal, options: Columns, names: list[str]) -> None:
    """What most runs share is said once."""
    commonest = {title: Counter(cells).most_common(1)[0] for title, cells in options.items()}
    usual = {title: cell for title, (cell, times) in commonest.items() if 2 * times > len(names)}
    if shared := [f"{title}={cell}" for title, cell in usual.items() if cell != _ABSENT]:
        terminal.hang("Most have ", "bold", ", ".join(shared), indent=4)
    for row, name in enumerate(names):
        own = (
            f"{title}={cells[row]}"
            for title, cells in options.items()
            if cells[row] != usual.get(title, _ABSENT)
        )
        if text := ": ".join(filter(None, [name, ", ".join(own)])):
            terminal.hang(f"{row + 1:<4}", "bold", text)


def run_names(ranking: Ranking) -> list[str]:
    """Each folder's path from the one that holds them all."""
    paths = [os.path.abspath(run.folder) for run in ranking.runs]  # noqa: PTH100
    above = os.path.commonpath([os.path.dirname(path) for path in paths])  # noqa: PTH120
    return [os.path.relpath(path, above) for path in paths]


def _figures(run: RunHistory) -> list[str]:
    scores = ["-"] * 3
    if best := run.best:
        last = run.scores[-1]
        scores = [f"{best.headline:.2%}", f"{last.headline:.2%}", f"{last.loss:.4g}"]
    return [*scores, duration(run.seconds) if run.seconds else "-", run.state]


def _option_columns(ranking: Ranking) -> Iterator[tuple[str, list[str]]]:
    """Of a mapping, only the keys that differ."""
    for attribute in (name for name in ranking.differing if name not in _DERIVED):
        name, values = attribute.replace("_", "-"), [run.options[attribute] for run in ranking.runs]
        if not any(isinstance(value, Mapping) for value in values):
            yield name, [*map(_cell, values)]
            continue
        for key in dict.fromkeys(key for value in values for key in value or ()):
            cells = [_cell((value or {}).get(key)) for value in values]
            if len({*cells}) > 1:
                yield f"{name}.{key}", cells


def _cell(value: Any) -> str:
    text = _ABSENT if value is None else value_text(value)
    return text if len(text) <= _LONGEST_VALUE else f"...{text[3 - _LONGEST_VALUE :]}"


def show_curves(terminal: Terminal, ranking: Ranking) -> None:
    """Those of the best runs. Accuracy is validation's, if they were validated more than once."""
    runs = ranking.runs[: len(STYLES)]
    is_validated = any(len(run.scores) > 1 for run in runs)
    has_tags = any(each.mean_average_precision for run in runs for each in run.scores)
    score = f"Validation {'mean average precision' if has_tags else 'accuracy'}" * is_validated
    panels = {
        "Training loss": [_curve(run.logs, "loss") for run in runs],
        f"{score or 'Training accuracy'}, %": [
            _curve(run.scores, "headline") if score else _curve(run.logs, "accuracy")
            for run in runs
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
            if any(curves[number][0] for curves in panels.values()):  # A solved run has none.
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
    scale = 1 if metric == "loss" else 100
    return [r.epoch or 0 for r in shown], [scale * getattr(r, metric) for r in shown]


def _ceiling(curves: Sequence[tuple[list[float], ...]]) -> float:
    """One run whose loss explodes must not flatten the others."""
    peaks = [max(ys) for _, ys in curves if ys] or [0]
    return max(peak for peak in peaks if peak <= max(5 * peaks[0], _SANE_LOSS))
