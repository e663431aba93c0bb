"""From a key or flag as it was typed to the option that it means."""

from __future__ import annotations

from ipucli.config.options import OPTIONS
from ipucli.core.errors import InputError
from ipucli.core.words import did_you_mean, listing, quote

# Options of our own are left out, so that adding one never changes what a prefix means.
_ABBREVIABLE = [name for name, option in OPTIONS.items() if not option.own]


def split_key(written: str) -> tuple[str, str | None]:
    """`lr_schedule_params.power` is ("lr-schedule-params", "power")."""
    name, dot, key = written.strip().partition(".")
    return name.replace("_", "-"), key if dot else None


def option_name(name: str) -> str:
    if name in OPTIONS:
        return name
    matches = [known for known in _ABBREVIABLE if name and known.startswith(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        hint = f"write {listing(matches, 'or')}"
        raise InputError("ambiguous-option", f"{quote(name)} begins several options", hint)
    hint = did_you_mean(name, OPTIONS) or "`ipucli validate --help` lists the options"
    raise InputError("unknown-option", f"there is no option {quote(name)}", hint)
