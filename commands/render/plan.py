"""What `plan` prints."""

from __future__ import annotations

import shlex
from typing import NamedTuple, Sequence

from ipucli.core.findings import passes
from ipucli.planning.plan import Plan
from ipucli.planning.plan_answer import Answer

from . import layouts, pipeline
from .console import Terminal, out
from .findings import Report, gist, show_findings
from .forecast import forecast_rows
from .sdk import show_sdk_settings
from .summary import LABEL_WIDTH, show_row, show_summary


class View(NamedTuple):
    strict: bool
    sdk: bool
    layers: bool
    other: layouts.NamedPlan | None


def show_plans(answers: Sequence[Answer], view: View) -> None:
    """One config, or the points of its matrix. Those get a row each, unless more is asked for."""
    first = answers[0]
    if first.verdict.resolved.point and not (
        view.sdk or view.layers or view.other or first.layouts
    ):
        from .grid import show_grid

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
            layouts.show_comparison(out, layouts.NamedPlan(verdict.source, plan), view.other)
        elif view.layers:
            pipeline.show_layers(out, plan)
        elif answer.layouts:
            layouts.show_layouts(out, answer.before, answer.layouts)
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
    if before and before.training and before.batch.size != plan.batch.size:
        was = f"batch {before.batch.size:,} and peak rate {before.training.peak_rate:.4g}"
        out.hang("Changed".ljust(LABEL_WIDTH), "bold yellow", f"the config itself has {was}")


def _show_launch(answer: Answer, title: str) -> None:
    """Wrapped between flags with backslashes, so that it can be pasted."""
    if not answer.launch:
        return
    groups: list[str] = []
    for number, word in enumerate(answer.launch.words):
        if (
            word.startswith("--")
            or number in (0, len(answer.launch.launcher))
            or len(groups[-1]) + len(word) > out.width - LABEL_WIDTH - 5
        ):
            groups.append(shlex.quote(word))
        else:
            groups[-1] += f" {shlex.quote(word)}"
    lines = groups[:1]
    for group in groups[1:]:
        if LABEL_WIDTH + len(lines[-1]) + len(group) + 3 > out.width:
            lines[-1:] = [f"{lines[-1]} \\", group]
        else:
            lines[-1] += f" {group}"
    out.say()
    for number, line in enumerate(lines):
        out.say((("" if number else title).ljust(LABEL_WIDTH), "bold"), line)
