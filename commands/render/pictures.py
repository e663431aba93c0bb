"""Plans and schedules as SVG or PNG."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import Any

from ipucli.core.errors import UsageError, need_extra
from ipucli.planning.memory import MIB, Memory
from ipucli.planning.pipeline import Placement
from ipucli.planning.plan import Plan
from ipucli.storage.atomic import write_output

from .console import visible
from .pipeline import shown_micro_batches

# Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#999999", "#d55e00", "#000000")
PICTURES = (".svg", ".png")


def new_figure(path: Path, width: float, height: float) -> Any:
    if path.suffix.lower() not in PICTURES:
        raise UsageError(f"{path} is no picture", "name a file that ends in .svg or .png")
    need_extra("plot", "matplotlib", "drawing a picture needs matplotlib")
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    # A name with dollar signs is no formula, and the same picture is the same file.
    rcParams.update({"text.parse_math": False, "svg.hashsalt": "ipucli", "svg.fonttype": "none"})
    rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    return Figure((width, height), dpi=150, layout="constrained")


def save(figure: Any, path: Path) -> None:
    image, kind = io.BytesIO(), path.suffix.lower()[1:]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks.
        figure.savefig(image, format=kind, metadata={"Date": None} if kind == "svg" else None)
    write_output(path, image.getvalue())


def draw_plan(title: str, plan: Plan, path: Path) -> None:
    placement = plan.main_placement
    figure = new_figure(path, 10, 2.9 + 0.6 * len(placement.memory))
    timeline, memory = figure.subplots(2)
    figure.suptitle(visible(title), fontweight="bold")
    _draw_timeline(timeline, placement)
    _draw_memory(memory, placement, plan.config.chip)
    ipus = range(len(placement.memory))
    for axes in (timeline, memory):
        axes.set_yticks(ipus, [f"IPU {ipu}" for ipu in ipus])
        axes.set_ylim(len(ipus) - 0.5, -0.5)
    save(figure, path)


def _draw_timeline(axes: Any, placement: Placement) -> None:
    timeline, shown = placement.timeline, shown_micro_batches(placement)
    duration, labels = timeline.duration(shown), ["forward", "backward"]
    for ipu, number, is_backward, start, end in timeline.tasks(shown):
        style = {"color": COLOURS[is_backward], "edgecolor": "white", "label": labels[is_backward]}
        labels[is_backward] = ""
        axes.barh(ipu, end - start, left=start, linewidth=0.5, **style)
        if end - start > duration / 90:
            middle = {"ha": "center", "va": "center", "fontsize": 7, "color": "white"}
            axes.text((start + end) / 2, ipu, number + 1, **middle)
    share = f"{timeline.utilisation(placement.depth):.0%} utilisation"
    slowest = f"; stage {timeline.slowest_stage} is slowest" if placement.splits else ""
    axes.set_title(f"Timeline: {share}{slowest}", loc="left")
    axes.set(xticks=[], xlim=(0, duration))
    axes.set_xlabel(f"time, for {shown} of {placement.depth:,} micro batches")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_memory(axes: Any, placement: Placement, chip: str) -> None:
    memories, capacity = placement.memory, placement.sizing.capacity / MIB
    for number, part in enumerate(Memory._fields):
        axes.barh(
            range(len(memories)),
            [memory[number] / MIB for memory in memories],
            left=[sum(memory[:number]) / MIB for memory in memories],
            color=COLOURS[(0, 4, 3, 2, 1, 5)[number]],
            label=part.replace("_", " "),
        )
    axes.axvline(capacity, color=COLOURS[6], linestyle="--", label=f"{chip}'s capacity")
    axes.set_title("Memory: an estimate, not checked on hardware", loc="left")
    axes.set_xlabel("MiB")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
