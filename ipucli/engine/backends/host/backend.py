"""Sets up a CPU or a GPU, and decides which shortcuts its trainer and its scorer take."""

from __future__ import annotations

import contextlib
import os
import platform
from typing import Iterator

from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import usable_cores
from ipucli.core.errors import Finding, MachineError, Severity
from ipucli.datasets.samples import Samples
from ipucli.engine.backends.host.fast.choice import choose_shortcuts
from ipucli.engine.backends.host.fast.process import tune_whole_process
from ipucli.engine.backends.host.forward import Shortcuts, gpu_shortcuts, no_shortcuts
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.scorer import HostForward, HostScorer
from ipucli.engine.backends.host.trainer import HostTrainer
from ipucli.engine.compat import gpu_fault, keep_sums_as_written, start_xla, tf
from ipucli.engine.inference import Forward, Output, open_forward
from ipucli.models.norms import BatchNorm
from ipucli.planning.plan import Plan, Training
from ipucli.planning.steps import Batch, Validation
from ipucli.system.installation import has_nvidia_gpu

_DEFAULT_DEVICE = contextlib.ExitStack()


class HostBackend:
    """Without `fast`, nothing in the folder `fast/` computes."""

    compiles = False

    def __init__(
        self, plan: Plan, group: ProcessGroup, *, fast: bool = True, tune_process: bool = True
    ) -> None:
        may_use_gpu = plan.config.backend != "cpu" and bool(tf.config.get_visible_devices("GPU"))
        if tune_process and not may_use_gpu:  # Threads too are fixed by the first tensor.
            tune_whole_process(plan)
        fault = None if plan.config.backend == "cpu" else gpu_fault()
        if fault and plan.config.backend == "gpu":
            raise MachineError(
                f"backend is gpu, but {fault.message}", f"{fault.hint}; or use --backend cpu"
            )
        on_gpu = may_use_gpu and not fault
        self.findings = [*_unused_gpu(fault)]
        self._compiles_passes = fast and on_gpu and not plan.config.fp_exceptions
        self._has_tf32 = on_gpu and plan.config.tf32 and plan.config.precision == "32.32"
        tf.config.experimental.enable_tensor_float_32_execution(self._has_tf32)
        self._placed_on = "/GPU:0" if on_gpu else "/CPU:0"
        _place_by_default(self._placed_on)
        start_xla(self._placed_on)
        keep_sums_as_written()
        self._plan, self._group, self.is_fast = plan, group, fast and not on_gpu
        # Processes that scored in calls of different sizes would wait for each other for ever.
        self._cores = min(group.gather(_own_cores(group)))
        self._precision = Precision(plan, native=on_gpu)
        self.device = "gpu" if on_gpu else "cpu"

    @property
    def description(self) -> str:
        parts = [self.device, f"TensorFlow {tf.__version__}"]
        if self._precision.half:
            parts.append("fp16 emulated" if self._precision.emulated else "the GPU's own fp16")
        if self._precision.own_bfloat16:
            parts.append(f"the {self.device.upper()}'s bfloat16 instructions")
        elif self._precision.bfloat16:
            parts.append("bfloat16 emulated, which is slower than fp32")
        parts.append("TF32" * self._has_tf32)
        if self._plan.training:
            parts.append(self._training_shortcuts().remark)
        return ", ".join(filter(None, parts))

    @property
    def arithmetic(self) -> dict[str, object]:
        if self.device == "gpu":
            return {}
        shortcuts, threads = self._training_shortcuts(), os.environ.get("TF_NUM_INTRAOP_THREADS")
        threads = str(
            tf.config.threading.get_intra_op_parallelism_threads() or threads or self._cores
        )
        return {
            "lanes": shortcuts.cohorts * len(shortcuts.lanes),
            "TensorFlow": tf.__version__,
            "TensorFlow's threads": threads,
            "kernels": "on" if shortcuts.has_kernels else "off",
        }

    def trainer(self, training: Training, samples: Samples) -> HostTrainer:
        plan, shortcuts = self._plan, self._training_shortcuts()
        return HostTrainer(
            plan, training, samples, self._placed_on, self._precision, shortcuts, self._group
        )

    def scorer(self, validation: Validation, samples: Samples) -> HostScorer:
        forward = self.open_forward(validation.batch, Output.LOGITS)
        return HostScorer(self._plan, validation, samples, forward)

    def open_forward(self, batch: Batch, output: Output) -> Forward:
        return open_forward(self._plan, batch, output, lambda: self, self._group)

    def forward(self, batch: Batch, output: Output) -> HostForward:
        shortcuts = self._shortcuts(batch, 1, training=False)
        return HostForward(self._plan, batch, output, self._placed_on, self._precision, shortcuts)

    def has_kernels(self) -> bool:
        return self._shortcuts(self._plan.batch, 1, training=False).has_kernels

    def _training_shortcuts(self) -> Shortcuts:
        return self._shortcuts(self._plan.batch, _pooled_replicas(self._plan), training=True)

    def _shortcuts(self, batch: Batch, pooled: int, *, training: bool) -> Shortcuts:
        if self._compiles_passes:
            return gpu_shortcuts(self._plan.graph, batch, pooled, self._group.size)
        if not self.is_fast:
            return no_shortcuts(batch, pooled)
        return choose_shortcuts(
            self._plan.graph,
            batch,
            pooled,
            self._precision,
            self._cores,
            training=training,
            kernels=self._plan.config.kernels,
        )


def _pooled_replicas(plan: Plan) -> int:
    """A group that spans processes would need an all-reduce in every layer, so it is not pooled."""
    group = plan.config.dbn_replica_group_size
    return group if plan.graph.has(BatchNorm) and plan.batch.local_replicas % group == 0 else 1


def _unused_gpu(fault: MachineError | None) -> Iterator[Finding]:
    if fault and (has_nvidia_gpu() or tf.config.list_physical_devices("GPU")):
        message, hint = f"{fault.message}, so the CPU is used", f"{fault.hint}; or set backend: cpu"
        yield Finding("gpu-unused", Severity.WARNING, message, hint, "backend")


def _own_cores(group: ProcessGroup) -> int:
    """Processes that are not bound to cores of their own divide them."""
    place = [
        platform.node(),
        min(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0,
    ]
    return max(1, usable_cores() // group.gather(place).count(place))


def _place_by_default(device: str) -> None:
    """A GPU that can no longer be hidden would get every operation that has no place."""
    _DEFAULT_DEVICE.close()
    if device == "/CPU:0" and tf.config.get_visible_devices("GPU"):
        _DEFAULT_DEVICE.enter_context(tf.device(device))
