"""The estimate of memory against the chip."""

from __future__ import annotations

from typing import Iterator

from ipucli.planning.draft import Draft
from ipucli.planning.memory import fullest, size_text
from ipucli.planning.pipeline import Placement
from ipucli.planning.rule import Problem, Problems, Rules
from ipucli.planning.steps import divisors

RULES = Rules()


@RULES.warning("memory-exceeds-ipu", ipu_only=True)
def memory_exceeds_ipu(draft: Draft) -> Problems:
    """The [estimate](planning.md#memory) for an IPU is more than the chip has."""
    config = draft.config
    if config.training and _exceeds(placement := draft.training_placement):
        yield _problem("micro-batch-size", "training", placement, _training_fixes(draft))
    elif config.validation and _exceeds(placement := draft.validation_placement):
        option = draft.blame("validation-micro-batch-size", "micro-batch-size")
        fixes = []
        if micro := _largest_micro_batch(placement, range(1, min(placement.sizing.micro, 1024))):
            fixes.append(f"validation-micro-batch-size: {micro}")
        yield _problem(option, "validation", placement, iter(fixes))


def _problem(option: str, phase: str, placement: Placement, fixes: Iterator[str]) -> Problem:
    ipu, memory = max(enumerate(placement.memory), key=lambda each: each[1].estimate)
    capacity, (most, part) = placement.sizing.capacity, max(zip(memory, memory._fields))
    need = f"about {size_text(memory.estimate)}"
    if memory.lower_bound > capacity:
        need += f" (at least {size_text(memory.lower_bound)})"
    message = (
        f"{phase} needs {need} on IPU {ipu}, which has {size_text(capacity)}; "
        f"the largest part of the estimate is {part.replace('_', ' ')}, {size_text(most)}"
    )
    search = "let `ipucli plan --ipus N` find a layout"
    ways = ", or ".join(fixes)
    return Problem(option, message, f"set {ways}, or {search}" if ways else search)


def _training_fixes(draft: Draft) -> Iterator[str]:
    """Each single change that is enough, the one that saves most first. All keep the batch."""
    placement, batch = draft.training_placement, draft.batch
    changes = {}
    if draft.stages > 1:
        changes["recomputation: true"] = placement.resized(recomputation=True)
    if draft.chip.can_offload:
        changes["optimizer-state-offloading: true"] = placement.resized(offloads=True)
    changes["available-memory-proportion: 15"] = placement.resized(percents=(15,))
    if micro := _largest_micro_batch(placement.resized(accumulates=True), divisors(batch.micro)):
        setting = f"micro-batch-size: {micro}"
        if not draft.config.global_batch_size:
            accumulation = batch.accumulation * batch.micro // micro
            setting += f" and gradient-accumulation-count: {accumulation}"
        changes[setting] = placement.resized(micro=micro, accumulates=True)
    enough = (setting for setting, changed in changes.items() if not _exceeds(changed))
    return iter(sorted(enough, key=lambda setting: fullest(changes[setting].memory))[:2])


def _largest_micro_batch(placement: Placement, sizes: range | list[int]) -> int | None:
    return next((n for n in reversed(sizes) if not _exceeds(placement.resized(micro=n))), None)


def _exceeds(placement: Placement) -> bool:
    return fullest(placement.memory) > placement.sizing.capacity
