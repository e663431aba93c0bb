"""Which options a command reads, by what it uses a config for."""

from __future__ import annotations

from enum import IntEnum

from ipucli.config.layer import ConfigLayer
from ipucli.config.option import When
from ipucli.config.options import OPTIONS
from ipucli.core.findings import Finding, Severity


class Use(IntEnum):
    """Each reads the options of those before it, and more."""

    MODEL = 1
    SCORING = 2
    TRAINING = 3


# A plain weights file does not say which model it is for. No other option changes its outputs.
_DESCRIBING_A_MODEL = (
    "config", "config-path", "plugin", "model-name", "pretrained", "pretrained-record",
    "norm-layer", "dataset", "image-size", "class-names", "num-classes",
    "accelerator-side-preprocess", "fused-preprocessing",
)  # fmt: skip
# `train` may read these without training. `eval` decides them for itself.
_NOT_FOR_EVAL = (
    "matrix", "training", "validation", "compile-only", "checkpoint-input-dir",
    "checkpoint-output-dir", "clean-dir", "logs-per-epoch", "early-stopping-metric",
)  # fmt: skip


def first_use(name: str) -> Use:
    if name in _DESCRIBING_A_MODEL:
        return Use.MODEL
    is_for_training = name in _NOT_FOR_EVAL or When.TRAINING in OPTIONS[name].effect
    return Use.TRAINING if is_for_training else Use.SCORING


def unread_flags(flags: ConfigLayer, use: Use) -> list[Finding]:
    given = {each.name: each.origin for each in flags.settings if each.name in OPTIONS}
    return [
        Finding(
            "no-effect", Severity.WARNING, f"{name} has no effect on this command", "leave it out",
            name, origin,
        )
        for name, origin in given.items()
        if first_use(name) > use
    ]  # fmt: skip
