"""Holds the IPU back end against the host's. As a script, it does so in one instance of poprun."""

import json
import os
import sys
from unittest import mock

import numpy as np

from ipucli.cluster.group import ProcessGroup
from ipucli.engine.backends import selection
from ipucli.engine.backends.host import backend as host_backend
from ipucli.engine.backends.host.precision import Precision
from ipucli.planning import sdk
from tests.engine.runs import assert_close, first_state, noise, small_plan

UPDATES = 5
# Batch norm, a loss scale, L2, and a rate that changes at each update.
DEMANDING = {
    "backend": "ipu",
    "loss_scaling": 128,
    "l2_regularization": 0.01,
    "label_smoothing": 0.1,
    "max_steps": UPDATES,
    "max_updates_per_execution": 1,
    "lr_schedule": "cosine",
    "lr_schedule_params": {"initial_learning_rate": 0.002, "epochs_to_total_decay": 2},
}


def prepared(backend, plan):
    trainer = backend.trainer(plan.training, noise(plan))
    trainer.load(first_state(plan))
    return trainer


def train_on_ipu(plan):
    """The first state and that after each execution, and the executions."""
    group = selection.join_poprun(plan) if plan.launch.poprun else ProcessGroup()
    ipu = prepared(selection.open_backend(plan, group), plan)
    states, executions = [ipu.state()], []

    def keep(execution):
        states.append(ipu.state())
        executions.append(execution)
        return True

    ipu.train(0, plan.training.steps.total_updates, keep)
    return states, executions


def in_fp32():
    """Both back ends keep a precision's logic, such as its loss scale, but do not round."""
    return mock.patch.dict(sdk.POLICIES, dict.fromkeys(sdk.POLICIES, "float32"))


def unrounded_host(plan):
    fp32 = Precision(small_plan(precision="32.32"), native=False)
    with mock.patch.object(host_backend, "Precision", return_value=fp32):
        return host_backend.HostBackend(plan, ProcessGroup())


def assert_agrees_with_host(**options):
    """Each update begins from the IPU's state, since rounding alone would drift apart."""
    options = {**DEMANDING, **options}
    with in_fp32():
        states, executions = train_on_ipu(small_plan(**options))
    with mock.patch.dict(os.environ, clear=True):  # One process computes every replica.
        plan = small_plan(**{**options, "backend": "cpu"})
        host = prepared(unrounded_host(plan), plan)
    assert len(executions) == UPDATES
    for update, found in enumerate(executions):
        host.load(states[update])
        host.train(update, update + 1, (expected := []).append)
        assert_close(states[update + 1].weights, host.state().weights)
        # The double keeps no earlier loss scale.
        unkept = {"loss_scaling/last": 0}
        slots = ({**state.optimizer, **unkept} for state in (states[update + 1], host.state()))
        assert_close(*slots)
        np.testing.assert_allclose(found[1:3], expected[0][1:3], 1e-5)


if __name__ == "__main__":
    assert_agrees_with_host(**json.loads(sys.argv[1]))
    print("agrees")
