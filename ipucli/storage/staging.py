"""Copies what lies behind a URL into this machine's cache."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ipucli.core.errors import MachineError
from ipucli.core.kinds import is_url
from ipucli.storage.atomic import replacing, writing
from ipucli.storage.cache import (
    STAGING_SECONDS,
    OnProgress,
    cache_folder,
    fingerprint,
    one_at_a_time,
    silently,
)
from ipucli.storage.remote import Remote


def on_this_machine(
    path: str, most_seconds: float = STAGING_SECONDS, progress: OnProgress = silently
) -> Path:
    return stage(path, most_seconds, progress) if is_url(path) else Path(path)


def stage(url: str, most_seconds: float, progress: OnProgress = silently) -> Path:
    """A local copy, made once for each machine.

    It is named after the listing and gets that name last, so neither a half-made copy nor an
    outdated one is ever taken for it. Copies share the files that have not changed.
    """
    remote = Remote(url)
    if not (files := remote.files()):
        raise MachineError(f"there is nothing at {url}", "check the URL")
    home = cache_folder("staged") / fingerprint(remote.url)
    whole, alone = home / fingerprint(files), remote.url.partition("?")[0].rpartition("/")[2]
    copy = whole / alone if "" in files else whole
    if whole.exists():
        return copy
    with one_at_a_time(home, most_seconds):
        if not whole.exists():
            partial = whole.with_suffix(".partial")
            done, total = 0, sum(file.size for file in files.values())
            for name, file in files.items():
                if not (shared := home / "files" / fingerprint(name, file)).exists():
                    remote.download(name, shared, file.size)
                _link(shared, partial / (name or alone))
                progress(f"copying {url}", done := done + file.size, total)
            with writing(whole):
                partial.rename(whole)
    return copy


def _link(shared: Path, path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            os.link(shared, path)
        except OSError:  # Some file systems have no links.
            with shared.open("rb") as source, replacing(path) as file:
                shutil.copyfileobj(source, file)
