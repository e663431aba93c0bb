"""Starts the command. It imports next to nothing until Ctrl-C is taken care of."""

from __future__ import annotations

import gc
import os
import signal
import sys
from types import FrameType

_INTERRUPTED = 128 + signal.SIGINT
_SECONDS_FOR_EXIT_HANDLERS = 5


def run() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    # Imports and a parsed file are many objects that all stay, and not worth scanning so often.
    gc.set_threshold(100_000)
    try:
        from ipucli.commands.main import main

        main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except SystemExit as ending:
        _limit_exit_handlers(ending.code if isinstance(ending.code, int) else 0)
        raise


def _interrupt(number: int, frame: FrameType | None) -> None:
    """A library that is interrupted as it loads may report a broken installation, or crash."""
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            os._exit(_INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt


def _limit_exit_handlers(status: int) -> None:
    """A library whose call was abandoned would wait for that call again as Python exits."""
    deadlines = sys.modules.get("ipucli.core.deadlines")
    if deadlines and deadlines.has_abandoned_calls():
        from threading import Timer

        timer = Timer(_SECONDS_FOR_EXIT_HANDLERS, os._exit, [status])
        timer.daemon = True
        timer.start()


if __name__ == "__main__":
    run()
