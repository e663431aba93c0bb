"""Each optimizer's formula, and how the update of one weight differs from another's."""

from __future__ import annotations

import math
from typing import Callable, Mapping, NamedTuple, Tuple

import numpy as np

from ipucli.checkpoints.file import AVERAGE
from ipucli.core.arrays import Array
from ipucli.engine.compat import tf
from ipucli.engine.protocols import NamedTensors, Tensor
from ipucli.models.weights import Role
from ipucli.optimizers.catalogue import rmsprop_decay, slot_names
from ipucli.planning.plan import Plan, Training

_KERAS_EPSILON = 1e-7
# Keller Jordan's quintic, which takes singular values from 0 to about 1 in few steps.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ADAM_BESIDE_MUON = {"beta_1": 0.9, "beta_2": 0.95, "epsilon": 1e-10}


class WeightPolicy(NamedTuple):
    """It gets `rate_share` of the learning rate, and is left alone for `waits` updates.

    A hidden kernel is one of two or more axes, in a layer before the classifier.
    """

    role: Role | None = None
    decays: bool = True
    rate_share: float = 1.0
    waits: int = 0
    is_hidden_kernel: bool = False


def policies(plan: Plan, training: Training) -> dict[str, WeightPolicy]:
    """Those of the trained weights, by name."""
    config, layers = plan.config, [layer for layer in plan.graph.layers if layer.is_trained]
    with_kernels = (x for x in layers[::-1] if any(w.role is Role.KERNEL for w in x.weights))
    found, classifier = {}, next(with_kernels, None)
    head = layers[layers.index(classifier) if classifier else -1 :]
    for from_the_end, layer in enumerate(reversed(layers)):
        share = config.first_layer_rate ** (from_the_end / max(len(layers) - 1, 1))
        waits = training.classifier_updates if from_the_end >= len(head) else 0
        for name, weight in layer.named_weights.items():
            decays = weight.role is Role.KERNEL or not config.decay_kernels_only
            is_matrix = weight.role is Role.KERNEL and len(weight.shape) > 1
            is_hidden = is_matrix and layer is not classifier
            own = 1 if is_hidden else config.optimizer_params.get("adam_share", 1)
            if weight.trained:
                found[name] = WeightPolicy(weight.role, decays, share * own, waits, is_hidden)
    return found


class ThisUpdate(NamedTuple):
    """What changes from update to update. `number` is 1 at the first."""

    r: Tensor
    momentum: Tensor
    number: Tensor

    @classmethod
    def of(cls, rate_row: Tensor, updates_done: Tensor) -> ThisUpdate:
        return cls(rate_row[0], rate_row[1], tf.cast(updates_done + 1, tf.float32))


class Operands(NamedTuple):
    """One trained weight. It has no `name` if it is several, joined into one vector.

    Such a vector may have `shares`: for each value, that of the `decay` or of the `rate`.
    """

    w: Tensor
    g: Tensor
    slots: NamedTensors
    name: str | None = None
    role: Role | None = None
    shares: Mapping[str, Tensor] = {}
    is_hidden_kernel: bool = False


Updated = Tuple[Tensor, NamedTensors]


class Formula(NamedTuple):
    """Unless it `needs_norms`, it treats every value alike, so one call can serve many weights.

    With `decay_is_decoupled`, its `weight_decay` parameter adds to the option of that name.
    """

    function: Callable[..., Updated]
    needs_norms: bool = False
    decay_is_decoupled: bool = False


class UpdateRule:
    """The config's optimizer, with its L2, its weight decay and its rates."""

    def __init__(self, plan: Plan, training: Training) -> None:
        config, self._curve = plan.config, training.curve
        self._formula, self._given = FORMULAS[config.optimizer], config.optimizer_params
        self._l2, self._decay = config.l2_regularization, config.weight_decay
        if self._formula.decay_is_decoupled:
            self._decay += self._given.get("weight_decay", 0)
        self._batch_size, self._ema_decay = plan.batch.size, config.ema_decay
        self._policies = policies(plan, training)
        self.longest_gradient = config.clip_gradient_norm
        self.needs_norms = self._formula.needs_norms
        self.by_tensor = self.needs_norms or any(each.waits for each in self._policies.values())
        self.slots = slot_names(config.optimizer, self._given, cycles=bool(self._curve.momentum))
        self.slots += (AVERAGE,) * bool(self._ema_decay)

    def apply(self, x: Operands, now: ThisUpdate) -> Updated:
        """g += l2 w, then w *= 1 - r weight_decay, then the formula, and last the average."""
        policy = self._policies[x.name] if x.name else WeightPolicy()
        role, decays, rate_share, waits, is_hidden_kernel = policy
        decay_share = x.shares.get("decay", 1.0)
        g = x.g + self._l2 * decay_share * x.w if self._l2 and decays else x.g
        own = now._replace(r=now.r * x.shares.get("rate", rate_share))
        if waits:  # With neither a gradient nor a rate, the weight and its slots stay as they are.
            has_begun = tf.cast(now.number > waits, tf.float32)
            g = g * has_begun
            own = own._replace(r=own.r * has_begun, number=tf.maximum(now.number - waits, 1))
        w = x.w - own.r * self._decay * decay_share * x.w if self._decay and decays else x.w
        slots = {kind: slot for kind, slot in x.slots.items() if kind != AVERAGE}
        operands = Operands(w, g, slots, role=role, is_hidden_kernel=is_hidden_kernel)
        w, slots = self._formula.function(operands, own, batch_size=self._batch_size, **self._given)
        if self._ema_decay:
            slots[AVERAGE] = _averaged(x.slots[AVERAGE], w, self._ema_decay, now.number)
        return w, slots

    def shares(self) -> dict[str, dict[str, float]]:
        """Each weight's share of the `decay` and of the `rate`, where those are not all 1."""
        every = {
            "decay": {name: float(each.decays) for name, each in self._policies.items()},
            "rate": {name: each.rate_share for name, each in self._policies.items()},
        }
        return {kind: shares for kind, shares in every.items() if {*shares.values()} - {1}}

    def excess(self, gradients: NamedTensors, divisor: Tensor | float, now: ThisUpdate) -> Tensor:
        """What clipping divides by: the length of gradients / `divisor` over the limit, or 1."""
        squares = tf.constant(0.0)
        for name, gradient in gradients.items():
            has_begun = tf.cast(now.number > self._policies[name].waits, tf.float32)
            squares += has_begun * tf.reduce_sum(tf.square(tf.cast(gradient, tf.float32) / divisor))
        return tf.maximum(tf.sqrt(squares) / (self.longest_gradient or math.inf), 1)

    def rate_rows(self, start: int, stop: int, factor: float) -> Array:
        """The rate times `factor`, and the momentum, of each update from `start` up to `stop`."""
        steady = self._given.get("momentum", self._given.get("beta_1")) or 0
        rate, momentum = self._curve.rate, self._curve.momentum or (lambda _: steady)
        return np.array([(factor * rate(t), momentum(t)) for t in range(start, stop)], np.float32)


def _averaged(average: Tensor, w: Tensor, decay: float, number: Tensor) -> Tensor:
    """The mean of the weights so far, in which each counts `decay` times as much as the next."""
    share = (1 - decay) / -tf.math.expm1(number * math.log(decay))
    # The slot is all zeros until its first update, which a forced resume may put anywhere.
    return tf.where(tf.equal(average, 0), w, average + share * (w - average))


def sgd(x: Operands, now: ThisUpdate, nesterov: bool = False, **_: float) -> Updated:
    """v = momentum v - r g; then w += v, or with Nesterov w += momentum v - r g."""
    w, g, slots = x.w, x.g, x.slots
    if not slots:
        return w - now.r * g, {}
    velocity = now.momentum * slots["velocity"] - now.r * g
    move = now.momentum * velocity - now.r * g if nesterov else velocity
    return w + move, {"velocity": velocity}


def lars(x: Operands, now: ThisUpdate, **given: float) -> Updated:
    """v = momentum v + r trust (g + weight_decay w); w -= v.

    trust = eeta |w| / (|g| + weight_decay |w| + epsilon), or 1 if either norm is 0. Biases and
    the norm layers' weights have trust 1 and no decay.
    """
    w, g, slots, role = x.w, x.g, x.slots, x.role
    if role not in (Role.BIAS, Role.SCALE, Role.OFFSET):
        decay, epsilon = given["weight_decay"], given["epsilon"] or _KERAS_EPSILON
        w_norm, g_norm = tf.norm(w), tf.norm(g)
        trust = given["eeta"] * w_norm / (g_norm + decay * w_norm + epsilon)
        g = tf.where((w_norm > 0) & (g_norm > 0), trust, 1.0) * (g + decay * w)
    velocity = now.momentum * slots["velocity"] + now.r * g
    return w - velocity, {"velocity": velocity}


def rmsprop(x: Operands, now: ThisUpdate, **given: float) -> Updated:
    """s = rho s + (1 - rho) g^2; v = momentum v + r g / sqrt(s + epsilon); w -= v.

    Without momentum, epsilon is added after the root, as in Keras.
    """
    w, g, slots = x.w, x.g, x.slots
    epsilon, exponent = given["epsilon"] or _KERAS_EPSILON, given.get("base_decay_exponent")
    rho = given["rho"] if exponent is None else rmsprop_decay(exponent, int(given["batch_size"]))
    square = rho * slots["square"] + (1 - rho) * tf.square(g)
    if "velocity" not in slots:
        return w - now.r * g / (tf.sqrt(square) + epsilon), {"square": square}
    velocity = now.momentum * slots["velocity"] + now.r * g / tf.sqrt(square + epsilon)
    return w - velocity, {"square": square, "velocity": velocity}


def adamw(x: Operands, now: ThisUpdate, **given: float) -> Updated:
    """v and s are running means of g and g^2; w -= r v' / (sqrt(s') + epsilon).

    v' = v / (1 - beta_1^number), and likewise s'. The update's momentum is beta_1.
    """
    w, g, slots = x.w, x.g, x.slots
    beta_1, beta_2 = now.momentum, given["beta_2"]
    velocity = beta_1 * slots["velocity"] + (1 - beta_1) * g
    square = beta_2 * slots["square"] + (1 - beta_2) * tf.square(g)
    # 1 - beta_2^number would lose three of fp32's digits.
    seen = -tf.math.expm1(now.number * math.log(beta_2)) if beta_2 else 1.0
    mean = velocity / (1 - tf.pow(beta_1, now.number))
    move = now.r * mean / (tf.sqrt(square / seen) + given["epsilon"])
    return w - move, {"square": square, "velocity": velocity}


def muon(x: Operands, now: ThisUpdate, **given: float) -> Updated:
    """v = momentum v + g; w -= r sqrt(max(1, outputs / inputs)) orthogonal(g + momentum v).

    That is for hidden kernels. With `rescale`, each is first brought to the length sqrt(outputs).
    All other weights follow adamw, and their policy gives them `adam_share` of the rate.
    """
    if not x.is_hidden_kernel:
        beta_1 = tf.constant(_ADAM_BESIDE_MUON["beta_1"])
        return adamw(x, now._replace(momentum=beta_1), **_ADAM_BESIDE_MUON)
    velocity = now.momentum * x.slots["velocity"] + x.g
    # A depthwise kernel of Keras's has its channels before a last axis of 1.
    outputs = x.w.shape[-2 if len(x.w.shape) == 4 and x.w.shape[-1] == 1 else -1]
    direction = tf.reshape(x.g + now.momentum * velocity, [-1, outputs])
    inputs, w = direction.shape[0], x.w
    if given["rescale"]:  # Without a rate, as in `classifier-epochs`, it stays as it is.
        length = tf.norm(w)
        w *= tf.where((now.r > 0) & (length > 0), math.sqrt(outputs) / length, 1.0)
    move = tf.reshape(_orthogonal(direction, int(given["steps"])), w.shape)
    return w - now.r * math.sqrt(max(1, outputs / inputs)) * move, {**x.slots, "velocity": velocity}


def _orthogonal(matrix: Tensor, steps: int) -> Tensor:
    """The matrix with its singular values brought towards 1. Products are of its shorter side."""
    (a, b, c), is_tall = _NEWTON_SCHULZ, matrix.shape[0] > matrix.shape[1]
    x = matrix / (tf.norm(matrix) + _KERAS_EPSILON)
    for _ in range(steps):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        polynomial = b * gram + c * tf.matmul(gram, gram)
        x = a * x + (tf.matmul(x, polynomial) if is_tall else tf.matmul(polynomial, x))
    return x


FORMULAS = {
    "sgd": Formula(sgd),
    "lars": Formula(lars, needs_norms=True),
    "rmsprop": Formula(rmsprop),
    "adamw": Formula(adamw, decay_is_decoupled=True),
    "muon": Formula(muon, needs_norms=True, decay_is_decoupled=True),
}
