"""The results of a search, and two configs side by side."""

from __future__ import annotations

from typing import NamedTuple

from ipucli.core.text import count, figure, rough_duration, two_figures
from ipucli.planning.layout_search import Layout
from ipucli.planning.memory import fullest
from ipucli.planning.plan import Plan
from ipucli.planning.planner import Verdict
from ipucli.planning.records import comparison

from .console import Terminal

_HEADING = ["#", "Stages", "IPUs", "Replicas", "Micro", "Accum", "Batch", "Rate", "Memory"]


class NamedPlan(NamedTuple):
    source: str
    plan: Plan


def show_layouts(terminal: Terminal, given: Verdict, layouts: list[Layout]) -> None:
    before, ipus = given.plan, count(layouts[0].plan.ipus, "IPU")
    text = f"{given.source} on {ipus}"
    if before and before.training:
        text += f". Now: batch {before.batch.size:,}, peak rate {before.training.peak_rate:.4g}"
    terminal.hang("Layouts     ", "bold", text)
    terminal.say()
    is_timed = all(layout.forecast for layout in layouts)
    heading = [*_HEADING, *(["Images/s", "Time"] if is_timed else ["Useful"])]
    rows = [
        [str(number), *_row(layout, before), *_speed(layout)]
        for number, layout in enumerate(layouts, 1)
    ]
    terminal.table(heading, rows, right=range(len(heading)))
    terminal.say()
    if any(layout.plan.config.pipeline_splits for layout in layouts):
        terminal.say("The layers at which each row's pipeline is split:")
    for number, layout in enumerate(layouts, 1):
        if splits := layout.plan.config.pipeline_splits:
            own = before and splits == before.config.pipeline_splits
            text = "splits as in the config" if own else " ".join(splits)
            text += ", with recomputation" * layout.plan.config.recomputation
            terminal.hang(f"{number}  ", "bold", text)
    terminal.say()
    legend = "Useful is the share of time that is neither idle nor recomputation."
    if is_timed:
        legend = "A speed with ~ is good only to about a factor of two."
    columns = (
        "IPUs are those of one replica, and Memory is the fullest one's estimate. Micro is the "
        "micro batch, and Accum is how many of them a replica adds up for one update."
    )
    order = "Rows that keep the batch, and whose speed is better known, come before faster ones."
    terminal.hang("", "", f"{columns} {legend} {order} --row N chooses a row.")


def _row(layout: Layout, before: Plan | None) -> list[str]:
    plan, batch = layout.plan, layout.plan.batch
    rate = f"{plan.training.peak_rate:.4g}" if plan.training else "-"
    if plan.training and before and before.training and before.training.peak_rate:
        ratio = plan.training.peak_rate / before.training.peak_rate
        rate = "same" if abs(ratio - 1) < 5e-4 else f"x {ratio:.3g}"
    return [
        str(len(plan.placement.mapping)),
        str(plan.ipus_per_replica),
        *(f"{number:,}" for number in (batch.replicas, batch.micro, batch.accumulation)),
        f"{batch.size:,}",
        rate,
        f"{fullest(plan.placement.memory) / plan.placement.sizing.capacity:.0%}",
    ]


def _speed(layout: Layout) -> list[str]:
    if not layout.forecast:
        return [f"{layout.useful:.0%}"]
    rate, times = layout.forecast.rate, layout.forecast.times
    mark = "~" * (rate.high > 1.5 * rate.images_per_second)
    return [mark + two_figures(rate.images_per_second), rough_duration(times.run) if times else "-"]


def show_comparison(terminal: Terminal, one: NamedPlan, other: NamedPlan) -> None:
    terminal.hang("A  ", "bold", one.source)
    terminal.hang("B  ", "bold", other.source)
    terminal.say()
    rows = []
    for name, (ours, theirs) in comparison(one.plan, other.plan).items():
        texts = [
            "-" if v is None else v if isinstance(v, str) else figure(v) for v in (ours, theirs)
        ]
        change = "" if ours == theirs else "differs"
        if change and ours and theirs and not isinstance(ours, str):
            change = f"x {ours / theirs:.3g}"
        rows.append([name.replace("_", " ").replace("ipus", "IPUs"), *texts, change])
    terminal.table(["", "A", "B", "A / B"], rows, right=[1, 2])
