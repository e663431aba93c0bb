"""`ipucli validate`"""

from typing import Optional

import typer

from ipucli.core.findings import passes
from ipucli.planning.records import validate_record

from .shared import ALL, FORMAT, POPRUN, STRICT, Format, print_json, verdicts


def validate(
    ctx: typer.Context,
    every_entry: bool = ALL,
    strict: bool = STRICT,
    poprun: Optional[str] = POPRUN,
    output_format: Format = FORMAT,
) -> None:
    """Find what is wrong with a config, at once.

    Needs no IPU, no TensorFlow and no data. Exits with 1 if there is an error.

    \b
    Examples:
      ipucli validate --config r50 --micro-batch-size 24
      ipucli validate --config-path configs.yml --all --strict
      ipucli validate --config r50 --poprun="--num-replicas 4 --ipus-per-replica 4"
    """
    all_pass = True
    for verdict in verdicts(ctx, every_entry, poprun):
        all_pass &= passes(verdict.findings, strict=strict)
        if output_format is Format.JSON:
            print_json(validate_record(verdict, strict=strict))
        else:
            from .render.findings import show_verdict

            show_verdict(verdict, strict=strict)
    raise typer.Exit(0 if all_pass else 1)
