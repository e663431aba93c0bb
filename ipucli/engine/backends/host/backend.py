"""Sets up a CPU or a GPU, and decides which shortcuts its trainer and its scorer take."""

from __future__ import annotations

import contextlib
import copy
import os
from typing import Callable, Mapping

from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import usable_cores
from ipucli.cluster.launch import rank_on_this_machine
from ipucli.core.arrays import Array
from ipucli.core.errors import MachineError
from ipucli.datasets.samples import Samples
from ipucli.engine.backends.host.classifier import HostClassifier
from ipucli.engine.backends.host.fast.choice import choose_shortcuts, kernels_score_faster
from ipucli.engine.backends.host.fast.onnx_scorer import OnnxScorer, suits_onnxruntime
from ipucli.engine.backends.host.fast.process import tune_whole_process
from ipucli.engine.backends.host.forward import Shortcuts, no_shortcuts
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.scorer import HostScorer
from ipucli.engine.backends.host.trainer import HostTrainer
from ipucli.engine.backends.interface import Scorer
from ipucli.engine.compat import keep_sums_as_written, start_xla_quietly, tf
from ipucli.engine.nn import losses
from ipucli.engine.onnx.limits import has_onnx
from ipucli.engine.protocols import Tensor
from ipucli.models.operations import BatchNorm
from ipucli.planning.batch import Batch, Validation
from ipucli.planning.plan import Plan, Training


class HostBackend:
    """Without `fast`, nothing in the folder `fast/` computes."""

    compiles = False

    def __init__(
        self, plan: Plan, group: ProcessGroup, *, fast: bool = True, tune_process: bool = True
    ) -> None:
        has_gpu = _take_gpu(rank_on_this_machine(os.environ, plan.launch))
        on_gpu = plan.config.backend != "cpu" and has_gpu
        if plan.config.backend == "gpu" and not on_gpu:
            hint = "install 'tensorflow[and-cuda]' and the driver, or use --backend cpu"
            raise MachineError("backend is gpu, but TensorFlow finds no GPU", hint)
        if tune_process and not on_gpu:
            tune_whole_process(plan)
        start_xla_quietly()
        keep_sums_as_written()
        self._plan, self._group, self._is_fast = plan, group, fast and not on_gpu
        # Processes that scored in different steps would wait for each other for ever.
        self._cores = min(group.gather(usable_cores()))
        is_large = self._is_fast and suits_onnxruntime(plan)
        in_kernels = is_large and kernels_score_faster(plan.graph, self._cores)
        self._prefers_onnx = all(group.gather(has_onnx() and not in_kernels))
        self._precision = Precision(plan, native=on_gpu)
        self._placed_on = "/GPU:0" if on_gpu else "/CPU:0"
        self.device = "gpu" if on_gpu else "cpu"

    @property
    def description(self) -> str:
        parts = [self.device, f"TensorFlow {tf.__version__}"]
        if self._precision.half:
            parts.append("fp16 emulated" if self._precision.emulated else "the GPU's own fp16")
        if self._precision.own_bfloat16:
            parts.append("the CPU's bfloat16 instructions")
        elif self._precision.bfloat16:
            parts.append("bfloat16 emulated, which is slower than fp32")
        if self._plan.training:
            parts.append(self._training_shortcuts().remark)
        return ", ".join(filter(None, parts))

    @property
    def arithmetic(self) -> dict[str, object]:
        if self.device == "gpu":
            return {}
        kernels = "on" if self._training_shortcuts().has_kernels else "off"
        return {"cores": self._cores, "TensorFlow": tf.__version__, "kernels": kernels}

    def trainer(self, training: Training, samples: Samples) -> HostTrainer:
        plan, shortcuts = self._plan, self._training_shortcuts()
        return HostTrainer(
            plan, training, samples, self._placed_on, self._precision, shortcuts, self._group
        )

    def scorer(
        self,
        validation: Validation,
        samples: Samples,
        measure: Callable[[Tensor, Tensor], Tensor] = losses.scores,
    ) -> Scorer:
        """`measure` turns targets and the model's outputs into a row for each image."""
        plan = self._plan
        if self._scores_in_onnxruntime():
            return OnnxScorer(plan, validation, samples, measure)
        shortcuts = self._shortcuts(validation.batch, 1, training=False)
        return HostScorer(
            plan, validation, samples, self._placed_on, self._precision, shortcuts, measure
        )

    def classifier(self, weights: Mapping[str, Array], images: int) -> HostClassifier | None:
        """For batches of up to so many `images`, or None where onnxruntime is as fast."""
        if not (self._is_fast and kernels_score_faster(self._plan.graph, self._cores)):
            return None
        shortcuts = self._shortcuts(Batch(images, 1, 1), 1, training=False)
        return HostClassifier(self._plan, weights, self._precision, shortcuts)

    def scoring_engine(self, batch: Batch) -> str:
        """What computes the scores of such batches. Each rounds in its own way."""
        if self._scores_in_onnxruntime():
            return "onnxruntime"
        return "kernels" if self._shortcuts(batch, 1, training=False).has_kernels else "TensorFlow"

    def for_part(self, plan: Plan) -> HostBackend:
        """The same device, for a plan whose graph is a part of this one's."""
        part = copy.copy(self)
        part._plan, part._precision = plan, Precision(plan, native=self.device == "gpu")
        return part

    def _scores_in_onnxruntime(self) -> bool:
        return self._is_fast and self._prefers_onnx and suits_onnxruntime(self._plan)

    def _training_shortcuts(self) -> Shortcuts:
        return self._shortcuts(self._plan.batch, _pooled_replicas(self._plan), training=True)

    def _shortcuts(self, batch: Batch, pooled: int, *, training: bool) -> Shortcuts:
        if not self._is_fast:
            return no_shortcuts(batch, pooled)
        return choose_shortcuts(
            self._plan.graph, batch, pooled, self._precision, self._cores, training=training
        )


def _pooled_replicas(plan: Plan) -> int:
    """A group that spans processes would need an all-reduce in every layer, so it is not pooled."""
    group = plan.config.dbn_replica_group_size
    return group if plan.graph.has(BatchNorm) and plan.batch.local_replicas % group == 0 else 1


def _take_gpu(local_rank: int) -> bool:
    """Take one of the machine's GPUs, if it has any, and only the memory that is needed."""
    gpus = tf.config.list_physical_devices("GPU")
    with contextlib.suppress(RuntimeError):  # The caller's own code has started TensorFlow.
        if gpus:
            tf.config.set_visible_devices(own := gpus[local_rank % len(gpus)], "GPU")
            tf.config.experimental.set_memory_growth(own, True)
    tf.config.experimental.enable_tensor_float_32_execution(False)  # It is not fp32.
    return bool(gpus)
