"""`ipucli schedule-plot`"""

import json
import sys
from enum import Enum
from itertools import takewhile
from pathlib import Path
from typing import Iterable, List, Optional, Sequence

import typer

from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.core.errors import CheckError, UsageError, passes
from ipucli.core.kinds import literal_path
from ipucli.core.urls import without_secrets
from ipucli.planning.plan import Training
from ipucli.planning.planner import Verdict
from ipucli.planning.records import validate_record
from ipucli.runs.files import METRICS_FILE
from ipucli.runs.metrics import TrainRecord, as_json, read_records
from ipucli.storage.atomic import check_output, write_output

from .command import config_flags
from .output import is_read
from .render.console import err, out
from .render.findings import Report, show_findings
from .render.plots import PICTURES
from .render.schedule import Axes, Line, draw_plot, in_words, rates_as_csv, show_plot
from .shared import ALL, CHECK_DATA, IGNORE, POPRUN, STRICT, TableFormat, verdicts

_ABOUT_THE_RATE = ("lr-", "max-steps", "num-epochs", "global-batch-size", "ignore")
_EARLIER_OUTPUTS = (b"config,update,epoch,lr", b'{"name": ')


class Unit(str, Enum):
    EPOCHS = "epochs"
    UPDATES = "updates"


def schedule_plot(
    ctx: typer.Context,
    configs: Optional[List[str]] = typer.Argument(
        None, metavar="[CONFIG]...", help="Configs to lay over one another. Flags apply to all."
    ),
    output: Optional[Path] = typer.Option(
        None, metavar="FILE", dir_okay=False, help="Write a .png, .svg, .csv or .json file."
    ),
    axis: Unit = typer.Option(Unit.EPOCHS, help="The unit of time."),
    logarithmic: bool = typer.Option(False, "--log", help="Use a log scale for the rate."),
    runs: Optional[List[Path]] = typer.Option(
        None, "--run", metavar="RUN", help="Add the rates that this run recorded. Can be repeated."
    ),
    every_entry: bool = ALL,
    strict: bool = STRICT,
    ignore: Optional[List[str]] = IGNORE,
    poprun: Optional[str] = POPRUN,
    check_data: bool = CHECK_DATA,
    output_format: TableFormat = typer.Option(
        TableFormat.TEXT, "--format", help="json and csv give the rate of every update."
    ),
) -> None:
    """Draw the learning rate of each update.

    \b
    Examples:
      ipucli schedule-plot --config r50
      ipucli schedule-plot r50 resnet50_mlperf_bs16 --log --output rates.png
      ipucli schedule-plot --run runs/demo-20260101-120000
    """
    suffix = output.suffix.lower() if output else None
    if suffix not in (None, *PICTURES, ".csv", ".json"):
        raise UsageError(f"cannot tell what {output} is", "end it in .png, .svg, .csv or .json")
    names, used = configs or [], [*map(_recorded, runs or ())]
    has_config = any(setting.name == "config" for setting in config_flags(ctx).settings)
    # Each run goes with the config in its place, or else brings its own.
    if runs and not every_entry:
        names += [literal_path(str(run / CONFIG_FILE)) for run in runs[len(names) + has_config :]]
    judged = list(verdicts(ctx, every_entry, poprun, ignore, check_data, names=names))
    used += [[]] * (len(judged) - len(used))
    lines = [
        Line(_name(verdict), training, records)
        for verdict, records in zip(judged, used)
        if (training := _by_gradients(verdict))
    ]
    plans = [verdict.plan for verdict in judged if verdict.plan]
    if any("train-size" in plan.dataset.assumed and not plan.solves for plan in plans):
        raise CheckError("the rate depends on the data's size", "add --check-data or --train-size")
    axes = Axes(axis is Unit.EPOCHS, logarithmic)

    if output_format is TableFormat.JSON:
        sys.stdout.writelines(_json(judged, used, strict))
    elif output_format is TableFormat.CSV:
        sys.stdout.writelines(takewhile(lambda _: is_read(), rates_as_csv(lines)))
    elif lines and not output:
        show_plot(out, lines, axes)
    if output and lines:
        _write(output, lines, axes, _json(judged, used, strict))
    if output_format is not TableFormat.JSON:
        _show_findings(judged, strict)
    all_pass = all(passes(verdict.findings, strict=strict) for verdict in judged)
    if all_pass and not lines and output_format is not TableFormat.JSON:
        if any(plan.solves for plan in plans):
            message = "the classifier is solved, so there is no learning rate"
            raise CheckError(message, "set solve-classifier: false, or backend: ipu")
        raise CheckError("training is off, so there is no learning rate", "set training: true")
    raise typer.Exit(0 if all_pass else 1)


def _by_gradients(verdict: Verdict) -> Optional[Training]:
    return verdict.plan.training if verdict.plan and not verdict.plan.solves else None


def _recorded(run: Path) -> List[TrainRecord]:
    records = [r for r in read_records(run / METRICS_FILE) if isinstance(r, TrainRecord)]
    if not records:
        hint = "name a run's folder; a run records its rate only when it logs"
        raise CheckError(f"{run / METRICS_FILE} has no record of training", hint)
    return records


def _name(verdict: Verdict) -> str:
    name, point = verdict.name or verdict.config.lr_schedule, verdict.resolved.point
    return f"{name} {point.name}" if point else name


def _json(
    judged: Sequence[Verdict], used: Sequence[Sequence[TrainRecord]], strict: bool
) -> Iterable[str]:
    for verdict, records in zip(judged, used):
        record = validate_record(verdict, strict=strict)
        if records:
            record["run"] = [as_json(each) for each in records]
        training = _by_gradients(verdict)
        rates = training and [*map(training.curve.rate, range(training.steps.total_updates))]
        yield without_secrets(json.dumps({**record, "lr": rates})) + "\n"


def _write(path: Path, lines: Sequence[Line], axes: Axes, as_json_lines: Iterable[str]) -> None:
    if path.suffix.lower() in PICTURES:
        draw_plot(lines, axes, path)
    else:
        pieces = rates_as_csv(lines) if path.suffix.lower() == ".csv" else as_json_lines
        check_output(path, "--output", lambda head: head.startswith(_EARLIER_OUTPUTS))
        write_output(path, (piece.encode() for piece in pieces))
    for line in lines:
        err.hang(f"{line.name} ", "bold", in_words(line), indent=2)
    err.say(f"Wrote {path}")


def _show_findings(judged: Sequence[Verdict], strict: bool) -> None:
    """Of a config that passes, only what bears on the rate."""
    for verdict in judged:
        if not passes(verdict.findings, strict=strict):
            Report(err, strict=strict).add(verdict)
        else:
            findings = verdict.findings
            show_findings(
                err, (f for f in findings if (f.option or "").startswith(_ABOUT_THE_RATE))
            )
