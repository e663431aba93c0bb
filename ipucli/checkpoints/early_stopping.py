"""Whether a run should end early. It depends on the scores alone, so a resumed run agrees."""

from __future__ import annotations

from typing import Sequence

from ipucli.checkpoints.metrics import EvalRecord
from ipucli.config.options import Config
from ipucli.core.words import count, figure


def reason_to_stop(config: Config, scores: Sequence[EvalRecord]) -> str | None:
    if not (config.early_stopping and scores):
        return None
    by_loss = config.early_stopping_metric == "loss"
    errors = [score.loss if by_loss else -score.accuracy for score in scores]
    best = errors.index(min(errors))
    if (since := len(errors) - 1 - best) < config.early_stopping:
        return None
    return (
        f"the {config.early_stopping_metric} of epoch {figure(scores[best].epoch or 0)} has not "
        f"been beaten in {count(since, 'validation')}"
    )
