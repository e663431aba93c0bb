"""Stacks layers into the text that each option ends up with."""

from __future__ import annotations

from typing import Iterable

from ipucli.config.layer import ConfigLayer, Setting
from ipucli.config.options import EITHER_OR, OPTIONS
from ipucli.config.renames import old_spelling
from ipucli.config.writer import value_text
from ipucli.core.findings import Finding, Origin, Severity
from ipucli.core.kinds import Boolean, Raw


class Merged:
    """`texts`, `origins` and `ranks` hold only what was set. `broken` options have no value.

    An option's rank is the number of the strongest layer that set it.
    """

    def __init__(self, layers: Iterable[ConfigLayer]) -> None:
        self.texts: dict[str, Raw] = {}
        self.origins: dict[str, Origin] = {}
        self.ranks: dict[str, int] = {}
        self.spellings: dict[str, str] = {}
        self.findings: list[Finding] = []
        self.broken: set[str] = set()
        for rank, layer in enumerate(layers):
            self.findings += layer.findings
            for setting in layer.settings:
                self._apply(setting)
                self.ranks[setting.name] = rank
            self._choose_between_pairs(layer)
            self.broken |= layer.unreadable
        if self.spellings:
            self._settle_old_options()

    def _apply(self, setting: Setting) -> None:
        name, value, origin, key, spelling = setting
        if key is None:
            if name in self.texts:
                self._unset(name)
            if value is not None:
                self.texts[name] = dict(value) if isinstance(value, dict) else value
                self.origins[name] = origin
                if spelling:
                    self.spellings[name] = spelling
            return
        if name not in self.texts:
            self.texts[name], self.origins[name] = default_text(name), origin
        mapping = self.texts[name]
        assert isinstance(mapping, dict)
        if value is None:
            mapping.pop(key, None)
        else:
            mapping[key], self.origins[f"{name}.{key}"] = value, origin

    def _unset(self, name: str) -> None:
        self.origins.pop(name, None)
        self.spellings.pop(name, None)
        if isinstance(old := self.texts.pop(name, None), dict):
            for key in old:
                self.origins.pop(f"{name}.{key}", None)

    def _choose_between_pairs(self, layer: ConfigLayer) -> None:
        for pair, rule in EITHER_OR.items():
            last = {s.name: s for s in layer.settings if s.name in pair}
            chosen = [setting for setting in last.values() if setting.value is not None]
            if len(chosen) == 2:
                name, origin = chosen[1].name, chosen[1].origin
                message = f"{pair[0]} and {pair[1]} are both set, and either decides the other"
                hint = "remove one of the two"
                self.findings.append(Finding(rule, Severity.ERROR, message, hint, name, origin))
                self.broken.update(pair)
            elif chosen:
                self._unset(pair[chosen[0].name == pair[0]])

    def _settle_old_options(self) -> None:
        """What two of them mean depends on other options, which any layer may set."""
        if self.spellings.get("ckpts-per-epoch") and self.texts["ckpts-per-epoch"] != "0":
            self.texts["ckpts-per-epoch"] = self.texts.get("logs-per-epoch", "1")
        trains, saves = self._is_on("training"), self.texts.get("ckpts-per-epoch") != "0"
        reads = self._is_on("validation") and (saves or not trains)
        for name, is_used in (("checkpoint-output-dir", trains), ("checkpoint-input-dir", reads)):
            if name in self.spellings and not is_used:
                self._unset(name)
        for old in dict.fromkeys(self.spellings.values()):
            names = [name for name, spelling in self.spellings.items() if spelling == old]
            today = " and ".join(f"{name}: {value_text(self.texts[name])}" for name in names)
            self.findings.append(old_spelling(old, today, names[0], self.origins[names[0]]))

    def _is_on(self, name: str) -> bool:
        return Boolean.WORDS.get(str(self.texts.get(name)).lower(), True)


def default_text(name: str) -> dict[str, Raw]:
    """A mapping's default, as if it had been written out."""
    return {key: str(value) for key, value in (OPTIONS[name].default or {}).items()}
