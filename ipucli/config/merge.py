"""Stacks layers into the text that each option ends up with."""

from __future__ import annotations

from typing import Iterable

from ipucli.config.layer import Layer, Setting
from ipucli.config.options import EITHER_OR, OPTIONS
from ipucli.core.findings import Finding, Origin, Severity
from ipucli.core.kinds import Raw


class Merged:
    """`texts` and `origins` hold only what was set. `broken` options have no usable value."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self.texts: dict[str, Raw] = {}
        self.origins: dict[str, Origin] = {}
        self.findings: list[Finding] = []
        self.broken: set[str] = set()
        for layer in layers:
            self.findings += layer.findings
            for setting in layer.settings:
                self._apply(setting)
            self._choose_between_pairs(layer)
            self.broken |= layer.unreadable

    def _apply(self, setting: Setting) -> None:
        name, value, origin, key = setting
        if key is None:
            self._unset(name)
            if value is not None:
                self.texts[name] = dict(value) if isinstance(value, dict) else value
                self.origins[name] = origin
            return
        mapping = self.texts.setdefault(name, default_text(name))
        assert isinstance(mapping, dict)
        self.origins.setdefault(name, origin)
        if value is None:
            mapping.pop(key, None)
        else:
            mapping[key], self.origins[f"{name}.{key}"] = value, origin

    def _unset(self, name: str) -> None:
        self.origins.pop(name, None)
        if isinstance(old := self.texts.pop(name, None), dict):
            for key in old:
                self.origins.pop(f"{name}.{key}", None)

    def _choose_between_pairs(self, layer: Layer) -> None:
        for pair, rule in EITHER_OR.items():
            last = {s.name: s for s in layer.settings if s.name in pair}
            chosen = [setting for setting in last.values() if setting.value is not None]
            if len(chosen) == 2:
                name, _, origin, _ = chosen[1]
                message = f"{pair[0]} and {pair[1]} are both set, and either decides the other"
                hint = "remove one of the two"
                self.findings.append(Finding(rule, Severity.ERROR, message, hint, name, origin))
                self.broken.update(pair)
            elif chosen:
                self._unset(pair[chosen[0].name == pair[0]])


def default_text(name: str) -> dict[str, Raw]:
    """A mapping's default, as if it had been written out."""
    return {key: str(value) for key, value in (OPTIONS[name].default or {}).items()}
