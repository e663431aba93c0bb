import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import plan_of

COSINE = {"initial_learning_rate": 0.1, "epochs_to_total_decay": 2}
POLYNOMIAL = {**COSINE, "end_learning_rate_ratio": 0.1, "power": 2}
STEPPED = {"boundaries": [0.29, 2], "values": [0.4, 0.2, 0.05]}


def training(schedule, parameters, updates=100, **options):
    return plan_of(
        micro_batch_size=10,
        weight_updates_per_epoch=updates,
        num_epochs=4,
        lr_schedule=schedule,
        lr_schedule_params=parameters,
        **options,
    ).training


def warm_up(mode, epochs=0.09):
    return {"lr_warmup_params": {"warmup_mode": mode, "warmup_epochs": epochs}}


@pytest.mark.parametrize(
    ("schedule", "parameters", "options", "rates"),
    [
        ("const", {"initial_learning_rate": 0.1}, {}, {0: 1, 399: 1}),
        ("cosine", COSINE, {}, {0: 1, 50: 0.853553, 100: 0.5, 200: 0, 399: 0}),
        ("polynomial", POLYNOMIAL, {}, {0: 1, 100: 0.325, 200: 0.1, 399: 0.1}),
        # 0.29 x 100 is 28.999... in floating point.
        ("stepped", STEPPED, {}, {0: 0.4, 29: 0.4, 30: 0.2, 200: 0.2, 201: 0.05}),
        ("cosine", COSINE, warm_up("shift"), {0: 0.1, 8: 0.9, 9: 1, 109: 0.5}),
        ("cosine", COSINE, warm_up("mask", 0.99), {0: 0.01, 50: 0.435312, 100: 0.5}),
        ("cosine", COSINE, {"lr_staircase": True}, {99: 1, 100: 0.5, 199: 0.5}),
        ("cosine", COSINE, {"lr_staircase": True, **warm_up("mask")}, {99: 0.1, 100: 0.5}),
    ],
)
def test_rates(schedule, parameters, options, rates):
    rate = training(schedule, parameters, **options).curve.rate
    assert {update: rate(update) for update in rates} == pytest.approx(rates, abs=1e-6)


@given(
    st.sampled_from([("cosine", COSINE), ("polynomial", POLYNOMIAL), ("stepped", STEPPED)]),
    st.integers(1, 1500),
    st.sampled_from(["shift", "mask"]),
    st.integers(0, 500),
    st.booleans(),
)
def test_peak_is_the_highest_rate(schedule, updates, mode, hundredths, staircase):
    run = training(*schedule, updates, lr_staircase=staircase, **warm_up(mode, hundredths / 100))
    rates = [run.curve.rate(update) for update in range(run.steps.total_updates)]
    assert min(rates) >= 0
    assert run.peak_rate == max(rates)
