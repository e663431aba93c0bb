"""One source of settings: a mapping in a file, or the command line."""

from __future__ import annotations

from typing import NamedTuple

from ipucli.config import yaml_tree
from ipucli.config.options import OPTIONS
from ipucli.config.yaml_tree import Node
from ipucli.core.errors import InputError
from ipucli.core.findings import Finding, Origin
from ipucli.core.kinds import Parameters, Raw
from ipucli.core.words import quote


class Setting(NamedTuple):
    """An option's value, or with `key` one key of a mapping. A value of None unsets it."""

    name: str
    value: Raw
    origin: Origin
    key: str | None = None


class Layer:
    """Settings in the order written. `unreadable` names options whose text was refused."""

    def __init__(self) -> None:
        self.settings: list[Setting] = []
        self.findings: list[Finding] = []
        self.unreadable: set[str] = set()

    def set(self, name: str, key: str | None, node: Node, origin: Origin) -> None:
        is_mapping = name in OPTIONS and isinstance(OPTIONS[name].kind, Parameters)
        try:
            if key is not None and not is_mapping:
                hint = f"write {name} without .{key}"
                raise InputError("unknown-option", "it is no mapping, so it has no keys", hint)
            if is_mapping and key is None and node.value is not None:
                self._set_mapping(name, node, origin)
            else:
                self.settings.append(Setting(name, yaml_tree.plain(node), origin, key))
        except InputError as error:
            self.refuse(name, error, origin)

    def refuse(self, name: str, error: InputError, origin: Origin) -> None:
        self.findings.append(error.finding(origin, name, about=name))
        self.unreadable.add(name)

    def _set_mapping(self, name: str, node: Node, origin: Origin) -> None:
        """A whole mapping is an empty one, then each key: so every key has its own line."""
        text = node.value if isinstance(node.value, str) else None
        pairs = (node if text is None else parse_inline(text)).value
        if not isinstance(pairs, tuple):
            found = "a list" if text is None else quote(text)
            hint = "write {key: value, key: value}"
            if name == "norm-layer" and text:
                hint = f"write {{name: {text}}}, with that layer's parameters"
            raise InputError("invalid-value", f"{found} is not a mapping", hint)
        self.settings.append(Setting(name, {}, origin))
        for key, line, value in yaml_tree.flattened(pairs).values():
            where = origin._replace(line=line) if origin.file and text is None else origin
            self.settings.append(Setting(name, yaml_tree.plain(value), where, key))


def parse_inline(text: str) -> Node:
    """YAML or JSON that was given as one word."""
    try:
        return yaml_tree.parse(text)
    except InputError as error:
        raise InputError(
            "invalid-value", f"in {quote(text)}, {error.message}", error.hint
        ) from None
