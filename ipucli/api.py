"""The public Python API. Each function is a command, and returns that command's JSON.

Options are keywords, with underscores for dashes:

    >>> from ipucli import api
    >>> api.plan("r50", num_replicas=16)["config"]["gradient_accumulation_count"]
    32
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, Mapping

from ipucli.config import plugins
from ipucli.config.keywords import keyword_layer
from ipucli.config.resolve import Resolver
from ipucli.core.errors import ConfigError, InputError, IpucliError, UsageError
from ipucli.core.findings import Finding
from ipucli.core.kinds import Choice
from ipucli.models.network import Network
from ipucli.planning.plan_answer import Question, answer_question
from ipucli.planning.planner import Verdict, preview
from ipucli.planning.records import plan_record, validate_record
from ipucli.schedules import custom
from ipucli.schedules.curve import Horizon

__all__ = [
    "ConfigError", "Horizon", "IpucliError", "Network", "evaluate", "get_scheduler", "keras",
    "plan", "register_model", "register_scheduler", "train", "validate",
]  # fmt: skip


def validate(config: str | None = None, *, strict: bool = False, **options: Any) -> dict[str, Any]:
    """The record of `ipucli validate`. A bad config is no exception: its `ok` is False."""
    return validate_record(_preview(config, options), strict=strict)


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
        from ipucli.checkpoints.trials import read_trial

        question = question._replace(like=read_trial(Path(like)))
    answer = answer_question(_preview(config, options), question)
    return plan_record(answer, strict=strict, sdk=sdk)


def train(
    config: str | None = None, *, force: bool = False, tune_process: bool = True, **options: Any
) -> dict[str, Any]:
    """Train in silence, and return the run's `folder`, `findings` and `records`.

    On a CPU it sets the allocator, the garbage collector and TensorFlow's threads for the whole
    process, as the command does. `tune_process=False` leaves them alone. Raises IpucliError.
    """
    from ipucli.checkpoints.metrics import RECORDS, as_json
    from ipucli.engine import events
    from ipucli.engine.prepare import prepare_training
    from ipucli.engine.stopping import StopFlag
    from ipucli.engine.train import train as run_training

    job = prepare_training(keyword_layer({"config": config, **options}))
    findings = [finding.record() for finding in job.findings]
    result: dict[str, Any] = {"folder": None, "findings": findings, "records": []}

    def keep(event: events.Event) -> None:
        if isinstance(event, RECORDS):
            result["records"].append(as_json(event))
        elif isinstance(event, Finding):
            findings.append(event.record())
        elif isinstance(event, events.FolderChosen):
            result["folder"] = str(event.path)

    run_training(job._replace(tune_process=tune_process), keep, StopFlag(), force=force)
    return result


def evaluate(
    path: str | os.PathLike[str],
    *,
    predictions: str | os.PathLike[str] | None = None,
    tune_process: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Score a checkpoint, or the last one of a run's folder. Raises IpucliError.

    `tune_process` is as for `train`.
    """
    from ipucli.checkpoints.metrics import as_json
    from ipucli.engine.evaluate import EvalRequest, open_request
    from ipucli.engine.evaluate import evaluate as score
    from ipucli.engine.stopping import StopFlag

    request = EvalRequest(os.fspath(path), predictions=Path(predictions) if predictions else None)
    opened = open_request(request, keyword_layer(options))
    opened = opened._replace(job=opened.job._replace(tune_process=tune_process))
    return as_json(score(opened, lambda _: None, StopFlag())[0])


def register_scheduler(
    name: str, function: Callable[..., float], parameters: Mapping[str, Any] | None = None
) -> None:
    """Make `function(update, run, **parameters)` a choice of `lr-schedule`. `run` is a Horizon.

    Each parameter's type is its annotation, or its value in `parameters`. Raises IpucliError if
    the name is taken.
    """
    plugins.add_schedule(name, custom.from_function(name, function, parameters))


def get_scheduler(name: str) -> Callable[..., float]:
    """A built-in or registered schedule, as `function(update, run, **parameters)`."""
    if name not in (schedules := plugins.CATALOGUE.schedules):
        plugins.load_entry_points()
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

    plugins.add_model(name, own_model(name, function, losses or {}, metrics or {}))


def keras() -> Any:
    """The Keras 2 module that ipucli uses: `tf_keras`, or on the SDK's stack `keras`."""
    from ipucli.engine.compat import keras as module

    return module


def _preview(config: str | None, options: Mapping[str, Any]) -> Verdict:
    return preview(Resolver(keyword_layer({"config": config, **options})).one())
