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
from ipucli.storage.atomic import replace_file
from ipucli.storage.cache import STAGING_SECONDS, OnProgress, cache_folder, fingerprint
from ipucli.storage.lock import one_at_a_time

_PER_REPORT = 1000
_NEARLY_BLACK = 16


class Examined(NamedTuple):
    """`digest` stands for the file's bytes. `range` is empty for a picture of 8 bits."""

    fault: str | None
    digest: str = ""
    range: str = ""
    is_blank: bool = False


def examine_all(paths: list[str], progress: OnProgress) -> dict[str, Examined]:
    """One process does it for all that share a cache. A faulty picture is always tried again."""
    key = fingerprint(Examined._fields, Path.cwd(), paths, [*map(_version, paths)])
    cached = cache_folder("examined") / key / "results"
    if known := _read(cached, paths):
        return known
    with contextlib.ExitStack() as turn:
        with contextlib.suppress(MachineError):  # A cache that is read-only only costs time.
            turn.enter_context(one_at_a_time(cached.parent, STAGING_SECONDS))
        return _read(cached, paths) or _examine_anew(cached, paths, progress)


def _read(cached: Path, paths: list[str]) -> dict[str, Examined] | None:
    with contextlib.suppress(OSError, ValueError):
        known = zip(paths, (Examined(*row) for row in json.loads(cached.read_bytes())))
        return {path: _examine(path) if found.fault else found for path, found in known}
    return None


def _examine_anew(cached: Path, paths: list[str], progress: OnProgress) -> dict[str, Examined]:
    results: list[Examined] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(paths), _PER_REPORT):
            results += pool.map(_examine, paths[start : start + _PER_REPORT])
            progress("checking pictures", len(results), len(paths))
    with contextlib.suppress(MachineError):
        replace_file(cached, json.dumps(results).encode())
    return dict(zip(paths, results))


def _version(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (about := Path(path).stat()).st_size, about.st_ctime_ns
    return None


def _examine(path: str) -> Examined:
    try:
        picture, value_range = pictures.decode_picture(Path(path), 8)
        digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except Exception as error:  # A decoder can raise anything at damaged bytes.
        return Examined(pictures.explain_fault(Path(path), error))
    extremes = np.array(picture.getextrema())
    is_blank = bool(extremes.max() < _NEARLY_BLACK or extremes.min() == 255)
    return Examined(None, digest, str(value_range or ""), is_blank)
