"""A command whose help is the same under every Typer.

Typer's own objects for types, and the help that it makes of them, change from release to release.
So a parameter's type is read from the annotation on the command's function.
"""

from __future__ import annotations

import inspect
from enum import Enum
from typing import Any, get_args, get_type_hints

from typer.core import TyperCommand


class PlainCommand(TyperCommand):
    """Typer parses the line. The usage line and the lists in the help are written here."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(self._label(each) for each in self.params if is_argument(each))]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.params:
            declared = self._declaration(parameter)
            if not declared.hidden:
                rows = sections["Arguments" if is_argument(parameter) else "Options"]
                rows.append((self._label(parameter), _description(declared)))
        sections["Options"].append(("-h, --help", "Show this message and exit."))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _declaration(self, parameter: Any) -> Any:
        """What `typer.Option` or `typer.Argument` was given."""
        return inspect.signature(_function(self)).parameters[parameter.name].default

    def _label(self, parameter: Any) -> str:
        """How the parameter is written: RUN, --best, --top N or --format [text|json]."""
        kind = value_type(self, parameter)
        if words := choices(kind):
            value = f"[{'|'.join(words)}]"
        else:
            value = parameter.metavar or parameter.name.upper()
        if is_argument(parameter):
            return value
        return str(parameter.opts[0]) if kind is bool else f"{parameter.opts[0]} {value}"


def is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def value_type(command: Any, parameter: Any) -> type:
    """The type of one of the parameter's values: Path for `Optional[List[Path]]`."""
    annotation: type = get_type_hints(_function(command))[parameter.name]
    while inner := get_args(annotation):
        annotation = inner[0]
    return annotation


def choices(kind: type) -> list[str]:
    return [member.value for member in kind] if issubclass(kind, Enum) else []


def _function(command: Any) -> Any:
    return inspect.unwrap(command.callback)


def _description(declared: Any) -> str:
    default = declared.default.value if isinstance(declared.default, Enum) else declared.default
    text: str = declared.help
    if declared.envvar:
        text += f" {declared.envvar} sets the default."
    has_default = isinstance(default, (str, int, float)) and not isinstance(default, bool)
    return f"{text} [default: {default}]" if has_default else text
