"""Finds a frozen backbone's classifier in one step, with all that tells how far to trust it."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.checkpoints.solution import Solution
from ipucli.core.arrays import Array
from ipucli.core.errors import Finding, Severity
from ipucli.core.text import count, few
from ipucli.datasets.catalogue import Split
from ipucli.datasets.samples import PictureFiles, class_sizes
from ipucli.engine.backends.interface import Backend, features_of
from ipucli.engine.events import Waiting
from ipucli.engine.run import Run, report_unscored
from ipucli.estimation.doubts import LEAST_CHANCE_OF_WRONG, chances_of_wrong_labels
from ipucli.estimation.familiarity import learn_familiarity
from ipucli.estimation.folds import Folds, make_folds
from ipucli.estimation.ridge import Classifier, OutOfFold, fit_classifier
from ipucli.estimation.tagging import Tagger, TagLogits, best_thresholds, fit_tagger, sigmoid

# Siblings that flatter the score by less than this are not worth a warning.
_LEAST_FLATTERY = 0.05
_LEAST_SHARE_OF_DOUBTS = 0.02


class Solved(NamedTuple):
    """There is no `solution` if no picture could be judged. Several labels have `thresholds`."""

    state: State
    solution: Solution | None
    findings: list[Finding]
    thresholds: Array | None = None


def solve(run: Run, backend: Backend, start: State) -> Solved:
    plan, samples = run.job.plan, run.job.data.splits[Split.TRAIN]
    assert isinstance(samples, PictureFiles)
    features, are_there = features_of(backend, samples, start.weights)
    report_unscored(run, Split.TRAIN, are_there)
    run.emit(Waiting("solving for the classifier"))
    kept, classes = np.flatnonzero(are_there), plan.dataset.classes
    features, labels = features if are_there.all() else features[kept], samples.labels[kept]
    groups = [name for name, is_there in zip(samples.families, are_there) if is_there]
    folds = make_folds(features, labels, groups)
    fitted: Classifier | Tagger
    if plan.dataset.has_several_labels:
        fitted = fit_tagger(features, labels, folds)
    else:
        fitted = fit_classifier(features, labels, classes, folds)
    head = dict(zip(plan.graph.layers[-1].named_weights, fitted[:2]))
    state, judged = State({**start.weights, **head}, {}), folds.judged
    findings = [*_unjudged(run, labels, folds, has_groups=any(groups))]
    if not judged.any():
        return Solved(state, None, findings)
    whole_picture = features[:, : plan.graph.whole_picture_features]
    found = type(fitted.out_of_fold)(*(each[judged] for each in fitted.out_of_fold))
    solution = Solution(
        [samples.digests[number] for number in kept[judged].tolist()], labels[judged],
        folds.company[judged], found, learn_familiarity(whole_picture, labels, folds)[0],
    )  # fmt: skip
    if isinstance(found, TagLogits):
        thresholds = best_thresholds(sigmoid(found.logits), solution.labels)
        return Solved(state, solution, findings, thresholds)
    if isinstance(fitted, Classifier) and not any(groups):
        findings += _on_siblings(solution, found, fitted.accuracy_one_by_one)
    return Solved(state, solution, [*findings, *_on_labels(found, solution.labels, classes)])


def _unjudged(run: Run, labels: Array, folds: Folds, *, has_groups: bool) -> Iterator[Finding]:
    sizes = class_sizes(labels[~folds.judged], run.job.plan.dataset.classes)
    if len(classes := np.flatnonzero(sizes)):
        names = few(run.job.plan.dataset.class_name(label) for label in classes.tolist())
        unit = "groups" if has_groups else "pictures that are no near copies"
        what = "the estimate leaves out" if folds.judged.any() else "there is no estimate for"
        message = f"{what} {names}, since a class needs two {unit}"
        hint = "the model does learn them; add other pictures of them to have them judged"
        yield Finding("not-estimated", Severity.WARNING, message, hint, "dataset-path")


def _on_siblings(solution: Solution, found: OutOfFold, one_by_one: float) -> Iterator[Finding]:
    accuracy = (found.classes[:, 0] == solution.labels).mean()
    if one_by_one - accuracy >= _LEAST_FLATTERY:
        message = (
            f"{count(int((solution.company > 1).sum()), 'picture')} have siblings that look much "
            f"the same. The estimate allows for them; a plain one would claim {one_by_one:.0%}"
        )
        hint = "if you know which show one object, say so with group-column or group-pattern"
        yield Finding("sibling-pictures", Severity.WARNING, message, hint, "group-column")


def _on_labels(found: OutOfFold, labels: Array, classes: int) -> Iterator[Finding]:
    chances = chances_of_wrong_labels(found, labels, classes)
    if (chances > LEAST_CHANCE_OF_WRONG).sum() >= max(3, _LEAST_SHARE_OF_DOUBTS * len(chances)):
        message = "some labels look wrong, which lowers the estimate"
        hint = "`ipucli audit` lists them"
        yield Finding("doubtful-labels", Severity.WARNING, message, hint, "dataset-path")
