"""Chooses the shortcuts that suit a model and a batch, and lays the batch over the cores."""

from __future__ import annotations

import math

from ipucli.cluster.hardware import FEW_CORES
from ipucli.engine.backends.host.fast import forms
from ipucli.engine.backends.host.fast.native.chains import kernel_chains
from ipucli.engine.backends.host.fast.native.functions import KernelWatch
from ipucli.engine.backends.host.fast.native.library import load_library
from ipucli.engine.backends.host.forward import Chain, LayerForm, Shortcuts
from ipucli.engine.backends.host.precision import Precision
from ipucli.models import operations as op
from ipucli.models.graph import Graph
from ipucli.models.operations import Opaque
from ipucli.models.token_operations import Attention
from ipucli.planning.steps import Batch

# A kernel runs on one core, so kernels want more lanes than TensorFlow's operations do. Each lane
# has gradients of its own, so a model with more parameters than these gets no more lanes.
_MOST_KERNEL_LANES, _MOST_PARAMETERS = 8, 30_000_000
# With more cores than this for each lane, operations that use them all should be faster.
_MOST_CORES_PER_LANE = 3
# Of activations. Past this, the cores share one cohort, which needs no more memory.
_MOST_BYTES = 2**31
_LEAST_IMAGES = 4


def choose_shortcuts(
    graph: Graph, batch: Batch, pooled: int, precision: Precision, cores: int, *, training: bool
) -> Shortcuts:
    """In scoring, the cohorts do not depend on the compiler, since processes must keep in chain."""
    cohorts, lanes = side_by_side(graph, batch, pooled, cores)
    chains = [Chain.alone(x, form) for x in graph.layers if (form := _form_of(x.operation))]
    # On a CPU, a second round of the graph optimiser takes seconds and finds nothing.
    in_tensorflow = Shortcuts(pooled, lanes, cohorts, chains, optimiser_rounds=1)
    if compiled := _through_xla(in_tensorflow, graph, precision):
        return compiled
    if training and graph.trainable_parameters <= _MOST_PARAMETERS:
        cohorts, lanes = side_by_side(graph, batch, pooled, cores, _MOST_KERNEL_LANES)
    has_lanes = cores <= max(FEW_CORES, _MOST_CORES_PER_LANE * cohorts * pooled * len(lanes))
    if not (has_lanes and _gains_from_kernels(graph)):
        return in_tensorflow
    if fault := load_library().fault:
        return in_tensorflow._replace(remark=f"slower without ipucli's kernels: {fault}")
    return _with_kernels(Shortcuts(pooled, lanes, cohorts, chains), graph, precision)


def _form_of(kind: op.Operation) -> LayerForm | None:
    if forms.cuts_patches(kind):
        return forms.patches_form
    return forms.fused_form if type(kind) in forms.FUSED else None


def _through_xla(chosen: Shortcuts, graph: Graph, precision: Precision) -> Shortcuts | None:
    """XLA's own convolutions are slow. Without any, it saves the cost of many small operations."""
    costly = [x for x in graph.layers if isinstance(x.operation, (op.Conv, op.Norm, op.Opaque))]
    can_join = all(forms.can_join(layer, graph.readers(layer)) for layer in costly)
    if not can_join or graph.losses or graph.metrics:
        return None
    # A joined layer drops most of its outputs unrounded, and an overflow among them with it.
    # XLA may also leave out a rounding to bfloat16.
    if precision.traps or precision.nanoo or precision.bfloat16:
        return None
    joined = [
        Chain(conv, forms.conv_and_pool_form, conv.inputs, (conv.name, graph.readers(conv)[0].name))
        for conv in costly
    ]
    return chosen._replace(chains=[*chosen.chains, *joined], through_xla=True)


def _gains_from_kernels(graph: Graph) -> bool:
    """Whether kernels could do over half of the work, or a transformer's attention."""
    layers = [chain.layer for chain in kernel_chains(graph, joins_sums=False)]
    takes_attention = any(isinstance(layer.operation, Attention) for layer in layers)
    return takes_attention or 2 * sum(layer.flops for layer in layers) > graph.flops


def _with_kernels(chosen: Shortcuts, graph: Graph, precision: Precision) -> Shortcuts:
    # Rounding and traps must see every layer's output.
    chains = kernel_chains(graph, joins_sums=not (precision.half or precision.traps))
    if precision.bfloat16:
        chains = [chain for chain in chains if not chain.layer.operation.is_product]
    taken = {name for chain in chains for name in chain.computes}
    chains += [chain for chain in chosen.chains if chain.layer.name not in taken]
    watch = KernelWatch if precision.emulated and not precision.traps else chosen.watch
    rounds = 1 if precision.bfloat16 else 0  # It can improve only TensorFlow's own products.
    return chosen._replace(
        chains=chains, watch=watch, optimiser_rounds=rounds, has_kernels=True,
        remark="with ipucli's kernels",
    )  # fmt: skip


def side_by_side(
    graph: Graph, batch: Batch, pooled: int, cores: int, most_lanes: int = FEW_CORES
) -> tuple[int, tuple[int, ...]]:
    """How many cohorts to take at once, and the sizes of the lanes of each micro batch."""
    # A user's layer may keep state, or mix its images.
    wanted = 1 if graph.has(Opaque) else min(cores, most_lanes)
    image_bytes = 4 * sum(math.prod(layer.output_shape) for layer in graph.layers)
    room = _MOST_BYTES // (image_bytes * batch.micro * pooled)
    most = max(1, min(wanted // pooled, room))
    cohorts = max(n for n in range(1, most + 1) if batch.local_micro_batches // pooled % n == 0)
    # A user's loss or metric is promised a whole micro batch.
    parts = 1 if graph.losses or graph.metrics else -(-wanted // (cohorts * pooled))
    parts = max(1, min(parts, batch.micro // _LEAST_IMAGES))
    return cohorts, tuple((batch.micro + n) // parts for n in range(parts))
