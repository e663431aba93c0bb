import numpy as np
import pytest

from ipucli.cluster.group import Group
from ipucli.engine import inputs
from ipucli.engine.backends.host import HostBackend
from ipucli.engine.keras_model import assign, build_model, named_weights
from ipucli.engine.stack import keras, tf
from tests.engine.runs import assert_close, first_state, noise, small_plan, train_on_host

STOCK = {"norm_layer": {"name": "batch_norm"}}
SPREAD = {"num_replicas": 2, "gradient_accumulation_count": 3}


def one_by_one(plan):
    """Each micro batch of the first update through Keras's own layers, from the first weights."""
    stock = small_plan(**STOCK)
    model = build_model(stock, plan.batch.micro, "float32")
    variables = named_weights(model)
    probe = keras.Model(model.input, [model.output, model.get_layer("bn_0").input])
    count = plan.batch.local_micro_batches
    for images, labels in inputs.training_input(plan, noise(plan), 0, "float32").take(count):
        assign(variables, first_state(plan).weights)
        with tf.GradientTape() as tape:
            output, normed = probe(images, training=True)
            loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, output))
        learned = {name: v for name, v in variables.items() if v.trainable}
        yield float(loss), tape.gradient(loss, learned), normed.numpy().reshape(-1, 4)


@pytest.mark.parametrize("options", [{}, SPREAD, {**SPREAD, **STOCK}])
def test_an_update_applies_the_mean_of_its_micro_batches_gradients(options):
    plan = small_plan(l2_regularization=0.1, **options)
    losses, gradients, _ = zip(*one_by_one(plan))
    rate, first = 0.01 * plan.batch.size, first_state(plan).weights
    expected = {
        name: first[name] - rate * (np.mean([g[name] for g in gradients], 0) + 0.1 * first[name])
        for name in gradients[0]
    }
    state, found_losses = train_on_host(plan, 0, 1)
    assert_close({name: state.weights[name] for name in expected}, expected)
    assert found_losses == pytest.approx([np.mean(losses)], rel=1e-5)


def test_batch_norm_sees_one_micro_batch():
    whole, _ = train_on_host(small_plan(micro_batch_size=24), 0, 1)
    spread, _ = train_on_host(small_plan(**SPREAD), 0, 1)
    assert np.abs(whole.weights["dense/kernel"] - spread.weights["dense/kernel"]).max() > 1e-3


def test_without_batch_norm_the_layout_does_not_matter():
    whole, _ = train_on_host(small_plan(model_name="toy_model", micro_batch_size=24), 0, 6)
    spread, _ = train_on_host(small_plan(model_name="toy_model", **SPREAD), 0, 6)
    assert_close(spread.weights, whole.weights)


def test_custom_statistics_are_those_of_all_replicas_and_escape_decay():
    plan = small_plan(num_replicas=4, l2_regularization=0.5, weight_decay=0.5)
    values = np.concatenate([normed for _, _, normed in one_by_one(plan)])
    weights = train_on_host(plan, 0, 1)[0].weights
    np.testing.assert_allclose(weights["bn_0/moving_mean"], 0.03 * values.mean(0), 1e-5)
    variance = 0.97 + 0.03 * values.var(0, ddof=1)
    np.testing.assert_allclose(weights["bn_0/moving_variance"], variance, 1e-6)


def test_stock_statistics_follow_the_first_replicas_micro_batches():
    plan, mean = small_plan(**SPREAD, **STOCK), 0
    for _, _, normed in list(one_by_one(plan))[::2]:
        mean = 0.99 * mean + 0.01 * normed.mean(0)
    np.testing.assert_allclose(train_on_host(plan, 0, 1)[0].weights["bn_0/moving_mean"], mean, 1e-4)


def test_seed_update_and_state_fix_the_rest_of_a_run():
    cosine = {"initial_learning_rate": 0.01, "epochs_to_total_decay": 2}
    plan = small_plan(num_epochs=2, lr_schedule="cosine", lr_schedule_params=cosine, **SPREAD)
    unbroken, _ = train_on_host(plan, 0, 7)
    continued, _ = train_on_host(plan, 3, 7, train_on_host(plan, 0, 3)[0])
    assert_close(continued.weights, unbroken.weights, 0)
    assert_close(continued.optimizer, unbroken.optimizer, 0)


@pytest.mark.parametrize("dataset", ["cifar10", "mnist"])
def test_preprocessing_is_the_same_on_host_and_device(dataset):
    on_device = {"accelerator_side_preprocess": True, "eight_bit_transfer": True}
    plans = small_plan(dataset=dataset), small_plan(dataset=dataset, **on_device)
    assert_close(*(train_on_host(plan, 0, 1)[0].weights for plan in plans))


def test_the_graph_does_not_grow_with_accumulation():
    def operations(accumulation):
        plan = small_plan(micro_batch_size=1, gradient_accumulation_count=accumulation)
        backend = HostBackend(plan, Group())
        backend.prepare_training(noise(plan))
        micro_batches = iter(inputs.training_input(plan, noise(plan), 0, "float32"))
        graph = backend._updates.get_concrete_function(micro_batches, tf.constant(1)).graph
        return sum(len(function.node_def) for function in graph.as_graph_def().library.function)

    assert operations(64) == operations(2)
