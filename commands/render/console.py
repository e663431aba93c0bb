"""The terminal. Users' text is printed as `Text`, so it is never read as markup."""

from __future__ import annotations

import os
import re
import textwrap

from rich.console import Console
from rich.text import Text

from ipucli.cluster.launch import is_launched

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_NARROWEST = 40


class Terminal(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        # mpirun gives each process a terminal, even when its own output goes to a log.
        is_terminal = False if is_launched(os.environ) else None
        super().__init__(
            stderr=stderr, force_terminal=is_terminal, markup=False, highlight=False, emoji=False
        )

    def say(self, *parts: str | tuple[str, str]) -> None:
        """One line, from parts that are text or (text, style). It is never wrapped."""
        pairs = ((part, "") if isinstance(part, str) else part for part in parts)
        self.print(
            Text.assemble(*((_visible(text), style) for text, style in pairs)), soft_wrap=True
        )

    def hang(self, label: str, style: str, text: str, *, indent: int | None = None) -> None:
        """A label and its text, wrapped under itself. Paths and option names are never cut."""
        first, *rest = textwrap.wrap(
            _visible(text),
            max(self.width, _NARROWEST),
            initial_indent=" " * len(label),
            subsequent_indent=" " * (len(label) if indent is None else indent),
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
        self.say((label, style), first[len(label) :])
        for line in rest:
            self.say(line)


def _visible(text: str) -> str:
    """An escape sequence in a name must not reach the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match.group())[1:-1], text)


out, err = Terminal(), Terminal(stderr=True)
