"""Standard output and error, which a run must outlive."""

from __future__ import annotations

import errno
import io
import os
import sys
from typing import Any


class Outlet(io.RawIOBase):
    """A descriptor that drops what it cannot take.

    `ipucli train | head`, a closed terminal or a log on a full disk must not lose the run.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.fault: OSError | None = None
        self.is_lost = False

    def write(self, data: Any) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:  # A launcher may hand over a pipe that does not block.
            import select

            select.select([], [self._descriptor], [])
            return 0
        except OSError as error:
            reader_has_gone = error.errno in (errno.EPIPE, errno.EIO, errno.EBADF)
            self.fault = self.fault if reader_has_gone else error
            self.is_lost = True
            return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def open_outlets() -> Outlet:
    """Replace both streams, and return standard output's outlet."""
    encoding, outlets = getattr(sys.stdout, "encoding", "utf-8"), (Outlet(1), Outlet(2))
    # A name that the terminal's encoding lacks must not end a run either.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", None, True)
        for outlet in outlets
    )
    return outlets[0]


def is_read() -> bool:
    """Whether anybody still reads standard output."""
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return not (isinstance(outlet, Outlet) and outlet.is_lost)
