import pytest

from tests.engine.ipu.test_parity import ALS
from tests.engine.scenarios import assert_applies_its_rates, assert_resumes_exactly
from tests.schedules.examples import EXAMPLES


@pytest.mark.parametrize("schedule", EXAMPLES)
def test_the_optimizer_applies_the_plotted_rates(device, schedule):
    assert_applies_its_rates(schedule)
    assert device.calls_to("fit")


@pytest.mark.parametrize("changes", [{}, ALS], ids=["plateau", "automatic loss scale"])
def test_a_resumed_run_is_the_unbroken_one(device, changes):
    assert_resumes_exactly(**changes)
    # From update 7, a shorter execution gets it back into step with those of 5 updates.
    assert {"replicas": 1, "batch": 4, "steps": 6, "execution": 6} in device.calls_to("fit")
