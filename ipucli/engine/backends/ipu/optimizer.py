"""The optimizer as the SDK drives it.

The SDK never calls `minimize`. For each micro batch it calls `get_gradients`, and for each
update `apply_gradients`, which sums over the replicas and then updates each variable.
"""

from __future__ import annotations

from typing import Sequence

from ipucli.engine.backends.ipu.sdk import ALSOptimizer, ipu
from ipucli.engine.compat import keras
from ipucli.engine.nn.keras_model import weight_name
from ipucli.engine.nn.keras_optimizer import KerasOptimizer
from ipucli.engine.nn.own_layers import pool_over_replicas
from ipucli.engine.protocols import Tensor, Variable
from ipucli.planning import sdk
from ipucli.planning.plan import Plan, Training

# Refilling the table of rates moves every variable to the host and back. This many rows take
# 256 KiB, and hold all the rates of most runs.
_LEAST_RATES = 2**15


class IpuOptimizer(KerasOptimizer):
    def __init__(self, plan: Plan, training: Training) -> None:
        scaling = sdk.gradient_scaling(plan, training)
        rows = max(_LEAST_RATES, training.steps.updates_per_execution)
        super().__init__(plan, training, rows, scaling.divisor)
        self._plan, self._loss_factor = plan, scaling.loss_scale

    def get_gradients(self, loss: Tensor, params: Sequence[Variable]) -> list[Tensor]:
        """Batch statistics do not depend on the loss, so the scale passes them by."""
        scaled = loss if self._loss_factor == 1 else loss * self._loss_factor
        return list(super().get_gradients(scaled, params))

    def _aggregate_gradients(
        self, grads_and_vars: Sequence[tuple[Tensor, Variable]]
    ) -> list[tuple[Tensor, Variable]]:
        """Gradients are summed. Statistics need a mean, whichever strategy this is."""
        pairs = {weight_name(variable): (value, variable) for value, variable in grads_and_vars}
        handed = {name: value for name, (value, _) in pairs.items()}
        pooled = pool_over_replicas(self._plan, handed, ipu.cross_replica_ops.cross_replica_mean)
        summed = super()._aggregate_gradients([pairs[name] for name in pairs if name not in pooled])
        return [*self.clipped(summed), *((value, pairs[name][1]) for name, value in pooled.items())]


class AutomaticLossScaling(ALSOptimizer):  # type: ignore[misc]
    """The SDK divides every "gradient" by its scale, so statistics are multiplied by it first.

    They are in fp32, where that cannot overflow, and where the SDK does not count them when
    it chooses the next scale.
    """

    def __init__(self, inner: IpuOptimizer, plan: Plan) -> None:
        super().__init__(inner)
        self._statistics = frozenset(plan.graph.optimizer_statistics)

    def named_state(self) -> dict[str, Variable]:
        """The SDK lists none of these among the optimizer's weights."""
        parts = {"scale": self._lsf, "last": self._prev_lsf, "calls": self._n, "counts": self._hist}
        return {f"loss_scaling/{name}": variable for name, variable in parts.items()}

    def get_gradients(self, loss: Tensor, params: Sequence[Variable]) -> list[Tensor]:
        return [
            value * self.loss_scaling_factor if weight_name(variable) in self._statistics else value
            for value, variable in zip(super().get_gradients(loss, params), params)
        ]


def for_compiling(optimizer: IpuOptimizer, plan: Plan) -> object:
    if plan.config.auto_loss_scaling:
        return AutomaticLossScaling(optimizer, plan)
    if sdk.POLICIES[plan.config.precision] == "mixed_float16":
        # Otherwise `compile` adds a dynamic scale of its own on top of ours.
        return keras.mixed_precision.LossScaleOptimizer(optimizer, dynamic=False, initial_scale=1)
    return optimizer
