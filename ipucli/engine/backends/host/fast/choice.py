"""The shortcuts that suit a model and a batch: faster forms, kernels, and lanes over the cores."""

from __future__ import annotations

import math
import os
import platform
from typing import Callable, Sequence

import numpy as np

from ipucli.cluster.hardware import FEW_CORES, usable_cores
from ipucli.core.errors import MachineError
from ipucli.engine.backends.host.fast.native.chains import kernel_chains, narrowest_step
from ipucli.engine.backends.host.fast.native.functions import KernelWatch, on_threads
from ipucli.engine.backends.host.fast.native.library import load_library
from ipucli.engine.backends.host.fast.understood import is_understood
from ipucli.engine.backends.host.forward import Chain, Shortcuts
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.compat import kept_in_memory, tf
from ipucli.engine.nn.operations import OnHost, finish_product
from ipucli.engine.protocols import Tensor
from ipucli.models import norms
from ipucli.models import operations as op
from ipucli.models.graph import Graph, Layer
from ipucli.models.operations import Opaque
from ipucli.models.token_operations import Attention
from ipucli.planning.steps import Batch

# Each lane has gradients of its own. They cost little beside this many FLOPs for each parameter.
_FLOPS_THAT_REPAY_A_LANE, _MOST_KERNEL_LANES = 2000, 8
# Their main work is the optimizer's step, which waits for memory.
_THREADS_OF_A_LONE_LANE = 2
# Kernels have been tested on no others.
_TESTED_MACHINES = ("x86_64", "AMD64")
# Of activations. Past this, the cores share one cohort, which needs no more memory.
_MOST_BYTES = 2**31
_LEAST_IMAGES = 4
# Floats in a vector register. A convolution with no more channels than this leaves it part empty.
_NARROW = 16
_SLOW_IN_XLA = (op.Conv, op.DepthwiseConv, norms.Norm, op.Opaque)
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
# Between (image, row, column, channel) and (channel, row, column, image), in either direction.
_IMAGES_LAST = (3, 1, 2, 0)


def choose_shortcuts(
    graph: Graph, batch: Batch, pooled: int, precision: Precision, cores: int, *, training: bool,
    kernels: str,
) -> Shortcuts:  # fmt: skip
    """In scoring, the cohorts do not depend on the compiler, since processes must keep in step."""
    cohorts, lanes = side_by_side(graph, batch, pooled, min(cores, FEW_CORES))
    chains = [Chain.alone(x, patches_form) for x in graph.layers if cuts_patches(x.operation)]
    # On a CPU, a second round of the graph optimiser takes seconds and finds nothing.
    in_tensorflow = Shortcuts(pooled, lanes, cohorts, chains, optimiser_rounds=1)
    if kernels != "on" and (compiled := _through_xla(in_tensorflow, graph, precision)):
        return compiled
    found = kernel_chains(graph, joins_sums=False)
    gain = _kernels_do_most(graph) or any(isinstance(x.layer.operation, Attention) for x in found)
    if not _wants_kernels(kernels, gain=gain):
        return in_tensorflow
    if fault := load_library().fault or load_library(narrowest_step(graph)).fault:
        if kernels == "on":
            raise MachineError(f"kernels is on, but {fault}", "install gcc, or set kernels: auto")
        return in_tensorflow._replace(remark=f"slower without ipucli's kernels: {fault}")
    by_shape = _goes_by_shape(graph, precision)
    if training and by_shape:
        cohorts, lanes = side_by_side(graph, batch, pooled, _lanes_by_shape(graph, batch))
    # One lane's kernels fill all cores, so a second thread of TensorFlow's would only crowd them.
    # It changes the last bits, so it holds on a single core too.
    is_lone = by_shape and cohorts * pooled * len(lanes) == 1 and not graph.has(Opaque)
    chosen = Shortcuts(
        pooled, lanes, cohorts, chains, in_one_thread=is_lone and _has_spare_thread()
    )
    return _with_kernels(chosen, graph, precision, cores)


def lanes_fill(cores: int, graph: Graph, batch: Batch) -> bool:
    """Whether there are few cores, and each will have a lane."""
    cohorts, lanes = side_by_side(graph, batch, 1, min(cores, FEW_CORES))
    return min(cohorts * len(lanes), FEW_CORES) >= cores


def threads_by_shape(graph: Graph, batch: Batch, precision: Precision, kernels: str) -> int | None:
    """For each of TensorFlow's operations in training, if the kernels leave them little to do.

    Those cut their sums by thread, so the number ignores the cores.
    """
    has_kernels = _wants_kernels(kernels, gain=True)
    if graph.has(Opaque) or not (has_kernels and _goes_by_shape(graph, precision)):
        return None
    cohorts, lanes = side_by_side(graph, batch, 1, _lanes_by_shape(graph, batch))
    return _THREADS_OF_A_LONE_LANE if cohorts * len(lanes) == 1 else 1


def _has_spare_thread() -> bool:
    """A graph in one thread waits for its branches, which another must run, or it hangs."""
    chosen = tf.config.threading.get_inter_op_parallelism_threads()
    return (chosen or int(os.environ.get("TF_NUM_INTEROP_THREADS") or 0) or usable_cores()) > 1


def _wants_kernels(kernels: str, *, gain: bool) -> bool:
    is_tested = platform.machine() in _TESTED_MACHINES
    return kernels == "on" or (kernels == "auto" and gain and is_tested)


def _goes_by_shape(graph: Graph, precision: Precision) -> bool:
    """Whether lanes and threads can ignore the cores. Products in bfloat16 are TensorFlow's."""
    return _kernels_do_most(graph) and not precision.bfloat16


def _kernels_do_most(graph: Graph) -> bool:
    return 2 * sum(x.layer.flops for x in kernel_chains(graph, joins_sums=False)) > graph.flops


def _lanes_by_shape(graph: Graph, batch: Batch) -> int:
    """Lanes decide the order of sums, so these ignore the cores, which threads then fill."""
    work = graph.flops * batch.micro * batch.local_micro_batches
    repaid = work // (_FLOPS_THAT_REPAY_A_LANE * max(1, graph.trainable_parameters))
    return 1 << min(max(2, repaid), _MOST_KERNEL_LANES).bit_length() - 1


def _through_xla(chosen: Shortcuts, graph: Graph, precision: Precision) -> Shortcuts | None:
    """XLA's own convolutions are slow. Without any, it saves the cost of many small operations."""
    costly = [x for x in graph.layers if isinstance(x.operation, _SLOW_IN_XLA)]
    all_join = all(can_join(layer, graph.readers(layer)) for layer in costly)
    if not all_join or graph.losses or graph.metrics:
        return None
    # A joined layer drops most of its outputs unrounded, and an overflow among them with it.
    # XLA may also leave out a rounding to bfloat16.
    if precision.traps or precision.nanoo or precision.bfloat16:
        return None
    joined = [
        Chain(conv, conv_and_pool_form, conv.inputs, (conv.name, graph.readers(conv)[0].name))
        for conv in costly
    ]
    return chosen._replace(chains=[*chosen.chains, *joined], through_xla=True)


def _with_kernels(chosen: Shortcuts, graph: Graph, precision: Precision, cores: int) -> Shortcuts:
    # Rounding and traps must see every layer's output.
    chains = kernel_chains(graph, joins_sums=not (precision.half or precision.traps))
    if precision.bfloat16:
        chains = [chain for chain in chains if not chain.layer.operation.is_product]
    threads = on_threads(-(-cores // (chosen.micro_batches * len(chosen.lanes))))
    chains = [chain._replace(form=threads(chain.form)) for chain in chains]
    taken = {name for chain in chains for name in chain.computes}
    chains += [chain for chain in chosen.chains if chain.layer.name not in taken]
    watch = KernelWatch if precision.emulated and not precision.traps else chosen.watch
    rounds = 1 if precision.bfloat16 else 0  # It can improve only TensorFlow's own products.
    return chosen._replace(
        chains=chains, watch=watch, optimiser_rounds=rounds, has_kernels=True,
        remark="with ipucli's kernels",
    )  # fmt: skip


def side_by_side(
    graph: Graph, batch: Batch, pooled: int, lanes: int
) -> tuple[int, tuple[int, ...]]:
    """How many cohorts to take at once, and the sizes of the lanes of each micro batch."""
    # A user's layer may keep state, or mix its images.
    wanted = 1 if graph.has(Opaque) else lanes
    image_bytes = 4 * sum(math.prod(layer.output_shape) for layer in graph.layers)
    room = _MOST_BYTES // (image_bytes * batch.micro * pooled)
    most = max(1, min(wanted // pooled, room))
    cohorts = max(n for n in range(1, most + 1) if batch.local_micro_batches // pooled % n == 0)
    # A user's loss or metric is promised a whole micro batch.
    parts = 1 if graph.losses or graph.metrics else -(-wanted // (cohorts * pooled))
    parts = max(1, min(parts, batch.micro // _LEAST_IMAGES))
    return cohorts, tuple((batch.micro + n) // parts for n in range(parts))


def conv_and_pool_form(
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor]
) -> list[Tensor]:
    kernel, bias = weights
    return [conv_and_pool(x, kernel, bias, at.rounded) for x in inputs[0]]


def can_join(conv: Layer, readers: list[Layer]) -> bool:
    """Whether `conv_and_pool` can stand for this layer and the one that reads it."""
    kind, (height, width, *_) = conv.operation, (*conv.output_shape, 1)
    return (
        isinstance(kind, op.Conv)
        and all(is_understood(each.operation) for each in (conv, *readers))
        and (kind.stride, kind.padding, kind.bias) == (1, op.Padding.VALID, True)
        and kind.activation is op.Activation.RELU
        and kind.filters <= _NARROW
        and height % 2 == width % 2 == 0
        and [reader.operation for reader in readers] == [op.MaxPool(2, 2)]
    )


def conv_and_pool(
    x: Tensor, kernel: Tensor, bias: Tensor, rounded: Callable[[Tensor], Tensor]
) -> Tensor:
    """A narrow convolution, its ReLU and a 2x2 max pool, as one matrix product.

    The four outputs of a pool's window come from one patch that is a pixel wider than the
    kernel, so they are four blocks of rows of the product. Images are the last axis meanwhile,
    which fills the vector registers however few the channels are.
    """
    side = kernel.shape[0] + 1
    images, height, width, _ = x.shape
    patches = _patches(tf.transpose(x, _IMAGES_LAST), side)
    pooled = _pool(tf.matmul(_at_four_corners(kernel), patches), bias)
    shape = [-1, (height - side) // 2 + 1, (width - side) // 2 + 1, images]
    return tf.transpose(rounded(tf.reshape(pooled, shape)), _IMAGES_LAST)


def _patches(x: Tensor, side: int) -> Tensor:
    """A column for each window of each image."""
    places = np.arange(np.prod(x.shape[:-1]), dtype=np.int32).reshape(x.shape[:-1])
    rows, columns = (length - side + 1 for length in places.shape[1:])
    wanted = np.stack(
        [places[:, i : i + rows : 2, j : j + columns : 2] for i, j in np.ndindex(side, side)]
    )
    values = tf.gather(kept_in_memory(tf.reshape(x, [places.size, -1])), wanted.ravel())
    return tf.reshape(values, [side * side * len(places), -1])


def _at_four_corners(kernel: Tensor) -> Tensor:
    filters = tf.transpose(kernel, [3, 0, 1, 2])
    moved = [tf.pad(filters, [[0, 0], [i, 1 - i], [j, 1 - j], [0, 0]]) for i, j in _CORNERS]
    return tf.reshape(tf.stack(moved), [4 * kernel.shape[-1], -1])


def _pool(product: Tensor, bias: Tensor) -> Tensor:
    """As in MaxPool, a tie's gradient goes to the first."""
    first, second, third, fourth = tf.split(product, 4)
    largest = tf.maximum(tf.maximum(first, second), tf.maximum(third, fourth))
    return tf.nn.relu(largest + bias[:, None])


def cuts_patches(kind: op.Operation) -> bool:
    """Whether this is a convolution whose windows lie side by side."""
    if not (isinstance(kind, op.Conv) and is_understood(kind)):
        return False
    return kind.padding is op.Padding.VALID and kind.kernel == kind.stride > 1


def patches_form(
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor]
) -> list[Tensor]:
    """As a matrix product. oneDNN has no fast gradient for a stride as large as a patch."""
    (kernel, *bias), (rows, columns, filters) = weights, at.layer.output_shape
    side, kind = kernel.shape[0], at.layer.operation
    assert isinstance(kind, op.Conv)

    def embed(x: Tensor) -> Tensor:
        patches = tf.nn.space_to_depth(x[:, : rows * side, : columns * side], side)
        matrices = tf.reshape(patches, [-1, patches.shape[-1]]), tf.reshape(kernel, [-1, filters])
        sums = tf.reshape(at.multiply(tf.matmul, *matrices), [-1, rows, columns, filters])
        return finish_product(kind, at, sums, *bias)

    return [*map(embed, inputs[0])]
