import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ipucli import api
from ipucli.core.errors import RunError
from ipucli.engine.backends.host import backend
from ipucli.engine.backends.host.precision import Precision, key_of, nearest, stochastic
from ipucli.engine.compat import compiled, tf
from tests.engine.runs import (
    SMALL,
    assert_close,
    first_state,
    host_trainer,
    small_plan,
    train_on_host,
)

HALF = {"precision": "16.16"}
PLAIN = {**HALF, "model_name": "toy_model", "optimizer_params": {"momentum": 0}}
nearest, stochastic = compiled(nearest), compiled(stochastic)


def is_half(array):
    return np.array_equal(array, array.astype(np.float16))


def surveyed(**options):
    plan = small_plan(**{**PLAIN, **options})
    host = host_trainer(plan)
    host.load(first_state(plan))
    host.train(0, 1, lambda _: True)
    (finding,) = host.findings()
    under, over = map(float, re.findall(r"([\d.e+-]+)%", finding.message))
    return under, over, finding.hint


@given(arrays(np.float32, 64, elements=st.floats(-65504, 65504, width=32)), st.integers(-45, 0))
def test_rounding_is_numpys(values, power):
    values = values * np.float32(2.0**power)
    np.testing.assert_array_equal(nearest(values, False), values.astype(np.float16))


def test_every_tie_goes_to_even():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    np.testing.assert_array_equal(nearest(-ties, False), -ties.astype(np.float16))


def test_overflow_saturates_or_with_nanoo_is_nan():
    values = tf.constant([65519, 65520, -1e30, np.inf, np.nan])
    np.testing.assert_array_equal(nearest(values, False), [65504, 65504, -65504, 65504, np.nan])
    np.testing.assert_array_equal(nearest(values, True), [65504, *[np.nan] * 4])


@pytest.mark.parametrize("value", [1 + 2**-10 / 3, -0.1, 1e-9, 3.3e-7, 60001.0, 0.5])
def test_stochastic_rounding_is_unbiased(value):
    """Over the places of one update, and over the updates of one place."""
    value = np.float32(value)
    spacing = abs(float(np.spacing(np.float16(value))))
    values = tf.fill([512], value)
    found = np.array([stochastic(values, False, key_of(3, n)) for n in range(128)])
    errors = (found.astype(np.float64) - value) / spacing
    assert is_half(found)
    assert np.abs(errors).max() < 1
    for mean, count in ((errors.mean(), 2**16), (errors.mean(0), 128), (errors.mean(1), 512)):
        assert np.abs(mean).max() < 4.5 * 0.5 / count**0.5


@pytest.mark.slow
@pytest.mark.any_stack
def test_small_updates_stall_without_stochastic_rounding_and_progress_with_it():
    """A scale of 1 decays by 4e-5 an update, and its neighbour in fp16 is 49e-5 away."""
    slow = {"lr_schedule_params": {"initial_learning_rate": 1e-9}, "weight_decay": 1e4}
    options = {**slow, "model_name": "cifar_resnet8", "optimizer_params": {"momentum": 0}}

    def scales(**more):
        weights = train_on_host(small_plan(num_epochs=3, **options, **HALF, **more), 0, 60)[
            0
        ].weights
        return np.concatenate([weights[name] for name in weights if name.endswith("gamma")])

    assert (scales(stochastic_rounding="OFF") == 1).all()
    assert 1 - scales().mean() == pytest.approx(60 * 4e-5, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["toy_model_bn", "lenet5"])
def test_what_each_precision_holds_in_fp16(model):
    exact, _ = train_on_host(small_plan(model_name=model), 0, 1)
    for precision in ("16.32", "16.16"):
        plan = small_plan(model_name=model, precision=precision, loss_scaling=64)
        state, _ = train_on_host(plan, 0, 1)
        for name, array in (*state.weights.items(), *state.optimizer.items()):
            if "kernel" in name:
                assert is_half(array) == (precision == "16.16"), name
        assert_close(state.weights, exact.weights, 5e-3)
        assert any((state.weights[name] != exact.weights[name]).any() for name in exact.weights)


@pytest.mark.slow
def test_native_fp16_on_a_cpu_agrees_with_the_emulation(monkeypatch):
    plan = small_plan(**HALF, loss_scaling=64)
    emulated, expected = train_on_host(plan, 0, 2)
    monkeypatch.setattr(backend, "Precision", lambda plan, native: Precision(plan, native=True))
    native, found = train_on_host(plan, 0, 2)
    assert found == pytest.approx(expected, rel=1e-2)
    assert_close(native.weights, emulated.weights, 1e-2)


@pytest.mark.slow
def test_resuming_is_exact_with_stochastic_rounding_and_an_automatic_scale():
    plan = small_plan(**PLAIN, auto_loss_scaling=True, gradient_accumulation_count=2)
    unbroken, _ = train_on_host(plan, 0, 12)
    continued, _ = train_on_host(plan, 7, 12, train_on_host(plan, 0, 7)[0])
    assert_close(continued.weights, unbroken.weights, 0)
    assert_close(continued.optimizer, unbroken.optimizer, 0)
    assert unbroken.optimizer["loss_scaling/scale"] == 4  # 24 calls are two periods of 9.


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "after"), [("16.16", 8192), ("16.32", 16384)])
def test_the_automatic_scale_falls_for_large_fp16_gradients_and_has_a_ceiling(precision, after):
    still = {"precision": precision, "lr_schedule_params": {"initial_learning_rate": 0}}
    plan = small_plan(**{**PLAIN, **still}, auto_loss_scaling=True)
    start = first_state(plan)._replace(optimizer={"loss_scaling/scale": np.array(16384.0)})
    assert train_on_host(plan, 0, 9, start)[0].optimizer["loss_scaling/scale"] == after


@pytest.mark.slow
def test_the_survey_finds_underflow_and_saturation_and_its_scale_mends_both():
    under, over, hint = surveyed(loss_scaling=2**-22)
    assert (under > 10, over) == (True, 0)
    assert surveyed(loss_scaling=2**19)[1] > 1
    assert surveyed(loss_scaling=float(hint.split()[-1])) == (0, 0, None)


@pytest.mark.slow
def test_fp_exceptions_name_the_first_layer_that_overflowed():
    plan = small_plan(**PLAIN, fp_exceptions=True)
    state = first_state(plan)
    assert np.isfinite(train_on_host(plan, 0, 2, state)[1]).all()
    state.weights["conv2d_1/kernel"][...] = -60000
    with pytest.raises(RunError, match="the output of conv2d_1 overflowed in update 4"):
        train_on_host(plan, 3, 5, state)
    with pytest.raises(RunError, match="the gradient of dense's output overflowed in update 1"):
        train_on_host(small_plan(**PLAIN, fp_exceptions=True, loss_scaling=2**20), 0, 1)


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize("model", ["toy_model_bn", "lenet5"])
def test_a_scale_that_saturates_goes_on_and_with_nanoo_ends_the_run(model):
    run = {**SMALL, **HALF, "model_name": model, "synthetic_data": "host", "loss_scaling": 2**20}
    run.update(max_steps=2, validation=False)
    assert [finding["rule"] for finding in api.train(**run)["findings"]][-1] == "fp16-gradients"
    with pytest.raises(RunError, match="not finite") as raised:
        api.train(**run, nanoo=True)
    assert "fp-exceptions" in raised.value.hint


@pytest.mark.slow
def test_the_survey_sees_the_sum_over_replicas():
    many = {"num_replicas": 16, "micro_batch_size": 2}
    _, over, hint = surveyed(**many, loss_scaling=1024)
    assert over > 0
    plan = small_plan(**PLAIN, **many, loss_scaling=float(hint.split()[-1]), fp_exceptions=True)
    assert np.isfinite(train_on_host(plan, 0, 1)[1]).all()


@pytest.mark.slow
def test_a_saturated_output_is_warned_of():
    host = host_trainer(plan := small_plan(**PLAIN))
    (state := first_state(plan)).weights["conv2d_1/kernel"][...] = 60000
    host.load(state)
    host.train(0, 1, lambda _: True)
    assert next(host.findings()).rule == "fp16-outputs"
