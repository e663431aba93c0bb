"""Decodes every picture once before a run, so that none fails later."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ipucli.core.errors import MachineError
from ipucli.datasets import pictures
from ipucli.storage.cache import (
    STAGING_SECONDS,
    OnProgress,
    Shelf,
    fingerprint,
    one_at_a_time,
)

_PER_REPORT = 1000
_NEARLY_BLACK = 16


class PictureFacts(NamedTuple):
    """`digest` stands for the file's bytes. `range` is empty for a picture of 8 bits."""

    fault: str | None
    digest: str = ""
    range: str = ""
    is_blank: bool = False


def examine_all(root: Path, paths: list[str], progress: OnProgress) -> dict[str, PictureFacts]:
    """One process does it for all that share a cache. A faulty picture is always tried again."""
    keys = {path: _version(path) for path in paths}
    shelf = Shelf("examined", fingerprint(PictureFacts._fields, root.resolve()))
    with contextlib.ExitStack() as turn, shelf, ThreadPoolExecutor(os.cpu_count()) as pool:
        with contextlib.suppress(MachineError):  # A cache that is read-only only costs time.
            turn.enter_context(one_at_a_time(shelf.folder, STAGING_SECONDS))
        known = shelf.find(keys.values())
        found = {
            p: PictureFacts(*json.loads(known[key])) for p, key in keys.items() if key in known
        }
        new = [path for path in keys if path not in found]
        for part in (new[n : n + _PER_REPORT] for n in range(0, len(new), _PER_REPORT)):
            for path, facts in zip(part, pool.map(_examine, part)):
                found[path] = facts
                if not facts.fault:
                    shelf.add(keys[path], json.dumps(facts).encode())
            progress("checking pictures", len(found), len(keys))
    return {path: found[path] for path in keys}


def _version(path: str) -> str:
    """It changes when the file does, and not with the folder that a command is run in."""
    with contextlib.suppress(OSError):
        about = Path(path).stat()
        return fingerprint(Path(path).name, about.st_ino, about.st_size, about.st_ctime_ns)
    return ""


def _examine(path: str) -> PictureFacts:
    try:
        picture, value_range = pictures.decode_picture(Path(path), 8)
        digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except Exception as error:  # A decoder can raise anything at damaged bytes.
        return PictureFacts(pictures.explain_fault(Path(path), error))
    extremes = np.array(picture.getextrema())
    is_blank = bool(extremes.max() < _NEARLY_BLACK or extremes.min() == 255)
    return PictureFacts(None, digest, str(value_range or ""), is_blank)
