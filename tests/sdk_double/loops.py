"""`fit` and `evaluate` as the SDK runs them. A step is one micro batch."""

import functools

import tensorflow as tf
from keras.engine import data_adapter

from tests.sdk_double.device import DEVICE, require
from tests.sdk_double.loss_scaling import ALSOptimizer
from tests.sdk_double.replicas import Program, Replicas
from tests.sdk_double.stages import run_in_stages


class _Loop:
    """It keeps the replica count that it first saw, as a model of the SDK does."""

    def __init__(self, model, options):
        self.model, self.options, self.traced = model, options, False
        self.replicas = Replicas(*DEVICE.replicas(options.ipus_per_replica))

    def executions(self, dataset, steps, epochs):
        """Each one's first and last step, and a function that runs it."""
        total, local = DEVICE.replicas(self.options.ipus_per_replica)
        require(total == self.replicas.total, "the model remembers another number of replicas")
        for part in tf.nest.flatten(dataset.element_spec):
            require(part.shape.is_fully_defined(), f"every shape is static, but one is {part}")
            require(part.dtype != tf.float64, "an IPU has no float64")
        require(type(steps) is int and steps > 0 and steps % local == 0, "steps would be dropped")
        require(not 0 <= dataset.cardinality() < steps * epochs, "the data would run out")
        each = steps // local
        length = min(int(self.model._steps_per_execution), each)
        require(each % length == 0, "the executions do not divide the steps")
        self.options.check(length, training=self.name == "fit")
        batch = dataset.element_spec[0].shape[0]
        DEVICE.record(self.name, replicas=total, batch=batch, steps=steps, execution=length)
        if not DEVICE.computes:
            return
        infeed = iter(dataset)  # A new one for each call. Replicas take turns at it.
        for first in [*range(0, each, length)] * epochs:
            yield first, first + length - 1, functools.partial(self._execute, infeed, length)

    def _execute(self, infeed, length):
        if not self.traced:
            self.trace(infeed.element_spec)
            DEVICE.compile(self.name)
            self.traced = True
        if not DEVICE.only_compiles:
            self.replicas.take_from_host()
            self.run(lambda: [next(infeed) for _ in range(self.replicas.local)], length)

    def program(self, function, example, **keywords):
        return Program(self.replicas, self.model.distribute_strategy, function, example, **keywords)

    def forward(self, data, training):
        images, labels = data_adapter.expand_1d(data)
        require(images.dtype == self.model.input.dtype, "the infeed has another type")
        if self.options.stages:
            outputs = run_in_stages(self.model, self.options.stages, images, training)
        else:
            outputs = self.model(images, training=training)
        self.model.compiled_metrics.update_state(labels, outputs)
        return self.model.compiled_loss(labels, outputs, regularization_losses=self.model.losses)


class Evaluation(_Loop):
    name = "evaluate"

    def trace(self, example):
        self._step = self.program(lambda data: self.forward(data, False), example)

    def run(self, draw, steps):
        for _ in range(steps):
            self._step(draw())
        self.replicas.give_to_host([])


class Training(_Loop):
    """`get_gradients` for each micro batch, `apply_gradients` for each update, and no more."""

    name = "fit"

    def trace(self, example):
        optimizer, variables = self.model.optimizer, self.model.trainable_weights
        pipelined, accumulates = bool(self.options.stages), (self.options.accumulation or 1) > 1
        is_automatic = isinstance(optimizer, ALSOptimizer)
        # Only here does automatic loss scaling sum over the replicas, and then for each step.
        sums_each_step = is_automatic and accumulates and not pipelined
        require(not is_automatic or sums_each_step or self.replicas.total == 1, "no replica sum")
        require(not pipelined or not self.model.losses, "a regulariser reads another IPU's weights")

        def gradients(data):
            found = optimizer.get_gradients(self.forward(data, True), variables)
            if not sums_each_step:
                return found
            pairs = optimizer._aggregate_gradients(optimizer.unscaled(zip(found, variables)))
            by_variable = {variable.ref(): value for value, variable in pairs}
            return [by_variable[variable.ref()] for variable in variables]

        def update(accumulated):
            apply = optimizer.apply_unscaled if sums_each_step else optimizer.apply_gradients
            apply(list(zip(accumulated, variables)))

        self._gradients = self.program(gradients, example, stores=not pipelined)
        self._update = self.program(update, [tf.TensorSpec(v.shape, v.dtype) for v in variables])

    def run(self, draw, steps):
        count = self.options.accumulation or 1
        divisor = 1 if self.options.method.name == "SUM" else count
        for _ in range(steps // count):
            by_replica = zip(*(self._gradients(draw()) for _ in range(count)))
            self._update([[_reduced(g, divisor) for g in zip(*own)] for own in by_replica])
        self.replicas.give_to_host(self.model.trainable_weights)


def _reduced(gradients, divisor):
    """A running mean stays in fp16's range where a sum would not."""
    total = tf.add_n([tf.cast(each, tf.float32) for each in gradients])
    return tf.cast(total / divisor, gradients[0].dtype)
