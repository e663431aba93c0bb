"""The one resolver: defaults < what an entry inherits < the entry < flags."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from ipucli.cluster import launch
from ipucli.cluster.launch import Launch
from ipucli.config.catalogue import BUILT_IN, Catalogue
from ipucli.config.files import SUFFIXES, ConfigFile, Entry, UnusableError
from ipucli.config.layer import Layer
from ipucli.config.library import Library, is_abstract
from ipucli.config.merge import Merged
from ipucli.config.options import OPTIONS, Config
from ipucli.config.typed import read_config, read_value
from ipucli.core.errors import InputError, UsageError
from ipucli.core.findings import COMMAND_LINE, Finding, Origin, Severity
from ipucli.core.kinds import ListOf, PathText, Text

PATH_VARIABLE = "IPUCLI_CONFIG_PATH"
_ENVIRONMENT = Origin("the environment")


class Resolved(NamedTuple):
    """A config as it was asked for, before any rule has judged it.

    `broken` names the options whose value is unknown because of an error in `findings`.
    `launch` is how this process was started; `intended_launch` is what a `poprun` key or
    flag describes.
    """

    name: str | None
    source: str
    config: Config
    findings: tuple[Finding, ...]
    broken: frozenset[str]
    launch: Launch
    intended_launch: Launch | None
    ignore: tuple[str, ...]
    catalogue: Catalogue

    def ignores(self, finding: Finding) -> bool:
        """`ignore` holds rules, or `rule:option` for one option alone. It never hides an error."""
        names = (finding.rule, f"{finding.rule}:{finding.option}")
        return finding.severity is not Severity.ERROR and any(n in self.ignore for n in names)


class Resolver:
    """Resolves the configs that one command line names. `base` lies under all the rest."""

    def __init__(
        self, flags: Layer, catalogue: Catalogue = BUILT_IN, base: Sequence[Layer] = ()
    ) -> None:
        self._flags, self._catalogue, self._base = flags, catalogue, base
        self._library = Library()
        # Faults in these two are reported with all the others, once the flags are read in full.
        alone = Merged([flags])
        self._name: str | None = read_value(alone, "config", Text())
        self._path: str | None = read_value(alone, "config-path", PathText())
        self._unusable = bool(alone.broken & {"config", "config-path"})

    def one(self) -> Resolved:
        """The config that `--config` names, or that the flags make alone."""
        try:
            if self._unusable:
                return self._resolve(self._name, "the command line", [], usable=False)
            if self._name is None:
                return self._without_entry()
            return self._resolve_entry(self._find(self._name))
        except UnusableError as error:
            return self._failure(self._name, error)

    def all(self) -> Iterator[Resolved]:
        """Every entry of the config file that is not abstract."""
        if self._name is not None:
            raise UsageError("--all and --config contradict each other", "leave one of them out")
        if self._unusable:
            yield self.one()
            return
        try:
            file = self._file(required=True)
            assert file is not None
            names = [name for name in file.entries if not self._skips(file, name)]
            if not names:
                empty = InputError(
                    "unknown-config", f"{file.path} has no entry to check", "add one"
                )
                raise UnusableError(empty.finding(file.origin()))
        except UnusableError as error:
            yield self._failure(None, error)
            return
        for name in names:
            try:
                yield self._resolve_entry(file.entry(name))
            except UnusableError as error:
                yield self._failure(name, error)

    @staticmethod
    def _skips(file: ConfigFile, name: str) -> bool:
        return len(file.entries[name]) == 1 and is_abstract(file.entry(name))

    def _find(self, name: str) -> Entry:
        if self._path is None and name.lower().endswith(SUFFIXES):
            return self._library.whole_file(_expand(name, COMMAND_LINE), COMMAND_LINE)
        file = self._file(required=False)
        return self._library.find(name, file, COMMAND_LINE, presets=self._path is None)

    def _file(self, *, required: bool) -> ConfigFile | None:
        if self._path is not None:
            return self._library.file(Path(self._path), COMMAND_LINE)
        if path := os.environ.get(PATH_VARIABLE):
            origin = Origin(PATH_VARIABLE)
            return self._library.file(_expand(path, origin), origin)
        default = Path(OPTIONS["config-path"].default)
        return self._library.file(default, COMMAND_LINE) if required or default.exists() else None

    def _without_entry(self) -> Resolved:
        layer = Layer()
        if self._path is not None:
            self._file(required=True)
            message = f"config-path has no effect: no entry of {self._path} was chosen"
            hint = "add --config NAME"
            layer.findings.append(
                Finding("no-effect", Severity.WARNING, message, hint, "config-path", COMMAND_LINE)
            )
        return self._resolve(None, "the command line", [layer])

    def _resolve_entry(self, entry: Entry) -> Resolved:
        return self._resolve(entry.name, entry.source, self._library.layers(entry))

    def _failure(self, name: str | None, error: UnusableError) -> Resolved:
        layer = Layer()
        layer.findings.append(error.finding)
        return self._resolve(name, name or "the command line", [layer], usable=False)

    def _resolve(
        self, name: str | None, source: str, layers: list[Layer], *, usable: bool = True
    ) -> Resolved:
        merged = Merged([*self._base, *layers, self._flags])
        if not usable:
            merged.broken.update(OPTIONS)
        config = read_config(merged, self._catalogue)
        actual, intended = _launches(merged)
        ignore = read_value(merged, "ignore", ListOf(Text())) or ()
        # An entry that is inherited along two paths reports its faults along both.
        findings = tuple(dict.fromkeys(merged.findings))
        broken = frozenset(merged.broken)
        return Resolved(
            name, source, config, findings, broken, actual, intended, ignore, self._catalogue
        )


def _launches(merged: Merged) -> tuple[Launch, Launch | None]:
    actual, intended, origin = Launch(), None, _ENVIRONMENT
    try:
        actual = launch.from_environment(os.environ)
        if (arguments := read_value(merged, "poprun", Text())) is not None:
            origin = merged.origins["poprun"]
            intended = launch.from_poprun_arguments(arguments)
    except InputError as error:
        merged.findings.append(error.finding(origin, "poprun", about="poprun"))
        merged.broken.add("poprun")
    if "poprun" in merged.broken:
        merged.broken.add("num-replicas")
    return actual, intended


def _expand(path: str, origin: Origin) -> Path:
    try:
        return Path(PathText().read(path))
    except InputError as error:
        raise UnusableError(error.finding(origin, "config")) from None
