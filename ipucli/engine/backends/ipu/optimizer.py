"""The optimizer as the SDK drives it.

The SDK never calls `minimize`. For each micro batch it calls `get_gradients`, and for each
update `apply_gradients`, which sums over the replicas and then updates each variable.
"""

from __future__ import annotations

from typing import Any, Sequence

from ipucli.engine.backends.ipu.sdk import ALSOptimizer, ipu
from ipucli.engine.keras_model import weight_name
from ipucli.engine.optimizer import Optimizer
from ipucli.engine.stack import Tensor, keras
from ipucli.engine.statistics import pool_over_replicas, statistic_names
from ipucli.planning.plan import Plan
from ipucli.planning.sdk import GradientScaling, SdkSettings


class IpuOptimizer(Optimizer):
    def __init__(self, plan: Plan, gradients: GradientScaling) -> None:
        assert plan.training is not None
        super().__init__(plan, plan.training.steps.updates_per_execution, gradients.divisor)
        self._plan, self._loss_factor = plan, gradients.loss_scale

    def get_gradients(self, loss: Tensor, params: Sequence[Any]) -> Any:
        """Batch statistics do not depend on the loss, so the scale passes them by."""
        scaled = loss if self._loss_factor == 1 else loss * self._loss_factor
        return super().get_gradients(scaled, params)

    def _aggregate_gradients(self, grads_and_vars: Sequence[tuple[Tensor, Any]]) -> Any:
        """Gradients are summed. Statistics need a mean, whichever strategy this is."""
        pairs = {weight_name(variable): (value, variable) for value, variable in grads_and_vars}
        handed = {name: value for name, (value, _) in pairs.items()}
        pooled = pool_over_replicas(self._plan, handed, ipu.cross_replica_ops.cross_replica_mean)
        summed = super()._aggregate_gradients([pairs[name] for name in pairs if name not in pooled])
        return [*summed, *((value, pairs[name][1]) for name, value in pooled.items())]


class AutomaticLossScaling(ALSOptimizer):  # type: ignore[misc]
    """The SDK divides every "gradient" by its scale, so statistics are multiplied by it first.

    They are in fp32, where that cannot overflow, and where the SDK does not count them when
    it chooses the next scale.
    """

    def __init__(self, inner: IpuOptimizer, plan: Plan) -> None:
        super().__init__(inner)
        self._statistics = statistic_names(plan)

    def named_state(self) -> dict[str, Any]:
        """The SDK lists none of these among the optimizer's weights."""
        parts = {"scale": self._lsf, "last": self._prev_lsf, "calls": self._n, "counts": self._hist}
        return {f"loss_scaling/{name}": variable for name, variable in parts.items()}

    def get_gradients(self, loss: Tensor, params: Sequence[Any]) -> Any:
        return [
            value * self.loss_scaling_factor if weight_name(variable) in self._statistics else value
            for value, variable in zip(super().get_gradients(loss, params), params)
        ]


def for_compiling(optimizer: IpuOptimizer, plan: Plan, settings: SdkSettings) -> Any:
    if plan.config.auto_loss_scaling:
        return AutomaticLossScaling(optimizer, plan)
    if settings.dtype_policy == "mixed_float16":
        # Otherwise `compile` adds a dynamic scale of its own on top of ours.
        return keras.mixed_precision.LossScaleOptimizer(optimizer, dynamic=False, initial_scale=1)
    return optimizer
