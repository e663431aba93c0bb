"""Multiplies in bfloat16, which some CPUs do several times as fast as in fp32."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Callable

from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor

_INSTRUCTIONS = {"avx512_bf16", "amx_bf16"}


@functools.lru_cache(maxsize=None)
def cpu_has_bfloat16() -> bool:
    """Whether the CPU has the instructions, and TensorFlow has oneDNN to use them."""
    features = Path("/proc/cpuinfo")
    has_instructions = features.exists() and _INSTRUCTIONS & {*features.read_text().split()}
    return bool(has_instructions) and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"


def in_bfloat16(product: Callable[[Tensor, Tensor], Tensor], x: Tensor, weights: Tensor) -> Tensor:
    return tf.cast(product(tf.cast(x, tf.bfloat16), tf.cast(weights, tf.bfloat16)), tf.float32)


def as_if_bfloat16(
    product: Callable[[Tensor, Tensor], Tensor], x: Tensor, weights: Tensor
) -> Tensor:
    """Round as `in_bfloat16` does, forwards and backwards, but multiply in fp32."""
    return _rounded(product(_rounded(x), _rounded(weights)))


def _rounded(x: Tensor) -> Tensor:
    return tf.cast(tf.cast(x, tf.bfloat16), tf.float32)
