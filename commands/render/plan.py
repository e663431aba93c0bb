"""What `plan` prints."""

from __future__ import annotations

from typing import Iterator, Mapping, NamedTuple, Sequence

from ipucli.core.errors import passes
from ipucli.core.text import count, disk_text, duration, rough_duration, two_figures
from ipucli.planning.forecast import Forecast, Times, disk_bytes
from ipucli.planning.ipu_speed import Workload, seconds_to_drain, why_no_rate
from ipucli.planning.plan import Plan
from ipucli.planning.plan_answer import Answer
from ipucli.planning.sdk import Phase, sdk_settings

from . import pipeline, several_plans
from .console import Terminal, out
from .findings import Report, gist, show_findings
from .summary import LABEL_WIDTH, show_row, show_summary


class View(NamedTuple):
    strict: bool
    sdk: bool
    layers: bool
    other: several_plans.NamedPlan | None


def show_plans(answers: Sequence[Answer], view: View) -> None:
    """One config, or the points of its matrix. Those get a row each, unless more is asked for."""
    first = answers[0]
    if first.verdict.resolved.point and not (
        view.sdk or view.layers or view.other or first.layouts
    ):
        from .several_plans import show_grid

        show_grid(out, answers)
        if any(answer.verdict.findings for answer in answers):
            out.say()
        show_all_findings(out, answers, strict=view.strict)
        return
    for number, answer in enumerate(answers):
        if number:
            out.say()
        if answer.verdict.resolved.point:
            out.say((answer.verdict.source, "bold"))
        _show_plan(answer, view)


def show_all_findings(terminal: Terminal, answers: Sequence[Answer], *, strict: bool) -> None:
    """Each finding once. A point that fails is named under its own."""
    verdicts = [answer.verdict for answer in answers]
    failed = [v for v in verdicts if v.resolved.point and not passes(v.findings, strict=strict)]
    theirs = {gist(finding) for verdict in failed for finding in verdict.findings}
    others = {gist(finding): finding for verdict in verdicts for finding in verdict.findings}
    show_findings(terminal, (finding for key, finding in others.items() if key not in theirs))
    report = Report(terminal, strict=strict)
    for verdict in failed:
        report.add(verdict)


def _show_plan(answer: Answer, view: View) -> None:
    verdict = answer.verdict
    findings = verdict.findings
    if plan := verdict.plan:
        if view.other:
            several_plans.show_comparison(
                out, several_plans.NamedPlan(verdict.source, plan), view.other
            )
        elif view.layers:
            pipeline.show_layers(out, plan)
        elif answer.layouts:
            several_plans.show_layouts(out, answer.before, answer.layouts)
            _show_launch(answer, f"Row {answer.question.row or 1}")
        else:
            _show_whole(answer, plan)
        if view.sdk:
            show_sdk_settings(out, plan)
        # The launch line has already dealt with this one.
        findings = tuple(finding for finding in findings if finding.rule != "fails-under-poprun")
        if findings:
            out.say()
    if passes(findings, strict=view.strict):
        show_findings(out, findings)
    else:
        Report(out, strict=view.strict).add(verdict)


def _show_whole(answer: Answer, plan: Plan) -> None:
    show_summary(out, answer.verdict.source, plan, answer.verdict.data)
    for row in forecast_rows(plan, answer.forecast):
        show_row(out, *row)
    placement = plan.main_placement
    shows_stages = placement.splits and (
        plan.backend.has_tiles or "pipeline-splits" in answer.overrides
    )
    if shows_stages or plan.backend.has_tiles:
        out.say()
    if shows_stages:
        pipeline.show_stages(out, placement)
        pipeline.show_timeline(out, placement)
    if plan.backend.has_tiles:
        pipeline.show_memory(out, plan)
    _show_launch(answer, "Launch")
    before = answer.before.plan
    if (
        answer.launch
        and answer.launch.launcher
        and any(finding.rule == "fails-under-poprun" for finding in answer.verdict.findings)
    ):
        note = "poprun makes validation a pipeline; plan that with --instances N"
        out.hang("Note".ljust(LABEL_WIDTH), "bold", note)
    elif answer.launch and not answer.launch.launcher and plan.backend.has_tiles:
        note = "with no SDK it runs on the host; plan that with --backend cpu"
        if plan.config.backend == "auto" and not plan.config.compile_only:
            show_row(out, "Note", note)
    if before and before.training and before.batch.size != plan.batch.size:
        was = f"batch {before.batch.size:,} and peak rate {before.training.peak_rate:.4g}"
        out.hang("Changed".ljust(LABEL_WIDTH), "bold yellow", f"the config itself has {was}")


def _show_launch(answer: Answer, title: str) -> None:
    """Wrapped between flags with backslashes, so that it can be pasted."""
    if not answer.launch:
        return
    groups: list[str] = []
    for number, word in enumerate(answer.launch.shell_words):
        if (
            word.lstrip("'").startswith("--")
            or number in (0, len(answer.launch.launcher))
            or len(groups[-1]) + len(word) > out.width - LABEL_WIDTH - 5
        ):
            groups.append(word)
        else:
            groups[-1] += f" {word}"
    lines = groups[:1]
    for group in groups[1:]:
        if LABEL_WIDTH + len(lines[-1]) + len(group) + 3 > out.width:
            lines[-1:] = [f"{lines[-1]} \\", group]
        else:
            lines[-1] += f" {group}"
    out.say()
    for number, line in enumerate(lines):
        out.say((("" if number else title).ljust(LABEL_WIDTH), "bold"), line)


def forecast_rows(plan: Plan, speed: Forecast | None) -> Iterator[tuple[str, str]]:
    if not plan.training:
        yield from _inference_rows(plan, speed) if speed else ()
        return
    if not speed:
        is_modelled = plan.backend.has_tiles
        why = why_no_rate(Workload.of(plan)) if is_modelled else "it depends on the machine"
        yield "Speed", f"unknown: {why}; --like RUN takes it from a short trial"
    else:
        yield _speed_row(speed)
        yield from _time_rows(plan, speed, speed.times) if speed.times else ()
    if "train-size" not in plan.dataset.assumed:
        at_risk = not plan.solves and speed and speed.times and rough_duration(speed.times.at_risk)
        loss = f"; a kill loses up to {at_risk} of work" if at_risk else ""
        yield "Disk", f"up to {disk_text(disk_bytes(plan))}{loss}"


def _speed_row(speed: Forecast) -> tuple[str, str]:
    rate, low, high = map(two_figures, speed.rate[:3])
    return "Speed", f"about {rate} images/s ({low} to {high}), {speed.rate.why}"


def _inference_rows(plan: Plan, speed: Forecast) -> Iterator[tuple[str, str]]:
    yield _speed_row(speed)
    seconds = seconds_to_drain(plan.config, plan.validation_placement._replace(depth=1))
    yield "Latency", f"about {two_figures(1000 * seconds)} ms for a micro batch, on the IPU alone"


def _time_rows(plan: Plan, speed: Forecast, times: Times) -> Iterator[tuple[str, str]]:
    fastest = speed.rate.images_per_second / speed.rate.high
    run, least, most = (rough_duration(times.run * each) for each in (1, fastest, speed.slowest))
    text = f"about {run} ({least} to {most})"
    text += f", {rough_duration(times.epoch)} an epoch" * (not plan.solves)
    hours = speed.ipu_hours(plan.ipus)
    yield "Time", f"{text}, {two_figures(hours)} IPU-hours" if hours else text
    if limit := plan.config.time_limit:
        jobs, starting = speed.jobs(limit), duration(speed.backend.seconds_to_start)
        text = f"{count(jobs, 'job')} of {duration(limit)}" if jobs else "none may get anywhere"
        yield "Jobs", f"{text}, with {starting} in each for starting"


def show_sdk_settings(terminal: Terminal, plan: Plan) -> None:
    settings = sdk_settings(plan)
    process = {
        "TF_POPLAR_FLAGS": " ".join([*settings.poplar_flags, "--executable_cache_path=..."]),
        **({"POPLAR_ENGINE_OPTIONS": settings.engine_options} if settings.engine_options else {}),
        "strategy": settings.strategy,
        "set_global_policy": settings.dtype_policy,
        "reset_ipu_seed": "drawn for each run" if settings.seed is None else settings.seed,
    }
    sections: dict[str, Mapping[str, object] | None] = {
        "Process": process,
        "Gradients": settings.gradients._asdict() if settings.gradients else None,
    }
    for name, phase in (("Training", settings.training), ("Validation", settings.validation)):
        if phase:
            sections.update((f"{name}: {call}", values) for call, values in _calls(plan, phase))
    for title, values in sections.items():
        if values:
            terminal.say()
            terminal.say((title, "bold"))
            _show_values(terminal, values, "  ")


def _calls(plan: Plan, phase: Phase) -> Iterator[tuple[str, Mapping[str, object] | None]]:
    yield "IPUConfig", phase.ipu_config
    if plan.launch.poprun:
        given = {"ipus_per_replica": phase.ipus_per_replica}
        given["configure_device"] = phase.popdist_picks_device
        yield "popdist.tensorflow.set_ipu_config", given
    starts = {
        f"stage {number}": f"from {name}" for number, name in enumerate(phase.stage_starts, 1)
    }
    yield "set_pipeline_stage_assignment", starts
    yield (
        "recomputation_checkpoint",
        {f"before {x}": y for x, y in phase.recomputation_checkpoints.items()},
    )
    yield "set_pipelining_options", phase.pipelining_options
    yield "set_gradient_accumulation_options", phase.gradient_accumulation_options
    yield "set_infeed_queue_options", phase.infeed_queue_options
    counts = {"batch_size": phase.micro_batch, "steps_per_execution": phase.steps_per_execution}
    yield "steps, in micro batches", {**counts, "steps of one instance": phase.steps}


def _show_values(terminal: Terminal, values: Mapping[str, object], indent: str) -> None:
    for name, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {f"stage {number}": item for number, item in enumerate(value)}
        if isinstance(value, dict) and value:
            terminal.say(f"{indent}{name}")
            _show_values(terminal, value, indent + "  ")
        else:
            terminal.say(f"{indent}{name} = ", (str(value), "cyan"))
