"""Writes the pages and scripts that come from the code. A test checks them for drift."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterator

from ipucli.commands.render.help import describe
from ipucli.commands.shells.scripts import script

from ipucli.config.files import preset_paths, preset_purpose
from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS
from ipucli.core.errors import Severity
from ipucli.core.kinds import INT32_MAX, ListOf, Number
from ipucli.planning.rules import ALL_RULES
from ipucli.planning.rules.names import DISK_RULES, READING_RULES

_NOTICE = "<!-- Written by `make docs`. Edit the code, not this page. -->\n"
FILE_NAMES = {"bash": "ipucli.bash", "zsh": "_ipucli", "fish": "ipucli.fish"}


def options_page() -> Iterator[str]:
    yield "# Options and presets\n"
    yield "Each option is both a flag and a key in a file; [configs.md](configs.md) has the syntax."
    for heading in Heading:
        yield f"\n## {heading.value}\n\n| Option | Range | Meaning |\n|---|---|---|"
        for option in (option for option in OPTIONS.values() if option.heading is heading):
            kind = option.kind.item if isinstance(option.kind, ListOf) else option.kind
            bounds = kind.bounds() if isinstance(kind, Number) else ""
            # That limit is of the number's type, and no run comes near it.
            bounds = re.sub(rf"from (.+) to {INT32_MAX:,}", r"at least \1", bounds)
            text = describe(option).replace("<", "&lt;")
            yield f"| `{option.name} {option.kind.metavar}` | {bounds} | {text} |"
    yield "\n## Presets\n\n| Name | For |\n|---|---|"
    yield from (f"| `{name}` | {preset_purpose(name)} |" for name in preset_paths())


def rules_page() -> Iterator[str]:
    yield "# Rules\n"
    yield "Names are stable. [configs.md](configs.md#findings) says what the severities mean."
    judging = [
        (rule.name, rule.severity.value + " on an IPU" * rule.ipu_only, rule.check.__doc__)
        for rule in ALL_RULES
    ]
    for title, rules in {
        "Reading a config": _rows(READING_RULES),
        "Judging it, in this order": judging,
        "On disk: `--check-data`, `train` and `eval`": _rows(DISK_RULES),
    }.items():
        yield f"\n## {title}\n\n| Rule | Severity | When |\n|---|---|---|"
        yield from (f"| `{name}` | {severity} | {when} |" for name, severity, when in rules)


def _rows(rules: dict[str, tuple[Severity, str]]) -> list[tuple[str, str, str | None]]:
    return [(name, severity.value, when) for name, (severity, when) in rules.items()]


def generated() -> dict[str, str]:
    """Each file's text, by its path in the repository."""
    pages = {"docs/options.md": options_page, "docs/rules.md": rules_page}
    return {
        **{path: "\n".join([_NOTICE, *make()]) + "\n" for path, make in pages.items()},
        **{f"completions/{name}": script(shell) for shell, name in FILE_NAMES.items()},
    }


if __name__ == "__main__":
    for path, text in generated().items():
        (Path(__file__).parent.parent / path).write_text(text)
