"""Runs side by side, as a table."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, Iterator, List, Mapping

from ipucli.config.names import short_names
from ipucli.config.writer import value_text
from ipucli.core.text import duration
from ipucli.runs.comparison import Ranking, RunHistory

from .console import Terminal

Columns = Mapping[str, List[str]]
_FIGURES = ("Best", "Last", "Loss", "Time", "State")
_ABSENT, _LONGEST_VALUE = "-", 40
# A run works these out from its other options, or from its data.
_DERIVED = ("pretrained_record", "class_names")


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
        scores = [f"{best.accuracy:.2%}", f"{last.accuracy:.2%}", f"{last.loss:.4g}"]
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
