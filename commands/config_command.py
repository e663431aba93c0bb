"""A command that takes every option of the table beside its own."""

from __future__ import annotations

import os
from typing import Any

import typer

from ipucli.config.files import SUFFIXES
from ipucli.config.flags import as_typed, parse_flags
from ipucli.config.layer import ConfigLayer
from ipucli.config.option import Use
from ipucli.core.errors import UsageError
from ipucli.core.words import quote

from .command import PlainCommand, is_argument

_FLAGS, _WANTS_ALL = "ipucli.flags", "ipucli.help-all"


class ConfigCommand(PlainCommand):
    """Typer parses the command's own options. All other flags go to the resolver."""

    use = Use.TRAINING

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parameters = self.get_params(ctx)
        options = [p for p in parameters if not is_argument(p)]
        takes_value = {flag: not getattr(p, "is_flag", False) for p in options for flag in p.opts}
        own, others, words = [], [], iter(args)
        for word in map(as_typed, words):
            if word == "--":
                break
            if word == "--help-all":
                word, ctx.meta[_WANTS_ALL] = "--help", True
            flag, equals, _ = word.partition("=")
            if flag not in takes_value:
                others.append(word)
                continue
            own.append(word)
            if takes_value[flag] and not equals:
                value = next(words, None)
                if value is None:
                    ctx.fail(f"{flag} needs a value.")
                own.append(str(value))
        takes_path = len(options) < len(parameters)
        ctx.meta[_FLAGS], arguments = parse_flags(
            others, lambda word: takes_path and _looks_like_path(word)
        )
        if arguments and not takes_path and not {"-h", "--help"} & {*own}:
            hint = f"to choose a config, write --config {arguments[0]}"
            hint = "a flag begins with two dashes" if arguments[0].startswith("-") else hint
            raise UsageError(f"no flag takes {quote(arguments[0])}", hint)
        return super().parse_args(ctx, [*own, "--", *arguments, *words])

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from .render.help import write_main_options, write_option_groups

        super().format_help(ctx, formatter)
        if ctx.meta.get(_WANTS_ALL):
            write_option_groups(formatter, self.use)
        else:
            write_main_options(formatter, ctx.info_name)


class ScoringCommand(ConfigCommand):
    use = Use.SCORING


class ModelCommand(ConfigCommand):
    use = Use.MODEL


def config_flags(ctx: typer.Context) -> ConfigLayer:
    flags: ConfigLayer = ctx.meta[_FLAGS]
    return flags


def _looks_like_path(word: str) -> bool:
    return word.lower().endswith((*SUFFIXES, ".h5")) or os.path.exists(word)  # noqa: PTH110
