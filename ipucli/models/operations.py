"""What a layer can do. Each operation knows its output shape, its weights and its cost.

Shapes leave the batch out: (height, width, channels) or (features,). FLOPs are those of the
forward pass for one sample, and a multiply-add counts as two.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple, Tuple

Shape = Tuple[int, ...]

NORM_EPSILON = 1.001e-5


class Weight(NamedTuple):
    """One tensor of a layer. A `statistic` is averaged from the data, not learned."""

    name: str
    shape: Shape
    initializer: str
    statistic: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Operation:
    """By default: element by element, in place, and with no weights.

    `needs_input` and `needs_output` say what its backward pass reads.
    """

    in_place = True
    needs_input = False

    @property
    def needs_output(self) -> bool:
        return bool(getattr(self, "activation", None))

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def weights(self, shape: Shape) -> tuple[Weight, ...]:
        return ()

    def flops(self, shape: Shape) -> int:
        return math.prod(shape)


class Rearrangement(Operation):
    """Moves values without computing on them."""

    in_place = False

    def flops(self, shape: Shape) -> int:
        return 0


class Relu(Operation):
    activation = "relu"


class Add(Operation):
    pass


class Decompress(Rearrangement):
    """Turns images that were sent as bytes into floats."""


@dataclass(frozen=True)
class Preprocess(Operation):
    """Normalises images on the device. The fused form pads three channels to four."""

    fused: bool

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape[:2], 4) if self.fused else shape

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape)


@dataclass(frozen=True)
class Conv(Operation):
    in_place, needs_input = False, True

    filters: int
    kernel: int
    stride: int = 1
    padding: str = "same"
    bias: bool = False
    activation: str | None = None
    initializer: str = "fan_in_normal"

    def output_shape(self, shape: Shape) -> Shape:
        window = self.kernel if self.padding == "valid" else 1
        return (*_slide(shape, window, self.stride), self.filters)

    def weights(self, shape: Shape) -> tuple[Weight, ...]:
        kernel = (self.kernel, self.kernel, shape[-1], self.filters)
        bias = (Weight("bias", (self.filters,), "zeros"),) if self.bias else ()
        return (Weight("kernel", kernel, self.initializer), *bias)

    def flops(self, shape: Shape) -> int:
        return 2 * self.kernel**2 * shape[-1] * math.prod(self.output_shape(shape))


@dataclass(frozen=True)
class Dense(Operation):
    in_place, needs_input = False, True

    units: int
    activation: str

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def weights(self, shape: Shape) -> tuple[Weight, ...]:
        kernel = Weight("kernel", (shape[-1], self.units), "glorot_uniform")
        return kernel, Weight("bias", (self.units,), "zeros")

    def flops(self, shape: Shape) -> int:
        return 2 * shape[-1] * self.units


@dataclass(frozen=True)
class Norm(Operation):
    """What the three norm layers share: a learned scale and offset for each channel."""

    needs_input = True

    gamma_initializer: str

    def weights(self, shape: Shape) -> tuple[Weight, ...]:
        channels = shape[-1:]
        return Weight("gamma", channels, self.gamma_initializer), Weight("beta", channels, "zeros")

    def flops(self, shape: Shape) -> int:
        return 5 * math.prod(shape)  # Three for the two moments, two to scale and shift.


@dataclass(frozen=True)
class BatchNorm(Norm):
    """With `by_optimizer`, the moving statistics change once an update and not in the layer."""

    momentum: float
    by_optimizer: bool

    def weights(self, shape: Shape) -> tuple[Weight, ...]:
        return (
            *super().weights(shape),
            Weight("moving_mean", shape[-1:], "zeros", statistic=True),
            Weight("moving_variance", shape[-1:], "ones", statistic=True),
        )


@dataclass(frozen=True)
class GroupNorm(Norm):
    """As on the IPU, channel c is in group c mod `groups`."""

    groups: int


@dataclass(frozen=True)
class MaxPool(Operation):
    in_place, needs_input, needs_output = False, True, True

    window: int
    stride: int

    def output_shape(self, shape: Shape) -> Shape:
        return (*_slide(shape, self.window, self.stride), shape[-1])

    def flops(self, shape: Shape) -> int:
        return self.window**2 * math.prod(self.output_shape(shape))


class GlobalAveragePool(Operation):
    def output_shape(self, shape: Shape) -> Shape:
        return shape[-1:]


@dataclass(frozen=True)
class Pad(Rearrangement):
    border: int

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0] + 2 * self.border, shape[1] + 2 * self.border, shape[2])


class Subsample(Rearrangement):
    """Keeps every second pixel, and appends as many zero channels as there are."""

    def output_shape(self, shape: Shape) -> Shape:
        return (*_slide(shape, 1, 2), 2 * shape[-1])


class Flatten(Rearrangement):
    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


def _slide(shape: Shape, window: int, stride: int) -> Shape:
    return tuple((side - window) // stride + 1 for side in shape[:2])


@dataclass(frozen=True, eq=False)
class Opaque(Operation):
    """A layer of a user's Keras model. `make` gives a new one like it."""

    in_place, needs_input = False, True

    make: Callable[[], Any]
    shape: Shape
    own_weights: tuple[Weight, ...]
    own_flops: int

    def output_shape(self, shape: Shape) -> Shape:
        return self.shape

    def weights(self, shape: Shape) -> tuple[Weight, ...]:
        return self.own_weights

    def flops(self, shape: Shape) -> int:
        return self.own_flops
