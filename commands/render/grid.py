"""What `plan` prints for a config with a matrix: a row for each point, and the totals."""

from __future__ import annotations

from typing import Sequence

from ipucli.config.names import short_names
from ipucli.config.writer import value_text
from ipucli.core.errors import passes
from ipucli.core.text import count, disk_text, rough_duration
from ipucli.planning.forecast import disk_bytes
from ipucli.planning.memory import fullest
from ipucli.planning.plan_answer import Answer

from .console import Terminal
from .summary import show_row


def show_grid(terminal: Terminal, answers: Sequence[Answer]) -> None:
    first = answers[0].verdict.resolved
    show_row(terminal, "Config", f"{first.source}, {count(len(answers), 'point')}")
    terminal.say()
    points = [answer.verdict.resolved.point for answer in answers]
    values = [[*map(value_text, point.values.values())] for point in points if point]
    figures = [*map(_figures, answers)]
    known = [*dict.fromkeys(name for each in figures for name in each)]
    rows = [
        [str(number), *own, *(each.get(name, "-") for name in known)]
        for number, (own, each) in enumerate(zip(values, figures), 1)
    ]
    axes = short_names([*first.point.values] if first.point else [])
    terminal.table(["#", *axes, *known], rows, right=range(1 + len(axes) + len(known)))
    terminal.say()
    plans = [answer.verdict.plan for answer in answers if answer.verdict.plan]
    speeds = [answer.forecast for answer in answers if answer.forecast and answer.forecast.times]
    if plans and len(speeds) == len(plans):
        times = [(speed.times.run, speed.slowest) for speed in speeds if speed.times]
        total, most = sum(run for run, _ in times), sum(run * factor for run, factor in times)
        text = f"about {rough_duration(total)}, and at most {rough_duration(most)}"
        show_row(terminal, "Total time", f"{text}, for {count(len(plans), 'point')} in turn")
    elif plans:
        show_row(terminal, "Total time", "unknown; --like RUN takes it from a short trial")
    if plans and not any("train-size" in plan.dataset.assumed for plan in plans):
        show_row(terminal, "Disk", f"up to {disk_text(sum(map(disk_bytes, plans)))}")


def _figures(answer: Answer) -> dict[str, str]:
    if not (plan := answer.verdict.plan):
        return {"Batch": "-" if passes(answer.verdict.findings) else "error"}
    figures = {"Batch": f"{plan.batch.size:,}"}
    if plan.training and "train-size" not in plan.dataset.assumed:
        figures["Updates"] = f"{plan.training.steps.total_updates:,}"
    if plan.backend.has_tiles:
        placement = plan.main_placement
        figures["IPUs"] = f"{plan.ipus:,}"
        figures["Memory"] = f"{fullest(placement.memory) / placement.sizing.capacity:.0%}"
    if answer.forecast and answer.forecast.times:
        figures["Time"] = rough_duration(answer.forecast.times.run)
    return figures
