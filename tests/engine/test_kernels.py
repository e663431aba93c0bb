"""The C kernels, each against TensorFlow's own operation, and then in whole models."""

import dataclasses
import importlib
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from ipucli import api
from ipucli.cluster.group import ProcessGroup
from ipucli.engine.backends.host.backend import HostBackend
from ipucli.engine.backends.host.fast import choice
from ipucli.engine.backends.host.fast.native import chains, functions, library
from ipucli.engine.backends.host.fast.native.functions import KernelWatch
from ipucli.engine.backends.host.precision import OverflowWatch, Precision
from ipucli.engine.compat import optimiser_rounds, tf
from ipucli.engine.nn import map_arithmetic, token_arithmetic
from ipucli.engine.nn.operations import subsample
from ipucli.models import operations as op
from ipucli.models import token_operations as tokens
from ipucli.models.builder import Builder, NormChoice
from ipucli.models.graph import INPUT
from ipucli.models.norms import NORM_EPSILON
from ipucli.models.operations import Nonlinearity
from tests.command_line import IPUCLI
from tests.datasets.formats import write_classes
from tests.engine.runs import assert_close, first_state, noise, small_plan, train_on_host
from tests.engine.scenarios import assert_same_run
from tests.helpers import need

WIDE = st.sampled_from([16, 32, 48, 80])
CHANNELS = WIDE | st.sampled_from([8, 24, 72])
SIDES = st.integers(1, 13)
POOLED_AND_DROPPED = {"num_replicas": 2, "dbn_replica_group_size": 2, "stochastic_depth": 0.5}
few = settings(max_examples=25)


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    monkeypatch.setattr(functions, "_LEAST_VALUES_PER_SHARE", 1)
    need(shutil.which("cc"), "install a C compiler")
    assert not library.load_library().fault


def normal(*shape):
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(np.float32)


def with_gradients(function, *arrays):
    inputs = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    return [output, *tape.gradient(output, inputs, tf.constant(normal(*output.shape, 1)[..., 0]))]


def assert_same(function, reference, *arrays, tolerance=1e-5):
    """The output and the gradients, to within a share of the largest. Threads change no bit."""
    alone = with_gradients(function, *arrays)
    for found, expected in zip(alone, with_gradients(reference, *arrays)):
        largest = max(1.0, np.abs(expected).max())
        np.testing.assert_allclose(found, expected, 0, tolerance * largest)
    for threads in (2, 7, 64):
        with functions.on_threads(threads):
            np.testing.assert_equal(
                *([x.numpy() for x in each] for each in (with_gradients(function, *arrays), alone))
            )


def in_double(function, kind):
    return lambda x: tf.cast(function(kind, tf.cast(x, tf.float64)), tf.float32)


def padded(x, border):
    return tf.pad(x, [[0, 0], [border] * 2, [border] * 2, [0, 0]])


@few
@given(st.integers(1, 9), SIDES, SIDES, WIDE, WIDE)
@example(3, 30, 17, 144, 80)
def test_winograd_is_a_convolution(monkeypatch, images, height, width, channels, filters):
    monkeypatch.setattr(functions, "_suits_winograd", lambda _: True)
    assert_same(
        lambda x, kernel: functions.convolution(x, kernel, 1, None),
        lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"),
        normal(images, height, width, channels),
        normal(3, 3, channels, filters),
    )


@few
@given(
    st.tuples(st.integers(1, 5), SIDES, SIDES, CHANNELS | st.integers(1, 4)),
    CHANNELS, st.sampled_from([1, 2, 3, 7]), st.integers(1, 3), st.none() | st.integers(0, 3),
)  # fmt: skip
@example((2, 33, 30, 48), 48, 3, 2, None)
@example((1, 2, 2, 16), 16, 1, 1, 3)
@example((3, 13, 11, 24), 88, 1, 1, None)
@example((2, 30, 45, 3), 32, 14, 14, 0)
def test_patches_are_a_convolution(shape, filters, side, stride, border):
    assume(border is None or min(shape[1:3]) + 2 * border >= side)
    x, kernel = normal(*shape), normal(side, side, shape[-1], filters)
    # Images of few channels come from no layer with weights, and get no gradient.
    arrays = (kernel, x) if shape[-1] % 8 == 0 else (kernel,)
    padding = "SAME" if border is None else "VALID"
    assert_same(
        lambda kernel, x=x: functions.convolution(x, kernel, stride, border),
        lambda kernel, x=x: tf.nn.conv2d(padded(x, border or 0), kernel, stride, padding),
        *arrays,
    )


@few
@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(2, 9), CHANNELS,
    st.booleans(), st.booleans(), st.sampled_from([0, 300]),
)  # fmt: skip
def test_lanes_are_normalised_as_one_batch(lanes, side, channels, adds, relu, mean):
    def in_kernels(x, gamma, beta, *shortcut):
        parts, moments = functions.moments_of(tf.split(x, lanes))
        each = zip(parts, *(tf.split(y, lanes) for y in shortcut))
        how = {"epsilon": NORM_EPSILON, "then": Nonlinearity.RELU if relu else None}
        outputs = [functions.normalise(x, moments, gamma, beta, *y, **how) for x, *y in each]
        return tf.concat(outputs, 0)

    def in_fp64(*inputs):
        x, gamma, beta, *shortcut = (tf.cast(each, tf.float64) for each in inputs)
        moments = tf.nn.moments(x, [0, 1, 2])
        y = tf.nn.batch_normalization(x, *moments, beta, gamma, NORM_EPSILON) + sum(shortcut)
        if relu:  # The kernels' own choice, since rounding decides where y is nearly 0.
            y *= tf.cast(in_kernels(*inputs) > 0, tf.float64)
        return tf.cast(y, tf.float32)

    x = normal(sum(lanes), side, side, channels)
    arrays = [x + mean, normal(channels), normal(2, channels)[0], *[x[::-1]] * adds]
    assert_same(in_kernels, in_fp64, *arrays, tolerance=1e-4 if mean else 1e-5)


@few
@given(
    st.tuples(st.integers(1, 3), SIDES, SIDES, CHANNELS), st.sampled_from([1, 2, 3, 5]),
    st.integers(1, 3), st.none() | st.integers(0, 3),
)  # fmt: skip
@example((2, 30, 33, 24), 5, 2, None)
def test_a_depthwise_convolution_and_a_scaling_are_tensorflows(shape, side, stride, border):
    assume(border is None or min(shape[1:3]) + 2 * border >= side)
    kind = op.DepthwiseConv(side, stride, op.Padding.SAME if border is None else op.Padding.VALID)
    assert_same(
        lambda x, kernel: functions.depthwise(x, kernel, stride, border),
        lambda x, kernel: map_arithmetic.depthwise_conv(kind, padded(x, border or 0), kernel),
        normal(*shape),
        normal(side, side, 1, shape[-1]),
    )
    plain = partial(map_arithmetic.scale_channels, op.ScaleChannels())
    assert_same(functions.scale_channels, plain, normal(*shape), normal(shape[0], shape[-1]))


@pytest.mark.parametrize("function", functions.AFTER_A_NORM, ids=lambda each: each.value)
def test_what_is_normalised_is_activated(function):
    def plain(x, moments, gamma, beta):
        y = tf.nn.batch_normalization(x, *tf.unstack(moments), beta, gamma, 0.1)
        return map_arithmetic.NONLINEARITIES[function](y)

    arrays = 5 * normal(2, 5, 5, 24), np.abs(normal(2, 24)), normal(24), normal(3, 24)[0]
    assert_same(partial(functions.normalise, epsilon=0.1, then=function), plain, *arrays)


def test_no_fast_path_takes_an_operation_that_it_was_not_written_for():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Grouped(op.Conv):
        groups: int = 4

    dilated = op.Conv(16, 2, 2, op.Padding.VALID)
    vars(dilated)["dilation"] = 2
    for kind in (Grouped(16, 2, 2, op.Padding.VALID), dilated):
        net = Builder((8, 8, 16), NormChoice("batch_norm"))
        graph = net.graph(net.add("it", kind, INPUT))
        assert (chains.kernel_chains(graph, joins_sums=True), choice.cuts_patches(kind)) == (
            [],
            False,
        )


def test_a_relu_drops_what_is_negative_and_keeps_nan():
    x = np.tile(np.float32([-2, 3, np.nan, -np.inf]), 4).reshape(1, 1, 1, 16)
    moments, ones = tf.stack([tf.zeros(16), tf.ones(16)]), tf.ones(16)
    found = functions.normalise(
        tf.constant(x), moments, ones, 0 * ones, epsilon=0.0, then=Nonlinearity.RELU
    )
    np.testing.assert_allclose(found[0, 0, 0, :4], [0, 3, np.nan, 0], 1e-5)


@few
@given(SIDES, SIDES, CHANNELS, st.integers(2, 3), st.integers(1, 2), st.integers(0, 1))
def test_pools_are_tensorflows(height, width, channels, window, stride, border):
    x = np.round(normal(2, height, width, channels))  # With many ties.
    assert_same(functions.subsample, subsample, x)
    assert_same(functions.global_average_pool, lambda x: tf.reduce_mean(x, [1, 2]), x)
    assume(min(height, width) + 2 * border >= window)
    assert_same(
        lambda x: functions.max_pool(x, window, stride, border),
        lambda x: tf.nn.max_pool2d(padded(x, border), window, stride, "VALID"),
        x,
    )


@few
@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 3), WIDE, st.sampled_from([1, 4]))
@example(2, 257, 2, 64, 1)
def test_attention_is_the_plain_one(images, count, heads, size, spread):
    assert_same(
        lambda x: functions.attention(x, heads),
        in_double(token_arithmetic.attention, tokens.Attention(heads)),
        spread * normal(images, count, 3 * heads * size),
        tolerance=1e-5 * spread,
    )


def test_gelu_is_the_plain_one():
    x = np.linspace(-16, 16, 2**16, dtype=np.float32)[None]
    functions_of_x = functions.gelu, in_double(token_arithmetic.gelu, tokens.Gelu())
    for found, expected in zip(*(with_gradients(f, x) for f in functions_of_x)):
        np.testing.assert_allclose(found, expected, 1e-6, 1e-6)


def test_attention_and_gelu_keep_nan_and_take_large_values():
    x = np.tile(np.float32([-1e30, 1e30, np.nan, np.inf]), 4)[None]
    np.testing.assert_array_equal(functions.gelu(tf.constant(x))[0, :4], [0, *x[0, 1:4]])
    x = 1e6 * normal(2, 5, 48)
    x[0, 3, 20] = np.nan
    spoilt, sound = functions.attention(tf.constant(x), 1).numpy()
    assert np.isnan(spoilt).all()
    likeliest = (x[1, :, :16] @ x[1, :, 16:32].T).argmax(1)
    np.testing.assert_array_equal(sound, x[1, likeliest, 32:])


@pytest.mark.parametrize("nanoo", [False, True])
def test_the_kernel_rounds_and_counts_as_the_plain_emulation_does(nanoo):
    precision = Precision(small_plan(precision="16.16", nanoo=nanoo), native=False)
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    edges = np.float32([65519.996, 65520, 1e38, np.inf, np.nan, 1e-30])
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), edges])
    values = np.concatenate([values, -values])

    @tf.function(autograph=False)
    def results(kind, x, is_sampled):
        watch = kind(precision, is_sampled)
        rounded = watch.rounded(x, "layer")
        return rounded, *tf.gradients(rounded, x, x[::-1] / 3), watch.seen()["exponents"]

    for is_sampled in (True, False):
        given = tf.constant(values), tf.constant(is_sampled)
        for found, expected in zip(results(KernelWatch, *given), results(OverflowWatch, *given)):
            np.testing.assert_array_equal(found, expected)


def one_update_and_scores(plan, **switch):
    state, losses = train_on_host(plan, 0, 1, **switch)
    scorer = HostBackend(plan, ProcessGroup(), **switch).scorer(plan.validation, noise(plan, 21))
    scores = scorer.score(first_state(plan).weights, lambda _: None)
    return {**state.weights, "losses": losses, **scores}


def keep_layers_apart(monkeypatch):
    apart = lambda graph, joins_sums: chains.kernel_chains(graph, joins_sums=False)  # noqa: E731
    monkeypatch.setattr(choice, "kernel_chains", apart)


@pytest.mark.any_stack
@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model_name": "cifar_resnet8", "micro_batch_size": 9},
        {"model_name": "resnet9_narrow", "dataset": "mnist", "freeze": "stage2_conv"},
        {"model_name": "cifar_resnet8", **POOLED_AND_DROPPED},
        pytest.param(
            {"model_name": "mobilenetv3_small_050", "micro_batch_size": 9, "dataset": "cifar10"},
            marks=pytest.mark.acceptance,
        ),
    ],
    ids=[
        "lanes of one batch",
        "pools and frozen norms",
        "pooled replicas and dropped branches",
        "depthwise",
    ],
)
def test_a_model_computes_the_same_in_kernels(monkeypatch, options):
    monkeypatch.setattr("ipucli.engine.backends.host.backend.usable_cores", lambda: 2)
    plan = small_plan(**options, lr_schedule_params={"initial_learning_rate": 0.001})
    joined = one_update_and_scores(plan)
    keep_layers_apart(monkeypatch)
    assert_close(one_update_and_scores(plan), joined, 1e-5 * ("mobile" in options["model_name"]))
    # Some ReLU's input lies within rounding of 0, where its gradient jumps. This one is smooth.
    monkeypatch.setattr(tf.nn, "relu", tf.nn.softplus)
    assert_close(one_update_and_scores(plan), one_update_and_scores(plan, fast=False))


@pytest.mark.slow
def test_fp16_in_kernels_stays_within_its_own_rounding():
    plan = small_plan(model_name="cifar_resnet8", precision="16.16", loss_scaling=128)
    found, expected = (train_on_host(plan, 0, 1, fast=fast) for fast in (True, False))
    assert found[1] == pytest.approx(expected[1], 1e-3)
    assert_close(found[0].weights, expected[0].weights, 2e-3)


def test_a_sum_of_two_norms_is_taken_by_one_of_them():
    found = chains.kernel_chains(small_plan(model_name="resnet18").graph, joins_sums=True)
    found = {step.computes: step.inputs for step in found}
    assert found["conv1_pad", "conv1_conv"] == ("input_1",)
    assert found[("conv2_block1_2_bn",)] == ("conv2_block1_2_conv",)
    assert found["conv2_block1_0_bn", "conv2_block1_add", "conv2_block1_out"] == (
        "conv2_block1_0_conv",
        "conv2_block1_2_bn",
    )


@pytest.mark.slow
@pytest.mark.parametrize("micro", [4, 8], ids=["one lane", "two lanes"])
def test_a_run_moves_between_numbers_of_cores_without_changing_a_bit(monkeypatch, micro):
    plan, state = small_plan(model_name="cifar_resnet8", micro_batch_size=micro), None
    for update, cores in enumerate([1, 7, 64]):
        monkeypatch.setattr("ipucli.engine.backends.host.backend.usable_cores", lambda n=cores: n)
        state, _ = train_on_host(plan, update, update + 1, state)
    monkeypatch.setattr("ipucli.engine.backends.host.backend.usable_cores", lambda: 2)
    assert_close(state.weights, train_on_host(plan, 0, 3)[0].weights, 0)


@pytest.mark.slow
def test_tensorflows_own_products_and_norms_ignore_the_cores_too():
    """Its threads are fixed as it starts, so each number of cores needs a process."""
    for cores in (1, 7):
        program = f"import os; os.sched_getaffinity = lambda _: {{*range({cores})}}; "
        program += "from ipucli.commands.main import main; main()"
        flags = "--model-name airbench --dataset cifar10 --synthetic-data host --optimizer muon "
        flags += "--micro-batch-size 4 --train-size 8 --num-epochs 1 --validation false --seed 1 "
        flags += f"--backend cpu --precision 32.32 --checkpoint-output-dir on{cores}"
        subprocess.run([sys.executable, "-c", program, "train", *flags.split()], check=True)
    assert_same_run("on1", "on7")


@pytest.mark.slow
@pytest.mark.any_stack
def test_a_lone_lane_in_fp16_does_not_hang_on_one_core():
    need(shutil.which("taskset"), "install taskset")
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *IPUCLI, "train"]
    flags = "--model-name cifar_resnet8 --dataset cifar10 --synthetic-data host --backend cpu "
    flags += "--micro-batch-size 4 --train-size 8 --num-epochs 1 --validation false "
    flags += "--precision 16.32 --checkpoint-output-dir run"
    subprocess.run([*command, *flags.split()], check=True, timeout=200)
    assert Path("run/epoch_1.0.h5").is_file()


@pytest.mark.parametrize(
    ("machine", "kernels", "used"),
    [("x86_64", "auto", "on"), ("x86_64", "off", "off"), ("aarch64", "auto", "off"),
     ("aarch64", "on", "on")],
)  # fmt: skip
def test_kernels_are_used_where_they_have_been_tested_or_are_asked_for(
    monkeypatch, machine, kernels, used
):
    monkeypatch.setattr("platform.machine", lambda: machine)
    plan = small_plan(model_name="cifar_resnet8", kernels=kernels)
    assert HostBackend(plan, ProcessGroup()).arithmetic["kernels"] == used


def test_a_tensor_of_another_size_never_reaches_a_kernel():
    x = tf.zeros([1, 4, 4, 32])
    for call in (
        lambda: functions.convolution(x, tf.zeros([3, 3, 8, 32]), 1, None),
        lambda: functions.convolution(x, tf.zeros([3, 3, 32, 20]), 1, None),
        lambda: functions.scale_channels(x, tf.zeros([1, 16])),
    ):
        with pytest.raises(ValueError, match="would reach outside"):
            call()


def test_a_build_that_computes_wrongly_is_noticed():
    operation = library.load_library().operation
    with pytest.raises(ArithmeticError, match="wrong result"):
        library._try_out(lambda *given: [operation(*given)[0] + 1])


@pytest.mark.parametrize(
    ("compiler_name", "fault"),
    [
        ("no-such-cc", "there is no C compiler called no-such-cc"),
        ("false", "false failed"),
    ],
)
def test_without_a_working_compiler_a_run_says_so(monkeypatch, compiler_name, fault):
    monkeypatch.setenv("CC", compiler_name)
    monkeypatch.setattr(choice, "load_library", lambda step=16: library._library.__wrapped__(step))
    backend = HostBackend(small_plan(model_name="cifar_resnet8"), ProcessGroup())
    assert fault in backend.description
    assert backend.arithmetic["kernels"] == "off"
    with pytest.raises(api.IpucliError, match=f"kernels is on, but {fault}"):
        HostBackend(small_plan(model_name="cifar_resnet8", kernels="on"), ProcessGroup()).arithmetic  # noqa: B018


def test_a_limit_on_the_graph_optimiser_holds_only_for_a_while():
    context = importlib.import_module("tensorflow.python.eager.context")

    def simplifies():
        with context.collect_graphs(optimized=True) as graphs:
            tf.function(lambda x: tf.sin(x) * 1.0, autograph=False)(tf.ones([3]))
        return not any("Mul" in node.op for graph in graphs for node in graph.node)

    with optimiser_rounds(0):
        assert not simplifies()
    assert simplifies()


@pytest.mark.slow
def test_a_damaged_or_unwritable_cache_is_no_obstacle(monkeypatch, tmp_path):
    def load(path):  # An operation can be registered only once in a process.
        if not (path.is_file() and path.stat().st_size):
            raise tf.errors.NotFoundError(None, None, "no library")
        return path

    monkeypatch.setattr(library, "_load", load)
    monkeypatch.setattr(library, "_FLAGS", [])  # Optimising takes most of the time.
    again = partial(library._library.__wrapped__, 16)
    cached = again().operation
    assert Path(os.environ["XDG_CACHE_HOME"]) in cached.parents
    whole = cached.read_bytes()
    with monkeypatch.context() as without_compiler:
        without_compiler.setenv("PATH", "")
        assert again().operation == cached
    cached.write_bytes(whole[: len(whole) // 2])
    assert again().operation.stat().st_size == len(whole)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert again().operation.stat().st_size == len(whole)


@pytest.mark.slow
@pytest.mark.any_stack
def test_no_two_shares_touch_one_value():
    folder = Path(library.__file__).parent
    files = [x for x in folder.glob("*.c") if x.stem != "tensorflow_op"]
    flags = ["-fsanitize=thread", "-DSTEP=16", f"-I{folder}", "-pthread", "-lm", "-o", "races"]
    subprocess.run(["cc", Path(__file__).with_name("races.c"), *files, *flags], check=True)
    need(shutil.which("setarch"), "the thread sanitizer needs Linux's setarch")
    subprocess.run(["setarch", "-R", "./races"], check=True)


@pytest.mark.any_stack
@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("-fsanitize=address,undefined", marks=pytest.mark.slow),
        *(
            pytest.param(x, marks=pytest.mark.acceptance)
            for x in ("-DFLOATS=4", "-DFLOATS=16", "-ffast-math")
        ),
    ],
)
def test_other_builds_of_the_kernels_pass_too(flags):
    """Other CPUs have other vector widths. The sanitizers find any access outside a tensor."""
    environment = {**os.environ, "CC": f"cc {flags} -fno-sanitize-recover=all"}
    if "sanitize" in flags:
        runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
        need(Path(runtime).is_file(), "install GCC's address sanitizer")
        options = "detect_leaks=0:detect_odr_violation=0:new_delete_type_mismatch=0"
        environment.update(LD_PRELOAD=f"{runtime} libstdc++.so.6", ASAN_OPTIONS=options)
    chosen = "convolution or normalised or pools_are or scaling or plain_one or nan or rounds"
    command = [sys.executable, "-m", "pytest", "-qx", __file__, "-k", chosen]
    subprocess.run(command, env=environment, check=True)


@pytest.mark.slow
def test_many_pictures_are_named_in_kernels_with_the_same_result(monkeypatch):
    write_classes("pictures", 3, ["a", "b"])
    options = {"model_name": "cifar_resnet8", "dataset": "folder", "image_size": 12}
    api.train(
        **options, dataset_path="pictures", validation_split=0, validation=False, num_epochs=1,
        micro_batch_size=2, checkpoint_output_dir="run", backend="cpu",
    )  # fmt: skip
    few_pictures = api.predict("run", "pictures")
    monkeypatch.setattr("ipucli.engine.inference._FLOPS_THAT_REPAY_LOADING", 0)
    monkeypatch.setattr("ipucli.engine.inference.OnnxForward", None)
    for module in ("inference", "backends.host.backend"):
        monkeypatch.setattr(f"ipucli.engine.{module}.usable_cores", lambda: 2)
    for found, expected in zip(api.predict("run", "pictures"), few_pictures):
        assert found["classes"][0] == pytest.approx(expected["classes"][0], abs=1e-5)
