"""A plot of several lines in the terminal, which can be told apart without colour too."""

from __future__ import annotations

import re
from typing import Callable, Sequence

from ipucli.core.text import figure

from .console import Terminal

STYLES = ("cyan", "yellow", "green", "magenta", "blue", "red")
_MARKERS = "*+x%@#"


class TerminalPlot:
    """`canvas` is plotext, for what else is to be drawn. A line is known by its number."""

    def __init__(self, terminal: Terminal, lines: int, height: int) -> None:
        import plotext

        self.canvas, self._terminal, self.width = plotext, terminal, min(terminal.width, 120)
        self._has_unicode = (terminal.stream.encoding or "").lower().startswith("utf")
        self._is_plain = not self._has_unicode or (not terminal.has_colour and lines > 1)
        plotext.clear_figure()
        plotext.limit_size(False, False)
        plotext.plot_size(self.width, height)
        plotext.theme("clear")

    @staticmethod
    def colour(number: int) -> str:
        return STYLES[number % len(STYLES)].replace("yellow", "orange")

    def add_line(self, number: int, xs: Sequence[float], ys: Sequence[float]) -> None:
        marker = _MARKERS[number % len(_MARKERS)] if self._is_plain else "braille"
        self.canvas.plot(xs, ys, marker=marker, color=self.colour(number))

    def show(
        self, unit: str, end: float, low: float, high: float, label: Callable[[float], str]
    ) -> None:
        """Print it, with time in `unit` from 0 to `end`, and a `label` at five heights."""
        canvas, terminal = self.canvas, self._terminal
        heights = [low + (high - low) * n / 4 for n in range(5)]
        places = [end * n / 4 for n in range(5)]
        canvas.yticks(heights, [*map(label, heights)])
        canvas.xticks(places, [figure(round(x, 2 if end < 100 else 0)) for x in places])
        canvas.xlim(0, end)
        canvas.xlabel(unit)
        picture = canvas.build() if terminal.has_colour else canvas.uncolorize(canvas.build())
        if not self._has_unicode:
            picture = re.sub("[^\0-\x7f]", "+", picture.translate({0x2500: "-", 0x2502: "|"}))
        print("\n".join(row.rstrip() for row in picture.splitlines()), file=terminal.stream)

    def show_key(self, number: int, name: str) -> None:
        mark = _MARKERS[number % len(_MARKERS)] if self._is_plain else "-"
        self._terminal.say((f"{mark} {name}", f"bold {STYLES[number % len(STYLES)]}"))
