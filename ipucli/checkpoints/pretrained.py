"""Brings a pretrained model to a run, and lets `hf-hub:NAME` stand for a checkpoint."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ipucli.checkpoints.file import Header, Progress, State, write_checkpoint
from ipucli.checkpoints.lookup import every_copy, open_checkpoint
from ipucli.checkpoints.mirror import local_folder
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.checkpoints.stored_config import stored_values
from ipucli.config.keywords import keyword_layer
from ipucli.config.layer import ConfigLayer
from ipucli.config.resolve import Resolved, Resolver
from ipucli.config.writer import config_yaml
from ipucli.core.errors import CheckError, ConfigError, IpucliError
from ipucli.core.kinds import literal_path
from ipucli.models.pretrained import hub
from ipucli.models.pretrained.files import HUB_PREFIX, class_names, describe
from ipucli.models.pretrained.weights import published_weights
from ipucli.planning.planner import preview
from ipucli.storage.atomic import writing
from ipucli.storage.cache import OnProgress, cache_folder, fingerprint
from ipucli.storage.staging import on_this_machine

# timm's configs do not name ImageNet's classes, and this one's does.
_HAS_IMAGENET_NAMES = "microsoft/resnet-50"


def with_pretrained_model(resolved: Resolved, progress: OnProgress) -> Resolved:
    """Download the model if its weights will be needed, and record what it is."""
    config = resolved.config
    if not (name := config.pretrained) or resolved.broken:
        return resolved
    if record := _recorded_by_the_run(resolved):
        return resolved.settled(pretrained_record=record)
    known = describe(name, config.pretrained_record)
    is_recorded = bool(known and known.record == config.pretrained_record)
    if config.training or not is_recorded:
        revision = known.revision if known and is_recorded else None
        hub.fetch(name, revision, progress, config.staging_time_limit)
        known = describe(name, config.pretrained_record)
    return resolved.settled(pretrained_record=known and known.record)


def _recorded_by_the_run(resolved: Resolved) -> str | None:
    """A resumed run keeps its model, wherever the Hub's branch has moved since."""
    config = resolved.config
    if not (config.resume and config.checkpoint_output_dir):
        return None
    folder = local_folder(config.checkpoint_output_dir)
    if (folder / CONFIG_FILE).is_file():
        stored = Resolver(ConfigLayer()).named(literal_path(str(folder / CONFIG_FILE))).config
        return stored.pretrained_record if stored.pretrained == config.pretrained else None
    for listed in reversed(every_copy(folder)):
        with contextlib.suppress(CheckError):
            values = stored_values(open_checkpoint(listed.path)) or {}
            if values.get("pretrained") == config.pretrained:
                return str(values.get("pretrained_record"))
    return None


def checkpoint_path(place: str, flags: ConfigLayer, progress: OnProgress) -> Path:
    """The file or folder on this machine for a path, a URL or `hf-hub:NAME`."""
    if not place.startswith(HUB_PREFIX):
        return on_this_machine(place, progress=progress)
    name, side = place[len(HUB_PREFIX) :], Resolver(flags).one().config.image_size
    folder, published = hub.fetch(name, progress=progress), describe(name)
    if not (published and published.classes):
        hint = f"train one: ipucli train --config finetune --pretrained {name} --dataset-path DATA"
        raise CheckError(f"{name} has no classifier of its own", hint)
    names = class_names(folder) or (_imagenet_names() if published.classes == 1000 else ())
    options = {
        "pretrained": name, "pretrained_record": published.record, "image_size": side,
        "dataset": "folder", "num_classes": published.classes, "class_names": [*names] or None,
        "precision": "32.32", "micro_batch_size": 16,
    }  # fmt: skip
    versions = [path.stat().st_mtime_ns for path in sorted(folder.iterdir())]
    path = cache_folder("published") / fingerprint(options, versions) / f"{Path(name).name}.h5"
    if not path.exists():
        verdict = preview(Resolver(keyword_layer(options)).one())
        if not (plan := verdict.plan):
            raise ConfigError(verdict.findings)
        weights = published_weights(published, folder, plan.graph, with_classifier=True)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        state = State({key: weights[key] for key in plan.graph.weights}, {})
        write_checkpoint(path, Header(config_yaml(plan.config), Progress(0, 0, 0.0)), state)
    return path


def _imagenet_names() -> tuple[str, ...]:
    with contextlib.suppress(IpucliError):  # Without them, classes go by their numbers.
        return class_names(hub.fetch_config(_HAS_IMAGENET_NAMES))
    return ()
