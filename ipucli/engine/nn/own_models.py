"""From a user's function to a Model. Only Keras layers, losses and metrics load TensorFlow."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ipucli.core.errors import IpucliError, ModelError, UsageError
from ipucli.models.builder import Builder, Network, replay
from ipucli.models.catalogue import Model
from ipucli.runs.metrics import TrainRecord

Functions = Mapping[str, Callable[[Any, Any], object]]


def own_model(
    name: str, function: Callable[..., object], losses: Functions, metrics: Functions
) -> Model:
    taken = {*TrainRecord._fields, "event", "regularization"}
    for key in (*losses, *metrics):
        if key in taken or not key.isidentifier():
            raise UsageError(f"{name} cannot log {key!r}", "choose another name for it")
        taken.add(key)

    def layers(net: Builder, x: str, classes: int) -> str:
        def make() -> object:
            return function(net.shape(x), classes)

        try:
            if isinstance(made := make(), Network):
                last = replay(made, net, x)
            else:
                from ipucli.engine.nn.keras_plugin import add_layers

                last = add_layers(make, net, x)
            if net.shape(last) != (classes,):
                raise ValueError(f"it gives {net.shape(last)}, not {classes} probabilities")
            if losses or metrics:
                from ipucli.engine.task import check_measures

                check_measures((*losses.items(), *metrics.items()), classes)
        except IpucliError:
            raise
        except Exception as error:  # It is the user's code, and can raise anything.
            cause = str(error).strip().partition("\n")[0]
            cause = cause if type(error) is ValueError else f"{type(error).__name__}: {cause}"
            raise ModelError(f"{name} cannot be built: {cause}", "mend its function") from error
        return last

    return Model(layers, 1, None, tuple(losses.items()), tuple(metrics.items()))
