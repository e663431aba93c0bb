"""`--check-data`: what `train` finds on disk before it compiles, as findings."""

from __future__ import annotations

import contextlib
from typing import Iterator

from ipucli.config.options import Config
from ipucli.config.resolve import Resolved
from ipucli.core.errors import ConfigError, Finding, IpucliError, Severity, passes
from ipucli.engine.data.splits import LoadedData, check_weights_to_validate, load_data
from ipucli.models.pretrained.hub import hub_name, whole_folder
from ipucli.planning.plan import Plan
from ipucli.planning.planner import Verdict, preview
from ipucli.runs.config import known_seed, with_folders_config, with_pretrained_model
from ipucli.runs.resume import FolderRequest, check_folder
from ipucli.runs.start import fresh_start, pretrained_weights
from ipucli.storage.cache import OnProgress, silently


class DiskCheck:
    """Entries that use the same data share one reading of it."""

    def __init__(self, progress: OnProgress = silently) -> None:
        self._progress = progress
        self._read: dict[object, LoadedData | IpucliError] = {}

    def preview(self, resolved: Resolved) -> Verdict:
        try:
            resolved = with_folders_config(resolved).for_opening_paths()
        except IpucliError as error:
            fault = _finding(
                "unusable-checkpoints", "checkpoint-output-dir", error, resolved.config
            )
            return Verdict(resolved, resolved.config, (fault,), None)
        verdict = preview_with_model(resolved, self._progress)
        resolved = verdict.resolved
        if not (plan := verdict.plan):
            hint = "the data is read once the rest is in order"
            said = (
                f._replace(hint=hint) if "--check-data" in (f.hint or "") else f
                for f in verdict.findings
            )
            return verdict._replace(findings=tuple(said))
        if isinstance(data := self._data(plan), LoadedData):
            found = data.notes
            sizes = {name: size for name, size in data.settles.items() if name != "dataset_path"}
            verdict = preview(resolved.with_data(sizes)) if sizes else verdict
            verdict = verdict._replace(data=data.summary)
            settled = preview(resolved.settled(**data.settles, seed=known_seed(plan))).plan
            found = [*found, *_folders(settled, data)] if settled else found
        else:
            found = [
                _finding("unusable-data", "dataset-path", data, plan.config),
                *_folders(plan, None),
            ]
            rest = tuple(each for each in verdict.findings if each.rule != "checks-skipped")
            verdict = verdict._replace(findings=rest)
        found = [each for each in found if not resolved.ignores(each)]
        is_sound = all(finding.severity is not Severity.ERROR for finding in found)
        findings = (*verdict.findings, *found)
        return verdict._replace(findings=findings, plan=verdict.plan if is_sound else None)

    def _data(self, plan: Plan) -> LoadedData | IpucliError:
        config = plan.config
        options = (
            "training", "validation", "synthetic-data", "compile-only", "dataset-path", "download",
            "validations-per-epoch", "checkpoint-input-dir",
        )  # fmt: skip
        chosen = map(config.is_set, ("dataset-path", "train-size", "validation-size"))
        resumed = config.resume and config.checkpoint_output_dir
        key = (plan.dataset, *map(config.value, options), *chosen, resumed)
        if key not in self._read:
            try:
                data = load_data(plan, self._progress, thorough=True)
                self._read[key] = data._replace(splits={})
            except IpucliError as error:
                self._read[key] = error
        return self._read[key]


def preview_with_model(resolved: Resolved, progress: OnProgress) -> Verdict:
    """With `download`, fetch the pretrained model. If it is here, its tensors can be checked."""
    verdict, config = preview(resolved), resolved.config
    if not (config.pretrained and passes(verdict.findings)):
        return verdict
    found: list[Finding] = []
    with _collecting(found, "pretrained", config, "unusable-pretrained"):
        if config.download or not hub_name(config.pretrained) or whole_folder(config.pretrained):
            verdict = preview(with_pretrained_model(resolved, progress, asks=config.download))
            if verdict.plan and config.training and not config.resume:
                pretrained_weights(verdict.plan)
        elif verdict.plan:
            message = f"{config.pretrained} is not on this machine, so `train` will download it"
            hint = "if it will have no network, add --download now"
            found.append(Finding("checks-skipped", Severity.NOTE, message, hint, "pretrained"))
    findings = (*verdict.findings, *found)
    return verdict._replace(findings=findings, plan=verdict.plan if passes(findings) else None)


def _folders(plan: Plan, data: LoadedData | None) -> Iterator[Finding]:
    """Check the checkpoint folders. Without the data, there is no telling whether it can resume."""
    config = plan.config
    found: list[Finding] = []
    with _collecting(found, "checkpoint-input-dir", config):
        if config.checkpoint_input_dir:  # Without one, a rule has said what there is to say.
            check_weights_to_validate(plan)
    with _collecting(found, "init-from", config):
        found += fresh_start(plan).notes if plan.training and config.init_from else ()
    with _collecting(found, "checkpoint-output-dir", config):
        if plan.training and (data or not config.resume):
            found += check_folder(FolderRequest(plan, data.fingerprint if data else ""))
    return iter(found)


@contextlib.contextmanager
def _collecting(
    found: list[Finding], option: str, config: Config, rule: str = "unusable-checkpoints"
) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        found += error.findings
    except IpucliError as error:
        found.append(_finding(rule, option, error, config))


def _finding(rule: str, option: str, error: IpucliError, config: Config) -> Finding:
    return Finding(rule, Severity.ERROR, error.message, error.hint, option, config.origin(option))
