"""The three norm layers that `norm-layer` chooses between."""

from __future__ import annotations

from typing import NamedTuple

from ipucli.core.errors import InputError
from ipucli.core.kinds import Integer, Number
from ipucli.core.parameters import Parameter, ParameterValues, Signature
from ipucli.models.operations import BatchNorm, GroupNorm, Norm

KERAS_MOMENTUM = 0.99


class NormChoice(NamedTuple):
    name: str
    momentum: float = KERAS_MOMENTUM
    num_groups: int | None = None
    channels_per_group: int | None = None

    def operation(self, channels: int, gamma_initializer: str) -> Norm:
        if self.name == "group_norm":
            groups = self.num_groups or channels // (self.channels_per_group or 1)
            return GroupNorm(gamma_initializer, groups)
        if self.name == "custom_batch_norm":
            return BatchNorm(gamma_initializer, self.momentum, by_optimizer=True)
        return BatchNorm(gamma_initializer, KERAS_MOMENTUM, by_optimizer=False)

    @property
    def abbreviation(self) -> str:
        """What stands for it in the names of the built-in models' layers."""
        return "gn" if self.name == "group_norm" else "bn"


def _one_way_to_group(values: ParameterValues) -> None:
    ways = len(values.keys() & {"num_groups", "channels_per_group"})
    if ways != 1:
        raise InputError(
            "conflicting-parameters" if ways else "missing-parameter",
            "group_norm needs exactly one of num_groups and channels_per_group",
            "write, for example, {name: group_norm, num_groups: 4}",
        )


NORMS = {
    "batch_norm": Signature({"momentum": Parameter(Number(0, 1), None)}),
    "custom_batch_norm": Signature({"momentum": Parameter(Number(0, 1))}),
    "group_norm": Signature(
        {
            "num_groups": Parameter(Integer(1), None),
            "channels_per_group": Parameter(Integer(1), None),
        },
        _one_way_to_group,
    ),
}
