"""The option table as help."""

from __future__ import annotations

from typing import Any

from ipucli.config.catalogue import BUILT_IN
from ipucli.config.files import preset_paths, preset_purpose
from ipucli.config.option import Heading, Option, When
from ipucli.config.options import OPTIONS
from ipucli.config.writer import value_text
from ipucli.core.kinds import Choice

_SYNTAX = (
    "Every option below is also a key of a config file. Booleans: --x, --x False or --no-x. "
    "Lists: --x a b c. Mappings: --x '{key: value}' replaces one, --x.key VALUE sets one key. "
    "null unsets."
)


def write_option_groups(formatter: Any) -> None:
    formatter.write_paragraph()
    formatter.write_text(_SYNTAX)
    for heading in Heading:
        with formatter.section(heading.value):
            formatter.write_dl(
                [
                    (f"--{option.name} {option.kind.metavar}", describe(option))
                    for option in OPTIONS.values()
                    if option.heading is heading
                ],
                col_max=26,
            )
    with formatter.section("Presets"):
        formatter.write_dl([(name, preset_purpose(name)) for name in preset_paths()], col_max=26)


def describe(option: Option) -> str:
    parts = [option.help]
    if isinstance(kind := BUILT_IN.complete(option.kind), Choice):
        parts.append(f"One of {', '.join(kind.names)}.")
    if When.IPU in option.effect:
        parts.append("IPU only.")
    if option.default not in (None, ()):
        parts.append(f"[default: {value_text(option.default)}]")
    return " ".join(parts)
