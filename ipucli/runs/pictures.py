"""What a run, or the weights that it starts from, has seen of a user's own pictures."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ipucli.checkpoints import format_1
from ipucli.checkpoints.config import DECIDE_A_SCORE, changed_since, stored_config
from ipucli.checkpoints.file import read_pictures
from ipucli.checkpoints.lookup import Checkpoint, every_copy, open_checkpoint, run_folder
from ipucli.checkpoints.names import CONFIG_FILE
from ipucli.checkpoints.solution import Solution
from ipucli.config.options import Config
from ipucli.core.errors import DamageError, read_bytes
from ipucli.core.urls import is_url
from ipucli.datasets.catalogue import Split
from ipucli.datasets.own_pictures.hold_out import SeenPictures
from ipucli.datasets.own_pictures.listing import remark
from ipucli.datasets.own_pictures.table import OwnPictures, Picture, table_from_csv
from ipucli.planning.plan import Plan
from ipucli.runs.files import PICTURES_FILE, read_config_file
from ipucli.runs.mirror import local_folder
from ipucli.runs.retention import choose_checkpoint

_SPLIT_OPTIONS = ("validation-split", "split-seed", "label-column", "group-column", "group-pattern")


def seen_by_checkpoint(
    checkpoint: Checkpoint, own: OwnPictures, *, resumes: bool = False
) -> SeenPictures:
    """`own` are the pictures that are to be used. Paths tell something only of the run's own."""
    if not (header := checkpoint.header):
        return SeenPictures()
    seen, config = _digests_in(checkpoint.path), stored_config(checkpoint).config
    if header.version == 1:
        return format_1.seen_pictures(own, config, header.memo.data, seen.trained, resumes=resumes)
    if resumes:
        return seen
    stored = SeenPictures.of(_table_in(run_folder(checkpoint.path)))
    by_path = seen._replace(table=stored.table, groups=stored.groups)
    is_same_place = own.folder.resolve() == Path(config.dataset_path).resolve()
    seen = by_path if is_same_place else by_path._replace(table=())
    pool = own.rows(Split.TRAIN) if seen.trained and own.parts.keys() == {Split.TRAIN} else []
    if (
        pool
        and not seen.are_mostly_among(pool)
        and (is_same_place or by_path.are_mostly_among(pool))
    ):
        shared = "place" if is_same_place else "names"
        message = (
            f"the pictures of {own.folder} have the {shared} of the run's own, but other bytes"
        )
        hint = "the score is fair only if they are new, and not those saved again"
        return seen._replace(doubts=[remark("hold-out-unrecorded", message, hint)])
    return seen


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
    if table := _table_in(folder):
        seen = SeenPictures.of(table, seen.trained if newest else ())
    elif newest:
        seen = seen_by_checkpoint(newest, own, resumes=True)
    else:
        seen = format_1.redrawn_table(own, stored)
    is_as_it_was = all(stored.value(name) == config.value(name) for name in _SPLIT_OPTIONS)
    return seen if is_as_it_was else seen._replace(table=())


def seen_by_initial_weights(plan: Plan, own: OwnPictures, path: Path) -> SeenPictures:
    """Those of these pictures that the weights of `init-from`, at `path`, have seen."""
    seen = seen_by_checkpoint(choose_checkpoint(path)[0], own).with_rewritten(own.rows(Split.TRAIN))
    splits = own.parts if plan.config.validation else [Split.TRAIN]
    here = {picture.digest for split in splits for picture in own.rows(split)}
    return SeenPictures(seen.trained & here, seen.validates, doubts=seen.doubts)


def estimated_pictures(checkpoint: Checkpoint, config: Config) -> tuple[frozenset[str], list[str]]:
    """The digests of those with out-of-fold predictions, or else the options that void these."""
    if not (solution := Solution.read(checkpoint.path)):
        return frozenset(), []
    changed = changed_since(checkpoint, config, (x for x in DECIDE_A_SCORE if x != "label-column"))
    return frozenset(() if changed else solution.digests), changed


def _digests_in(checkpoint: Path) -> SeenPictures:
    found = read_pictures(checkpoint)
    trained, validates = (found.get(s.value, frozenset()) for s in (Split.TRAIN, Split.VALIDATION))
    return SeenPictures(trained, validates)


def _table_in(folder: Path) -> list[Picture]:
    file = folder / PICTURES_FILE
    return table_from_csv(read_bytes(file)) if file.is_file() else []
