"""What a run does about samples that it finds it cannot read."""

from __future__ import annotations

from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.words import count
from ipucli.datasets.catalogue import Split
from ipucli.datasets.samples import Images, Unreadable
from ipucli.engine.run import Run

_MOST_NAMED = 10
_MOST_OF_TRAINING, _MOST_OF_VALIDATION = 0.001, 0.01
# Weights that have seen a greater share of grey images since the last save are not saved.
_HARMLESS_SHARE = 0.01
_FIX = "`ipucli validate --check-data` names them all; mend that, and add --resume"


class LostInTraining:
    """A few are passed over with a warning. More than that end the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._lost: dict[int, Unreadable] = {}
        self._most = max(_MOST_NAMED, _MOST_OF_TRAINING * run.job.data[Split.TRAIN].size)
        self.did_harm = False

    def check(self, images: int) -> MachineError | None:
        """Call it on all instances, after this many `images`. Returns the error to end with."""
        before, now = self._lost, _gathered(self._run, Split.TRAIN)
        new, self._lost = [fault for index, fault in now.items() if index not in before], now
        self.did_harm = len(new) > max(_MOST_NAMED, _HARMLESS_SHARE * images)
        if error := _error(now, self._most, Split.TRAIN):
            return error
        for fault in new[: max(0, _MOST_NAMED - len(before))]:
            self._run.emit(_warning(fault, "training goes on without it"))
        return None


def lost_in_validation(run: Run, size: int) -> list[int]:
    """The indices that were not scored. With many, the score would not compare with others."""
    lost = _gathered(run, Split.VALIDATION)
    if error := _error(lost, min(max(1, _MOST_OF_VALIDATION * size), size - 1), Split.VALIDATION):
        raise error
    run.emit_all(_warning(fault, "it is not scored") for fault in [*lost.values()][:_MOST_NAMED])
    return [*lost]


def _gathered(run: Run, split: Split) -> dict[int, Unreadable]:
    if isinstance(samples := run.job.data[split], Images):
        return {}
    by_instance = run.job.group.gather([*samples.lost.copy().items()])
    return {index: Unreadable(*fault) for own in by_instance for index, fault in own}


def _error(lost: dict[int, Unreadable], most: float, split: Split) -> MachineError | None:
    if wrong := next((fault for fault in lost.values() if fault.ends_run), None):
        return MachineError(wrong.why, "check that this is ImageNet, or set num-classes")
    if len(lost) <= most:
        return None
    pictures, first = count(len(lost), f"{split.value} picture"), next(iter(lost.values()))
    return MachineError(f"{pictures} cannot be read; the first, {first.why}", _FIX)


def _warning(fault: Unreadable, consequence: str) -> Finding:
    message, hint = f"{fault.why}; {consequence}", "put it back, or mend it"
    return Finding("unreadable-picture", Severity.WARNING, message, hint, "dataset-path")
