"""The `ipucli` command."""

from __future__ import annotations

import sys

import typer

import ipucli
from ipucli.core.errors import IpucliError, MachineError

from . import doctor, evaluate, plan, train, validate
from .config_command import ConfigCommand
from .output import open_outlets

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("validate", cls=ConfigCommand)(validate.validate)
app.command("plan", cls=ConfigCommand)(plan.plan)
app.command("train", cls=ConfigCommand)(train.train)
app.command("eval", cls=ConfigCommand)(evaluate.evaluate)
app.command("doctor")(doctor.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ipucli {ipucli.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Check, plan and train image classifiers for Graphcore IPUs.

    \b
    Examples:
      ipucli train --config demo      train a small model on this machine
      ipucli plan --config r50        see what a recipe would run
      ipucli validate --all           check every entry of configs.yml
    """


def main() -> None:
    outlet = open_outlets()
    try:
        try:
            app(prog_name="ipucli")
        except SystemExit:
            sys.stdout.flush()
            if not outlet.fault:
                raise
        cause = outlet.fault.strerror if outlet.fault else ""
        raise MachineError(f"some output was lost: {cause}", "send it to a disk that has room")
    except IpucliError as error:
        from .render.findings import show_error

        show_error(error)
        sys.exit(error.exit_status)
