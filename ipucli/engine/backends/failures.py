"""From TensorFlow's and Poplar's errors to a cause and a fix."""

from __future__ import annotations

import contextlib
import re
from typing import Iterator

from ipucli.config.options import Config
from ipucli.core.errors import DeviceError, MachineError
from ipucli.core.text import listing
from ipucli.engine.compat import tf
from ipucli.planning.plan import Plan

# The ways of saying it that Graphcore's memory guide lists.
_IPU_MEMORY = re.compile(
    r"graph_memory_allocation_error|out of memory|more data than it has total memory"
    r"|too much code to fit",
    re.IGNORECASE,
)
_TILE = re.compile(r"on tile \d+: (\d+) bytes used but tiles only have (\d+) bytes")
_NO_DEVICE = re.compile(
    r"No device matches|no hardware IPU found|find an available device|Unable to open Poplar device"
    r"|(attach to|[Cc]ould not find|Failed to create).{0,40}(device|IPU)"
)
_BAD_DATA = re.compile(r"PyFunc|JPEG|Jpeg|ParseExample")
_LONGEST_CAUSE = 300
# The name of the host's all-reduce in the graph, so that its errors can be told from others.
ALL_REDUCE = "sum_over_processes"


@contextlib.contextmanager
def explaining_failures(plan: Plan, *, training: bool) -> Iterator[None]:
    phase = "training" if training else "validation"
    try:
        yield
    except tf.errors.OpError as error:
        raw = str(error)
        if plan.backend.has_tiles and _IPU_MEMORY.search(raw):
            message = f"{phase} does not fit in the IPU's memory"
            if tile := _TILE.search(raw):
                message += f": a tile needs {int(tile[1]):,} bytes and has {int(tile[2]):,}"
            hint = listing(_ways_to_save_memory(plan.config, training=training), "or")
            raise DeviceError(message, hint, raw) from error
        cause = " ".join(raw.split())[:_LONGEST_CAUSE]
        if ALL_REDUCE in raw:
            hint = "check the network and the other processes, and start the job again"
            raise DeviceError("the processes cannot add up their gradients", hint, raw) from error
        if _BAD_DATA.search(raw):
            hint = "a file has changed or is damaged: `ipucli validate --check-data` names it"
            raise MachineError(f"{phase} cannot read its data: {cause}", hint) from error
        if plan.backend.has_tiles and _NO_DEVICE.search(raw):
            hint = "check the partition with `gc-monitor`, or run `ipucli doctor`"
            raise MachineError(f"no IPUs for {phase}: {cause}", hint) from error
        if not plan.backend.has_tiles and isinstance(error, tf.errors.ResourceExhaustedError):
            option = "micro-batch-size" if training else "validation-micro-batch-size"
            raise DeviceError(f"{phase} ran out of memory", f"lower {option}", raw) from error
        raise DeviceError(f"{phase} failed on the device: {cause}", None, raw) from error


def _ways_to_save_memory(config: Config, *, training: bool) -> Iterator[str]:
    if training and config.micro_batch_size > 1:
        yield f"lower micro-batch-size from {config.micro_batch_size}"
    if not training and config.validation_micro_batch_size != 1:
        yield f"lower validation-micro-batch-size from {config.validation_micro_batch_size}"
    percent = max(config.available_memory_proportion, default=60)
    yield f"lower available-memory-proportion from {percent:g}"
    if not config.half_partials:
        yield "set half-partials"
    if not training:
        if config.pipeline_splits and not config.pipeline_validation_model:
            yield "set pipeline-validation-model"
        return
    if config.pipeline_splits and not config.recomputation:
        yield "set recomputation"
    if not config.optimizer_state_offloading:
        yield "set optimizer-state-offloading"
    yield "add pipeline-splits"
