"""Forms of a vision transformer's layers that a CPU computes faster. Each equals the plain form."""

from __future__ import annotations

import functools
from typing import Callable, Sequence

from ipucli.engine.compat import compiled, tf, with_gradient
from ipucli.engine.nn import token_arithmetic
from ipucli.engine.nn.operations import OnHost, finish_product
from ipucli.engine.protocols import Tensor
from ipucli.models import operations as op
from ipucli.models import token_operations as tokens

FUSED: dict[type[op.Operation], Callable[..., Tensor]] = {
    tokens.LayerNorm: token_arithmetic.layer_norm,
    tokens.Gelu: token_arithmetic.gelu,
    tokens.SwiGlu: token_arithmetic.swiglu,
    tokens.LayerScale: token_arithmetic.layer_scale,
}


def fused_form(
    at: OnHost, inputs: Sequence[list[Tensor]], weights: Sequence[Tensor]
) -> list[Tensor]:
    """One compiled function in each direction, in place of a dozen sweeps over the tokens."""
    both_ways = _compiled_both_ways(at.layer.operation)
    return [at.stored(with_gradient(both_ways, x, *weights)) for x in inputs[0]]


@functools.lru_cache(maxsize=None)  # Equal layers then share what is traced and compiled.
def _compiled_both_ways(kind: op.Operation) -> Callable[..., tuple[Tensor, Callable[..., object]]]:
    function = functools.partial(FUSED[type(kind)], kind)

    @compiled
    def forward(*inputs: Tensor) -> Tensor:
        return function(*inputs)

    @compiled
    def backward(upstream: Tensor, *inputs: Tensor) -> list[Tensor]:
        """It computes the forward pass again, so that only the inputs are kept for it."""
        return tf.gradients(function(*inputs), list(inputs), upstream)

    return lambda *inputs: (forward(*inputs), lambda upstream: backward(upstream, *inputs))


def cuts_patches(kind: op.Operation) -> bool:
    """Whether this is a convolution whose windows lie side by side."""
    if not isinstance(kind, op.Conv):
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
