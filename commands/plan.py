"""`ipucli plan`"""

from typing import List, Optional

import typer

from ipucli.core.findings import passes
from ipucli.planning.records import plan_record

from .shared import ALL, CHECK_DATA, FORMAT, IGNORE, POPRUN, STRICT, Format, print_json, verdicts


def plan(
    ctx: typer.Context,
    every_entry: bool = ALL,
    strict: bool = STRICT,
    ignore: Optional[List[str]] = IGNORE,
    poprun: Optional[str] = POPRUN,
    check_data: bool = CHECK_DATA,
    sdk: bool = typer.Option(
        False, "--sdk", help="Also show all that the Poplar SDK will be told."
    ),
    output_format: Format = FORMAT,
) -> None:
    """Show what `train` would run.

    The batch, the IPUs, the length, when it logs and saves, the learning rate, and every value
    that will not run as it was asked for. Needs no IPU, no TensorFlow and no data.

    \b
    Examples:
      ipucli plan --config r50
      ipucli plan --config resnet50_mlperf_pod16_bs20 --poprun="--num-replicas 64"
    """
    all_pass = True
    for number, verdict in enumerate(verdicts(ctx, every_entry, poprun, ignore, check_data)):
        all_pass &= passes(verdict.findings, strict=strict)
        if output_format is Format.JSON:
            print_json(plan_record(verdict, strict=strict, sdk=sdk))
        else:
            from .render.plan import show_plan

            show_plan(verdict, strict=strict, sdk=sdk, after_another=number > 0)
    raise typer.Exit(0 if all_pass else 1)
