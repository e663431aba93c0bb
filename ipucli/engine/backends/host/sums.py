"""Sums whose order is fixed, so that a seed gives the same weights however busy the machine is.

TensorFlow's `add_n` begins with whichever term it may overwrite, and that depends on what other
threads have finished. With two terms the order cannot matter, so no sum here has more.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Sequence

from ipucli.engine.compat import tf
from ipucli.engine.protocols import NamedTensors, Tensor


def sum_in_order(terms: Sequence[Tensor]) -> Tensor:
    return reduce(operator.add, terms)


def gradients_in_order(
    losses: Sequence[Tensor], weights: NamedTensors, seeds: Sequence[Tensor]
) -> NamedTensors:
    """The gradient of sum(seed x loss) by each weight. Call it while tracing."""
    found = tf.gradients(
        losses, [*weights.values()], seeds, unconnected_gradients="zero",
        aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE,
    )  # fmt: skip
    return dict(zip(weights, found))
