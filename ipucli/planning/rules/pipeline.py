"""The stages, their IPUs and their memory settings."""

from __future__ import annotations

from ipucli.config.writer import value_text
from ipucli.core.text import count, figure, listing
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.warning("pipeline-validation-without-splits")
def pipeline_validation_without_splits(draft: Draft) -> Problems:
    """`pipeline-validation-model` is turned off, since there is no pipeline."""
    if draft.config.pipeline_validation_model and draft.stages == 1:
        message = "pipeline-validation-model is turned off, since there are no pipeline-splits"
        hint = "set pipeline-validation-model: false, or add pipeline-splits"
        yield Problem("pipeline-validation-model", message, hint, becomes=False)


@RULES.error("recomputation-needs-pipeline")
def recomputation_needs_pipeline(draft: Draft) -> Problems:
    """`recomputation` is on without `pipeline-splits`."""
    if draft.config.recomputation and draft.stages == 1:
        message = "recomputation works stage by stage, and there are no pipeline-splits"
        yield Problem("recomputation", message, "set recomputation: false, or add pipeline-splits")


@RULES.error("device-mapping-length", spoils=("device-mapping",))
def device_mapping_length(draft: Draft) -> Problems:
    """`device-mapping` does not have one IPU for each stage."""
    if len(draft.device_mapping) != draft.stages:
        entries = count(len(draft.device_mapping), "entry", "entries")
        yield Problem(
            "device-mapping",
            f"device-mapping has {entries}, but {count(draft.stages - 1, 'split')} "
            f"{'makes' if draft.stages == 2 else 'make'} {count(draft.stages, 'stage')}",
            f"set device-mapping: {list(range(draft.stages))}, or give another IPU for each stage",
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
        hint = f"set available-memory-proportion: {figure(min(values))}, or add pipeline-splits"
        yield Problem("available-memory-proportion", message, hint)


@RULES.error("memory-proportion-count")
def memory_proportion_count(draft: Draft) -> Problems:
    """`available-memory-proportion` has neither one value nor two for each stage."""
    values, stages = draft.config.available_memory_proportion, draft.stages
    if len(values) > 1 and stages > 1 and len(values) != 2 * stages:
        yield Problem(
            "available-memory-proportion",
            f"available-memory-proportion has {len(values)} values for {stages} stages",
            f"set available-memory-proportion: {figure(min(values))}, or give {2 * stages} values, "
            "a convolution's and a matrix product's for each stage",
        )


@RULES.warning("memory-proportion-is-percent")
def memory_proportion_is_percent(draft: Draft) -> Problems:
    """A value of `available-memory-proportion` is 1 or less, and so looks like a fraction."""
    values = draft.config.available_memory_proportion
    if values and min(values) <= 1:
        percents = value_text(tuple(100 * value if value <= 1 else value for value in values))
        yield Problem(
            "available-memory-proportion",
            f"available-memory-proportion is in percent: this is {figure(min(values))}% of a tile",
            f"set available-memory-proportion: {percents}",
        )
