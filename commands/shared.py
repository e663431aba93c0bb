"""The options and the loop that `validate` and `plan` share."""

from __future__ import annotations

import json
from enum import Enum
from typing import Any, Iterator

import typer

from ipucli.config.resolve import Resolver
from ipucli.config.yaml_tree import Node
from ipucli.core.findings import COMMAND_LINE
from ipucli.planning.planner import Verdict, preview

from .config_command import config_flags


class Format(str, Enum):
    TEXT = "text"
    JSON = "json"


FORMAT = typer.Option(Format.TEXT, "--format", help="json prints one object a line.")
ALL = typer.Option(False, "--all", help="Take every entry of the config file.")
STRICT = typer.Option(False, "--strict", help="Fail on warnings too.")
POPRUN = typer.Option(
    None, "--poprun", metavar='"ARGS"', help="Judge the config as if started by `poprun ARGS`."
)


def verdicts(ctx: typer.Context, every_entry: bool, poprun: str | None) -> Iterator[Verdict]:
    flags = config_flags(ctx)
    if poprun is not None:
        flags.set("poprun", None, Node(poprun, 1), COMMAND_LINE)
    resolver = Resolver(flags)
    return map(preview, resolver.all() if every_entry else [resolver.one()])


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record))
