"""Finds a published model's files on this machine, with no network, and reads its configs."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ipucli.core.errors import ModelError, is_importable
from ipucli.models.pretrained.known import HUB_PREFIX, KNOWN
from ipucli.models.pretrained.published import Published, from_description, read_published

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", re.ASCII)
_MOST_JSON_BYTES = 2**24


class HubName(NamedTuple):
    """`revision` is a branch, a tag or a commit."""

    repository: str
    revision: str


def hub_name(name: str) -> HubName | None:
    """None for a folder. One that is there wins, unless the name begins with `hf-hub:`."""
    if name.startswith(HUB_PREFIX):
        name = name[len(HUB_PREFIX) :]
    elif os.path.exists(name):  # noqa: PTH110
        return None
    match = _HUB_NAME.fullmatch(name)
    return HubName(match[1], match[2] or "main") if match else None


def model_folder(name: str, revision: str | None = None) -> Path | None:
    """The folder that has the model's config, if this machine has one."""
    if not (hub := hub_name(name)):
        return Path(name) if os.path.isfile(Path(name, CONFIG)) else None  # noqa: PTH113
    if not is_importable("huggingface_hub"):
        return None
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(hub.repository, CONFIG, revision=revision or hub.revision)
    return Path(config).parent if isinstance(config, str) else None


def describe(name: str, description: str | None = None) -> Published | None:
    """From a run's description, from the files, or from what ipucli knows. Raises ModelError."""
    if description and (described := from_description(description)).name == name:
        return described
    hub = hub_name(name)
    if folder := model_folder(name):
        return read_published(name, folder.name if hub else None, joined_configs(folder))
    if hub and hub.repository in KNOWN:
        return read_published(name, None, KNOWN[hub.repository])
    if os.path.exists(name):  # noqa: PTH110
        hint = f"name the folder that holds {CONFIG} and {WEIGHTS}"
        raise ModelError(f"there is no {Path(name, CONFIG)}", hint)
    return None


def joined_configs(folder: Path) -> dict[str, Any]:
    """The model's config and its processor's, with timm's inner part, as one mapping."""
    config = read_json(folder / CONFIG)
    processor = read_json(folder / PROCESSOR) if (folder / PROCESSOR).exists() else {}
    inner = config.get("pretrained_cfg")
    joined = {**(inner if isinstance(inner, dict) else {}), **processor, **config}
    if "architecture" not in config:
        labels = config.get("id2label")
        is_classifier = "ForImageClassification" in str(config.get("architectures"))
        # Two labels are transformers' default, which it does not write down.
        joined["num_classes"] = is_classifier * (len(labels) if isinstance(labels, dict) else 2)
        if config.get("model_type") == "vit" and not processor:
            joined["size"] = config.get("image_size")
    return joined


def class_names(folder: Path) -> tuple[str, ...]:
    """Those of the model's own classifier, if its config has them."""
    config = read_json(folder / CONFIG)
    labels = config.get("id2label") or config.get("label_names") or ()
    if isinstance(labels, dict):
        labels = [labels.get(str(number), number) for number in range(len(labels))]
    return tuple(map(str, labels)) if isinstance(labels, list) else ()


def weight_files(folder: Path) -> list[Path]:
    """They may not be there."""
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [folder / WEIGHTS]
    shards = read_json(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict):
        raise ModelError(f"{folder / INDEX} has no weight_map", "download it again")
    return sorted({folder / Path(str(shard)).name for shard in shards.values()})


def read_json(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return {**json.loads(file.read(_MOST_JSON_BYTES))}
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", "check the file") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"{path} is no JSON object: {error}", "download it again") from None
