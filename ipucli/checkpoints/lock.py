"""Keeps a second run out of a folder that is in use. A dead job's lock never blocks.

On the holder's own machine, the kernel knows whether it lives. Elsewhere no lock can be trusted:
a network file system may have none, or keep that of a machine that crashed. So the holder also
rewrites the file each second, and a lock that stays the same for a while is dead.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import os
import socket
import threading
import time
from pathlib import Path
from typing import Callable

from ipucli.checkpoints.names import LOCK_FILE
from ipucli.core.errors import CheckError, RunError
from ipucli.storage.atomic import writing

SILENT_SECONDS = 10


class FolderLock:
    """The file holds one line: a token, the machine, the process, and a count of beats."""

    def __init__(self, folder: Path, sleep: Callable[[float], None] = time.sleep) -> None:
        self._folder, self._path, self._sleep = folder, folder / LOCK_FILE, sleep
        self._holder = [os.urandom(8).hex(), _machine(), str(os.getpid())]
        self._released = threading.Event()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = self._acquire()
            self._write(0)
        self._thread = threading.Thread(target=self._beat, name="lock", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """A job that was suspended for long may have been taken for dead."""
        if self._read()[:3] != self._holder:
            message = f"{self._folder} was taken over by another run, or moved or removed"
            raise RunError(message, "this run has stopped without saving there")

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        if self._read()[:3] == self._holder:
            with contextlib.suppress(OSError):
                self._path.unlink()
        os.close(self._descriptor)

    def _acquire(self) -> int:
        while True:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                if self._is_free(descriptor):
                    return descriptor
            except BaseException:
                os.close(descriptor)
                raise
            os.close(descriptor)

    def _is_free(self, descriptor: int) -> bool:
        """False if the file is gone, or was a dead job's, so that it is worth another try."""
        is_ours, holder = _try_to_lock(descriptor), self._read()
        if not holder or (holder[1:2] == [_machine()] and is_ours is not None):
            if is_ours is False:
                raise self._in_use(holder)
            with contextlib.suppress(FileNotFoundError):
                return os.path.samestat(os.fstat(descriptor), self._path.stat())
            return False
        for _ in range(2 * SILENT_SECONDS):
            self._sleep(0.5)
            if not (now := self._read()):
                return False
            if now != holder:
                raise self._in_use(now)
        self._path.unlink(missing_ok=True)
        return False

    def _in_use(self, holder: list[str]) -> CheckError:
        who = f"process {holder[2]} on {holder[1].partition('/')[0]}" if holder[2:] else "a run"
        hint = "stop that run, or choose another checkpoint-output-dir"
        return CheckError(f"{self._folder} is in use by {who}", hint)

    def _read(self) -> list[str]:
        # Opened anew, since only then does NFS look for changes.
        with contextlib.suppress(FileNotFoundError):
            return self._path.read_text(errors="replace").split()
        return []

    def _write(self, beats: int) -> None:
        os.pwrite(self._descriptor, f"{' '.join(self._holder)} {beats}".ljust(255).encode(), 0)
        os.fsync(self._descriptor)

    def _beat(self) -> None:
        for beats in itertools.count(1):
            if self._released.wait(1):
                return
            with contextlib.suppress(OSError):  # The next save reports a disk that has failed.
                self._write(beats)


def _try_to_lock(descriptor: int) -> bool | None:
    """None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def _machine() -> str:
    """Containers on different machines can share a name, but not a kernel's boot."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return "/".join([socket.gethostname(), *(boot.read_text().split() if boot.exists() else [])])
