"""`ipucli validate`"""

from enum import Enum
from pathlib import Path
from typing import List, Optional, Union

import typer

from ipucli.config.files import SUFFIXES
from ipucli.core.errors import Finding, Severity, UsageError, passes
from ipucli.planning.records import validate_record

from .command import config_flags
from .render.console import out
from .render.findings import Annotations, Report
from .shared import ALL, CHECK_DATA, IGNORE, POPRUN, STRICT, print_json, verdicts

_NOTHING_NAMED = Finding(
    "nothing-checked",
    Severity.WARNING,
    "no config was named, so only the defaults were checked",
    "name a file, as in `ipucli validate configs.yml`, or add --config NAME",
)


class ReportFormat(str, Enum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"


def validate(
    ctx: typer.Context,
    files: Optional[List[Path]] = typer.Argument(
        None, metavar="[FILE]...", readable=False, help="Check every entry of these files."
    ),
    every_entry: bool = ALL,
    strict: bool = STRICT,
    ignore: Optional[List[str]] = IGNORE,
    poprun: Optional[str] = POPRUN,
    check_data: bool = CHECK_DATA,
    output_format: ReportFormat = typer.Option(
        ReportFormat.TEXT, "--format", help="json prints one object a line; github, annotations."
    ),
) -> None:
    """Find what is wrong with a config, at once.

    \b
    Examples:
      ipucli validate configs.yml --strict
      ipucli validate --config r50 --micro-batch-size 24
      ipucli validate --config r50 --poprun="--ipus-per-replica 4"

    Needs no IPU, no TensorFlow and no data. Exits with 1 if there is an error.
    """
    for file in files or ():
        if file.suffix.lower() not in SUFFIXES and not file.exists():
            hint = f"for an entry or a preset, write --config {file}"
            raise UsageError(f"there is no file {file}, and no flag before it takes it", hint)
    flags = config_flags(ctx)
    if not (files or every_entry or flags.settings or flags.findings):
        flags.findings.append(_NOTHING_NAMED)
    report: Union[Report, Annotations] = Report(out, strict=strict)
    if output_format is ReportFormat.GITHUB:
        report = Annotations(strict=strict)
    all_pass = True
    for verdict in verdicts(ctx, every_entry, poprun, ignore, check_data, files or ()):
        all_pass &= passes(verdict.findings, strict=strict)
        if output_format is ReportFormat.JSON:
            print_json(validate_record(verdict, strict=strict))
        else:
            report.add(verdict)
    report.close()
    raise typer.Exit(0 if all_pass else 1)
