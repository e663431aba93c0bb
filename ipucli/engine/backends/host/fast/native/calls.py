"""Puts a call of a kernel into a TensorFlow graph, and gives that call its gradient."""

from __future__ import annotations

import struct
from typing import Any, Sequence, cast

from ipucli.engine.backends.host.fast.native.library import load_library
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor

# Kernels take channels in multiples of this, which is the widest vector register's floats.
CHANNEL_STEP = 16
_OPERATION = "IpucliKernel"


def call_kernel(
    pair: str,
    settings: Sequence[float],
    inputs: Sequence[Tensor],
    shapes: Sequence[Sequence[int] | None],
    gradients: int | None = None,
    unread: Sequence[int] = (),
) -> list[Tensor]:
    """Run the forward kernel of `pair`, and return outputs of these `shapes`.

    `settings` are the fields of the kernel's struct. A first shape of None passes the first input
    on. The backward kernel gives every input a gradient, or only the first `gradients` of them.
    `unread` numbers the inputs and then outputs that it does not read, so they can be freed early.
    """
    fields = [_as_int64(setting) for setting in settings]
    return _call(f"{pair}_forward", fields, inputs, shapes, gradients or len(inputs), unread)


def backward_outputs(output: Tensor) -> list[Tensor]:
    """The outputs of the backward kernel that reads this output, if one does."""
    calls = (each for each in cast(Any, output).consumers() if each.type == _OPERATION)
    return [found for call in calls for found in call.outputs]


def _as_int64(setting: float) -> int:
    """A float travels as the bits of a double."""
    if isinstance(setting, float):
        return int(struct.unpack("q", struct.pack("d", setting))[0])
    return int(setting)


def _call(
    kernel: str,
    settings: Sequence[int],
    inputs: Sequence[Tensor],
    shapes: Sequence[Sequence[int] | None],
    gradients: int = 0,
    unread: Sequence[int] = (),
) -> list[Tensor]:
    operation = load_library().operation
    assert operation, "kernels are chosen only once they are loaded"
    flat = [n for shape in shapes for n in ((-1,) if shape is None else (len(shape), *shape))]
    outputs = operation(inputs, kernel, settings, flat, gradients, unread, len(shapes), name=kernel)
    for output, shape in zip(outputs, shapes):
        output.set_shape(inputs[0].shape if shape is None else shape)
    return outputs


def _gradient(call: Any, *upstream: Tensor) -> list[Tensor | None]:
    kernel = tf.compat.as_str(call.get_attr("kernel")).replace("_forward", "_backward")
    shapes = [x.shape for x in call.inputs[: call.get_attr("gradients")]]
    inputs = [*call.inputs, *call.outputs, *upstream]
    for place in call.get_attr("unread"):
        inputs[place] = upstream[0]
    found = _call(kernel, call.get_attr("settings"), inputs, shapes)
    return [*found, *[None] * (len(call.inputs) - len(found))]


tf.RegisterGradient(_OPERATION)(_gradient)
