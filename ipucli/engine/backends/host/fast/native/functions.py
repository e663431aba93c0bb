"""The kernels as functions of tensors. Each equals TensorFlow's own, within fp32's rounding.

Winograd's rounding is relative to a whole tile, so an output that is exactly 0 may not stay so.
"""

from __future__ import annotations

import math
from typing import Sequence

from ipucli.engine.backends.host.fast.native.calls import CHANNEL_STEP, call_kernel
from ipucli.engine.protocols import Tensor
from ipucli.models.operations import NORM_EPSILON


def convolution(x: Tensor, weights: Tensor, stride: int, border: int | None) -> Tensor:
    """Convolve images that have a `border` of zeros, or with None pad as TensorFlow's SAME does.

    The images get a gradient only if CHANNEL_STEP divides their channels.
    """
    (images, height, width, channels), (side, *_, filters) = x.shape, weights.shape
    (rows, top), (columns, left) = (_slide(n, side, stride, border) for n in (height, width))
    is_whole = channels % CHANNEL_STEP == 0
    keeps_size = (side, stride, top, left) == (3, 1, 1, 1)
    pair = "winograd" if is_whole and keeps_size and _suits_winograd(x.shape) else "patches"
    settings = (*x.shape, rows, columns, filters, side, stride, top, left)
    shape = (images, rows, columns, filters)
    return call_kernel(pair, settings, [weights, x], [shape], gradients=1 + is_whole, unread=[2])[0]


def _slide(length: int, window: int, stride: int, border: int | None) -> tuple[int, int]:
    """How many places a window takes along one side, and how many zeros lie before the first."""
    if border is not None:
        return (length + 2 * border - window) // stride + 1, border
    places = -(-length // stride)
    return places, max(0, (places - 1) * stride + window - length) // 2


def _suits_winograd(shape: Sequence[int]) -> bool:
    """Compare the two ways' measured costs. Preparing the filter costs as much as 10 tiles."""
    images, height, width, _ = shape
    tiles = images * math.ceil(height / 4) * math.ceil(width / 4)
    return 36 * (1.5 * tiles + 10) < 9 * (images * height * width + 8)


def moments_of(lanes: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """The lanes, to be normalised next, and a row of their means above one of their variances."""
    shape = (2, lanes[0].shape[-1])
    found = [call_kernel("moments", _as_table(x), [x], [None, shape]) for x in lanes]
    passed_on, moments = [x for x, _ in found], [own for _, own in found]
    if len(lanes) == 1:
        return passed_on, moments[0]
    images = [x.shape[0] for x in lanes]
    settings = (shape[1], len(lanes), sum(images), *images)
    return passed_on, call_kernel("pool_moments", settings, moments, [shape])[0]


def normalise(
    x: Tensor, moments: Tensor, gamma: Tensor, beta: Tensor, *shortcut: Tensor, relu: bool
) -> Tensor:
    """Batch norm with these moments, plus any `shortcut`, and then perhaps a ReLU."""
    settings = (*_as_table(x), len(shortcut), relu, NORM_EPSILON)
    inputs = [x, moments, gamma, beta, *shortcut]
    unread = range(4, len(inputs) + (not relu))  # The shortcut, and the output but for a ReLU.
    return call_kernel("normalise", settings, inputs, [x.shape], unread=[*unread])[0]


def _as_table(x: Tensor) -> tuple[int, int]:
    return math.prod(x.shape[:-1]), x.shape[-1]


def max_pool(x: Tensor, window: int, stride: int, border: int) -> Tensor:
    images, height, width, channels = x.shape
    rows, columns = (_slide(length, window, stride, border)[0] for length in (height, width))
    settings = (*x.shape, rows, columns, window, stride, border)
    return call_kernel("max_pool", settings, [x], [(images, rows, columns, channels)])[0]


def global_average_pool(x: Tensor) -> Tensor:
    return call_kernel("average", x.shape, [x], [(x.shape[0], x.shape[-1])], unread=[0, 1])[0]


def subsample(x: Tensor) -> Tensor:
    images, height, width, channels = x.shape
    shape = (images, (height + 1) // 2, (width + 1) // 2, 2 * channels)
    return call_kernel("subsample", x.shape, [x], [shape], unread=[0, 1])[0]


def attention(x: Tensor, heads: int) -> Tensor:
    """CHANNEL_STEP must divide the size of a head."""
    images, tokens, width = *x.shape[:2], x.shape[2] // 3
    settings = (images, tokens, heads, width // heads)
    return call_kernel("attention", settings, [x], [(images, tokens, width)], unread=[1])[0]


def gelu(x: Tensor) -> Tensor:
    return call_kernel("gelu", [math.prod(x.shape)], [x], [x.shape], unread=[1])[0]
