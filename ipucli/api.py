"""The public Python API. Each function is a command, and returns that command's JSON.

Options are keywords, with underscores for dashes:

    >>> from ipucli import api
    >>> api.plan("r50", num_replicas=16)["config"]["gradient_accumulation_count"]
    32

For a config with a `matrix`, the result of `validate`, `plan` and `train` has `points`, which holds
the result for each.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping

from ipucli.config import catalogue
from ipucli.config.keywords import keyword_layer
from ipucli.config.points import points_of
from ipucli.config.resolve import Resolver
from ipucli.core.errors import ConfigError, InputError, IpucliError, UsageError
from ipucli.core.kinds import Choice
from ipucli.models.builder import Network
from ipucli.planning.plan_answer import Question, answer_question
from ipucli.planning.planner import Verdict, preview
from ipucli.planning.records import grid_record, plan_record, validate_record
from ipucli.schedules import custom
from ipucli.schedules.curve import Horizon

__all__ = [
    "ConfigError", "Horizon", "IpucliError", "Network", "audit", "compare", "evaluate",
    "get_scheduler", "keras", "plan", "predict", "register_model", "register_scheduler", "train",
    "validate",
]  # fmt: skip


def validate(config: str | None = None, *, strict: bool = False, **options: Any) -> dict[str, Any]:
    """The record of `ipucli validate`. A bad config is no exception: its `ok` is False."""
    return _for_each_point(config, options, lambda verdict: validate_record(verdict, strict=strict))


def plan(
    config: str | None = None,
    *,
    strict: bool = False,
    sdk: bool = False,
    split: int | None = None,
    ipus: int | None = None,
    instances: int | None = None,
    hosts: str | None = None,
    row: int | None = None,
    like: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The record of `ipucli plan`. A bad config is no exception: its `ok` is False."""
    question = Question(split, ipus, instances, hosts, row)
    if like:
        from ipucli.runs.timing import read_trial

        question = question._replace(like=read_trial(Path(like)))
    return _for_each_point(
        config,
        options,
        lambda each: plan_record(answer_question(each, question), strict=strict, sdk=sdk),
    )


def audit(
    config: str | None = None,
    *,
    report: str | os.PathLike[str] | None = None,
    tune_process: bool = True,
    **options: Any,
) -> list[dict[str, Any]]:
    """A record for each doubt about the pictures at `dataset_path`. Raises IpucliError.

    `tune_process` is as for `train`.
    """
    from ipucli.engine import audit as auditing
    from ipucli.reporting.audit_report import check_report_place, write_report

    if report:
        check_report_place(Path(report))
    job = auditing.prepare_audit(keyword_layer({"config": config, **options}))
    found = auditing.audit(job, tune_process=tune_process)
    if report:
        write_report(Path(report), found)
    return [*found.records()]


def train(
    config: str | None = None, *, force: bool = False, tune_process: bool = True, **options: Any
) -> dict[str, Any]:
    """Train in silence, and return the run's `folder`, `findings` and `records`.

    On a CPU it sets the allocator, the garbage collector and TensorFlow's threads for the whole
    process, as the command does. `tune_process=False` leaves them alone. Raises IpucliError.
    """
    from ipucli.engine.from_python import train_in_silence

    flags = keyword_layer({"config": config, **options})
    return train_in_silence(flags, force=force, tune_process=tune_process)


def evaluate(
    path: str | os.PathLike[str],
    *,
    predictions: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    best: bool = False,
    tune_process: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Score a checkpoint, or the last or `best` one of a run's folder. Raises IpucliError.

    `tune_process` is as for `train`.
    """
    from ipucli.engine.evaluate import EvalRequest, open_request
    from ipucli.engine.evaluate import evaluate as score
    from ipucli.engine.run import StopFlag
    from ipucli.runs.metrics import as_json

    table, folder = (Path(place) if place else None for place in (predictions, report))
    request = EvalRequest(os.fspath(path), predictions=table, report=folder, best=best)
    opened = open_request(request, keyword_layer(options))
    opened = opened._replace(job=opened.job._replace(tune_process=tune_process))
    return as_json(score(opened, lambda _: None, StopFlag())[0])


def predict(
    run: str | os.PathLike[str],
    *images: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    top: int = 1,
    best: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """A record for each picture in these files and folders. Raises IpucliError.

    A picture that cannot be read is no exception: its record has a `problem`.
    """
    from ipucli.engine import predict as naming
    from ipucli.engine.trained_model import open_model

    if top < 1:
        raise UsageError(f"top is {top}", "ask for at least one class")
    model = open_model(os.fspath(run), keyword_layer(options), best=best)
    return [*map(dict, naming.predict(model, [*naming.list_pictures(_paths(images))], top))]


def compare(
    *runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
) -> list[dict[str, Any]]:
    """A record for each run in these folders, best first. Raises IpucliError."""
    from ipucli.runs.comparison import compare_runs

    return [*compare_runs(_paths(runs)).records()]


def register_scheduler(
    name: str, function: Callable[..., float], parameters: Mapping[str, Any] | None = None
) -> None:
    """Make `function(update, run, **parameters)` a choice of `lr-schedule`. `run` is a Horizon.

    Each parameter's type is its annotation, or its value in `parameters`. Raises IpucliError if
    the name is taken.
    """
    catalogue.add_schedule(name, custom.from_function(name, function, parameters))


def get_scheduler(name: str) -> Callable[..., float]:
    """A built-in or registered schedule, as `function(update, run, **parameters)`."""
    if name not in (schedules := catalogue.CATALOGUE.schedules):
        catalogue.load_entry_points()
    try:
        name = Choice(schedules).read_text(name)
    except InputError as error:
        raise UsageError(f"there is no schedule {name!r}", error.hint) from None
    return custom.as_function(name, schedules[name])


def register_model(
    name: str,
    function: Callable[..., Any],
    *,
    losses: Mapping[str, Callable[..., Any]] | None = None,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
) -> None:
    """Make `function(image_shape, classes)` a choice of `model-name`.

    It returns a Network, or a functional model of `keras()` that ends in a softmax. `losses` and
    `metrics` are functions of (labels, probabilities). The mean of each is logged under its name,
    and that of a loss is also trained on. Raises IpucliError if the name is taken.
    """
    from ipucli.engine.nn.own_models import own_model

    catalogue.add_model(name, own_model(name, function, losses or {}, metrics or {}))


def keras() -> Any:
    """The Keras 2 module that ipucli uses: `tf_keras`, or on the SDK's stack `keras`."""
    from ipucli.engine.compat import keras as module

    return module


def _for_each_point(
    config: str | None, options: Mapping[str, Any], record: Callable[[Verdict], dict[str, Any]]
) -> dict[str, Any]:
    grid = Resolver(keyword_layer({"config": config, **options})).one()
    return grid_record(grid, [record(preview(point)) for point in points_of(grid)])


def _paths(given: Iterable[Any]) -> list[Path]:
    """From paths, and from lists of them."""
    lists = (
        each if isinstance(each, Iterable) and not isinstance(each, str) else [each]
        for each in given
    )
    try:
        return [Path(path) for paths in lists for path in paths]
    except TypeError:
        raise UsageError("only paths can be given", "save a picture as a file first") from None
