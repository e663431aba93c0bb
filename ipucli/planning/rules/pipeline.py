"""The stages, their IPUs and their memory settings."""

from __future__ import annotations

from ipucli.core.words import count, figure, listing
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.warning("pipeline-validation-without-splits")
def pipeline_validation_without_splits(draft: Draft) -> Problems:
    """`pipeline-validation-model` is turned off, since there is no pipeline."""
    if draft.config.pipeline_validation_model and draft.stages == 1:
        message = "pipeline-validation-model is turned off, since there are no pipeline-splits"
        hint = "remove it, or set pipeline-splits"
        yield Problem("pipeline-validation-model", message, hint, becomes=False)


@RULES.error("recomputation-needs-pipeline")
def recomputation_needs_pipeline(draft: Draft) -> Problems:
    """`recomputation` is on without `pipeline-splits`."""
    if draft.config.recomputation and draft.stages == 1:
        message = "recomputation works stage by stage, and there are no pipeline-splits"
        yield Problem("recomputation", message, "set pipeline-splits, or recomputation: false")


@RULES.error("device-mapping-length", spoils=("device-mapping",))
def device_mapping_length(draft: Draft) -> Problems:
    """`device-mapping` does not have one IPU for each stage."""
    if len(draft.device_mapping) != draft.stages:
        entries = count(len(draft.device_mapping), "entry", "entries")
        yield Problem(
            "device-mapping",
            f"device-mapping has {entries}, but {count(draft.stages - 1, 'split')} "
            f"{'makes' if draft.stages == 2 else 'make'} {count(draft.stages, 'stage')}",
            f"give one IPU for each stage, such as {list(range(draft.stages))}",
        )


@RULES.error("device-mapping-gap", spoils=("device-mapping",))
def device_mapping_gap(draft: Draft) -> Problems:
    """`device-mapping` skips an IPU."""
    used = sorted(set(draft.device_mapping))
    if skipped := [ipu for ipu in range(used[-1]) if ipu not in used]:
        message = f"device-mapping uses IPU {used[-1]} but not {listing(skipped)}"
        closed_up = [used.index(ipu) for ipu in draft.device_mapping]
        yield Problem("device-mapping", message, f"set device-mapping: {closed_up}")


@RULES.error("memory-proportion-needs-pipeline")
def memory_proportion_needs_pipeline(draft: Draft) -> Problems:
    """`available-memory-proportion` has several values, and there is no pipeline."""
    values = draft.config.available_memory_proportion
    if len(values) > 1 and draft.stages == 1:
        message = f"available-memory-proportion has {len(values)} values for a single stage"
        yield Problem("available-memory-proportion", message, "give one, or set pipeline-splits")


@RULES.error("memory-proportion-count")
def memory_proportion_count(draft: Draft) -> Problems:
    """`available-memory-proportion` has neither one value nor two for each stage."""
    values, stages = draft.config.available_memory_proportion, draft.stages
    if len(values) > 1 and stages > 1 and len(values) != 2 * stages:
        yield Problem(
            "available-memory-proportion",
            f"available-memory-proportion has {len(values)} values for {stages} stages",
            f"give one, or {2 * stages}: a convolution's and a matrix product's for each stage",
        )


@RULES.warning("memory-proportion-is-percent")
def memory_proportion_is_percent(draft: Draft) -> Problems:
    """A value of `available-memory-proportion` is 1 or less, and so looks like a fraction."""
    least = min(draft.config.available_memory_proportion, default=100)
    if least <= 1:
        message = (
            f"available-memory-proportion is in percent, so this is {figure(least)}% of a tile"
        )
        yield Problem(
            "available-memory-proportion", message, f"did you mean {figure(100 * least)}?"
        )
