"""Packages that only an extra installs."""

from __future__ import annotations

import importlib.util

from ipucli.core.errors import MachineError, install_hint


def is_importable(module: str) -> bool:
    """Whether the module is installed. It is not imported."""
    return importlib.util.find_spec(module) is not None


def need_extra(extra: str, module: str, message: str) -> None:
    """Raise `message`, with how to install the extra, unless its module is installed."""
    if not is_importable(module):
        raise MachineError(message, install_hint(extra))
