"""`ipucli train`"""

import typer

from .command import config_flags
from .shared import FORMAT, Format


def train(
    ctx: typer.Context,
    force: bool = typer.Option(
        False, "--force", help="With --resume, go on even though the mathematics has changed."
    ),
    output_format: Format = FORMAT,
) -> None:
    """Train a model, then validate it.

    \b
    Examples:
      ipucli train --config demo
      ipucli train --config lenet --dataset fashion-mnist --num-epochs 3
      ipucli train --config resnet8_test --synthetic-data host --max-steps 100
      ipucli train --resume --checkpoint-output-dir runs/demo-20260101-120000
      poprun --num-replicas 16 --num-instances 8 ipucli train --config my-entry

    The config, metrics and checkpoints go into a new folder under runs/. Ctrl-C saves and stops.
    """
    from ipucli.config.points import single_run
    from ipucli.engine.prepare import Job, prepare_training, training_config
    from ipucli.engine.train import train as run_training

    from .render.progress import WaitDisplay
    from .running import as_one_job, running

    def run(job: Job) -> int:
        with running(job, output_format) as (show, stop):
            run_training(job, show, stop, force=force)
        return stop.signal

    status = 0
    with as_one_job(output_format):
        resolved = training_config(config_flags(ctx))
        if single := single_run(resolved):
            run(prepare_training(single, WaitDisplay()))
        else:
            from .sweeping import run_sweep

            status = run_sweep(resolved, run, output_format)
    raise typer.Exit(status)
