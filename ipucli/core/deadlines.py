"""A time limit for calls into libraries that would wait for a silent server for ever."""

from __future__ import annotations

import threading
import time
from typing import Callable, TypeVar

Result = TypeVar("Result")
_ABANDONED = "abandoned call"
# A job that was told to stop is soon killed, so it waits only for this share of a limit.
_SHARE_WHEN_STOPPING = 1 / 4


class StalledError(Exception):
    """A call made no progress within its time limit. It may still be running."""


def never() -> bool:
    return False


def within(
    seconds: float,
    call: Callable[[Callable[[], None]], Result],
    is_stopping: Callable[[], bool] = never,
) -> Result:
    """Run `call` in another thread. It gets a function to call whenever it makes progress."""
    results: list[Result] = []
    errors: list[BaseException] = []
    waited = 0.0

    def progressed() -> None:
        nonlocal waited
        waited = 0.0

    def run() -> None:
        try:
            results.append(call(progressed))
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive():
        if waited > seconds * (_SHARE_WHEN_STOPPING if is_stopping() else 1):
            thread.name = _ABANDONED
            raise StalledError(f"no answer for {waited:,.0f} s")
        began = time.monotonic()
        thread.join(0.1)
        waited += min(time.monotonic() - began, 1)  # The time that a job is suspended is no wait.
    if errors:
        raise errors[0]
    return results[0]


def has_abandoned_calls() -> bool:
    return any(thread.name == _ABANDONED for thread in threading.enumerate())
