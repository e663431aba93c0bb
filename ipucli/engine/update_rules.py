"""The optimizers, as plain functions of fp32 tensors.

Below, w is a weight, g its gradient and r the learning rate. A rule takes the weight's name, w, g,
its slots by name and the Moment, and returns the new weight and the new slots. Slots start at 0.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Callable, Dict, NamedTuple, Tuple

import numpy as np

from ipucli.core.arrays import Array
from ipucli.engine.stack import Tensor, tf
from ipucli.optimizers.catalogue import rmsprop_decay, slot_names
from ipucli.planning.plan import Plan

_KERAS_EPSILON = 1e-7


class Moment(NamedTuple):
    """What changes from update to update. `count` is 1 at the first."""

    r: Tensor
    momentum: Tensor
    count: Tensor


Slots = Dict[str, Tensor]
Result = Tuple[Tensor, Slots]
Step = Callable[[str, Tensor, Tensor, Slots, Moment], Result]


def plan_slots(plan: Plan) -> tuple[str, ...]:
    assert plan.training is not None
    cycles = plan.training.curve.momentum is not None
    return tuple(slot_names(plan.config.optimizer, plan.config.optimizer_params, cycles=cycles))


def rate_rows(plan: Plan, start: int, stop: int, factor: float) -> Array:
    """The rate times `factor`, and the momentum, of each update from `start` up to `stop`."""
    assert plan.training is not None
    curve, parameters = plan.training.curve, plan.config.optimizer_params
    steady = parameters.get("momentum", parameters.get("beta_1")) or 0
    momentum = curve.momentum or (lambda _: steady)
    return np.array([(factor * curve.rate(t), momentum(t)) for t in range(start, stop)], np.float32)


def update_rule(plan: Plan) -> Step:
    """g += l2 w, then w *= 1 - r weight_decay, then the rule: for biases and norms too."""
    config, parameters = plan.config, dict(plan.config.optimizer_params)
    l2, decay = config.l2_regularization, config.weight_decay
    if "base_decay_exponent" in parameters:
        parameters["rho"] = rmsprop_decay(parameters["base_decay_exponent"], plan.batch.size)
    if config.optimizer == "adamw":
        decay += parameters.get("weight_decay", 0)
    rule = partial(_RULES[config.optimizer], **parameters)

    def step(name: str, w: Tensor, g: Tensor, slots: Slots, now: Moment) -> Result:
        g = g + l2 * w if l2 else g
        return rule(name, w - now.r * decay * w if decay else w, g, slots, now)

    return step


def sgd(
    name: str, w: Tensor, g: Tensor, slots: Slots, now: Moment, nesterov: bool = False, **_: Any
) -> Result:
    """v = momentum v - r g; then w += v, or with Nesterov w += momentum v - r g."""
    if not slots:
        return w - now.r * g, {}
    velocity = now.momentum * slots["velocity"] - now.r * g
    move = now.momentum * velocity - now.r * g if nesterov else velocity
    return w + move, {"velocity": velocity}


def lars(name: str, w: Tensor, g: Tensor, slots: Slots, now: Moment, **given: float) -> Result:
    """v = momentum v + r trust (g + weight_decay w); w -= v.

    trust = eeta |w| / (|g| + weight_decay |w| + epsilon), or 1 if either norm is 0. Biases and
    the norm layers' weights have trust 1 and no decay.
    """
    if not name.endswith(("bias", "beta", "gamma")):
        decay, epsilon = given["weight_decay"], given["epsilon"] or _KERAS_EPSILON
        w_norm, g_norm = tf.norm(w), tf.norm(g)
        trust = given["eeta"] * w_norm / (g_norm + decay * w_norm + epsilon)
        g = tf.where((w_norm > 0) & (g_norm > 0), trust, 1.0) * (g + decay * w)
    velocity = now.momentum * slots["velocity"] + now.r * g
    return w - velocity, {"velocity": velocity}


def rmsprop(name: str, w: Tensor, g: Tensor, slots: Slots, now: Moment, **given: float) -> Result:
    """s = rho s + (1 - rho) g^2; v = momentum v + r g / sqrt(s + epsilon); w -= v.

    Without momentum, epsilon is added after the root, as in Keras.
    """
    rho, epsilon = given["rho"], given["epsilon"] or _KERAS_EPSILON
    square = rho * slots["square"] + (1 - rho) * tf.square(g)
    if "velocity" not in slots:
        return w - now.r * g / (tf.sqrt(square) + epsilon), {"square": square}
    velocity = now.momentum * slots["velocity"] + now.r * g / tf.sqrt(square + epsilon)
    return w - velocity, {"square": square, "velocity": velocity}


def adamw(name: str, w: Tensor, g: Tensor, slots: Slots, now: Moment, **given: float) -> Result:
    """v and s are running means of g and g^2; w -= r v' / (sqrt(s') + epsilon).

    v' = v / (1 - beta_1^count), and likewise s'. The Moment's momentum is beta_1.
    """
    beta_1, beta_2 = now.momentum, given["beta_2"]
    velocity = beta_1 * slots["velocity"] + (1 - beta_1) * g
    square = beta_2 * slots["square"] + (1 - beta_2) * tf.square(g)
    # 1 - beta_2^count would lose three of fp32's digits.
    seen = -tf.math.expm1(now.count * math.log(beta_2)) if beta_2 else 1.0
    mean = velocity / (1 - tf.pow(beta_1, now.count))
    move = now.r * mean / (tf.sqrt(square / seen) + given["epsilon"])
    return w - move, {"square": square, "velocity": velocity}


_RULES: dict[str, Callable[..., Result]] = {
    rule.__name__: rule for rule in (sgd, lars, rmsprop, adamw)
}
