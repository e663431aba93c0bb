"""What `train` and `eval` share: signals, and a config's errors in JSON."""

from __future__ import annotations

import contextlib
import os
import signal
from typing import Iterator

from ipucli.core.errors import ConfigError
from ipucli.engine.events import StopFlag

from .shared import Format, print_json

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SHOW_CURSOR = b"\x1b[?25h\n"


@contextlib.contextmanager
def stop_on_signals() -> Iterator[StopFlag]:
    """A signal asks the run to save and stop. A second Ctrl-C does not wait for that."""
    stop = StopFlag()

    def handle(number: int, _: object) -> None:
        if stop.signal and number == signal.SIGINT:
            if os.isatty(1):
                os.write(1, _SHOW_CURSOR)
            os._exit(128 + number)
        stop.signal = stop.signal or number

    before = {number: signal.signal(number, handle) for number in _STOP_SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def findings_as(output_format: Format) -> Iterator[None]:
    """A script that asked for JSON gets a config's errors as JSON too."""
    try:
        yield
    except ConfigError as error:
        if output_format is Format.JSON:
            print_json({"ok": False, "findings": [finding.record() for finding in error.findings]})
        raise
