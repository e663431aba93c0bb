"""Learning rates as a plot in the terminal or in a file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from ipucli.core.text import count, csv_row
from ipucli.planning.plan import Training
from ipucli.runs.metrics import TrainRecord
from ipucli.schedules.curve import outline

from .console import Terminal, visible
from .plots import COLOURS, TerminalPlot, new_figure, save

_HEIGHT = 17
_MOST_MARKS = 200


class Line(NamedTuple):
    """A config's planned rates, and perhaps those that a run of it recorded."""

    name: str
    training: Training
    used: Sequence[TrainRecord]


class Axes(NamedTuple):
    in_epochs: bool
    logarithmic: bool

    def x(self, line: Line, update: int) -> float:
        return line.training.steps.epoch(update) if self.in_epochs else update

    def points(self, line: Line, pairs: Sequence[tuple[int, float]]) -> tuple[list[float], ...]:
        """A log scale has no place for a rate of 0."""
        shown = [(self.x(line, t), rate) for t, rate in pairs if rate or not self.logarithmic]
        return [x for x, _ in shown], [rate for _, rate in shown]

    def planned(self, line: Line, pieces: int) -> tuple[list[float], ...]:
        curve, total = line.training.curve, line.training.steps.total_updates
        return self.points(line, [(t, curve.rate(t)) for t in outline(curve, total, pieces)])

    def checkpoints(self, line: Line) -> tuple[list[float], ...]:
        steps, rate = line.training.steps, line.training.curve.rate
        saves = steps.periodic_checkpoints[:: steps.checkpoint_count // _MOST_MARKS + 1]
        last = [steps.total_updates] if steps.checkpoint_count else []
        return self.points(line, [(update - 1, rate(update - 1)) for update in (*saves, *last)])

    def used(self, line: Line) -> tuple[list[float], ...]:
        records = line.used[:: len(line.used) // 2000 + 1]
        return self.points(line, [(record.update - 1, record.lr) for record in records])

    def warmup_end(self, line: Line) -> float | None:
        warmup = line.training.curve.warmup
        return self.x(line, warmup) if 0 < warmup < line.training.steps.total_updates else None

    @property
    def label(self) -> str:
        return "epoch" if self.in_epochs else "update"


def show_plot(terminal: Terminal, lines: Sequence[Line], axes: Axes) -> None:
    plot = TerminalPlot(terminal, len(lines), _HEIGHT)
    scale = math.log10 if axes.logarithmic else float  # plotext's own breaks on a flat line.
    curves = [axes.planned(line, 2 * plot.width) for line in lines]
    rates = [rate for line, curve in zip(lines, curves) for rate in curve[1] + axes.used(line)[1]]
    low, high = _limits([*map(scale, rates)], axes)
    floor = low - (high - low) / (_HEIGHT - 5)  # A row of its own for the checkpoints.
    end = max(axes.x(line, line.training.steps.total_updates) for line in lines)

    for number, (line, (xs, ys)) in enumerate(zip(lines, curves)):
        colour = plot.colour(number)
        if warmup_end := axes.warmup_end(line):
            plot.canvas.vertical_line(warmup_end, colour)
        plot.add_line(number, xs, [*map(scale, ys)])
        saves = axes.checkpoints(line)[0]
        plot.canvas.scatter(saves, [floor] * len(saves), marker="^", color=colour)
        xs, ys = axes.used(line)
        plot.canvas.scatter(xs, [*map(scale, ys)], marker="o", color=colour if lines[1:] else "red")
    plot.canvas.ylim(floor, high)
    plot.show(axes.label, end, low, high, lambda y: f"{10**y if axes.logarithmic else y:.3g}")
    key = ["| end of warm-up"] if any(map(axes.warmup_end, lines)) else []
    key += ["^ checkpoint"] if any(axes.checkpoints(line)[0] for line in lines) else []
    key += ["o used by the run"] if any(line.used for line in lines) else []
    terminal.say(("   ".join(key), "dim"))
    for number, line in enumerate(lines):
        plot.show_key(number, line.name)
        terminal.hang("  ", "", in_words(line))


def _limits(heights: list[float], axes: Axes) -> tuple[float, float]:
    low, high = min(heights, default=0) * axes.logarithmic, max(heights, default=1)
    if axes.logarithmic:  # A decay to 0 would otherwise squeeze all the rest into one row.
        return (max(low, high - 8), high) if high > low else (low - 1, high + 1)
    return 0, high or 1


def in_words(line: Line) -> str:
    curve, total = line.training.curve, line.training.steps.total_updates
    text = (
        f"starts at {curve.rate(0):.4g}, peaks at {line.training.peak_rate:.4g} and ends at "
        f"{curve.rate(total - 1):.4g}, after {count(total, 'update')}"
    )
    if curve.plateau:
        peak = line.training.peak_rate
        text = f"peaks at {peak:.4g}, and falls when {curve.plateau.monitor} stalls"
    text += f" with {curve.warmup:,} of warm-up" if 0 < curve.warmup <= total else ""
    if line.used:
        return f"{text}; the run was at {line.used[-1].lr:.4g} after {line.used[-1].update:,}"
    if curve.plateau:
        return f"{text}; --run RUN shows what a run did"
    return text


def draw_plot(lines: Sequence[Line], axes: Axes, path: Path) -> None:
    drawing = new_figure(path, 8, 4.5)
    panel = drawing.subplots()
    handles: dict[str, object] = {}
    marks: dict[str, object] = {}
    for number, line in enumerate(lines):
        colour = COLOURS[number % len(COLOURS)]
        handles[visible(line.name)] = panel.plot(*axes.planned(line, 1200), color=colour)[0]
        if warmup_end := axes.warmup_end(line):
            marks["end of warm-up"] = panel.axvline(warmup_end, color=colour, linestyle=":")
        if (saves := axes.checkpoints(line))[0]:
            marks["checkpoint"] = panel.plot(*saves, "o", color=colour, markersize=3)[0]
        if line.used:
            marks["used by the run"] = panel.plot(
                *axes.used(line), "x", color=colour if lines[1:] else COLOURS[6]
            )[0]
    panel.set(xlabel=axes.label, ylabel="learning rate")
    panel.set_xlim(left=0)
    if axes.logarithmic:
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(lambda *_: "")
    else:
        panel.set_ylim(bottom=0)
    panel.grid(alpha=0.25)
    legend = {**handles, **marks}
    panel.legend(
        legend.values(), legend.keys(), frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
    )
    save(drawing, path)


def rates_as_csv(lines: Sequence[Line]) -> Iterator[str]:
    has_run = any(line.used for line in lines)
    yield csv_row(["config", "update", "epoch", "lr", *["used"] * has_run])
    for name, (steps, curve, *_), records in lines:
        used = {record.update - 1: record.lr for record in records}
        for t in range(steps.total_updates):
            yield csv_row([name, t, steps.epoch(t), curve.rate(t), *[used.get(t)] * has_run])
