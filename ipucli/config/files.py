"""Config files and presets, and the entries in them."""

from __future__ import annotations

import importlib.util
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ipucli.config import yaml_tree
from ipucli.config.yaml_tree import Node, Pair
from ipucli.core.errors import InputError
from ipucli.core.findings import Finding, Origin

SUFFIXES = (".yml", ".yaml", ".json")


class UnusableError(Exception):
    """A config that cannot be put together at all."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class ConfigFile:
    """A parsed file. It holds named entries, or one config with no name above it."""

    def __init__(self, path: Path, text: str, *, is_preset: bool = False) -> None:
        self.path, self.is_preset = path, is_preset
        try:
            self.root = yaml_tree.parse(text)
            if not isinstance(self.root.value, (tuple, type(None))):
                hint = "write `name:` and under it, indented, `option: value`"
                raise InputError("invalid-file", "the file is not a mapping", hint, self.root.line)
        except InputError as error:
            raise UnusableError(error.finding(self.origin())) from None
        self.pairs: tuple[Pair, ...] = self.root.value or ()

    @classmethod
    def read(cls, path: Path, named_at: Origin, *, is_preset: bool = False) -> ConfigFile:
        try:
            with path.open("rb") as file:
                content = file.read(yaml_tree.MOST_BYTES + 1)
        except (OSError, ValueError) as error:
            message = f"cannot read {path}: {getattr(error, 'strerror', error)}"
            hint = "check the path; it is relative to the current folder"
            if named_at.file:
                hint = f"check the path; it is relative to {named_at.file}"
            raise UnusableError(
                InputError("invalid-file", message, hint).finding(named_at)
            ) from None
        if len(content) > yaml_tree.MOST_BYTES:
            message = f"{path} is larger than {yaml_tree.MOST_BYTES // 2**20} MiB"
            error_ = InputError("invalid-file", message, "check that this is a config file")
            raise UnusableError(error_.finding(named_at))
        return cls(path, yaml_tree.decode(content), is_preset=is_preset)

    def origin(self, line: int | None = None) -> Origin:
        return Origin("a config file", str(self.path), line)

    @cached_property
    def entries(self) -> dict[str, list[Pair]]:
        """By name. More than one for a name is an error, but only for whoever asks for it."""
        entries: dict[str, list[Pair]] = {}
        for pair in self.pairs:
            entries.setdefault(pair.key, []).append(pair)
        return entries

    def entry(self, name: str) -> Entry:
        first, *others = self.entries[name]
        if others:
            error = yaml_tree.duplicate(name, first.line, others[0].line)
            raise UnusableError(error.finding(self.origin()))
        return Entry(name, self, first.node, first.line)

    def whole(self) -> Entry:
        return Entry(self.path.stem if self.is_preset else str(self.path), self, self.root, None)


class Entry(NamedTuple):
    """One config in a file. `line` is that of its name, or None if it is the whole file."""

    name: str
    file: ConfigFile
    node: Node
    line: int | None

    @property
    def source(self) -> str:
        if self.file.is_preset:
            return f"preset {self.name}"
        return self.name if self.line is None else f"{self.name} in {self.file.path}"


def preset_paths() -> dict[str, Path]:
    spec = importlib.util.find_spec("ipucli.presets")
    assert spec is not None
    assert spec.origin is not None
    return {path.stem: path for path in sorted(Path(spec.origin).parent.glob("*.yml"))}
