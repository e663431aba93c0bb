"""One source of settings: a mapping in a file, or the command line."""

from __future__ import annotations

from typing import NamedTuple

from ipucli.config import nemo_block, yaml_tree
from ipucli.config.names import NEMO_BLOCK
from ipucli.config.options import OPTIONS
from ipucli.config.renames import OLD_OPTIONS, OLD_VALUES, old_spelling
from ipucli.config.yaml_tree import Node
from ipucli.core.errors import InputError
from ipucli.core.findings import Finding, Origin
from ipucli.core.kinds import Parameters, Raw
from ipucli.core.words import quote


class Setting(NamedTuple):
    """An option's value, or with `key` one key of a mapping. A value of None unsets it.

    `spelling` is the older option that it was written as.
    """

    name: str
    value: Raw
    origin: Origin
    key: str | None = None
    spelling: str | None = None


class ConfigLayer:
    """Settings in the order written. `unreadable` names options whose text was refused."""

    def __init__(self) -> None:
        self.settings: list[Setting] = []
        self.findings: list[Finding] = []
        self.unreadable: set[str] = set()

    def set(self, name: str, key: str | None, node: Node, origin: Origin) -> None:
        try:
            if name == NEMO_BLOCK and key is not None:
                name, key = nemo_block.one_key(key)
                if name == "lr-schedule":
                    interval = nemo_block.interval_of(node.value)
                    self.settings.append(
                        Setting("lr-schedule-params", interval, origin, "interval")
                    )
            is_mapping = name in OPTIONS and isinstance(OPTIONS[name].kind, Parameters)
            if key is not None and not is_mapping and name != "wandb-params":
                hint = f"write {name} without .{key}"
                raise InputError("unknown-option", "it is no mapping, so it has no keys", hint)
            if name == NEMO_BLOCK:
                self._set_nemo_block(node, origin)
            elif name in OLD_OPTIONS:
                self._set_old_option(name, key, node, origin)
            elif is_mapping and key is None and node.value is not None:
                self._set_mapping(name, node, origin)
            else:
                value = self._as_today(name, yaml_tree.plain(node), origin)
                self.settings.append(Setting(name, value, origin, key))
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
        for pair in yaml_tree.flattened(pairs).values():
            where = origin.at(pair.line, pair.columns) if text is None else origin
            self.settings.append(Setting(name, yaml_tree.plain(pair.node), where, pair.key))

    def _set_nemo_block(self, node: Node, origin: Origin) -> None:
        is_text = isinstance(node.value, str)
        block = parse_inline(str(node.value)) if is_text else node
        for name, value, key, pair in list(nemo_block.translate(block)):
            where = origin.at(pair.line, pair.columns) if pair and not is_text else origin
            self.settings.append(Setting(name, value, where, key))

    def _set_old_option(self, old: str, key: str | None, node: Node, origin: Origin) -> None:
        if old == "wandb-params" and key is None and isinstance(node.value, str):
            node = parse_inline(node.value)
        raw = yaml_tree.plain(node)
        today = OLD_OPTIONS[old](raw if key is None else {key: raw})
        for name, value in today.items():
            keys = value if name == "norm-layer" and isinstance(value, dict) else {}
            self.settings.append(Setting(name, {} if keys else value, origin, spelling=old))
            self.settings += [Setting(name, text, origin, key) for key, text in keys.items()]

    def _as_today(self, name: str, raw: Raw, origin: Origin) -> Raw:
        if name in OLD_VALUES and (today := OLD_VALUES[name].get(str(raw).lower())):
            self.findings.append(old_spelling(f"{name}: {raw}", f"{name}: {today}", name, origin))
            return today
        return raw


def parse_inline(text: str) -> Node:
    """YAML or JSON that was given as one word."""
    try:
        return yaml_tree.parse(text)
    except InputError as error:
        raise InputError(
            "invalid-value", f"in {quote(text)}, {error.message}", error.hint
        ) from None
