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
        program, *flags = shlex.split(named)
    except ValueError:
        raise MachineError(f"CC has an open quote: {named}", "correct CC") from None
    if not (path := shutil.which(program)):
        raise MachineError(f"there is no C compiler called {program}", "install gcc or clang")
    return [path, *flags]
