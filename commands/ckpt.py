"""`ipucli ckpt`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, List, Optional

import typer

from ipucli.config.option import Use
from ipucli.core.errors import CheckError, UsageError
from ipucli.core.text import count

from .command import ModelCommand, PlainCommand, config_flags
from .render import checkpoints as view
from .render.console import err
from .shared import BEST, FORMAT, Format, print_json

if TYPE_CHECKING:
    from ipucli.runs.retention import ScoredCheckpoint

ckpt = typer.Typer(
    name="ckpt",
    help="List, check, compare, prune and export checkpoints.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)
RUN = typer.Argument(metavar="RUN", help="A run's folder.")
CHECKPOINT = typer.Argument(metavar="FILE", help="A checkpoint, or a run's folder for its model.")


def _scored(run: Path) -> "List[ScoredCheckpoint]":
    from ipucli.runs.retention import scored_checkpoints  # Help should not wait for NumPy.

    return scored_checkpoints(run)


@ckpt.command("list", cls=PlainCommand)
def list_checkpoints(
    run: Path = RUN,
    paths: bool = typer.Option(False, "--paths", help="Also give each file's path."),
    output_format: Format = FORMAT,
) -> None:
    """List a run's checkpoints, oldest first."""
    checkpoints = _scored(run)
    if output_format is Format.JSON:
        for each in checkpoints:
            print_json(each.record())
    else:
        view.show_list(checkpoints, is_whole_run=run.is_dir(), with_paths=paths)


@ckpt.command(cls=PlainCommand)
def show(path: Path = CHECKPOINT, output_format: Format = FORMAT) -> None:
    """Show a checkpoint's progress, config and tensors."""
    from ipucli.runs.inspection import describe

    record = describe(path)
    if output_format is Format.JSON:
        print_json(record)
    else:
        view.show_one(record)


@ckpt.command(cls=PlainCommand)
def verify(
    paths: List[Path] = typer.Argument(metavar="FILE...", help="Checkpoints, or runs' folders."),
    output_format: Format = FORMAT,
) -> None:
    """Read every tensor and check it. Exits with 1 if a checkpoint is damaged."""
    from ipucli.runs.inspection import verify_all

    all_whole = True
    for record in verify_all(paths):
        all_whole &= record["ok"]
        if output_format is Format.JSON:
            print_json(record)
        else:
            view.show_verified(record)
    raise typer.Exit(0 if all_whole else 1)


@ckpt.command(cls=PlainCommand)
def latest(run: Path = RUN, output_format: Format = FORMAT) -> None:
    """Print the path of the newest whole checkpoint."""
    from ipucli.runs.retention import newest_whole

    _print_path(newest_whole(run, view.warn), output_format)


@ckpt.command(cls=PlainCommand)
def best(run: Path = RUN, output_format: Format = FORMAT) -> None:
    """Print the path of the checkpoint that validated best."""
    from ipucli.runs.retention import best_whole, notes_on_best

    from .render.findings import show_findings

    checkpoints = _scored(run)
    unscored = [each for each in checkpoints if not each.score]
    found = best_whole(checkpoints, view.warn)
    if not found:
        raise CheckError(f"no checkpoint of {run} has a score", view.how_to_score(run, unscored))
    if unscored:
        message = f"{len(unscored)} of {count(len(checkpoints), 'checkpoint')} have no score"
        view.warn(message, view.how_to_score(run, unscored))
    show_findings(err, notes_on_best(checkpoints))
    _print_path(found, output_format)


@ckpt.command(cls=PlainCommand)
def prune(
    run: Path = RUN,
    keep: int = typer.Option(1, metavar="N", min=1, help="Keep the newest N, and the best."),
    unscored: bool = typer.Option(False, "--unscored", help="Also delete those with no score."),
    dry_run: bool = typer.Option(False, "--dry-run", help="Only say what would be deleted."),
    output_format: Format = FORMAT,
) -> None:
    """Delete old checkpoints that have a score. The best and the latest always stay."""
    from ipucli.checkpoints.lookup import checkpoint_folders
    from ipucli.runs import retention

    if run.is_file():
        raise UsageError(f"{run} is one checkpoint", "name its run's folder")
    for folder in checkpoint_folders(run) or [run]:
        pruning = retention.prune(folder, keep, unscored_too=unscored, dry_run=dry_run)
        if output_format is Format.JSON:
            parts = zip(("deleted", "unscored", "foreign"), pruning)
            paths = {name: [str(each.file.path) for each in part] for name, part in parts}
            print_json({"folder": str(folder), "dry_run": dry_run, **paths})
        else:
            view.show_pruning(folder, pruning, dry_run=dry_run)
        view.explain_spared(run, pruning)


@ckpt.command(cls=PlainCommand)
def diff(one: Path = CHECKPOINT, other: Path = CHECKPOINT, output_format: Format = FORMAT) -> None:
    """Show how two checkpoints' tensors and options differ."""
    from ipucli.runs.inspection import compare

    record = compare(one, other)
    if output_format is Format.JSON:
        print_json(record)
    else:
        view.show_comparison(record)


@ckpt.command(cls=ModelCommand)
def export(
    ctx: typer.Context,
    path: str = CHECKPOINT,
    target: Path = typer.Argument(metavar="OUT", help="A .onnx or .tflite file, or a new folder."),
    int8: bool = typer.Option(
        False, "--int8", help="Quantise it. This needs the run's pictures, to check the result."
    ),
    max_loss: Optional[float] = typer.Option(
        None, metavar="POINTS", min=0, help="The most accuracy that --int8 may cost. [default: 1]"
    ),
    unknown: bool = typer.Option(
        False, "--unknown", help="Add an output that is true for a picture of none of the classes."
    ),
    best: bool = BEST,
    output_format: Format = FORMAT,
) -> None:
    """Write the model as ONNX, TFLite or a SavedModel.

    \b
    Examples:
      ipucli ckpt export runs/demo-20260101-120000 model.onnx --best
      ipucli ckpt export weights.h5 model --model lenet5 --dataset mnist

    It takes raw pixels, and carries the classes' names and how to resize a picture. ipucli keeps it
    only if its outputs match the checkpoint's.
    """
    from ipucli.engine.export import Int8, format_for
    from ipucli.engine.export import export as write_model
    from ipucli.engine.int8_check import open_pictures
    from ipucli.engine.trained_model import open_model

    from .render.export import show_export
    from .render.findings import show_findings
    from .render.progress import WaitDisplay

    if max_loss is not None and not int8:
        raise UsageError("--max-loss is for --int8", "add --int8")
    kind, flags, progress = format_for(target, int8=int8), config_flags(ctx), WaitDisplay()
    model = open_model(path, flags, progress, best=best, use=Use.SCORING if int8 else Use.MODEL)
    show_findings(err, model.notes)
    most = 1 if max_loss is None else max_loss
    wanted = Int8(open_pictures(model, flags, progress), most) if int8 else None
    done = write_model(model, target, unknown=unknown, int8=wanted, progress=progress)
    record: Dict[str, Any] = {
        "path": str(target), "checkpoint": model.source, "format": kind,
        "input_shape": [None, *model.plan.dataset.image_shape], "largest_difference": done.apart,
    }  # fmt: skip
    if wanted:
        before, after = (each._asdict() for each in done.qualities)
        record["int8"] = {
            "pictures": len(wanted.pictures.checked),
            "before": before,
            "after": after,
        }
    if output_format is Format.JSON:
        print_json(record)
    else:
        show_export(record, model.plan.dataset.task.metric, unknown=unknown)


def _print_path(checkpoint: "ScoredCheckpoint", output_format: Format) -> None:
    if output_format is Format.JSON:
        print_json(checkpoint.record())
    else:
        print(checkpoint.file.path)
