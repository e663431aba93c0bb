"""What `plan` adds to a verdict: a search, if one is asked for, and the launch line."""

from __future__ import annotations

from typing import NamedTuple

from ipucli.cluster.launch import count_hosts
from ipucli.config.options import OPTIONS
from ipucli.config.writer import plain
from ipucli.core.errors import InputError, UsageError
from ipucli.core.findings import COMMAND_LINE
from ipucli.planning.draft import UndecidableError
from ipucli.planning.launch_line import LaunchLine, job_shape, launch_line, poprun_overrides
from ipucli.planning.layouts import Layout, Overrides, best_layouts, best_split
from ipucli.planning.planner import Verdict, preview


class Question(NamedTuple):
    """`hosts` are names, as poprun takes them, or how many there are."""

    split: int | None = None
    ipus: int | None = None
    instances: int | None = None
    hosts: str | None = None


class Answer(NamedTuple):
    """`verdict` is on the config with `overrides`, and `before` on the one that was given."""

    before: Verdict
    verdict: Verdict
    overrides: Overrides
    layouts: list[Layout] | None
    launch: LaunchLine | None


def explore(before: Verdict, question: Question) -> Answer:
    if question.split and question.ipus:
        raise UsageError("--split and --ipus contradict each other", "leave one of them out")
    verdict, hosts = before, _host_names(question.hosts)
    overrides: Overrides = {}
    layouts: list[Layout] | None = [] if question.ipus else None
    try:
        if question.split:
            overrides = best_split(before.resolved, question.split)
        elif question.ipus:
            layouts = best_layouts(before.resolved, question.ipus)
            overrides = dict(layouts[0].overrides)
    except InputError as error:
        findings = (*before.findings, error.finding(COMMAND_LINE))
        verdict = before._replace(findings=findings, plan=None)
    except UndecidableError:
        pass  # The config's own errors say why.
    if overrides:
        verdict = _with(before, overrides)
    instances = question.instances
    if verdict.plan and (instances or hosts):
        overrides = {**overrides, **_sharing(verdict, instances, hosts)}
        verdict = _with(before, overrides)
    instances = instances or (count_hosts(hosts) if hosts else None)
    plan = verdict.plan
    launch = launch_line(verdict.resolved, plan, instances, hosts) if plan else None
    return Answer(before, verdict, overrides, layouts, launch)


def _with(verdict: Verdict, overrides: Overrides) -> Verdict:
    """What would change nothing is left out, to keep the launch line short."""
    asked = verdict.resolved.config
    changes = {
        name: value
        for name, value in overrides.items()
        if name not in OPTIONS or plain(asked.value(name), str) != value
    }
    return preview(verdict.resolved.amended(changes))


def _sharing(verdict: Verdict, instances: int | None, hosts: str | None) -> Overrides:
    """What shares the replicas out among these instances and hosts."""
    assert verdict.plan is not None
    replicas, ipus_per_replica = job_shape(verdict.plan)
    if verdict.config.backend not in ("cpu", "gpu"):
        return poprun_overrides(verdict.resolved, replicas, ipus_per_replica, instances, hosts)
    processes = instances or count_hosts(hosts or "")
    if not verdict.resolved.config.is_set("num-replicas"):
        return {"num-replicas": processes}
    if replicas % processes:
        message = f"{replicas} replicas cannot be shared by {processes} processes"
        raise UsageError(message, f"make --instances a divisor of {replicas}")
    return {}


def _host_names(hosts: str | None) -> str | None:
    try:
        if hosts and hosts.isdecimal() and 0 < int(hosts) <= 1024:
            return ",".join(f"host{number + 1}" for number in range(int(hosts)))
        return hosts if hosts is None or count_hosts(hosts) else None
    except InputError as error:
        raise UsageError(error.message, error.hint) from None
