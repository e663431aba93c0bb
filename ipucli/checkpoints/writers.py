"""Which instances write a run's files."""

from __future__ import annotations

import secrets
from pathlib import Path

from ipucli.cluster.group import ProcessGroup
from ipucli.storage.atomic import writing


def is_first_in(folder: Path, group: ProcessGroup) -> bool:
    """Whether no instance of lower rank sees the same `folder`. All must ask together.

    Host names cannot tell: one path may be a shared file system or a disk of each machine.
    So each instance leaves a mark, and looks for those of the others.
    """
    if group.size == 1:
        return True
    token = group.agree(secrets.token_hex(8))
    marks = [folder / f".ipucli-{token}-{rank}" for rank in range(group.size)]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        marks[group.rank].touch()
        group.barrier()
        is_first = not any(mark.exists() for mark in marks[: group.rank])
        group.barrier()
        marks[group.rank].unlink()
    return is_first
