"""`ipucli predict`"""

from pathlib import Path
from typing import List

import typer

from .config_command import config_flags
from .render.console import err, out
from .shared import FORMAT, Format, print_json


def predict(
    ctx: typer.Context,
    run: str = typer.Argument(metavar="RUN", help="A checkpoint, or a run's folder for its last."),
    images: List[Path] = typer.Argument(metavar="IMAGE...", help="Picture files."),
    top: int = typer.Option(1, metavar="N", min=1, help="Give the N likeliest classes."),
    output_format: Format = FORMAT,
) -> None:
    """Name the class of each picture, with the model's confidence.

    \b
    Examples:
      ipucli predict runs/photos-20260101-120000 cat.jpg dog.png --top 3

    Exits with 1 if a picture cannot be read.
    """
    from ipucli.engine.prepare import prepare_model

    from .render.progress import Transfer

    model = prepare_model(run, config_flags(ctx), Transfer())

    from ipucli.engine.predict import predict as classify

    all_read = True
    for record in classify(model, images, top):
        all_read &= not record["problem"]
        if output_format is Format.JSON:
            print_json(record)
        elif record["problem"]:
            err.hang("error: ", "bold red", record["problem"], indent=2)
        else:
            likely = (f"{each['name']} {each['confidence']:.1%}" for each in record["classes"])
            out.say(f"{record['image']}: ", (", ".join(likely), "bold"))
    raise typer.Exit(0 if all_read else 1)
