"""`ipucli eval`"""

from pathlib import Path
from typing import Optional

import typer

from ipucli.core.errors import UsageError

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

    from .render.run import run_view
    from .running import findings_as, stop_on_signals

    if predictions and not predictions.parent.is_dir():
        raise UsageError(f"--predictions: there is no folder {predictions.parent}", "make it first")
    checkpoint = open_checkpoint(path)
    with findings_as(output_format):
        prepared = job.prepare_evaluation(config_flags(ctx), checkpoint)
    with stop_on_signals() as stop, run_view(prepared, output_format) as show:
        evaluation = run.evaluate(prepared, checkpoint, show, stop)
    if predictions:
        evaluation.predictions.write_csv(predictions)
