"""Writes the pages that come from the code. Run `make docs`; a test checks for drift."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

from ipucli.commands.render.help import describe

from ipucli.config.files import preset_paths, preset_purpose
from ipucli.config.option import Group
from ipucli.config.options import OPTIONS
from ipucli.core.kinds import ListOf, Number
from ipucli.planning.rules import ALL_RULES

_NOTICE = "<!-- Written by `make docs`. Edit the code, not this page. -->\n"


def options_page() -> Iterator[str]:
    yield "# Options and presets\n"
    yield "Each option is both a flag and a key in a file; [configs.md](configs.md) has the syntax."
    for group in Group:
        yield f"\n## {group.value}\n\n| Option | Range | Meaning |\n|---|---|---|"
        for option in (option for option in OPTIONS.values() if option.group is group):
            kind = option.kind.item if isinstance(option.kind, ListOf) else option.kind
            bounds = kind.bounds() if isinstance(kind, Number) else ""
            text = describe(option).replace("<", "&lt;")
            yield f"| `{option.name} {option.kind.metavar}` | {bounds} | {text} |"
    yield "\n## Presets\n\n| Name | For |\n|---|---|"
    yield from (f"| `{name}` | {preset_purpose(name)} |" for name in preset_paths())


def rules_page() -> Iterator[str]:
    yield "# Rules\n"
    yield "These judge a config once it has been read, in this order. The findings of reading it,"
    yield "and what the severities mean, are in [configs.md](configs.md#findings).\n"
    yield "| Rule | Severity | When |\n|---|---|---|"
    for rule in ALL_RULES:
        severity = rule.severity.value + (" on an IPU" if rule.ipu_only else "")
        yield f"| `{rule.name}` | {severity} | {rule.check.__doc__} |"


def pages() -> dict[str, str]:
    makers = {"options.md": options_page, "rules.md": rules_page}
    return {name: "\n".join([_NOTICE, *make()]) + "\n" for name, make in makers.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text)
