"""The config that a checkpoint holds, and what `eval` takes from it."""

from __future__ import annotations

import contextlib
import re
from typing import Iterable, Iterator, Sequence

import yaml

from ipucli.checkpoints.lookup import Checkpoint, run_folder
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.checkpoints.solution import Solution, read_thresholds
from ipucli.config.files import ConfigFile, UnusableError
from ipucli.config.layer import ConfigLayer, Setting
from ipucli.config.library import read_layer
from ipucli.config.option import Use
from ipucli.config.options import OPTIONS, Config
from ipucli.config.resolve import Resolved, Resolver
from ipucli.core.errors import (
    COMMAND_LINE,
    CheckError,
    ConfigError,
    DamageError,
    Finding,
    InputError,
    Origin,
    Severity,
    UsageError,
)
from ipucli.core.kinds import PathText, as_written

# The pictures that were scored are compared themselves, however they were chosen.
_OF_THE_CHOICE = ("seed", "validation-split", "split-seed", "group-column", "group-pattern")
DECIDE_A_SCORE = [
    name
    for name, option in OPTIONS.items()
    if option.for_eval and option.mathematical is True and name not in _OF_THE_CHOICE
]


def stored_layer(checkpoint: Checkpoint) -> ConfigLayer:
    """The checkpoint's whole config. It is empty for a plain weights file."""
    if checkpoint.header is None:
        return ConfigLayer()
    try:
        file = ConfigFile(checkpoint.path, checkpoint.header.config)
    except UnusableError as error:
        raise ConfigError([error.finding]) from None
    layer = read_layer(file.origin(), file.pairs)
    origin = Origin(f"the config in {checkpoint.path}")
    settings = (each._replace(origin=origin) for each in layer.settings)
    layer.settings = [
        _as_stored(each, checkpoint) if _is_path(each.name) else each for each in settings
    ]
    return layer


def _as_stored(path: Setting, checkpoint: Checkpoint) -> Setting:
    """It expands no variable, or a stranger's file could send this machine's secrets to a URL.

    Its `~` is the home of the run's owner, which the run's own config file has in full.
    """
    if not isinstance(text := path.value, str):
        return path
    if text.startswith("~/"):
        with contextlib.suppress(UnusableError):
            file = ConfigFile.read(run_folder(checkpoint.path) / CONFIG_FILE, COMMAND_LINE)
            own = (
                s.value
                for s in read_layer(file.origin(), file.pairs).settings
                if s.name == path.name
            )
            text = next((x for x in own if isinstance(x, str) and x.endswith(text[1:])), text)
    return path._replace(value=re.sub(r"(?<!\$)\$\{(?!\\x)", "$${", as_written(text)))


def _is_path(name: str) -> bool:
    return name in OPTIONS and isinstance(OPTIONS[name].kind, PathText)


def stored_config(checkpoint: Checkpoint) -> Resolved:
    return Resolver(ConfigLayer(), base=[stored_layer(checkpoint)]).one()


def changed_since(checkpoint: Checkpoint, config: Config, names: Iterable[str]) -> list[str]:
    """Those of these options that the checkpoint has another value for."""
    stored = stored_config(checkpoint).config
    return [name for name in names if stored.value(name) != config.value(name)]


def on_calibration(checkpoint: Checkpoint, config: Config) -> Iterator[Finding]:
    if Solution.read(checkpoint.path) or read_thresholds(checkpoint.path) is not None:
        for name in changed_since(checkpoint, config, ["image-size", "framing", "score-mirrored"]):
            message = f"the model's confidence and thresholds were fitted with another {name}"
            hint = "leave it out, or train again with it"
            yield Finding("calibration-differs", Severity.WARNING, message, hint, name)


def stored_values(checkpoint: Checkpoint) -> dict[str, object] | None:
    """The stored options by attribute, even those that this installation would not know."""
    if checkpoint.header is None:
        return None
    try:  # The text is what `yaml.dump` made, so here YAML's guesses are right.
        settings = stored_layer(checkpoint).settings  # This holds it to the reader's limits first.
        values = yaml.safe_load(checkpoint.header.config)
        paths = (each for each in settings if _is_path(each.name) and each.value)
        values.update({each.name: str(OPTIONS[each.name].kind.read(each.value)) for each in paths})
        return {str(name).replace("-", "_"): value for name, value in values.items()}
    except (yaml.YAMLError, AttributeError, InputError) as error:
        raise DamageError(f"the config in {checkpoint.path} cannot be read") from error


def resolve_for_scoring(flags: ConfigLayer, checkpoint: Checkpoint) -> Resolved:
    """Resolve the flags over the checkpoint's own config, with training off."""
    resolved = Resolver(flags, base=[_layer_for_scoring(checkpoint, flags)]).one()
    if resolved.config.matrix:
        raise UsageError("a matrix is for validate, plan and train", "add --matrix null")
    is_set = resolved.config.is_set
    named = is_set("dataset") and (is_set("model-name") or is_set("pretrained"))
    if not named and not resolved.broken:
        hint = "name them with --model-name and --dataset, or with --config"
        raise CheckError(f"{checkpoint.path} does not say which model and data it is for", hint)
    if checkpoint.header and resolved.config.is_set("multi-label"):
        has_several = bool(stored_config(checkpoint).config.multi_label)
        if has_several != bool(resolved.config.multi_label):
            labels = "several labels" if has_several else "one label"
            message = f"{checkpoint.title} gives a picture {labels}"
            raise CheckError(
                f"{message}, and only training can change that", "leave out multi-label"
            )
    scoring: dict[str, object] = {"training": False, "validation": True}
    scoring["checkpoint_output_dir"] = None
    if checkpoint.header and not stored_config(checkpoint).config.is_set("pool-patches"):
        newer = (OPTIONS[name] for name in ("framing", "pool-patches"))  # Than the checkpoint.
        scoring.update(
            {x.attribute: x.default for x in newer if resolved.config.origin(x.name).in_preset}
        )
    return resolved.settled(checkpoint_input_dir=str(checkpoint.path.parent), **scoring)


def _layer_for_scoring(checkpoint: Checkpoint, flags: ConfigLayer) -> ConfigLayer:
    """The stored options that describe the model, its data and its device, to lie under `flags`."""
    layer = stored_layer(checkpoint)
    stored, given = ({s.name: s.value for s in each.settings} for each in (layer, flags))
    kept = {name for name, option in OPTIONS.items() if option.for_eval}
    if "dataset" in given and str(given["dataset"]).lower() != stored.get("dataset"):
        kept -= {"dataset-path"}
    if given.keys() & {"dataset", "dataset-path", "synthetic-data"}:
        kept -= {"synthetic-data"}
    elif "synthetic-data" in stored:
        kept |= {"validation-size"}  # No disk says how much noise there is.
        message = "the checkpoint was trained on synthetic data, so it is scored on noise"
        hint = "to score real images, add --synthetic-data null"
        layer.findings.append(
            Finding("scored-on-noise", Severity.WARNING, message, hint, "synthetic-data")
        )
    layer.settings = [setting for setting in layer.settings if setting.name in kept]
    if checkpoint.header and "raw-pixels" not in stored:  # It was trained before that option.
        layer.settings.append(Setting("raw-pixels", "false", Origin(checkpoint.title)))
    return layer


def idle_flags(flags: ConfigLayer, use: Use, findings: Sequence[Finding]) -> list[Finding]:
    """Warn of each flag that this use does not read, or that the rules have found idle."""
    by_rules = {each.option: each for each in findings if each.rule == "no-effect"}
    given = {x.name: x.origin for x in flags.settings if x.name in OPTIONS and x.value is not None}
    idle = []
    for name, origin in given.items():
        is_read = OPTIONS[name].use <= use
        if name in by_rules and (is_read or use is Use.SCORING):
            idle.append(by_rules[name])
        elif not is_read:
            idle.append(idle_flag(name, origin))
    return idle


def idle_flag(name: str, origin: Origin) -> Finding:
    message = f"{name} has no effect on this command"
    return Finding("no-effect", Severity.WARNING, message, "leave it out", name, origin)
