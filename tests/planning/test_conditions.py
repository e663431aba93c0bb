import pytest

from ipucli.config.option import When
from ipucli.config.options import OPTIONS
from ipucli.planning.conditions import (
    BACKEND_CONDITIONS,
    CONDITIONS,
    changes_mathematics,
    idle_on_a_host,
)
from tests.helpers import plan_of

PLATEAU = {"lr_schedule": "ReduceLROnPlateau", "validations_per_epoch": 1}


def test_each_condition_has_one_test_and_is_used():
    assert sorted([*CONDITIONS, *BACKEND_CONDITIONS], key=lambda when: when.value) == [*When]
    assert {condition.cause for condition in CONDITIONS.values()} <= set(OPTIONS)
    used = {when for option in OPTIONS.values() for when in (*option.effect, option.mathematical)}
    assert set(When) <= used


@pytest.mark.parametrize(
    ("name", "options", "on_ipu", "changes"),
    [
        ("loss-scaling", {}, False, True),
        ("loss-scaling", {"precision": "32.32"}, False, False),
        ("nanoo", {"precision": "16.32"}, False, True),
        ("half-partials", {}, True, True),
        ("half-partials", {}, False, False),
        ("micro-batch-size", {"model_name": "toy_model_bn"}, False, True),
        ("micro-batch-size", {}, False, False),
        (
            "validations-per-epoch",
            {**PLATEAU, "lr_schedule_params": {"lr": 1, "monitor": "val_loss"}},
            False,
            True,
        ),
        (
            "validations-per-epoch",
            {**PLATEAU, "lr_schedule_params": {"lr": 1, "monitor": "loss"}},
            False,
            False,
        ),
        ("num-epochs", {}, True, False),
    ],
)
def test_what_changes_the_mathematics(name, options, on_ipu, changes):
    assert (
        changes_mathematics(OPTIONS[name], plan_of(**options, backend="ipu" if on_ipu else "cpu"))
        == changes
    )


def test_a_host_rounds_stochastically_only_what_it_keeps_in_fp16():
    options = {"stochastic_rounding": "OFF", "conv_dithering": True}
    assert idle_on_a_host(plan_of(**options).config) == ["conv-dithering"]
    assert idle_on_a_host(plan_of(**options, precision="16.32").config) == [
        "stochastic-rounding",
        "conv-dithering",
    ]
