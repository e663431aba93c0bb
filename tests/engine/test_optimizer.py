import numpy as np
import pytest

from ipucli.core.parameters import REQUIRED
from ipucli.engine.backends.host import vectors
from ipucli.engine.backends.host.optimizer import HostOptimizer
from ipucli.engine.backends.host.precision import Precision
from ipucli.engine.compat import keras, tf
from ipucli.engine.nn.keras_optimizer import KerasOptimizer
from ipucli.engine.nn.update_rules import FORMULAS, Operands, ThisUpdate, UpdateRule, lars, muon
from ipucli.engine.task import OneLabel
from ipucli.models.weights import Role
from ipucli.optimizers.catalogue import OPTIMIZERS
from tests.engine.runs import assert_close, small_plan, train_on_host
from tests.helpers import plan_of

# The expected weights are what Graphcore's application made of these gradients.
KERNEL, BIAS = [[0.5, -0.3, 0.8], [-1.2, 0.1, 0.7]], [0.2, -0.4, 0.05]
GRADIENTS = [
    ([[-0.56, 0.74, -0.59], [0.84, -0.02, 0.22]], [0.53, 0.04, -0.41]),
    ([[-0.12, -0.68, 0.76], [-0.45, -0.17, -0.41]], [0.26, 0.16, 0.2]),
    ([[-0.34, -0.71, -0.67], [0.93, 0.92, -0.62]], [-0.95, -0.59, 0.4]),
    ([[-1.0, 0.03, 0.28], [0.97, -0.48, 0.6]], [0.74, 0.85, -1.0]),
    ([[0.63, 0.09, 0.54], [-0.03, -0.94, -0.83]], [-0.78, -0.5, 0.93]),
]
RATE = {"initial_learning_rate": 0.0125}
COSINE = {"lr_schedule": "cosine", "lr_schedule_params": {**RATE, "epochs_to_total_decay": 3}}
L2, DECAY = {"l2_regularization": 0.01}, {"weight_decay": 0.05}
LARS = {"momentum": 0.9, "weight_decay": 0.005, "eeta": 0.02, "epsilon": 0}
RMSPROP = {"momentum": 0.9, "base_decay_exponent": -6, "epsilon": 0.001}


@pytest.mark.parametrize(
    ("name", "parameters", "options", "kernel", "bias"),
    [
        ("sgd", {"momentum": 0}, {}, 0.639, 0.22),
        ("sgd", {"momentum": 0}, DECAY, 0.624494493, 0.215912253),
        ("sgd", {"momentum": 0.9}, L2, 0.981878757, 0.0866301581),
        ("sgd", {"momentum": 0.9}, {**L2, **DECAY, **COSINE}, 0.90016222, 0.0380925126),
        ("sgd", {"momentum": 0.9, "nesterov": True}, {}, 1.07976031, 0.119556159),
        ("lars", LARS, {**L2, **COSINE}, 0.509485662, 0.0402924195),
        ("rmsprop", RMSPROP, {}, 2.60622454, -0.878931105),
        ("rmsprop", {**RMSPROP, "momentum": 0}, L2, 1.09689391, 0.0257600695),
    ],
)
def test_five_updates(name, parameters, options, kernel, bias):
    plan = plan_of(
        micro_batch_size=8,
        weight_updates_per_epoch=2,
        num_epochs=3,
        precision="32.32",
        optimizer=name,
        optimizer_params=parameters,
        **{"lr_schedule_params": RATE, **options},
    )
    variables = [tf.Variable(KERNEL, name="dense/kernel"), tf.Variable(BIAS, name="dense/bias")]
    optimizer = KerasOptimizer(
        plan, plan.training, table_size=3
    )  # Shorter than the run, so the ring wraps.
    for update, gradients in enumerate(GRADIENTS):
        if update in (0, 2):
            optimizer.load_rates(update, update + 3)
        optimizer.apply_gradients(zip(map(tf.constant, gradients), variables))
    assert [v.numpy().flat[0] for v in variables] == pytest.approx([kernel, bias], abs=2e-6)
    assert on_the_host(plan)[[0, 6]] == pytest.approx([kernel, bias], abs=2e-6)


def on_the_host(plan):
    shapes = {"dense/kernel": (2, 3), "dense/bias": (3,)}
    pieces, rule = vectors.Pieces(shapes), UpdateRule(plan, plan.training)
    ((piece, values),) = pieces.join(dict(zip(shapes, (KERNEL, BIAS)))).items()
    values = tf.Variable(values)
    optimizer = HostOptimizer(rule, Precision(plan, native=False), pieces, {piece: values})
    for update, rates in enumerate(rule.rate_rows(0, 5, 1)):
        gradient = pieces.join(dict(zip(shapes, GRADIENTS[update])))
        optimizer.apply(gradient, tf.constant(1.0), tf.constant(rates), tf.constant(update))
    return values.numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"weight_decay": 0.1, "decay_kernels_only": True, "first_layer_rate": 0.1},
        {"gradient_accumulation_count": 2, "clip_gradient_norm": 0.1, "fp_exceptions": True},
    ],
    ids=["shares", "traps"],
)
def test_weights_in_pieces_move_as_one_vector_does_and_resume(options, monkeypatch):
    plan = small_plan(**options)
    expected, _ = train_on_host(plan, 0, 2)
    monkeypatch.setattr(vectors, "LEAST_LONE_VALUES", 5)
    found, _ = train_on_host(plan, 1, 2, train_on_host(plan, 0, 1)[0])
    assert_close(found.weights, expected.weights)
    assert_close(found.optimizer, expected.optimizer)


def test_pieces_of_one_size_have_their_own_rounding_noise(monkeypatch):
    monkeypatch.setattr(vectors, "LEAST_LONE_VALUES", 1)
    plan = small_plan(precision="16.16", stochastic_rounding="ON", optimizer_params={"momentum": 0})
    pieces = vectors.Pieces({"a": (64,), "b": (64,)})
    values = {piece: tf.Variable(tf.ones([64])) for piece in pieces.vectors}
    rule, precision = UpdateRule(plan, plan.training), Precision(plan, native=False)
    half_a_step = {piece: tf.fill([64], 2.0**-12) for piece in values}
    one, rates = tf.constant(1.0), tf.constant([1.0, 0])
    HostOptimizer(rule, precision, pieces, values).apply(half_a_step, one, rates, tf.constant(0))
    a, b = (each.numpy() for each in values.values())
    assert {*a} == {*b} == {1, 1 - 2**-11}
    assert (a != b).any()


@pytest.mark.parametrize("smoothing", [0, 0.1, 0.5])
def test_label_smoothing(smoothing):
    logits, targets = tf.constant([[2.0, 0, -1, 1], [40, 0, 0, 0]]), tf.one_hot([0, 2], 4)
    expected = keras.losses.categorical_crossentropy(targets, logits, True, smoothing)
    np.testing.assert_allclose(OneLabel().loss(targets, logits, smoothing), expected, 1e-6)


def test_a_sure_mistake_has_its_whole_loss_and_a_gradient():
    with tf.GradientTape() as tape:
        tape.watch(logits := tf.constant([[40.0, 0]]))
        loss = OneLabel().loss([[0, 1]], logits)
    assert (loss.numpy().tolist(), tape.gradient(loss, logits).numpy().tolist()) == (
        [40],
        [[1, -1]],
    )


def test_the_loss_does_not_hide_nan():
    assert np.isnan(OneLabel().loss([[1, 0]], tf.constant([[np.nan, np.nan]])))


@pytest.mark.parametrize("decay", [{}, DECAY])
def test_adamw_is_keras_adam_with_decay_apart(decay):
    plan = plan_of(
        micro_batch_size=8, precision="32.32", optimizer="adamw", lr_schedule_params=RATE, **decay
    )
    ours, theirs = tf.Variable(KERNEL, name="dense/kernel"), tf.Variable(KERNEL)
    optimizer, adam = (
        KerasOptimizer(plan, plan.training, table_size=5),
        keras.optimizers.Adam(0.1, epsilon=1e-9),
    )
    optimizer.load_rates(0, 5)
    for gradient in (tf.constant(each[0]) for each in GRADIENTS):
        optimizer.apply_gradients([(gradient, ours)])
        theirs.assign(theirs * (1 - 0.1 * plan.config.weight_decay))
        adam.apply_gradients([(gradient, theirs)])
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(on_the_host(plan)[:6], np.ravel(theirs), atol=1e-5)


def test_a_cycled_momentum_replaces_the_optimizers():
    cycle = {"base_lr": 1, "max_lr": 1, "step_size_up": 1, "base_momentum": 0.5}
    plan = plan_of(lr_schedule="CyclicLR", lr_schedule_params=cycle)
    optimizer = KerasOptimizer(plan, plan.training, table_size=3)
    optimizer.load_rates(0, 3)
    weight = tf.Variable([0.0], name="dense/bias")
    for _ in range(3):
        optimizer.apply_gradients([(tf.constant([-1.0]), weight)])
    assert weight.numpy() == pytest.approx(1 + 1.5 + (1 + 0.9 * 1.5))


def test_the_loss_is_linear_in_its_target():
    logits, (first, second) = tf.constant([[0.7, 0.2, 0.1]]), np.eye(3)[:2, None]
    mixed, *pure = (
        OneLabel().loss(t, logits, 0.1) for t in (0.5 * first + 2 * second, first, second)
    )
    np.testing.assert_allclose(mixed, 0.5 * pure[0] + 2 * pure[1], 1e-6)


@pytest.mark.parametrize("name", {**OPTIMIZERS, **FORMULAS})
def test_every_optimizer_steps_downhill_alike_in_keras_and_on_the_host(name):
    """Each parameter that it cannot do without is 0.5."""
    parameters = OPTIMIZERS[name].signature.parameters
    given = {key: 0.5 for key in parameters if parameters[key].default is REQUIRED or key == "rho"}
    plan = plan_of(
        precision="32.32", optimizer=name, optimizer_params=given, lr_schedule_params=RATE
    )
    variables = [tf.Variable(KERNEL, name="dense/kernel"), tf.Variable(BIAS, name="dense/bias")]
    optimizer = KerasOptimizer(plan, plan.training, table_size=5)
    optimizer.load_rates(0, 5)
    for update, gradients in enumerate(GRADIENTS):
        optimizer.apply_gradients(zip(map(tf.constant, gradients), variables))
        if not update:
            assert ((variables[1].numpy() - BIAS) * gradients[1] < 0).all()
    np.testing.assert_allclose(
        on_the_host(plan), np.concatenate([*map(np.ravel, variables)]), atol=1e-6
    )


@pytest.mark.parametrize("role", Role)
def test_lars_reads_a_weights_role(role):
    one, now = tf.ones([2]), ThisUpdate(1.0, 0.0, 1.0)
    weight, _ = lars(Operands(one, one, {"velocity": 0 * one}, role=role), now, **LARS)
    assert (weight.numpy() == 0).all() == (role in (Role.BIAS, Role.SCALE, Role.OFFSET))


def muon_step(weight, gradient, rescale=False):
    slots = dict.fromkeys(["velocity", "square"], tf.zeros_like(weight))
    x = Operands(weight, gradient, slots, is_hidden_kernel=True)
    return muon(x, ThisUpdate(1.0, 0.9, 1.0), steps=5, rescale=rescale)[0].numpy()


@pytest.mark.parametrize(("shape", "length"), [((3, 3, 4, 8), 1), ((4, 16), 2)])
def test_muon_keeps_a_gradients_directions_and_evens_out_their_lengths(shape, length):
    random, inputs, rank = np.random.RandomState(0), np.prod(shape[:-1]), 4
    left, right = (np.linalg.qr(random.randn(n, rank))[0] for n in (inputs, shape[-1]))
    gradient = (left * [30, 10, 3, 1] @ right.T).reshape(shape).astype(np.float32)
    move = -muon_step(tf.zeros(shape), gradient).reshape(inputs, -1) / length
    lengths = np.diag(left.T @ move @ right)
    np.testing.assert_allclose(move, left * lengths @ right.T, atol=1e-4)
    assert 0.65 < min(lengths) < max(lengths) < 1.25


@pytest.mark.parametrize("name", ["dense/kernel", "conv2d_0/bias"])
def test_muon_leaves_the_other_weights_to_adamw_at_its_share_of_the_rate(name):
    plan = plan_of(optimizer="muon", weight_decay=2)
    assert plan.config.optimizer_params["momentum"] == 0.95
    gradient, slots = tf.constant(GRADIENTS[0][0]), dict.fromkeys(["velocity", "square"], 0.0)
    x = Operands(tf.ones([2, 3]), gradient, slots, name)
    moved, _ = UpdateRule(plan, plan.training).apply(x, ThisUpdate(1.0, 0.95, 1.0))
    np.testing.assert_allclose(moved, 1 - 0.05 * (2 + np.sign(gradient)), 1e-5)


def test_muon_moves_a_depthwise_kernel_alike_in_either_layout():
    gradient = tf.random.stateless_normal([3, 3, 1, 8], [1, 2])
    ours, of_keras = (muon_step(0 * g, g) for g in (gradient, tf.reshape(gradient, [3, 3, 8, 1])))
    np.testing.assert_array_equal(ours.ravel(), of_keras.ravel())


@pytest.mark.parametrize(("first", "length"), [(5.0, 2), (0.0, 0)])
def test_muon_rescales_a_kernel_unless_it_is_zero(first, length):
    moved = muon_step(tf.fill([6, 4], first), tf.zeros([6, 4]), rescale=True)
    assert np.linalg.norm(moved) == pytest.approx(length)
