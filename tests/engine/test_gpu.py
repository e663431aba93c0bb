"""What a GPU would run, on a CPU: the same code under XLA."""

import numpy as np
import pytest

from ipucli import api
from ipucli.cluster.group import ProcessGroup
from ipucli.engine.backends.host import backend
from ipucli.engine.backends.host.forward import gpu_shortcuts
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.compat import tf
from tests.engine.runs import assert_close, first_state, small_plan, train_on_host
from tests.helpers import on_sdk_stack


@pytest.fixture
def gpu(monkeypatch):
    """Call it to have every later back end believe in a GPU."""

    def pretend():
        device = tf.device
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda *_: ["GPU"])
        monkeypatch.setattr(tf, "device", lambda name: device(name.replace("GPU", "CPU")))

    yield pretend
    tf.config.experimental.enable_tensor_float_32_execution(False)


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-3),
        ({"gradient_accumulation_count": 2, "clip_gradient_norm": 1}, 1e-3),
        (
            {"precision": "16.16", "auto_loss_scaling": True, "optimizer_params": {"momentum": 0}},
            0.2,
        ),
        ({"bfloat16": True}, 0.2),
    ],
    ids=["one update", "accumulated", "fp16", "bfloat16"],
)
def test_a_compiled_update_is_the_plain_one_and_resumes(gpu, options, tolerance):
    """XLA keeps more digits than it is asked to, so narrow types agree only roughly."""
    plan = small_plan(**options)
    first, (expected, loss) = first_state(plan), train_on_host(plan, 0, 1, fast=False)
    gpu()
    plan = small_plan(**options, backend="gpu")
    assert "compiled by XLA" in backend.HostBackend(plan, ProcessGroup()).description
    found, own_loss = train_on_host(plan, 0, 1)
    assert own_loss == pytest.approx(loss, tolerance / 10)
    start, ours, plain = (
        np.concatenate([x.ravel() for x in each.weights.values()])
        for each in (first, found, expected)
    )
    assert np.linalg.norm(ours - plain) < tolerance * np.linalg.norm(plain - start)
    if not options:
        resumed, _ = train_on_host(plan, 1, 2, found)
        assert_close(resumed.weights, train_on_host(plan, 0, 2)[0].weights, 0)


def test_an_update_is_compiled_whole_only_if_nothing_interrupts_it():
    one, two = (small_plan(gradient_accumulation_count=n) for n in (1, 2))
    cases = (one, 1), (two, 1), (one, 2)
    found = [gpu_shortcuts(plan.graph, plan.batch, 1, processes) for plan, processes in cases]
    assert [each.whole_update for each in found] == [not on_sdk_stack(), False, False]


def test_a_gpu_has_its_own_bfloat16_and_tf32_only_when_asked(gpu):
    assert Precision(small_plan(bfloat16=True), native=True).own_bfloat16
    gpu()
    for wanted in (True, False):
        made = backend.HostBackend(small_plan(backend="gpu", tf32=wanted), ProcessGroup())
        assert tf.config.experimental.tensor_float_32_execution_enabled() == wanted
        assert ("TF32" in made.description) == wanted


@pytest.mark.slow
@pytest.mark.any_stack
def test_tf32_is_reported_as_idle_on_a_cpu():
    for chosen in ("auto", "cpu"):
        found = api.train("demo", max_steps=1, tf32=True, backend=chosen)["findings"]
        assert [each["option"] for each in found if each["rule"] == "no-effect"] == ["tf32"]
