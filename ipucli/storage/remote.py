"""Folders behind a URL, through fsspec."""

from __future__ import annotations

import contextlib
import importlib.util
import shutil
from pathlib import Path
from typing import Any, Iterator, NamedTuple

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

_INSTALL = "install the remote extra, from ipucli's source folder: pip install '.[remote]'"
_PIECE = 8 * 2**20


class RemoteFile(NamedTuple):
    """`version` changes whenever the content does."""

    size: int
    version: str


class Remote:
    """Names are relative to the URL, with forward slashes."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        if importlib.util.find_spec("fsspec") is None:
            raise MachineError(f"{url} needs fsspec, which is not installed", _INSTALL)
        import fsspec

        with self._failing("open"):
            self._system, root = fsspec.core.url_to_fs(self.url)
        self._root = root.rstrip("/")

    def files(self) -> dict[str, RemoteFile]:
        """A URL that names one file has it under the name ""."""
        with self._failing("list"):
            self._system.invalidate_cache()
            found: dict[str, Any] = self._system.find(self._root, detail=True)
        files = {}
        for path, about in sorted(found.items()):
            name = path[len(self._root) :].lstrip("/")
            # S3's console marks a folder with an empty key, and no name may lead out of the copy.
            if path.endswith("/") or about["type"] == "directory" or ".." in name.split("/"):
                continue
            if about.get("size") is None:  # A web server's listing has only names.
                with self._failing("list", name):
                    about = self._system.info(path)
            marks = (about.get(key) for key in ("ETag", "etag", "LastModified", "mtime"))
            if about.get("size") is None:
                raise MachineError(f"{path} does not say how large it is", "copy it here first")
            files[name] = RemoteFile(about["size"], str(next(filter(None, marks), "")))
        if len(files) > 1:
            files.pop("", None)
        return files

    def read(self, name: str) -> bytes:
        with self._failing("read", name):
            return bytes(self._system.cat_file(self._place(name)))

    def download(self, name: str, path: Path, size: int) -> None:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            with self._failing("read", name), self._system.open(self._place(name)) as source:
                shutil.copyfileobj(source, file, _PIECE)
            if file.tell() != size:
                message = f"{self.url}/{name} gave {file.tell():,} bytes, not {size:,}"
                raise MachineError(message, "try again, once nothing is writing to it")

    def upload(self, path: Path, name: str) -> None:
        """An object store shows a file only once it is whole."""
        with self._failing("write", name):
            if "/" in self._root and "s3" not in self._system.protocol:  # S3 would make a bucket.
                self._system.makedirs(self._place(name).rpartition("/")[0], exist_ok=True)
            self._system.put_file(str(path), self._place(name))

    def delete(self, name: str) -> None:
        with self._failing("delete", name), contextlib.suppress(FileNotFoundError):
            self._system.rm_file(self._place(name))

    def _place(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    @contextlib.contextmanager
    def _failing(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise MachineError(f"cannot {verb} {self.url}: {error}", _INSTALL) from error
        except Exception as error:  # Each kind of store has errors of its own.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            message = f"cannot {verb} {f'{self.url}/{name}'.rstrip('/')}: {cause}"
            raise MachineError(message, "check the URL, the network and the credentials") from error


def on_this_machine(
    path: str, most_seconds: float = STAGING_SECONDS, progress: OnProgress = silently
) -> Path:
    return stage(path, most_seconds, progress) if is_url(path) else Path(path)


def stage(url: str, most_seconds: float, progress: OnProgress = silently) -> Path:
    """A local copy, made once for each machine.

    It is named after the listing and gets that name last, so neither a half-made copy nor an
    outdated one is ever taken for it.
    """
    remote = Remote(url)
    if not (files := remote.files()):
        raise MachineError(f"there is nothing at {url}", "check the URL")
    home = cache_folder("staged") / fingerprint(remote.url)
    whole = home / fingerprint(files)
    partial, alone = whole.with_suffix(".partial"), remote.url.rpartition("/")[2]
    with one_at_a_time(home, most_seconds):
        if not whole.exists():
            done, total = 0, sum(file.size for file in files.values())
            for name, file in files.items():
                if not (partial / (name or alone)).exists():
                    remote.download(name, partial / (name or alone), file.size)
                progress(f"copying {url}", done := done + file.size, total)
            with writing(whole):
                partial.rename(whole)
    return whole / alone if "" in files else whole
