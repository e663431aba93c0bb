"""Writes a config into a user's file, as an entry that inherits nothing."""

from __future__ import annotations

from pathlib import Path

from ipucli.cluster.launch import poprun_flags, with_poprun_flags
from ipucli.config.files import ConfigFile, UnusableError
from ipucli.config.merge import Merged
from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS
from ipucli.config.resolve import Resolved
from ipucli.config.writer import plain, yaml_text
from ipucli.core.errors import CheckError
from ipucli.core.findings import COMMAND_LINE
from ipucli.core.kinds import PathText, Text
from ipucli.core.words import quote
from ipucli.storage.atomic import write_output


def copy_resolved(resolved: Resolved, path: Path, name: str, comment: str) -> None:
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
    kept = {option: value for option, value in values.items() if value is not None}
    _add_entry(path, name, kept, " ".join(comment.split()))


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
    entry = f"# {comment}\n{yaml_text({name: values})}".encode().replace(b"\n", newline)
    if not _has_entry(path, before + gap + entry, name):  # JSON, UTF-16, or an indented file.
        raise CheckError(f"{path} is in a form that an entry cannot be appended to", elsewhere)
    write_output(path, before + gap + entry)


def _has_entry(path: Path, content: bytes, name: str) -> bool:
    try:
        return name in ConfigFile(path, content.decode(errors="replace")).entries
    except UnusableError:
        return False
