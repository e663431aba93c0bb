"""Every rule. Topics that change or spoil an option come before those that read it."""

from ipucli.planning.rules import (
    batch,
    data,
    decay,
    events,
    fine_tuning,
    hardware,
    idle,
    launch,
    memory,
    model,
    optimizer,
    pipeline,
    pretrained,
    schedule,
    speed,
    switches,
)

ALL_RULES = [
    *switches.RULES,
    *pipeline.RULES,
    *launch.RULES,
    *pretrained.RULES,
    *model.RULES,
    *batch.RULES,
    *fine_tuning.RULES,
    *data.RULES,
    *events.RULES,
    *optimizer.RULES,
    *schedule.RULES,
    *decay.RULES,
    *hardware.RULES,
    *memory.RULES,
    *speed.RULES,
    *idle.RULES,
]
