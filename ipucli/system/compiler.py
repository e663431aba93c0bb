"""Finds the C compiler that builds the host's kernels."""

from __future__ import annotations

import os
import shlex
import shutil

from ipucli.core.errors import MachineError


def compiler_command() -> list[str]:
    """The compiler that `$CC` names, or else `cc`, followed by any flags in `$CC`."""
    named = os.environ.get("CC", "").strip() or "cc"
    if named == "false":
        raise MachineError("CC=false turns them off", "unset CC")
    try:
        words = shlex.split(named)
    except ValueError:
        raise MachineError(f"CC has an open quote: {named}", "correct CC") from None
    if not shutil.which(words[0]):
        raise MachineError(f"there is no C compiler called {words[0]}", "install gcc or clang")
    return words
