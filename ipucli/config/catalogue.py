"""Everything that a config can choose by name."""

from __future__ import annotations

from typing import Callable, Mapping, NamedTuple

from ipucli.core.kinds import Choice, Kind
from ipucli.datasets.catalogue import DATASETS, Dataset
from ipucli.models.catalogue import MODELS, Model
from ipucli.optimizers.catalogue import OPTIMIZERS, Optimizer
from ipucli.schedules.catalogue import SCHEDULES, Schedule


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
