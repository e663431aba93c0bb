"""`ipucli eval`"""

from pathlib import Path
from typing import Optional

import typer

from .config_command import config_flags
from .shared import FORMAT, Format


def evaluate(
    ctx: typer.Context,
    path: Path = typer.Argument(help="A checkpoint, or a run's folder for its last checkpoint."),
    predictions: Optional[Path] = typer.Option(
        None, metavar="FILE", dir_okay=False, help="Write each image's prediction to this CSV."
    ),
    output_format: Format = FORMAT,
) -> None:
    """Score a checkpoint on the validation images.

    The config comes from the checkpoint, and flags override it. A checkpoint of Graphcore's
    application has none, so name its model and data set.

    \b
    Examples:
      ipucli eval runs/demo-20260101-120000
      ipucli eval epoch_4.0.h5 --model cifar_resnet8 --dataset cifar10
    """
    from ipucli.checkpoints.lookup import open_checkpoint
    from ipucli.engine import job, run

    from .running import as_one_job, running

    with as_one_job(output_format):
        checkpoint = open_checkpoint(path)
        prepared = job.prepare_evaluation(config_flags(ctx), checkpoint)
        with running(prepared, output_format) as (show, stop):
            run.evaluate(prepared, checkpoint, show, stop, predictions)
