"""The ImageNet ResNets of He et al. (2015), with the stride on the 3x3 convolution."""

from __future__ import annotations

from typing import Callable, Sequence

from ipucli.models.builder import Builder
from ipucli.models.operations import (
    Activation,
    Add,
    Conv,
    Dense,
    GlobalAveragePool,
    MaxPool,
    Pad,
    Padding,
    Relu,
)

Branch = Callable[[Builder, str, str, int, int, bool], str]


def resnet(net: Builder, x: str, classes: int, *, branch: Branch, blocks: Sequence[int]) -> str:
    x = net.add("conv1_pad", Pad(3), x)
    x = net.add("conv1_conv", Conv(64, 7, 2, Padding.VALID, initializer="glorot_uniform"), x)
    x = net.add("conv1_relu", Relu(), net.norm(f"conv1_{net.norm_abbreviation}", x))
    x = net.add("pool1_pool", MaxPool(3, 2), net.add("pool1_pad", Pad(1), x))
    for level, count in enumerate(blocks):
        for block in range(count):
            name, projects = f"conv{level + 2}_block{block + 1}", block == 0
            stride = 2 if projects and level else 1
            residual = branch(net, name, x, 64 * 2**level, stride, projects)
            if projects:
                x = _conv_norm(net, f"{name}_0", x, Conv(net.shape(residual)[-1], 1, stride))
            x = net.add(f"{name}_out", Relu(), net.add(f"{name}_add", Add(), x, residual))
    x = net.add("avg_pool", GlobalAveragePool(), x)
    return net.add("predictions", Dense(classes, Activation.LOGITS), x)


def basic(net: Builder, name: str, x: str, width: int, stride: int, projects: bool) -> str:
    x = net.add(f"{name}_1_relu", Relu(), _conv_norm(net, f"{name}_1", x, Conv(width, 3, stride)))
    return _conv_norm(net, f"{name}_2", x, Conv(width, 3))


def bottleneck(net: Builder, name: str, x: str, width: int, stride: int, projects: bool) -> str:
    x = net.add(f"{name}_1_relu", Relu(), _conv_norm(net, f"{name}_1", x, Conv(width, 1)))
    x = net.add(f"{name}_2_relu", Relu(), _conv_norm(net, f"{name}_2", x, Conv(width, 3, stride)))
    # A scale of zero starts the block as the identity, which steadies large batches.
    return _conv_norm(net, f"{name}_3", x, Conv(4 * width, 1), "ones" if projects else "zeros")


def _conv_norm(net: Builder, name: str, x: str, conv: Conv, gamma: str = "ones") -> str:
    return net.norm(f"{name}_{net.norm_abbreviation}", net.add(f"{name}_conv", conv, x), gamma)
