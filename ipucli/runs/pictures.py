"""What a run remembers of its own pictures: a table in its folder, and digests in checkpoints."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ipucli.checkpoints import format_1
from ipucli.checkpoints.config import stored_config
from ipucli.checkpoints.file import read_pictures
from ipucli.checkpoints.lookup import Checkpoint, every_copy, open_checkpoint
from ipucli.core.errors import DamageError
from ipucli.core.kinds import is_url
from ipucli.datasets.catalogue import Split
from ipucli.datasets.faults import read_bytes
from ipucli.datasets.own_pictures.hold_out import SeenPictures
from ipucli.datasets.own_pictures.table import OwnPictures, table_from_csv
from ipucli.planning.plan import Plan
from ipucli.runs.files import CONFIG_FILE, PICTURES_FILE, read_config_file
from ipucli.runs.mirror import local_folder

_SPLIT_OPTIONS = ("validation-split", "split-seed", "label-column", "group-column", "group-pattern")


def seen_by_checkpoint(checkpoint: Checkpoint, own: OwnPictures) -> SeenPictures:
    """`own` are the pictures that are to be scored."""
    if not (header := checkpoint.header):
        return SeenPictures()
    seen = _digests_in(checkpoint.path)
    if header.version > 1:
        return seen
    config = stored_config(checkpoint).config
    return format_1.seen_pictures(own, config, header.memo.data, seen.trained)


def seen_before_resuming(plan: Plan, own: OwnPictures) -> SeenPictures:
    """What the earlier part of the run saw. Its table holds only while the options do."""
    config = plan.config
    if not (config.resume and (place := config.checkpoint_output_dir)):
        return SeenPictures()
    folder, newest = local_folder(place), None
    for path in (each.path for each in every_copy(folder)[::-1] if each.is_as_written):
        with contextlib.suppress(DamageError):
            newest, seen = open_checkpoint(path), _digests_in(path)
            break
    # The checkpoint may still be at the run's URL, or on another process's machine.
    is_elsewhere = (is_url(place) or plan.launch.instances > 1) and (folder / CONFIG_FILE).exists()
    if not (newest or is_elsewhere):
        return SeenPictures()
    stored = (stored_config(newest) if newest else read_config_file(folder / CONFIG_FILE)).config
    if (folder / PICTURES_FILE).is_file():
        table = table_from_csv(read_bytes(folder / PICTURES_FILE))
        seen = SeenPictures.of(table, seen.trained if newest else ())
    elif not (newest and newest.header and newest.header.version > 1):
        seen = format_1.redrawn_table(own, stored)
    is_as_it_was = all(stored.value(name) == config.value(name) for name in _SPLIT_OPTIONS)
    return seen if is_as_it_was else seen._replace(table=())


def _digests_in(checkpoint: Path) -> SeenPictures:
    found = read_pictures(checkpoint)
    trained, validates = (found.get(s.value, frozenset()) for s in (Split.TRAIN, Split.VALIDATION))
    return SeenPictures(trained, validates)
