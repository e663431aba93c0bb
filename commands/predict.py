"""`ipucli predict`"""

from pathlib import Path
from typing import List

import typer

from .command import config_flags
from .render.console import err
from .render.findings import show_findings
from .shared import BEST, TableFormat


def predict(
    ctx: typer.Context,
    run: str = typer.Argument(metavar="RUN", help="A checkpoint, a run's folder, or hf-hub:NAME."),
    images: List[Path] = typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them."),
    top: int = typer.Option(1, metavar="N", min=1, help="Give the N likeliest classes."),
    best: bool = BEST,
    output_format: TableFormat = typer.Option(
        TableFormat.TEXT, "--format", help="json and csv give a line for each picture."
    ),
) -> None:
    """Name the class of each picture in files and folders.

    \b
    Examples:
      ipucli predict runs/finetune-20260101-120000 cat.jpg dog.png --top 3
      ipucli predict runs/finetune-20260101-120000 new --best --format csv
      ipucli predict hf-hub:timm/resnet18.a1_in1k cat.jpg

    A picture that cannot be read gets its reason, the rest go on, and the status is then 1.
    """
    from ipucli.checkpoints.lookup import read_title
    from ipucli.engine.predict import list_pictures
    from ipucli.engine.predict import predict as classify
    from ipucli.engine.trained_model import open_model

    from .render.predictions import show_predictions
    from .render.progress import WaitDisplay

    model = open_model(run, config_flags(ctx), WaitDisplay(), best=best)
    err.say(("Checkpoint  ", "bold"), read_title(model.source))
    show_findings(err, model.notes)
    wanted, top = [*list_pictures(images)], min(top, model.plan.dataset.classes)
    records = classify(model, wanted, top, tune_process=True)
    unread = show_predictions(records, len(wanted), top, output_format)
    raise typer.Exit(1 if unread else 0)
