"""Folders that all of a machine's processes share, and that one of them fills."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Callable

STAGING_SECONDS = 7200.0
# Told what is being done, and how many of how many bytes or files are done.
OnProgress = Callable[[str, int, int], None]


def silently(activity: str, done: int, total: int) -> None:
    """Show no progress."""


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ipucli", kind)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:20]
