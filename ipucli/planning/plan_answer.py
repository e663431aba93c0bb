"""What `plan` adds to a verdict: a search, if one is asked for, and the launch line."""

from __future__ import annotations

import contextlib
from typing import NamedTuple, Sequence

from ipucli.cluster.launch import count_hosts
from ipucli.config.options import OPTIONS
from ipucli.config.writer import plain
from ipucli.core.errors import InputError, UsageError
from ipucli.core.findings import COMMAND_LINE
from ipucli.core.words import count
from ipucli.planning.draft import Draft, UndecidableError
from ipucli.planning.launch_line import LaunchLine, launch_line, poprun_overrides
from ipucli.planning.layout_search import Layout, Overrides, best_layouts, best_split
from ipucli.planning.planner import Verdict, preview


class Question(NamedTuple):
    """`hosts` are names, as poprun takes them, or how many there are."""

    split: int | None = None
    ipus: int | None = None
    instances: int | None = None
    hosts: str | int | Sequence[str] | None = None


class Answer(NamedTuple):
    """`verdict` is on the config with `overrides`, and `before` on the one that was given."""

    before: Verdict
    verdict: Verdict
    overrides: Overrides
    layouts: list[Layout] | None
    launch: LaunchLine | None


def answer_question(before: Verdict, question: Question) -> Answer:
    if question.split and question.ipus:
        raise UsageError("--split and --ipus contradict each other", "leave one of them out")
    for name, number in zip(Question._fields, question[:3]):
        if number is not None and not (isinstance(number, int) and 0 < number <= 2**16):
            raise UsageError(f"{name} is {number!r}", "give a whole number from 1 to 65,536")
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
    if (instances or hosts) and (overrides or not (question.split or question.ipus)):
        with contextlib.suppress(UndecidableError):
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
    draft = Draft.previewing(verdict.resolved)
    replicas, ipus_per_replica = draft.replicas, draft.ipus_per_replica
    if not draft.config.training:
        replicas, ipus_per_replica = draft.validation_replicas, draft.validation_ipus_per_replica
    if draft.config.backend not in ("cpu", "gpu"):
        machines = count_hosts(hosts) if hosts else 1
        if replicas % (instances or machines) or (instances or machines) % machines:
            sharers = f"{instances} instances on " * bool(instances) + count(machines, "host")
            hint = "make --hosts divide --instances, and that divide the replicas"
            raise UsageError(f"{count(replicas, 'replica')} cannot be shared by {sharers}", hint)
        return poprun_overrides(verdict.resolved, replicas, ipus_per_replica, instances, hosts)
    processes = instances or count_hosts(hosts or "")
    if not verdict.resolved.config.is_set("num-replicas"):
        return {"num-replicas": processes}
    if replicas % processes:
        message = f"{replicas} replicas cannot be shared by {processes} processes"
        raise UsageError(message, f"make --instances a divisor of {replicas}")
    return {}


def _host_names(given: str | int | Sequence[str] | None) -> str | None:
    hosts = (
        ",".join(given)
        if isinstance(given, (list, tuple))
        else None
        if given is None
        else str(given)
    )
    try:
        if hosts and hosts.isdecimal() and 0 < int(hosts) <= 1024:
            return ",".join(f"host{number + 1}" for number in range(int(hosts)))
        return hosts if hosts is None or count_hosts(hosts) else None
    except InputError as error:
        raise UsageError(error.message, error.hint) from None
