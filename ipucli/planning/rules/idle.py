"""Options that are set, and that the rest of the config leaves with nothing to do."""

from __future__ import annotations

from ipucli.config.options import OPTIONS
from ipucli.core.text import listing
from ipucli.planning.conditions import CONDITIONS, idle_on_a_host
from ipucli.planning.draft import Draft, UndecidableError
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.warning("no-effect")
def idle_options(draft: Draft) -> Problems:
    """Another option leaves this one idle. It is a note if a later source set the other."""
    changed = {option.name for option in draft.settled.changed_options() if option.effect}
    waiting = [option for name, option in OPTIONS.items() if name in changed]
    for when, (cause, why, holds, remedy) in CONDITIONS.items():
        chosen = [option.name for option in waiting if when in option.effect]
        try:
            if not chosen or holds(draft):
                continue
        except UndecidableError:
            continue
        waiting = [option for option in waiting if option.name not in chosen]
        overruled = [name for name in chosen if draft.rank(name) < draft.rank(cause)]
        for name in (name for name in chosen if name not in overruled):
            yield Problem(name, f"{name} has no effect: {why}", remedy or f"set {name}: null")
        if overruled:
            message = f"{why}, so there is no effect of {listing(sorted(overruled))}"
            yield Problem(cause, message, is_mild=True)


@RULES.note("no-effect")
def idle_on_this_host(draft: Draft) -> Problems:
    """The run is on a host, and an option is one that only an IPU honours, or honours in full."""
    if draft.backend.has_tiles or draft.config.compile_only:  # That is an error on a host.
        return
    config = draft.config
    if ignored := idle_on_a_host(draft.settled):
        yield Problem("backend", f"on a host, there is no effect of {listing(ignored)}")
    if config.synthetic_data == "ipu":
        yield Problem("synthetic-data", "on a host, synthetic-data: ipu is the same as host")
    if config.training and draft.batch.local_replicas % (group := config.dbn_replica_group_size):
        message = (
            f"on a host, batch norm is pooled only within a process, and groups of {group} do not "
            f"divide its {draft.batch.local_replicas}, so each replica normalises alone"
        )
        yield Problem("dbn-replica-group-size", message)
