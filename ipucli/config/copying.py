"""Writes a config into a user's file, whole or as what differs from its source."""

from __future__ import annotations

import os
from pathlib import Path

from ipucli.cluster.launch import poprun_flags, with_poprun_flags
from ipucli.config.files import SUFFIXES, ConfigFile, UnusableError
from ipucli.config.layer import Merged
from ipucli.config.option import Heading
from ipucli.config.options import EITHER_OR, OPTIONS
from ipucli.config.resolve import Resolved
from ipucli.config.writer import plain, yaml_text
from ipucli.core.errors import COMMAND_LINE, CheckError
from ipucli.core.kinds import PathText, Text, literal_path
from ipucli.core.text import quote
from ipucli.storage.atomic import write_output


def copy_resolved(resolved: Resolved, path: Path, name: str, comment: str) -> None:
    """Add an entry that inherits nothing."""
    _add_entry(path, name, _values(resolved), comment)


def copy_changes(resolved: Resolved, path: Path, name: str, comment: str) -> None:
    """Add an entry that extends the config's source, with what flags and searches changed."""
    if not (base := _reference(resolved, path)):
        copy_resolved(resolved, path, name, comment)
        return
    before, now = _values(resolved.without_flags()), _values(resolved)
    changes = {option: value for option, value in now.items() if before.get(option) != value}
    for option in before.keys() - now.keys():
        # Setting one of a pair already unsets the other.
        if not any(option in pair and changes.keys() & pair for pair in EITHER_OR):
            changes[option] = None
    _add_entry(path, name, {"extends": base, **changes}, comment)


def _reference(resolved: Resolved, path: Path) -> str | None:
    """What `extends` in the file `path` calls the config's source, if it can name it."""
    origin, name = resolved.origin, resolved.name
    if not (origin.file and name):
        return None
    if origin.in_preset:
        return None if path.is_file() and _has_entry(path, path.read_bytes(), name) else name
    if Path(origin.file).resolve() == path.resolve():
        return name
    if not origin.file.lower().endswith(SUFFIXES):
        return None
    file = literal_path(os.path.relpath(Path(origin.file).resolve(), path.parent.resolve()))
    return file if origin.line is None else f"{file}:{name}"


def _values(resolved: Resolved) -> dict[str, object]:
    config = resolved.config
    chosen = (n for n, o in OPTIONS.items() if config.is_set(n) and o.heading is not Heading.SOURCE)
    values = {option: plain(config.value(option), str) for option in chosen}
    # Paths stay as they were written, with ~ and variables, so that the file can be shared.
    texts = Merged(resolved.layers).texts
    paths = (name for name in values if isinstance(OPTIONS[name].kind, PathText))
    values.update({name: Text().read(texts[name]) for name in paths if name in texts})
    poprun = resolved.poprun_arguments
    if poprun and poprun_flags(poprun).get("--host", "").startswith("host1,"):  # Stand-ins.
        poprun = with_poprun_flags(poprun, {"--host": None})
    values.update({"poprun": poprun, "ignore": list(resolved.ignore) or None})
    return {option: value for option, value in values.items() if value is not None}


def _add_entry(path: Path, name: str, values: dict[str, object], comment: str) -> None:
    """What the file already holds stays, byte for byte."""
    before, elsewhere = b"", "choose another file"
    try:
        if path.is_file():
            file, before = ConfigFile.read(path, COMMAND_LINE), path.read_bytes()
            if file.is_one_config:
                raise CheckError(f"{path} holds one config, so it takes no entries", elsewhere)
            if name in file.entries:
                hint = "rename or remove it, or choose another file"
                raise CheckError(f"{path} already has an entry named {quote(name)}", hint)
    except UnusableError as error:
        raise CheckError(f"{error.finding.origin}: {error}", error.finding.hint) from None
    newline = b"\r\n" if b"\r\n" in before else b"\n"
    gap = newline * (2 - before.endswith(b"\n")) if before else b""
    entry = f"# {' '.join(comment.split())}\n{yaml_text({name: values})}".encode().replace(
        b"\n", newline
    )
    if not _has_entry(path, before + gap + entry, name):  # JSON, UTF-16, or an indented file.
        raise CheckError(f"{path} is in a form that an entry cannot be appended to", elsewhere)
    write_output(path, before + gap + entry)


def _has_entry(path: Path, content: bytes, name: str) -> bool:
    try:
        return name in ConfigFile(path, content.decode(errors="replace")).entries
    except UnusableError:
        return False
