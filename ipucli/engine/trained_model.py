"""Opens a checkpoint as a model for `predict` and `export`."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np

from ipucli.checkpoints.config import idle_flags, on_calibration, resolve_for_scoring
from ipucli.checkpoints.lookup import Checkpoint, checkpoint_path, notes_on_place, published_name
from ipucli.checkpoints.solution import Solution, read_thresholds
from ipucli.cluster.launch import Launch
from ipucli.config.layer import ConfigLayer
from ipucli.config.option import Use
from ipucli.core.arrays import Array
from ipucli.core.errors import (
    Finding,
    Severity,
)
from ipucli.core.urls import Url, is_url
from ipucli.estimation.familiarity import Familiarity
from ipucli.estimation.tagging import USUAL_THRESHOLD
from ipucli.planning.plan import Plan
from ipucli.planning.planner import judge
from ipucli.runs.retention import choose_checkpoint
from ipucli.storage.cache import OnProgress, silently

_IN_FP32_ON_A_CPU = {
    "backend": "cpu",
    "precision": "32.32",
    "bfloat16": False,
    "tf32": False,
    "fp_exceptions": False,
}


class TrainedModel(NamedTuple):
    """A checkpoint's plan and weights, for a use that needs no data and no IPU. It is in fp32.

    It has `thresholds` if it gives several labels a picture.
    """

    plan: Plan
    weights: Mapping[str, Array]
    checkpoint: Checkpoint
    source: str
    notes: list[Finding]
    familiarity: Familiarity | None = None
    thresholds: Array | None = None


def open_model(
    path: str,
    flags: ConfigLayer,
    progress: OnProgress = silently,
    *,
    best: bool = False,
    use: Use = Use.MODEL,
) -> TrainedModel:
    checkpoint, notes = choose_checkpoint(checkpoint_path(path, flags, progress), best=best)
    verdict = judge(resolve_for_scoring(flags, checkpoint).settled(**_IN_FP32_ON_A_CPU), Launch())
    plan, idle = verdict.sound_plan(), idle_flags(flags, use, verdict.findings)
    notes += [
        finding
        for finding in (*notes_on_place(path), *idle, *on_calibration(checkpoint, plan.config))
        if not verdict.resolved.ignores(finding)
    ]
    weights = checkpoint.weights_for(plan.graph, plan.config.model_title)
    source = path if published_name(path) else str(checkpoint.path)
    if is_url(path):  # The user does not know its copy in the cache.
        url, name = Url(path).rstrip("/"), checkpoint.path.name
        source = url if url.endswith(name) else f"{url}/{name}"
    solution = Solution.read(checkpoint.path)
    if not solution and any(each.name == "known-share" for each in flags.settings):
        message = "known-share has no effect: only a solved classifier can tell what is unknown"
        notes.append(Finding("no-effect", Severity.WARNING, message, "leave it out", "known-share"))
    thresholds = read_thresholds(checkpoint.path)
    if thresholds is None and plan.dataset.has_several_labels:
        thresholds = np.full(plan.dataset.classes, USUAL_THRESHOLD)
    familiarity = solution.familiarity if solution else None
    return TrainedModel(plan, weights, checkpoint, source, notes, familiarity, thresholds)
