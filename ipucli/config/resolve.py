"""The one resolver: defaults < what an entry inherits < the entry < flags."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from ipucli.cluster import launch
from ipucli.cluster.launch import Launch
from ipucli.config.catalogue import CATALOGUE, load_file
from ipucli.config.files import DISK, ConfigFile, Entry, FileSource, UnusableError, preset_paths
from ipucli.config.keywords import keyword_layer
from ipucli.config.layer import ConfigLayer, Merged
from ipucli.config.library import Library, is_abstract, renaming_note
from ipucli.config.names import with_rate_hint
from ipucli.config.options import OPTIONS, Config
from ipucli.config.typed import read_config, read_value
from ipucli.core.errors import (
    COMMAND_LINE,
    CheckError,
    Finding,
    InputError,
    Origin,
    Severity,
    UsageError,
)
from ipucli.core.kinds import ListOf, PathText, Raw, Text, Words

PATH_VARIABLE = "IPUCLI_CONFIG_PATH"
_DEFAULT_FILE = Path(OPTIONS["config-path"].default)
_ENVIRONMENT = Origin("the environment")


class Point(NamedTuple):
    """One combination of a matrix's `values`. `name` is also that of its folder."""

    name: str
    values: Mapping[str, Raw]


FROM_THE_DATA = Origin("the data")


class Resolved(NamedTuple):
    """A config as it was asked for, before any rule has judged it.

    `origin` is the entry's own place. `broken` names the options whose value is unknown because
    of an error in `findings`. Of two options, the one with the higher of `ranks` was set by a
    stronger layer. `launch` is how this process was started; `intended_launch` is what a
    `poprun` key or flag describes. `layers` are all that it was made of, and those from
    `first_flags` on are in no file.
    """

    name: str | None
    origin: Origin
    config: Config
    findings: tuple[Finding, ...]
    broken: frozenset[str]
    ranks: Mapping[str, int]
    launch: Launch
    intended_launch: Launch | None
    ignore: tuple[str, ...]
    poprun_arguments: str | None
    layers: list[ConfigLayer]
    first_flags: int
    point: Point | None = None

    @property
    def source(self) -> str:
        return self.origin.place

    @property
    def title(self) -> str:
        """What messages call it."""
        return f"{self.source}, point {self.point.name}" if self.point else self.source

    def amended(self, overrides: Mapping[str, object]) -> Resolved:
        """Resolved again, with these options over all the rest."""
        return self.under(keyword_layer(overrides, Origin("the search")))

    def under(self, *layers: ConfigLayer) -> Resolved:
        """Resolved again, with these layers over all the rest."""
        again = _resolve(self.name, self.origin, [*self.layers, *layers], self.ignore)
        return again._replace(first_flags=self.first_flags, point=self.point)

    def with_data(self, values: Mapping[str, object]) -> Resolved:
        """Resolved again, with what the data has shown. A run finds that for itself."""
        return self.under(keyword_layer(values, FROM_THE_DATA))

    def flags(self) -> list[ConfigLayer]:
        """What a command line must add to its file or preset."""
        layers = self.layers[self.first_flags :]
        return [x for x in layers if all(each.origin != FROM_THE_DATA for each in x.settings)]

    def over(self, values: Mapping[str, object]) -> Resolved:
        """Resolved again, with these options beneath all the rest."""
        layers = [keyword_layer(values, Origin("the trial run")), *self.layers]
        again = _resolve(self.name, self.origin, layers, self.ignore)
        return again._replace(first_flags=self.first_flags + 1, point=self.point)

    def without_flags(self) -> Resolved:
        """As its file or preset has it."""
        return _resolve(self.name, self.origin, self.layers[: self.first_flags], ())

    def for_opening_paths(self) -> Resolved:
        """An unset variable in a path is only a warning until somebody needs that path."""
        hint = "set it, or write the path out"
        return self._replace(
            findings=tuple(
                f._replace(severity=Severity.ERROR, hint=hint) if f.rule == "unset-variable" else f
                for f in self.findings
            )
        )

    def settled(self, **values: Any) -> Resolved:
        """With options, by attribute, that a run has filled in."""
        filled_in = {name.replace("_", "-"): Origin("the run") for name in values}
        origins = {**filled_in, **self.config.origins}
        return self._replace(config=dataclasses.replace(self.config, origins=origins, **values))

    def ignores(self, finding: Finding) -> bool:
        """`ignore` holds rules, or `rule:option` for one option alone. It never hides an error."""
        names = (finding.rule, f"{finding.rule}:{finding.option}")
        return finding.severity is not Severity.ERROR and any(n in self.ignore for n in names)


class Resolver:
    """Resolves the configs that one command line names.

    `base` lies under all the rest, and `ignore` adds to each entry's own.
    """

    def __init__(
        self,
        flags: ConfigLayer,
        base: Sequence[ConfigLayer] = (),
        ignore: Sequence[str] = (),
        source: FileSource = DISK,
    ) -> None:
        self._flags, self._base, self._ignore = flags, base, ignore
        self._library = Library(source)
        # Faults in these two are reported with all the others, once the flags are read in full.
        alone = Merged([flags])
        self.name: str | None = read_value(alone, "config", Text())
        self._path: str | None = read_value(alone, "config-path", PathText())
        self._unusable = bool(alone.broken & {"config", "config-path"})
        self._plugins = _load_plugins(read_value(alone, "plugin", OPTIONS["plugin"].kind) or ())

    def one(self) -> Resolved:
        """The config that `--config` names, or that the flags make alone."""
        if self._unusable:
            return self._resolve(self.name, COMMAND_LINE, [], usable=False)
        try:
            return self._without_entry() if self.name is None else self.named(self.name)
        except UnusableError as error:
            return self._failure(None, error)

    def named(self, name: str) -> Resolved:
        try:
            entry = self._find(name)
            return self._resolve_entry(entry, *renaming_note(name, entry, COMMAND_LINE))
        except UnusableError as error:
            return self._failure(name, error)

    def all(self, paths: Sequence[Path] = ()) -> Iterator[Resolved]:
        """Every entry that is not abstract, of these files or else of the config file."""
        if self.name is not None or (paths and self._path is not None):
            every = "a list of files" if paths else "--all"
            one = "--config-path" if self.name is None else "--config"
            raise UsageError(f"{every} and {one} contradict each other", "leave one of them out")
        if self._unusable:
            yield self.one()
            return
        for path in dict.fromkeys(paths) if paths else [None]:
            try:
                file = self._library.file(path, COMMAND_LINE) if path else self._required_file()
                yield from self._all_in(file)
            except UnusableError as error:
                yield self._failure(None, error)

    def presets(self) -> Iterator[Resolved]:
        return map(self.preset, preset_paths())

    def preset(self, name: str) -> Resolved:
        return self._resolve_entry(self._library.find(name, None, COMMAND_LINE))

    def file(self) -> ConfigFile | None:
        """The file of named entries, if one was named or is there. Raises UnusableError."""
        is_named = self._path is not None or os.environ.get(PATH_VARIABLE)
        is_there = is_named or self._library.source.has(_DEFAULT_FILE)
        return self._required_file() if is_there else None

    def _required_file(self) -> ConfigFile:
        if self._path is not None:
            return self._library.file(Path(self._path), COMMAND_LINE)
        if path := os.environ.get(PATH_VARIABLE):
            origin = Origin(PATH_VARIABLE)
            try:
                return self._library.file(Path(PathText().read(path)), origin)
            except InputError as error:
                raise UnusableError(error.finding(origin, "config-path")) from None
        return self._library.file(_DEFAULT_FILE, COMMAND_LINE)

    def _all_in(self, file: ConfigFile) -> Iterator[Resolved]:
        if file.is_one_config:
            names: list[str | None] = [] if is_abstract(file.whole()) else [None]
        else:
            names = [
                name
                for name, pairs in file.entries.items()
                if len(pairs) > 1 or not is_abstract(file.entry(name))
            ]
        if not names:
            hint = "add one, or leave this file out"
            empty = InputError("unknown-config", f"{file.path} has no entry to check", hint)
            raise UnusableError(empty.finding(file.origin()))
        for name in names:
            try:
                yield self._resolve_entry(file.whole() if name is None else file.entry(name))
            except UnusableError as error:
                yield self._failure(name, error)

    def _find(self, name: str) -> Entry:
        try:
            if self._path is None and (entry := self._library.follow(name, Path(), COMMAND_LINE)):
                return entry
        except InputError as error:
            raise UnusableError(error.finding(COMMAND_LINE, "config")) from None
        file = self.file()
        return self._library.find(name, file, COMMAND_LINE, presets=self._path is None)

    def _without_entry(self) -> Resolved:
        layer = ConfigLayer()
        if self._path is not None:
            self._required_file()
            message = f"config-path has no effect: no entry of {self._path} was chosen"
            hint = "add --config NAME, or --all to check every entry"
            layer.findings.append(
                Finding("no-effect", Severity.WARNING, message, hint, "config-path", COMMAND_LINE)
            )
        return self._resolve(None, COMMAND_LINE, [layer])

    def _resolve_entry(self, entry: Entry, *notes: ConfigLayer) -> Resolved:
        return self._resolve(entry.name, entry.origin, [*notes, *self._library.layers(entry)])

    def _failure(self, name: str | None, error: UnusableError) -> Resolved:
        layer = ConfigLayer()
        layer.findings.append(error.finding)
        origin = Origin(name or error.finding.origin.file or COMMAND_LINE.place)
        return self._resolve(name, origin, [layer], usable=False)

    def _resolve(
        self, name: str | None, origin: Origin, layers: list[ConfigLayer], *, usable: bool = True
    ) -> Resolved:
        if not usable:
            layers = [*layers, ConfigLayer()]
            layers[-1].unreadable.update(OPTIONS)
        every = [*self._base, *self._plugins, *layers, self._flags]
        return _resolve(name, origin, every, self._ignore)


def _load_plugins(paths: Sequence[str]) -> list[ConfigLayer]:
    """A layer, with the finding, for each that fails."""
    failures = []
    for path in paths:
        try:
            load_file(Path(path))
        except CheckError as error:
            fault = InputError("plugin-failed", error.message, error.hint)
            failures.append(ConfigLayer())
            failures[-1].findings.append(fault.finding(COMMAND_LINE, "plugin"))
            failures[-1].unreadable.add("plugin")
    return failures


def _resolve(
    name: str | None, origin: Origin, layers: list[ConfigLayer], ignore: Sequence[str]
) -> Resolved:
    merged = Merged(layers)
    config = read_config(merged)
    poprun = read_value(merged, "poprun", Words())
    actual, intended = _launches(merged, poprun)
    ignored = (*(read_value(merged, "ignore", ListOf(Words())) or ()), *ignore)
    schedule = CATALOGUE.schedules[config.lr_schedule].signature
    findings = (with_rate_hint(finding, schedule) for finding in merged.findings)
    return Resolved(
        name=name,
        origin=origin,
        config=config,
        # An entry that is inherited along two paths reports its faults along both.
        findings=tuple(dict.fromkeys(findings)),
        broken=frozenset(merged.broken),
        ranks=merged.ranks,
        launch=actual,
        intended_launch=intended,
        ignore=tuple(dict.fromkeys(ignored)),
        poprun_arguments=poprun,
        layers=layers,
        first_flags=len(layers) - 1,
    )


def _launches(merged: Merged, arguments: str | None) -> tuple[Launch, Launch | None]:
    actual, intended, origin = Launch(), None, _ENVIRONMENT
    try:
        actual = launch.from_environment(os.environ)
        if arguments is not None:
            origin = merged.origins["poprun"]
            intended = launch.from_poprun_arguments(arguments)
    except InputError as error:
        merged.findings.append(error.finding(origin, "poprun", about="poprun"))
        merged.broken.add("poprun")
    if "poprun" in merged.broken:
        merged.broken.add("num-replicas")
    return actual, intended
