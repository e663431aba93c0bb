"""David Page's ResNet-9 (2018), which learns small images in few epochs, at half its width."""

from __future__ import annotations

from ipucli.models.builder import Builder
from ipucli.models.operations import (
    Activation,
    Add,
    Conv,
    Dense,
    GlobalAveragePool,
    MaxPool,
    Pad,
    Relu,
)


def narrow_resnet9(net: Builder, x: str, classes: int) -> str:
    x = _conv_norm_relu(net, "stem", x, 32)
    for number, (width, is_residual) in enumerate([(64, True), (128, False), (256, True)], 1):
        name = f"stage{number}"
        # The pool comes before the norm, which then has a quarter of the work.
        x = _norm_relu(net, name, _halved(net, name, net.add(f"{name}_conv", Conv(width, 3), x)))
        if is_residual:
            branch = _conv_norm_relu(net, f"{name}_layer1", x, width)
            branch = _conv_norm_relu(net, f"{name}_layer2", branch, width)
            x = net.add(f"{name}_add", Add(), x, branch)
    x = net.add("avg_pool", GlobalAveragePool(), x)
    return net.add("fc_layer", Dense(classes, Activation.LOGITS), x)


def _halved(net: Builder, name: str, x: str) -> str:
    if any(side % 2 for side in net.shape(x)[:2]):  # Or the last row and column would be lost.
        x = net.add(f"{name}_pad", Pad(1), x)
    return net.add(f"{name}_pool", MaxPool(2, 2), x)


def _conv_norm_relu(net: Builder, name: str, x: str, width: int) -> str:
    return _norm_relu(net, name, net.add(f"{name}_conv", Conv(width, 3), x))


def _norm_relu(net: Builder, name: str, x: str) -> str:
    return net.add(f"{name}_relu", Relu(), net.norm(f"{name}_{net.norm_abbreviation}", x))
