"""LeNet-5, and two toy models that are just large enough to exercise a pipeline."""

from __future__ import annotations

from ipucli.models.builder import Builder
from ipucli.models.operations import Activation, Conv, Dense, Flatten, MaxPool, Pad, Padding


def lenet5(net: Builder, x: str, classes: int) -> str:
    if net.shape(x)[:2] == (28, 28):
        x = net.add("pad", Pad(2), x)
    x = net.add("pool1", MaxPool(2, 2), net.add("conv1", _conv_relu(6, 5), x))
    x = net.add("pool2", MaxPool(2, 2), net.add("conv2", _conv_relu(16, 5), x))
    x = net.add("fc1", Dense(120, Activation.RELU), net.add("flatten", Flatten(), x))
    x = net.add("fc2", Dense(84, Activation.RELU), x)
    return net.add("fc3", Dense(classes, Activation.LOGITS), x)


def toy_model(net: Builder, x: str, classes: int, *, normed: bool) -> str:
    levels = [(_conv_relu(4, 3), "max_pooling2d"), (_conv_relu(8, 1), "max_pooling2d_1")]
    for level, (conv, pool) in enumerate(levels):
        x = net.add(pool, MaxPool(5, 5), net.add(f"conv2d_{level}", conv, x))
        if normed:
            x = net.norm(f"{net.norm_abbreviation}_{level}", x)
    return net.add("dense", Dense(classes, Activation.LOGITS), net.add("flatten", Flatten(), x))


def _conv_relu(filters: int, kernel: int) -> Conv:
    return Conv(filters, kernel, 1, Padding.VALID, True, Activation.RELU, "glorot_uniform")
