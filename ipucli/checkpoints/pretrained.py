"""Brings a pretrained model to a run, and records which it is."""

from __future__ import annotations

import contextlib

from ipucli.checkpoints.lookup import every_copy, open_checkpoint
from ipucli.checkpoints.mirror import local_folder
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.checkpoints.stored_config import stored_values
from ipucli.config.layer import ConfigLayer
from ipucli.config.resolve import Resolved, Resolver
from ipucli.core.errors import CheckError
from ipucli.core.kinds import literal_path
from ipucli.models.pretrained import hub
from ipucli.models.pretrained.files import describe
from ipucli.storage.cache import OnProgress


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
