"""`--check-data`: what `train` finds on disk before it compiles, as findings."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

from ipucli.checkpoints.folder import check_usable
from ipucli.checkpoints.starting import fresh_start
from ipucli.config.resolve import Resolved
from ipucli.core.errors import IpucliError
from ipucli.core.findings import Finding, Severity
from ipucli.core.kinds import is_url
from ipucli.engine.data.splits import LoadedData, check_weights_to_validate, load_data
from ipucli.planning.plan import Plan
from ipucli.planning.planner import Verdict, preview
from ipucli.storage.cache import OnProgress, silently


class DiskCheck:
    """Entries that use the same data share one reading of it."""

    def __init__(self, progress: OnProgress = silently) -> None:
        self._progress = progress
        self._read: dict[object, LoadedData | IpucliError] = {}

    def preview(self, resolved: Resolved) -> Verdict:
        verdict = preview(resolved)
        if not (plan := verdict.plan):
            return verdict
        if isinstance(data := self._data(plan), LoadedData):
            found = data.notes
            sizes = {name: size for name, size in data.settles.items() if name != "dataset_path"}
            verdict = preview(resolved.amended(sizes)) if sizes else verdict
            verdict = verdict._replace(data=data.summary)
        else:
            found = [_finding("unusable-data", "dataset-path", data, plan)]
            rest = tuple(each for each in verdict.findings if each.rule != "checks-skipped")
            verdict = verdict._replace(findings=rest)
        found = [
            each for each in (*found, *_folders(verdict.plan or plan)) if not resolved.ignores(each)
        ]
        is_sound = all(finding.severity is not Severity.ERROR for finding in found)
        findings = (*verdict.findings, *found)
        return verdict._replace(findings=findings, plan=verdict.plan if is_sound else None)

    def _data(self, plan: Plan) -> LoadedData | IpucliError:
        config = plan.config
        options = (
            "training",
            "validation",
            "synthetic-data",
            "compile-only",
            "dataset-path",
            "download",
        )
        chosen = map(config.is_set, ("dataset-path", "train-size", "validation-size"))
        key = (plan.dataset, *map(config.value, options), *chosen)
        if key not in self._read:
            try:
                data = load_data(plan, self._progress, thorough=True)
                self._read[key] = data._replace(splits={})
            except IpucliError as error:
                self._read[key] = error
        return self._read[key]


def _folders(plan: Plan) -> Iterator[Finding]:
    config = plan.config
    try:
        if config.checkpoint_input_dir:
            check_weights_to_validate(plan)
    except IpucliError as error:
        yield _finding("unusable-checkpoints", "checkpoint-input-dir", error, plan)
    try:
        if config.init_from:
            fresh_start(plan)
    except IpucliError as error:
        yield _finding("unusable-checkpoints", "init-from", error, plan)
    try:
        if (
            plan.training
            and config.checkpoint_output_dir
            and not is_url(config.checkpoint_output_dir)
        ):
            check_usable(Path(config.checkpoint_output_dir), resume=config.resume)
    except IpucliError as error:
        yield _finding("unusable-checkpoints", "checkpoint-output-dir", error, plan)


def _finding(rule: str, option: str, error: IpucliError, plan: Plan) -> Finding:
    origin = plan.config.origin(option)
    return Finding(rule, Severity.ERROR, error.message, error.hint, option, origin)
