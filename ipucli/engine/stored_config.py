"""The config in a checkpoint, and what `eval` takes from it."""

from __future__ import annotations

from typing import Any

import yaml

from ipucli.checkpoints.lookup import Checkpoint
from ipucli.config.files import ConfigFile, UnusableError
from ipucli.config.layer import ConfigLayer
from ipucli.config.library import read_layer
from ipucli.config.options import OPTIONS
from ipucli.core.errors import ConfigError, DamageError
from ipucli.core.findings import Finding, Origin, Severity


def stored_layer(checkpoint: Checkpoint) -> ConfigLayer:
    """The whole of the config, or nothing for a file that has none."""
    if checkpoint.header is None:
        return ConfigLayer()
    try:
        file = ConfigFile(checkpoint.path, checkpoint.header.config)
    except UnusableError as error:
        raise ConfigError([error.finding]) from None
    layer, origin = (
        read_layer(file.origin(), file.pairs),
        Origin(f"the config in {checkpoint.path}"),
    )
    layer.settings = [setting._replace(origin=origin) for setting in layer.settings]
    return layer


def stored_texts(checkpoint: Checkpoint) -> dict[str, Any]:
    """Its options by attribute, even those that this installation would not know."""
    assert checkpoint.header is not None
    try:  # The text is what `yaml.dump` made, so here YAML's guesses are right.
        stored_layer(checkpoint)  # This holds it to the reader's limits first.
        values = yaml.safe_load(checkpoint.header.config)
        return {str(name).replace("-", "_"): value for name, value in values.items()}
    except (yaml.YAMLError, AttributeError) as error:
        raise DamageError(f"the config in {checkpoint.path} cannot be read") from error


def layer_for_scoring(checkpoint: Checkpoint, flags: ConfigLayer) -> ConfigLayer:
    layer = stored_layer(checkpoint)
    stored, given = ({s.name: s.value for s in each.settings} for each in (layer, flags))
    kept = {name for name, option in OPTIONS.items() if option.for_eval}
    if "dataset" in given and str(given["dataset"]).lower() != stored.get("dataset"):
        kept -= {"dataset-path"}
    if given.keys() & {"dataset", "dataset-path", "synthetic-data"}:
        kept -= {"synthetic-data"}
    elif "synthetic-data" in stored:
        message = "the checkpoint was trained on synthetic data, so it is scored on noise"
        hint = "to score real images, add --synthetic-data null"
        layer.findings.append(
            Finding("scored-on-noise", Severity.WARNING, message, hint, "synthetic-data")
        )
    layer.settings = [setting for setting in layer.settings if setting.name in kept]
    return layer
