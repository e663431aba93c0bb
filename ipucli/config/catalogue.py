"""Everything that a config can choose by name: the built-in entries, and those of plug-ins.

Only a flag or an installed package can load a plug-in's code.
"""

from __future__ import annotations

import re
import runpy
import traceback
from pathlib import Path
from typing import Callable, Iterable, Mapping, NamedTuple

from ipucli.core.errors import CheckError, IpucliError, UsageError
from ipucli.core.kinds import Choice, Kind
from ipucli.core.text import quote
from ipucli.datasets.catalogue import DATASETS, Dataset
from ipucli.models.catalogue import MODELS, Model
from ipucli.optimizers.catalogue import OPTIMIZERS, Optimizer
from ipucli.schedules.catalogue import SCHEDULES, Schedule

ENTRY_POINTS = "ipucli.plugins"
_schedules, _models = dict(SCHEDULES), dict(MODELS)
_loaded: set[object] = set()


class Named(Kind):
    """The kind of an option whose choices are one section of the catalogue."""

    metavar = Choice.metavar

    def __init__(self, section: str) -> None:
        self.section = section


class Catalogue(NamedTuple):
    """`discover` adds to it what installed packages offer."""

    models: Mapping[str, Model]
    datasets: Mapping[str, Dataset]
    schedules: Mapping[str, Schedule]
    optimizers: Mapping[str, Optimizer]
    discover: Callable[[], None] = lambda: None

    def complete(self, kind: Kind) -> Kind:
        return Choice(getattr(self, kind.section)) if isinstance(kind, Named) else kind


BUILT_IN = Catalogue(MODELS, DATASETS, SCHEDULES, OPTIMIZERS)


def add_schedule(name: str, schedule: Schedule) -> None:
    _check_name(name, "schedule", _schedules)
    _schedules[name] = schedule


def add_model(name: str, model: Model) -> None:
    _check_name(name, "model", _models)
    _models[name] = model


def _check_name(name: str, kind: str, taken: Iterable[str]) -> None:
    if not re.fullmatch(r"[A-Za-z][\w.-]*", name):
        hint = "use letters, digits, dots, dashes and underscores"
        raise UsageError(f"{quote(name)} cannot be a {kind}'s name", hint)
    if name.lower() in map(str.lower, taken):  # Configs may write it in any letter case.
        raise UsageError(f"there is already a {kind} named {name}", "choose another name")


def load_file(path: Path) -> None:
    if not path.is_file():
        raise CheckError(f"there is no plug-in {path}", "name a Python file")
    _load_once(path.resolve(), str(path), lambda: runpy.run_path(str(path), run_name=path.stem))


def load_entry_points() -> None:
    """Each names a module that registers as it is imported, or a function that does."""
    from importlib import metadata  # It is slow, so only a name that is not known pays for it.

    def load(point: metadata.EntryPoint) -> None:
        if callable(found := point.load()):
            found()

    if ENTRY_POINTS not in _loaded:
        _loaded.add(ENTRY_POINTS)
        for package in metadata.distributions():
            for point in (each for each in package.entry_points if each.group == ENTRY_POINTS):
                _load_once(point.value, point.value, lambda point=point: load(point))  # type: ignore[misc]


def _load_once(key: object, name: str, load: Callable[[], object]) -> None:
    if key in _loaded:
        return
    try:
        load()
    except IpucliError as error:
        raise CheckError(f"the plug-in {name}: {error.message}", error.hint) from error
    except (Exception, SystemExit) as error:  # It is the user's code, and can raise anything.
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == name]
        where = f"{name}:{frames[-1].lineno}" if frames else name
        message = f"the plug-in {where} failed: {type(error).__name__}: {error}"
        raise CheckError(message, "run it with Python to see the whole traceback") from error
    _loaded.add(key)


CATALOGUE = BUILT_IN._replace(schedules=_schedules, models=_models, discover=load_entry_points)
