"""Finds entries by name, and unrolls what they inherit into layers."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Iterator

from ipucli.config import yaml_tree
from ipucli.config.files import SUFFIXES, ConfigFile, Entry, UnusableError, preset_paths
from ipucli.config.layer import Layer
from ipucli.config.names import option_name, split_key
from ipucli.config.option import Group
from ipucli.config.options import OPTIONS
from ipucli.config.yaml_tree import Node, Pair
from ipucli.core.errors import InputError
from ipucli.core.findings import Finding, Origin, Severity
from ipucli.core.kinds import Boolean, PathText, Text
from ipucli.core.words import did_you_mean, quote

MOST_LAYERS = 200
# What an entry may hold beside options. The first two are inherited like options.
INHERITED_KEYS = ("poprun", "ignore")
_OWN_KEYS = ("extends", "abstract")


class Library:
    """The files that one command has read. Each is read once, however many entries use it."""

    def __init__(self) -> None:
        self._files: dict[str, ConfigFile] = {}
        self._layers: dict[int, Layer] = {}

    @cached_property
    def _presets(self) -> dict[str, Path]:
        return preset_paths()

    def file(self, path: Path, named_at: Origin, *, is_preset: bool = False) -> ConfigFile:
        key = os.path.realpath(path)
        if key not in self._files:
            self._files[key] = ConfigFile.read(path, named_at, is_preset=is_preset)
        return self._files[key]

    def find(
        self, name: str, file: ConfigFile | None, named_at: Origin, *, presets: bool = True
    ) -> Entry:
        """The entry `name` of `file`, or else the preset."""
        if file and name in file.entries:
            return file.entry(name)
        if presets and name in self._presets:
            return self.file(self._presets[name], named_at, is_preset=True).whole()
        places = ([f"entry of {file.path}"] if file else []) + ["preset"] * presets
        known = [*(file.entries if file else ()), *(self._presets if presets else ())]
        hint = did_you_mean(name, known) or f"choose one of {', '.join(known[:25])}"
        if not known:
            hint = "the file has no entries"
        elif name in self._presets:
            hint = f"the preset {name} is found only where no file is named"
        message = f"no {' or '.join(places)} is named {quote(name)}"
        raise UnusableError(InputError("unknown-config", message, hint).finding(named_at, "config"))

    def whole_file(self, path: Path, named_at: Origin) -> Entry:
        """A file that holds one config with no name above it."""
        file = self.file(path, named_at)
        if file.pairs and all(_looks_like_entry(pair) for pair in file.pairs):
            hint = f"name one: --config-path {path} --config {file.pairs[0].key}"
            if named_at.file:
                hint = f"name one: extends: {path.name}:{file.pairs[0].key}"
            error = InputError("unknown-config", f"{path} holds named entries", hint)
            raise UnusableError(error.finding(named_at, "config"))
        return file.whole()

    def layers(self, entry: Entry) -> list[Layer]:
        """The entry and all that it inherits, weakest first."""
        layers = []
        for layer in self._unroll(entry, entry.node, ()):
            layers.append(layer)
            if len(layers) > MOST_LAYERS:
                raise _too_much_inherited(entry)
        return layers

    def _unroll(self, entry: Entry, node: Node, heirs: tuple[Node, ...]) -> Iterator[Layer]:
        file, pairs = entry.file, node.value
        if len(heirs) > MOST_LAYERS:
            raise _too_much_inherited(entry)
        if not isinstance(pairs, tuple):
            fault = "is empty" if pairs is None else "is not a mapping of options"
            hint = "write its options as `option: value`, one on each line"
            error = InputError("invalid-file", f"{quote(entry.name)} {fault}", hint)
            raise UnusableError(error.finding(file.origin(entry.line)))
        heirs = (*heirs, node)
        try:
            for pair in pairs:
                if pair.key == "extends" and pair.node.value is not None:
                    base = self._base(entry, pair, heirs)
                    yield from self._unroll(base, base.node, heirs)
            for source in yaml_tree.merged(pairs):
                yield from self._unroll(entry, source, heirs)
        except InputError as error:
            raise UnusableError(error.finding(file.origin(node.line))) from None
        if id(node) not in self._layers:
            self._layers[id(node)] = read_layer(file, pairs)
        yield self._layers[id(node)]

    def _base(self, entry: Entry, extends: Pair, heirs: tuple[Node, ...]) -> Entry:
        origin = entry.file.origin(extends.line)
        try:
            base = self._follow(entry, Text().read(yaml_tree.plain(extends.node)), origin)
            if any(base.node is heir for heir in heirs):
                message = f"{quote(base.name)} ends up extending itself"
                raise InputError("invalid-file", message, "remove one `extends` of the circle")
        except InputError as error:
            raise UnusableError(error.finding(origin, about="extends")) from None
        return base

    def _follow(self, entry: Entry, target: str, origin: Origin) -> Entry:
        path, colon, name = target.rpartition(":")
        if colon and path.lower().endswith(SUFFIXES):
            other = self.file(entry.file.path.parent / PathText().read(path), origin)
            return self.find(name, other, origin, presets=False)
        if target.lower().endswith(SUFFIXES):
            return self.whole_file(entry.file.path.parent / PathText().read(target), origin)
        # `r50: {extends: r50}` adapts the preset that the entry hides.
        hides_preset = target == entry.name and target in self._presets
        return self.find(target, None if entry.line is None or hides_preset else entry.file, origin)


def is_abstract(entry: Entry) -> bool:
    pairs = entry.node.value if isinstance(entry.node.value, tuple) else ()
    words = (str(pair.node.value).lower() for pair in pairs if pair.key == "abstract")
    return any(Boolean.WORDS.get(word) for word in words)


def read_layer(file: ConfigFile, pairs: tuple[Pair, ...]) -> Layer:
    """The settings that one mapping makes itself."""
    layer = Layer()
    lines: dict[tuple[str, str | None], int] = {}
    for written, line, node in pairs:
        if written == yaml_tree.MERGE_KEY:
            continue
        origin = file.origin(line)
        name, key = split_key(written)
        try:
            if name not in INHERITED_KEYS + _OWN_KEYS:
                name = _option_in_entry(name, layer, origin)
            if (name, key) in lines:
                raise yaml_tree.duplicate(name, lines[name, key], line)
            if key is None and (earlier := next((k for n, k in lines if n == name), None)):
                raise yaml_tree.duplicate(f"{name}.{earlier}", lines[name, earlier], line)
            lines[name, key] = line
            if name == "abstract":
                Boolean().read(yaml_tree.plain(node))
            elif name != "extends":
                layer.set(name, key, node, origin)
        except InputError as error:
            layer.findings.append(error.finding(origin, name))
    return layer


def _option_in_entry(written: str, layer: Layer, origin: Origin) -> str:
    name = option_name(written)
    if OPTIONS[name].group is Group.SOURCE:
        hint = "to build on another config, write extends: NAME"
        raise InputError("unknown-option", f"{name} can be given only as a flag", hint)
    if name != written:
        message, hint = f"{written} is read as {name}", f"write {name} in full"
        layer.findings.append(
            Finding("abbreviated-option", Severity.NOTE, message, hint, name, origin)
        )
    return name


def _looks_like_entry(pair: Pair) -> bool:
    is_option = split_key(pair.key)[0] in OPTIONS or pair.key == yaml_tree.MERGE_KEY
    return isinstance(pair.node.value, tuple) and not is_option


def _too_much_inherited(entry: Entry) -> UnusableError:
    message = f"{quote(entry.name)} is part of a chain of more than {MOST_LAYERS} inherited entries"
    error = InputError("invalid-file", message, "shorten the chain")
    return UnusableError(error.finding(entry.file.origin(entry.line)))
