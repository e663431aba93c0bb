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
from ipucli.storage.cache import OnProgress, cache_folder, fingerprint

_PER_REPORT = 1000
_NEARLY_BLACK = 16


class Examined(NamedTuple):
    """`digest` stands for the file's bytes. `range` is empty for a picture of 8 bits."""

    fault: str | None
    digest: str = ""
    range: str = ""
    is_blank: bool = False


def examine_all(paths: list[str], progress: OnProgress) -> dict[str, Examined]:
    """The results are cached. A faulty picture is tried again, since its disk may be back."""
    key = fingerprint(Examined._fields, Path.cwd(), paths, [*map(_version, paths)])
    cached = cache_folder("indexes") / key
    with contextlib.suppress(OSError, ValueError):
        known = zip(paths, (Examined(*row) for row in json.loads(cached.read_bytes())))
        return {path: _examine(path) if found.fault else found for path, found in known}
    results: list[Examined] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(paths), _PER_REPORT):
            results += pool.map(_examine, paths[start : start + _PER_REPORT])
            progress("checking pictures", len(results), len(paths))
    with contextlib.suppress(OSError, MachineError):  # A cache that is read-only only costs time.
        cached.parent.mkdir(parents=True, exist_ok=True)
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
