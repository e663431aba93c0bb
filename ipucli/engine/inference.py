"""The one way from a batch of pixels to a model's output, and the choice of what computes it."""

from __future__ import annotations

import dataclasses
import operator
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Callable, Iterator, Mapping, Protocol, Sequence

import numpy as np

from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import FEW_CORES, usable_cores
from ipucli.core.arrays import Array
from ipucli.core.errors import (
    CheckError,
    IpucliError,
    MachineError,
    install_hint,
    is_importable,
)
from ipucli.datasets.resizing import prepare_or_explain
from ipucli.models.graph import Graph
from ipucli.models.operations import Conv, Opaque
from ipucli.planning.plan import Plan
from ipucli.planning.steps import Batch
from ipucli.system.installation import has_nvidia_gpu

# For each image. A smaller model is about as fast in TensorFlow, once that has loaded.
LEAST_FLOPS_FOR_ONNX = 5 * 10**8
# About 15 s of onnxruntime's time on two cores, or 550 pictures for ResNet-18.
_FLOPS_THAT_REPAY_LOADING = 2 * 10**12
# One file holds 2 GiB.
_MOST_ONNX_PARAMETERS = 500_000_000
_IMAGES_PER_ONNX_CALL, _PIXELS_PER_PIECE = 32, 2**16
_PIXELS_PER_BATCH, _LARGEST_BATCH = 2**20, 128
# About half a second, since a signal waits for the batches that have begun.
_FLOPS_PER_BATCH_AND_CORE = 4 * 10**10


class Output(Enum):
    FEATURES = auto()  # What the last layer takes.
    LOGITS = auto()
    PROBABILITIES = auto()


class Forward(Protocol):
    """A model on a host. Each `runtime` rounds in its own way.

    A call is best given `images_per_call`, which is a whole number of micro batches. Up to
    `calls_at_once` threads may call it.
    """

    runtime: str
    images_per_call: int
    calls_at_once: int

    def load(self, weights: Mapping[str, Array]) -> None: ...

    def __call__(self, pixels: Array) -> Array:
        """A row for each of any number of images, whose pixels go from 0 to 255."""


class Host(Protocol):
    """TensorFlow on this machine. If it `is_fast`, it is on a CPU and may take shortcuts."""

    is_fast: bool

    def has_kernels(self) -> bool: ...

    def forward(self, batch: Batch, output: Output) -> Forward: ...


def open_forward(
    plan: Plan,
    batch: Batch,
    output: Output,
    host: Callable[[], Host],
    group: ProcessGroup,
    images: int | None = None,
) -> Forward:
    """Choose the fastest runtime. All processes choose together, so that they keep in step.

    A caller that has yet to load TensorFlow says how many `images` there are, since calling
    `host` then takes seconds.
    """
    graph, suits_kernels = plan.graph, _suits_kernels(plan)
    if not _can_be_onnx(plan):
        in_onnx = False
    elif images is None:
        is_large = host().is_fast and graph.flops >= LEAST_FLOPS_FOR_ONNX
        in_onnx = is_large and not (suits_kernels and host().has_kernels())
    else:
        repays = images * graph.flops >= _FLOPS_THAT_REPAY_LOADING and is_importable("tensorflow")
        in_onnx = not (repays and suits_kernels and host().has_kernels())
    if all(group.gather(in_onnx)):
        return OnnxForward(plan, batch, output)
    return host().forward(batch, output)


def needs_no_tensorflow(plan: Plan) -> bool:
    """Whether onnxruntime can do all of a host's work, and TensorFlow would do it no faster."""
    config, graph = plan.config, plan.graph
    takes_gradients = plan.training and not plan.solves
    reads_files = plan.dataset.source.is_own_pictures and not config.synthetic_data
    is_one_cpu = not (plan.backend.has_tiles or plan.launch.is_mpi or config.backend == "gpu")
    if takes_gradients or not (reads_files and is_one_cpu and _can_be_onnx(plan)):
        return False
    may_use_gpu = config.backend == "auto" and has_nvidia_gpu()
    is_small = not plan.solves and graph.flops < LEAST_FLOPS_FOR_ONNX
    return not (is_importable("tensorflow") and (may_use_gpu or is_small or _suits_kernels(plan)))


def pictures_per_batch(plan: Plan) -> int:
    """An even number, since two cores take half each."""
    by_memory = _PIXELS_PER_BATCH // plan.dataset.image_shape[0] ** 2
    by_time = _FLOPS_PER_BATCH_AND_CORE * usable_cores() // (1 + plan.graph.flops)
    return 2 * max(1, min(by_memory, by_time, _LARGEST_BATCH) // 2)


def outputs_of_files(
    plan: Plan, forward: Forward, paths: Sequence[str]
) -> Iterator[list[Array | str]]:
    """A batch at a time: each picture's output, or why it cannot be read."""
    read, size = partial(prepare_or_explain, how=plan.dataset.preparation), pictures_per_batch(plan)

    def of_batch(start: int) -> list[Array | str]:
        found = [*readers.map(read, map(Path, paths[start : start + size]))]
        sound = [each for each in found if not isinstance(each, str)]
        rows = iter(forward(np.stack(sound)) if sound else ())
        return [each if isinstance(each, str) else next(rows) for each in found]

    at_once = forward.calls_at_once
    with ThreadPoolExecutor(usable_cores()) as readers, ThreadPoolExecutor(at_once) as batches:
        begun: deque[Future[list[Array | str]]] = deque()
        for start in range(0, len(paths), size):
            begun.append(batches.submit(of_batch, start))
            if len(begun) == at_once:
                yield begun.popleft().result()
        yield from (each.result() for each in begun)


def logits_of(graph: Graph, weights: Mapping[str, Array], features: Array) -> Array:
    kernel, bias = (weights[name] for name in graph.layers[-1].named_weights)
    return np.asarray(features @ kernel + bias)


def _can_be_onnx(plan: Plan) -> bool:
    config = plan.config
    is_fp32 = config.precision == "32.32" and not (config.fp_exceptions or config.bfloat16)
    return is_fp32 and not onnx_fault(plan.graph)


def output_layers(graph: Graph, output: Output) -> Graph:
    """The part of the graph that gives this output."""
    return (
        dataclasses.replace(graph, layers=graph.layers[:-1]) if output is Output.FEATURES else graph
    )


def onnx_fault(graph: Graph) -> IpucliError | None:
    if graph.has(Opaque):
        hint = "export a SavedModel, and convert that with tf2onnx"
        return CheckError("a Keras model of your own cannot be written as ONNX", hint)
    if graph.parameters > _MOST_ONNX_PARAMETERS:
        return CheckError("the model is too large for one ONNX file", "export a SavedModel")
    if not (is_importable("onnx") and is_importable("onnxruntime")):
        return MachineError("ONNX needs onnx and onnxruntime", install_hint("onnx"))
    return None


class OnnxForward:
    """onnxruntime folds norms into convolutions, and packs each weight once."""

    calls_at_once = 2  # So that no core waits while a batch is decoded or comes to its end.

    def __init__(self, plan: Plan, batch: Batch, output: Output) -> None:
        import onnxruntime

        self.runtime = f"onnxruntime {onnxruntime.__version__}"
        self._plan, self._output = plan, output
        self.images_per_call = _IMAGES_PER_ONNX_CALL + -_IMAGES_PER_ONNX_CALL % batch.micro
        self._function: OnnxFunction | None = None
        self._loaded: list[Array] = []

    def load(self, weights: Mapping[str, Array]) -> None:
        from ipucli.engine.onnx_model import graph_in_onnx

        graph, dataset = output_layers(self._plan.graph, self._output), self._plan.dataset
        own = [weights[name] for name in graph.weights]
        if self._function and all(map(operator.is_, own, self._loaded)):
            return  # A frozen backbone's, again.
        activation = dataset.task.activation if self._output is Output.PROBABILITIES else None
        mirrors = self._plan.config.score_mirrored
        model = graph_in_onnx(graph, dataset.scaling, weights, activation, mirrors=mirrors)
        self._function, self._loaded = OnnxFunction(model), own

    def __call__(self, pixels: Array) -> Array:
        assert self._function, "it has no weights"
        pixels = pixels.astype(np.uint8) if self._plan.config.eight_bit_transfer else pixels
        return self._function(pixels.astype(np.float32, copy=False))


class OnnxFunction:
    """Call it with a batch of `images`. `model` is its bytes or its path."""

    def __init__(self, model: bytes | str) -> None:
        import onnxruntime

        cores, options = usable_cores(), onnxruntime.SessionOptions()
        self._lanes = cores if cores <= FEW_CORES else 1
        options.intra_op_num_threads, options.log_severity_level = cores // self._lanes, 3
        self._session = onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"],
            disabled_optimizers={"SkipLayerNormFusion"},  # Five times as slow as its parts.
        )  # fmt: skip

    def __call__(self, images: Array) -> Array:
        if self._lanes == 1 or len(images) == 1:
            return self._run(images)
        pieces = min(len(images), max(self._lanes, images[..., 0].size // _PIXELS_PER_PIECE))
        with ThreadPoolExecutor(self._lanes) as pool:
            return np.concatenate([*pool.map(self._run, np.array_split(images, pieces))])

    def _run(self, images: Array) -> Array:
        return np.asarray(self._session.run(None, {"images": images})[0])


def _suits_kernels(plan: Plan) -> bool:
    """They beat onnxruntime only on few cores, and where Winograd's method does most work."""
    graph, may_be_used = plan.graph, plan.config.kernels != "off" and usable_cores() <= FEW_CORES
    convs = ((x.flops, x.operation) for x in graph.layers if isinstance(x.operation, Conv))
    by_winograd = sum(n for n, conv in convs if (conv.kernel, conv.stride) == (3, 1))
    return may_be_used and 2 * by_winograd > graph.flops
