"""The CIFAR ResNets of He et al. (2015): 6n + 2 layers, and shortcuts without weights."""

from __future__ import annotations

from ipucli.models.builder import Builder
from ipucli.models.operations import (
    Activation,
    Add,
    Conv,
    Dense,
    GlobalAveragePool,
    Relu,
    Subsample,
)


def cifar_resnet(net: Builder, x: str, classes: int, *, blocks: int) -> str:
    x = net.add("conv1_relu", Relu(), _conv_norm(net, "conv1", x, 16))
    for level in range(3):
        for block in range(blocks):
            stride = 2 if level and not block else 1
            x = _block(net, f"conv{level + 2}_block{block + 1}", x, 16 * 2**level, stride)
    x = net.add("avg_pool", GlobalAveragePool(), x)
    return net.add("fc_layer", Dense(classes, Activation.LOGITS), x)


def _block(net: Builder, name: str, x: str, width: int, stride: int) -> str:
    shortcut = net.add(f"{name}_shortcut", Subsample(), x) if stride == 2 else x
    x = net.add(f"{name}_layer1_relu", Relu(), _conv_norm(net, f"{name}_layer1", x, width, stride))
    x = net.add(f"{name}_add", Add(), shortcut, _conv_norm(net, f"{name}_layer2", x, width))
    return net.add(f"{name}_post_addition_relu", Relu(), x)


def _conv_norm(net: Builder, name: str, x: str, width: int, stride: int = 1) -> str:
    suffix = "conv_ds" if stride == 2 else "conv"
    return net.norm(
        f"{name}_{net.norm_abbreviation}", net.add(f"{name}_{suffix}", Conv(width, 3, stride), x)
    )
