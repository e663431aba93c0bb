"""The optimizers, as plain functions of fp32 tensors.

Below, w is a weight, g its gradient and r the learning rate. A rule takes its slots by name,
and returns the new weight and the new slots.
"""

from __future__ import annotations

from typing import Callable, Dict, NamedTuple, Tuple

from ipucli.engine.stack import Tensor, tf
from ipucli.optimizers.catalogue import rmsprop_decay
from ipucli.planning.plan import Plan

Slots = Dict[str, Tensor]
Step = Callable[[str, Tensor, Tensor, Tensor, Slots], Tuple[Tensor, Slots]]

_KERAS_EPSILON = 1e-7


class UpdateRule(NamedTuple):
    """`step(weight's name, w, g, r, slots)`. Slots start at zero."""

    slots: tuple[str, ...]
    step: Step


def update_rule(plan: Plan) -> UpdateRule:
    """The config's optimizer. L2 and weight decay reach every weight, biases and norms too."""
    config, parameters = plan.config, plan.config.optimizer_params
    if config.optimizer == "sgd":
        rule = sgd(parameters["momentum"], parameters.get("nesterov", False))
    elif config.optimizer == "lars":
        rule = lars(**parameters)
    else:
        decay = rmsprop_decay(parameters["base_decay_exponent"], plan.batch.size)
        rule = rmsprop(parameters["momentum"], decay, parameters["epsilon"])
    return regularised(rule, config.l2_regularization, config.weight_decay)


def regularised(rule: UpdateRule, l2: float, weight_decay: float) -> UpdateRule:
    """g += l2 w, then w *= 1 - r weight_decay, then the rule."""

    def step(name: str, w: Tensor, g: Tensor, r: Tensor, slots: Slots) -> tuple[Tensor, Slots]:
        g = g + l2 * w if l2 else g
        return rule.step(name, w - r * weight_decay * w if weight_decay else w, g, r, slots)

    return UpdateRule(rule.slots, step)


def sgd(momentum: float, nesterov: bool) -> UpdateRule:
    """v = momentum v - r g; then w += v, or with Nesterov w += momentum v - r g."""

    def step(name: str, w: Tensor, g: Tensor, r: Tensor, slots: Slots) -> tuple[Tensor, Slots]:
        if not momentum:
            return w - r * g, {}
        velocity = momentum * slots["velocity"] - r * g
        return w + (momentum * velocity - r * g if nesterov else velocity), {"velocity": velocity}

    return UpdateRule(("velocity",) if momentum else (), step)


def lars(momentum: float, weight_decay: float, eeta: float, epsilon: float) -> UpdateRule:
    """v = momentum v + r trust (g + weight_decay w); w -= v.

    trust = eeta |w| / (|g| + weight_decay |w| + epsilon), or 1 if either norm is 0. Biases and
    the norm layers' weights have trust 1 and no decay.
    """

    def step(name: str, w: Tensor, g: Tensor, r: Tensor, slots: Slots) -> tuple[Tensor, Slots]:
        if not name.endswith(("bias", "beta", "gamma")):
            w_norm, g_norm = tf.norm(w), tf.norm(g)
            trust = eeta * w_norm / (g_norm + weight_decay * w_norm + (epsilon or _KERAS_EPSILON))
            g = tf.where((w_norm > 0) & (g_norm > 0), trust, 1.0) * (g + weight_decay * w)
        velocity = momentum * slots["velocity"] + r * g
        return w - velocity, {"velocity": velocity}

    return UpdateRule(("velocity",), step)


def rmsprop(momentum: float, decay: float, epsilon: float) -> UpdateRule:
    """s = decay s + (1 - decay) g^2; v = momentum v + r g / sqrt(s + epsilon); w -= v.

    Without momentum, epsilon is added after the root, as in Keras.
    """
    epsilon = epsilon or _KERAS_EPSILON

    def step(name: str, w: Tensor, g: Tensor, r: Tensor, slots: Slots) -> tuple[Tensor, Slots]:
        square = decay * slots["square"] + (1 - decay) * tf.square(g)
        if not momentum:
            return w - r * g / (tf.sqrt(square) + epsilon), {"square": square}
        velocity = momentum * slots["velocity"] + r * g / tf.sqrt(square + epsilon)
        return w - velocity, {"square": square, "velocity": velocity}

    return UpdateRule(("square", "velocity") if momentum else ("square",), step)
