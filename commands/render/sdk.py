"""What the SDK will be told, in the words of its own API."""

from __future__ import annotations

from typing import Iterator, Mapping

from ipucli.planning.plan import Plan
from ipucli.planning.sdk import Phase, sdk_settings

from .console import Terminal


def show_sdk_settings(terminal: Terminal, plan: Plan) -> None:
    settings = sdk_settings(plan)
    process = {
        "TF_POPLAR_FLAGS": " ".join([*settings.poplar_flags, "--executable_cache_path=..."]),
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
    yield "set_pipelining_options", phase.pipelining_options
    yield "set_gradient_accumulation_options", phase.gradient_accumulation_options
    yield "set_infeed_queue_options", phase.infeed_queue_options
    counts = {"batch_size": phase.micro_batch, "steps_per_execution": phase.steps_per_execution}
    yield "steps, in micro batches", {**counts, "steps of one instance": phase.steps}


def _show_values(terminal: Terminal, values: Mapping[str, object], indent: str) -> None:
    for name, value in values.items():
        if isinstance(value, list) and isinstance(value[0], dict):
            value = {f"stage {number}": item for number, item in enumerate(value)}
        if isinstance(value, dict) and value:
            terminal.say(f"{indent}{name}")
            _show_values(terminal, value, indent + "  ")
        else:
            terminal.say(f"{indent}{name} = ", (str(value), "cyan"))
