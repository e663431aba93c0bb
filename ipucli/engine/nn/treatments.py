"""How the update of one weight differs from that of the others."""

from __future__ import annotations

from typing import NamedTuple

from ipucli.models.weights import Role
from ipucli.planning.plan import Plan, Training


class Treatment(NamedTuple):
    """It gets `rate_share` of the learning rate, and is left alone for `waits` updates."""

    role: Role | None = None
    decays: bool = True
    rate_share: float = 1.0
    waits: int = 0


def treatments(plan: Plan, training: Training) -> dict[str, Treatment]:
    """Those of the trained weights, by name."""
    config, layers = plan.config, [layer for layer in plan.graph.layers if layer.is_trained]
    found = {}
    for from_the_end, layer in enumerate(reversed(layers)):
        share = config.first_layer_rate ** (from_the_end / max(len(layers) - 1, 1))
        waits = training.classifier_updates if from_the_end else 0
        for name, weight in layer.named_weights.items():
            decays = weight.role is Role.KERNEL or not config.decay_kernels_only
            if weight.trained:
                found[name] = Treatment(weight.role, decays, share, waits)
    return found
