"""Folders that all of a machine's processes share, and that one of them fills."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import time
from pathlib import Path
from typing import Callable, Iterator

from ipucli.core.errors import MachineError
from ipucli.storage.atomic import writing

STAGING_SECONDS = 7200.0
# Told what is being done, and how many of how many bytes or files are done.
OnProgress = Callable[[str, int, int], None]


def silently(activity: str, done: int, total: int) -> None:
    """Show no progress."""


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ipucli", kind)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:20]


@contextlib.contextmanager
def one_at_a_time(folder: Path, most_seconds: float) -> Iterator[None]:
    """The others wait, and then find the work done. The kernel frees a dead process's turn."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + most_seconds
    try:
        while not _take_turn(descriptor):
            if time.monotonic() > deadline:
                message = f"another process has been filling {folder} for {most_seconds:,.0f} s"
                raise MachineError(message, "check on it, or raise staging-time-limit")
            time.sleep(0.2)
        yield
    finally:
        os.close(descriptor)


def _take_turn(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # There are no locks here. Each file is still whole or absent.
        pass
    return True
