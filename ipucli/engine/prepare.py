"""All that is checked before anything is compiled: the config, the installation and the data."""

from __future__ import annotations

import secrets
import time
from pathlib import Path
from typing import Callable, NamedTuple

from ipucli.checkpoints.config import idle_flags, on_calibration, resolve_for_scoring
from ipucli.checkpoints.lookup import Checkpoint
from ipucli.cluster import mpi
from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import IPU
from ipucli.config.layer import ConfigLayer
from ipucli.config.option import Use
from ipucli.config.resolve import Resolved, Resolver
from ipucli.core.errors import Finding, need_extra, passes
from ipucli.core.kinds import INT32_MAX
from ipucli.engine.backends import selection
from ipucli.engine.data.splits import LoadedData, Scoring, load_data, local_path
from ipucli.engine.devices import want_gpu
from ipucli.planning.plan import Plan
from ipucli.planning.planner import judge
from ipucli.reporting.catalogue import wanted_reporters
from ipucli.runs.config import known_seed, with_folders_config, with_pretrained_model
from ipucli.storage.cache import OnProgress, silently
from ipucli.system.installation import find_installation


class Job(NamedTuple):
    """A Plan that can run here. Its config has a seed, and the sizes that are on disk.

    `clock` gives the seconds since the job began. With `tune_process`, a host may change settings
    of the whole process for the sake of speed.
    """

    name: str
    source: str
    findings: tuple[Finding, ...]
    plan: Plan
    data: LoadedData
    group: ProcessGroup
    backend: selection.BackendChoice
    seed_was_drawn: bool
    clock: Callable[[], float]
    ignores: Callable[[Finding], bool]
    tune_process: bool = True


def training_config(flags: ConfigLayer) -> Resolved:
    return with_folders_config(Resolver(flags).one())


def prepare_training(
    resolved: Resolved, progress: OnProgress = silently, seed: int | None = None
) -> Job:
    """`seed` is used in place of drawing one."""
    return _prepare(resolved, progress, spare_seed=seed)


def prepare_evaluation(
    flags: ConfigLayer,
    checkpoint: Checkpoint,
    progress: OnProgress = silently,
    *,
    chooses: bool = False,
) -> Job:
    """If it `chooses`, the scores will decide which checkpoint is the run's best."""
    resolved = resolve_for_scoring(flags, checkpoint)
    drawing = [each for each in flags.settings if each.name in ("validation-split", "split-seed")]
    scoring = Scoring(checkpoint, chooses, bool(drawing))
    job = _prepare(resolved, progress, scoring)
    source = job.source if resolved.name else f"that of {checkpoint.title}"
    notes = idle_flags(flags, Use.SCORING, job.findings)
    notes += on_calibration(checkpoint, job.plan.config)
    findings = (*job.findings, *(x for x in notes if x not in job.findings and not job.ignores(x)))
    return job._replace(source=source if checkpoint.header else job.source, findings=findings)


def _prepare(
    resolved: Resolved,
    progress: OnProgress,
    scoring: Scoring | None = None,
    spare_seed: int | None = None,
) -> Job:
    """Judge the config, check the machine, read the data, and judge again with what was found."""
    began, launch, installation = time.monotonic(), resolved.launch, find_installation()
    group = mpi.join(launch)
    backend = selection.choose(resolved.config, launch, installation)
    if not _varies_backend(resolved):
        want_gpu(backend.kind is not IPU and resolved.config.backend != "cpu")
    if backend.kind is IPU:  # Judging a Keras model of the user's loads TensorFlow.
        resolved = selection.under_poplar_flags(resolved)
    verdict = judge(resolved, launch, backend.kind)
    if passes(verdict.findings) and resolved.config.pretrained:
        resolved = with_pretrained_model(resolved, progress)
        verdict = judge(resolved, launch, backend.kind)
    plan = verdict.sound_plan()
    selection.check_installed(plan, installation)
    _check_reporters_installed(plan)
    data = load_data(plan, progress, scoring=scoring)
    if plan.training and plan.config.init_from and not plan.config.resume:
        local_path(plan.config.init_from, plan, progress)  # Now, while a signal still ends the job.
    if launch.poprun:  # Joined last, since popdist needs TensorFlow. poprun ends the others.
        group = selection.join_poprun(plan)

    known = next((seed for seed in group.gather(known_seed(plan)) if seed is not None), None)
    drawn = secrets.randbelow(INT32_MAX) if spare_seed is None else spare_seed
    seed = group.agree(drawn if known is None else known)
    settled = resolved.settled(**data.settles, seed=seed)
    verdict = judge(settled, launch, backend.kind)
    plan = verdict.sound_plan()
    _check_same_plan(plan, group)
    group.check_same("the fingerprint of the training pictures", data.fingerprint)
    notes = (*data.notes, *selection.backend_notes(plan))
    return Job(
        name=folder_name(resolved),
        source=resolved.title,
        findings=(*verdict.findings, *(note for note in notes if not resolved.ignores(note))),
        plan=plan,
        data=data,
        group=group,
        backend=backend,
        seed_was_drawn=known is None,
        clock=lambda: time.monotonic() - began,
        ignores=resolved.ignores,
    )


def _varies_backend(point: Resolved) -> bool:
    """A GPU that one point of a sweep had hidden would be lost to the next."""
    return bool(point.point and "backend" in point.point.values)


def _check_reporters_installed(plan: Plan) -> None:
    for needed in (reporter.requirement for reporter in wanted_reporters(plan.config)):
        if needed:
            need_extra(needed.extra, needed.module, f"{needed.option} is on, but is not installed")


def _check_same_plan(plan: Plan, group: ProcessGroup) -> None:
    """Machines can hold different files. Processes that count differently would wait for ever."""
    group.check_same("the model", plan.config.model_title)
    group.check_same("the pretrained model", plan.config.pretrained_record)
    group.check_same("the pixel range", repr(plan.config.pixel_range))
    group.check_same("the batch", str(plan.batch))
    group.check_same("the number of training images", plan.dataset.train_size)
    group.check_same("the validation", repr(plan.validation))
    group.check_same("the schedule of events", repr(plan.training and plan.training.steps))


def folder_name(resolved: Resolved) -> str:
    """What a new folder is named after. Every run's own config is called config.yml."""
    stem = Path(resolved.name or "config").stem
    return resolved.config.model_title if stem == "config" else stem
