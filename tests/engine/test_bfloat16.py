import numpy as np
import pytest

from ipucli.cluster.group import ProcessGroup
from ipucli.engine.backends.host import precision
from ipucli.engine.backends.host.backend import HostBackend
from ipucli.engine.compat import tf
from tests.engine.runs import assert_close, small_plan, train_on_host

pytestmark = [pytest.mark.any_stack, pytest.mark.slow]


def test_the_emulation_rounds_both_factors_and_the_product():
    x, weights = tf.constant([[1 + 2**-9, 3.0]]), tf.constant([[256.0], [1 / 3]])
    assert precision.as_if_bfloat16(tf.matmul, x, weights).numpy() == [[258]]
    assert precision.as_if_bfloat16(tf.matmul, x[:, :1], weights[:1]).numpy() == [[256]]


@pytest.mark.parametrize("model", ["cifar_resnet8", "lenet5"])
def test_an_update_is_close_to_fp32s_and_the_same_with_or_without_the_instructions(
    monkeypatch, model
):
    def update(has_instructions, **options):
        monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: has_instructions)
        plan = small_plan(model_name=model, micro_batch_size=1, **options)
        state, (loss,) = train_on_host(plan, 0, 1)
        return state.weights, loss, HostBackend(plan, ProcessGroup()).description

    (_, plain_loss, _), emulated = update(False), update(False, bfloat16=True)
    own = update(True, bfloat16=True)
    assert 1e-5 < np.abs(emulated[1] / plain_loss - 1) < 2e-2
    assert_close(own[0], emulated[0], 5e-3)
    assert ("bfloat16 instructions" in own[2], "bfloat16 emulated" in emulated[2]) == (True, True)
