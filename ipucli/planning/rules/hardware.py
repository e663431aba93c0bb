"""What the SDK would refuse after a queue and a compile. None of it binds a host."""

from __future__ import annotations

from ipucli.core.words import count, listing
from ipucli.planning.draft import Draft
from ipucli.planning.pipeline import depth_multiple, power_of_two_from
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.error("interleaved-shares-ipu", ipu_only=True)
def interleaved_shares_ipu(draft: Draft) -> Problems:
    """Two stages share an IPU under the Interleaved schedule."""
    if draft.config.training and _interleaves_on_shared_ipu(draft):
        message = f"Interleaved needs an IPU for each stage, not {list(draft.device_mapping)}"
        yield Problem("device-mapping", message, "set pipeline-schedule: Grouped or Sequential")


@RULES.error("pipeline-accumulation", ipu_only=True)
def pipeline_accumulation(draft: Draft) -> Problems:
    """The accumulation count is no multiple of what the pipeline's schedule overlaps."""
    if not draft.config.training or draft.stages == 1 or _interleaves_on_shared_ipu(draft):
        return
    schedule, batch = draft.config.pipeline_schedule, draft.batch
    multiple = depth_multiple(schedule, draft.device_mapping, training=True)
    if rest := batch.accumulation % multiple:
        nearest = [
            n for n in (batch.accumulation - rest, batch.accumulation - rest + multiple) if n
        ]
        name = "gradient-accumulation-count"
        if draft.config.global_batch_size:
            name, nearest = "global-batch-size", [n * batch.micro * batch.replicas for n in nearest]
        yield Problem(
            draft.blame(name, "pipeline-splits"),
            f"{draft.stages} {schedule} stages need an accumulation count that is a multiple of "
            f"{multiple}, and the batch is {batch}",
            f"set {name}: {listing(nearest, 'or')}",
        )


def _interleaves_on_shared_ipu(draft: Draft) -> bool:
    shared = len(set(draft.device_mapping)) < draft.stages
    return shared and draft.config.pipeline_schedule == "Interleaved"


@RULES.error("ipu-count", ipu_only=True)
def ipu_count(draft: Draft) -> Problems:
    """The IPUs of training or validation are no power of two, so there is no such device."""
    config = draft.config
    replicas_matter = config.training or (config.validation and not config.validation_num_replicas)
    if replicas_matter:
        yield from _no_such_device("num-replicas", config.num_replicas, draft.ipus_per_replica)
    if config.validation and (replicas := config.validation_num_replicas):
        ipus = draft.validation_ipus_per_replica
        yield from _no_such_device("validation-num-replicas", replicas, ipus)


def _no_such_device(option: str, replicas: int, ipus_per_replica: int) -> Problems:
    if (more := power_of_two_from(replicas)) != replicas:
        yield Problem(
            option,
            f"{replicas:,} replicas x {count(ipus_per_replica, 'IPU')} = "
            f"{replicas * ipus_per_replica:,} IPUs, but devices come in powers of two",
            f"set {option}: {more // 2} or {more}",
        )


@RULES.warning("idle-ipus", ipu_only=True)
def idle_ipus(draft: Draft) -> Problems:
    """A replica takes a power of two of IPUs, and its stages use fewer."""
    used, taken = len(set(draft.device_mapping)), draft.ipus_per_replica
    if used < taken:
        yield Problem(
            draft.blame("device-mapping", "pipeline-splits"),
            f"each replica takes {taken} IPUs and its stages use {used}",
            f"spread the model over {taken // 2} or {taken} IPUs",
        )


@RULES.error("als-replicas-unsynchronised", ipu_only=True)
def als_replicas_unsynchronised(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on with replicas, in a pipeline or without accumulation."""
    if draft.config.auto_loss_scaling and draft.config.training and draft.batch.replicas > 1:
        where = "in a pipeline" if draft.stages > 1 else "without accumulation"
        if draft.stages > 1 or draft.batch.accumulation == 1:
            yield Problem(
                "auto-loss-scaling",
                f"{where}, auto-loss-scaling never sums the gradients of its "
                f"{draft.batch.replicas} replicas, so they would silently train apart",
                "use loss-scaling in its place, or accumulate without a pipeline",
            )


@RULES.error("als-mixed-precision", ipu_only=True)
def als_mixed_precision(draft: Draft) -> Problems:
    """`auto-loss-scaling` is on at precision 16.32."""
    config = draft.config
    if config.auto_loss_scaling and config.training and config.precision == "16.32":
        message = "the SDK cannot combine auto-loss-scaling with precision 16.32"
        yield Problem("auto-loss-scaling", message, "set precision: 16.16, or use loss-scaling")
