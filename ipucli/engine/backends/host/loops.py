"""What the trainer's and the scorer's graph loops share."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import RunError
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.backends.host.weights import FlatVector
from ipucli.engine.compat import tf
from ipucli.engine.protocols import NamedTensors, Tensor
from ipucli.planning.plan import Plan


def repeat(turn: Callable[[Tensor], NamedTensors], count: Tensor) -> NamedTensors:
    """Trace a loop of `count` turns, and stack their results, which travel as one vector."""
    vectors = []

    def body(index: Tensor, rows: Any) -> tuple[Tensor, object]:
        results = turn(index)
        vectors.append(FlatVector({name: tuple(x.shape) for name, x in results.items()}))
        return index + 1, rows.write(index, vectors[-1].join(results))

    first = (0, tf.TensorArray(tf.float32, size=count))
    _, rows = tf.while_loop(lambda i, _: i < count, body, first, parallel_iterations=1)
    return vectors[-1].split_rows(rows.stack())


def as_arrays(tensors: NamedTensors) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def check_overflows(
    plan: Plan, precision: Precision, results: Mapping[str, Array], first_update: int | None = None
) -> None:
    """Under `fp-exceptions`, end the run at the first overflow. Validation has no updates."""
    rows, places = np.nonzero(results.get("overflows", [[]]))
    if len(rows):
        place = precision.places[places[0]]
        when = "validation" if first_update is None else f"update {first_update + int(rows[0]):,}"
        is_scaled = "gradient" in place and plan.config.loss_scaling
        hint = "lower loss-scaling" if is_scaled else "lower the learning rate, or add a warm-up"
        raise RunError(f"fp-exceptions: {place} overflowed in {when}", hint)
