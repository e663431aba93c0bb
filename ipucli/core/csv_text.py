"""Rows of CSV in which users' text stays text."""

from __future__ import annotations

import csv
import io
from typing import Iterable

_STARTS_FORMULA = tuple("=+-@\t\r")


def csv_row(cells: Iterable[object]) -> str:
    """One line. A spreadsheet would run a cell that begins as a formula, so that gets a quote."""
    row = io.StringIO()
    csv.writer(row).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_FORMULA) else cell
        for cell in cells
    )
    return row.getvalue()[:-2] + "\n"
