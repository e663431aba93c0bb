"""Runs one function on every replica, each with its own copy of the variables.

Replicas take turns, so a sum over them cannot be known when the first asks for it. The function
is therefore run again from the same state, with the sums of the last round, until they settle.
"""

import numpy as np
import tensorflow as tf

from tests.sdk_double.device import require
from tests.sdk_double.popdist import from_all_instances

_MOST_ROUNDS = 6
_being_traced = []


def current_program():
    require(_being_traced, "this works only in a program for the device")
    return _being_traced[-1]


class Replicas:
    """The host sees replica 0's variables. What it writes to one goes to all.

    What the device has trained reaches the host only when the host reads a variable.
    """

    def __init__(self, total, local):
        self.total, self.local = total, local
        self._copies, self._unfetched = {}, False

    def read(self, variables, replica):
        for variable in variables:
            if variable.ref() not in self._copies:
                self._copies[variable.ref()] = [variable.read_value()] * self.local
        return [self._copies[variable.ref()][replica] for variable in variables]

    def write(self, variables, replica, values):
        for variable, value in zip(variables, values):
            self._copies[variable.ref()][replica] = value

    def take_from_host(self):
        unfetched = self._unfetched
        for reference, copies in list(self._copies.items()):
            if not np.array_equal(reference.deref(), copies[0], equal_nan=True):
                require(not unfetched, "writing a variable sends stale copies of all the others")
                del self._copies[reference]

    def _fetch_on_read(self, variable):
        def read():
            self._unfetched = False
            return type(variable)._read_variable_op(variable)

        variable._read_variable_op = read

    def give_to_host(self, trained):
        for reference, copies in self._copies.items():
            reference.deref().assign(copies[0])
            self._fetch_on_read(reference.deref())
        # Under mixed_float16, Keras wraps each variable in one that casts it.
        for variable in (getattr(each, "_variable", each) for each in trained):
            own = [copy.numpy() for copy in self._copies[variable.ref()]]
            copies = [copy for instance in from_all_instances(own) for copy in instance]
            alike = all(np.array_equal(copy, copies[0], equal_nan=True) for copy in copies)
            require(alike, f"the replicas' {variable.name} have drifted apart")
        self._unfetched = bool(trained)


class Program:
    """Without `stores`, what the function assigns is lost, as in a stage of a pipeline."""

    def __init__(self, replicas, strategy, function, example, stores=True):
        self.replicas, self._stores = replicas, stores
        self._given, self._sums, self._tags = [], {}, 0

        def traced(inputs):
            self.enqueued, self._tags = {}, 0
            return strategy.run(function, (inputs,)), list(self.enqueued.values())

        _being_traced.append(self)
        try:
            concrete = tf.function(traced, autograph=False).get_concrete_function(example)
        finally:
            _being_traced.pop()
        self._variables = list(concrete.graph.variables)
        require(all(v.dtype != tf.float64 for v in self._variables), "an IPU has no float64")

        @tf.function(autograph=False)
        def on_own_copies(values, inputs):
            for variable, value in zip(self._variables, values):
                variable.assign(value)
            return concrete(inputs), [variable.read_value() for variable in self._variables]

        self._run = on_own_copies

    def cross_replica_sum(self, x):
        if self.replicas.total == 1:
            return tf.identity(x)
        tag, self._tags = self._tags, self._tags + 1

        def exchange(value):
            self._given[-1][tag] = value.copy()
            return self._sums.get(tag, value)

        return tf.ensure_shape(tf.numpy_function(exchange, [x], x.dtype), x.shape)

    def __call__(self, inputs_by_replica):
        self._sums = {}
        for _ in range(_MOST_ROUNDS):
            self._given, results = [], []
            for replica, inputs in enumerate(inputs_by_replica):
                self._given.append({})
                results.append(self._run(self.replicas.read(self._variables, replica), inputs))
            if self._settled():
                break
        else:
            raise AssertionError("the sums over replicas do not settle")
        for replica, (_, values) in enumerate(results if self._stores else ()):
            self.replicas.write(self._variables, replica, values)
        for number, queue in enumerate(self.enqueued):
            queue.receive([enqueued[number] for (_, enqueued), _ in results])
        return [outputs for (outputs, _), _ in results]

    def _settled(self):
        if not self._given[0]:
            return True
        given = [replica for instance in from_all_instances(self._given) for replica in instance]
        used, self._sums = self._sums, {t: np.sum([g[t] for g in given], 0) for t in given[0]}
        return used and all(np.array_equal(used[t], self._sums[t], equal_nan=True) for t in used)
