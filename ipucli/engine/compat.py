"""Imports TensorFlow quietly, and hides what differs between 2.6 and the current release."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import logging
import os
import platform
import sys
import tempfile
from typing import Any, Callable, ContextManager, Iterator, TypeVar, cast

from ipucli.core.errors import MachineError, install_hint
from ipucli.engine.devices import settle_devices
from ipucli.engine.protocols import Keras, Pipeline, Tensor, TensorFlow
from ipucli.storage.cache import fingerprint
from ipucli.system.installation import has_nvidia_gpu

Function = TypeVar("Function", bound=Callable[..., object])


@contextlib.contextmanager
def without_start_up_noise() -> Iterator[None]:
    """TensorFlow's C++ writes to standard error before it reads its own logging level."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        yield  # The user asked for its messages.
        return
    sys.stderr.flush()
    real = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real, 2)
            os.close(real)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """The import makes a million objects that never die, and searching them takes seconds."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # With the next line, this moves them to the oldest generation unsearched.
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def _release(tensorflow: TensorFlow) -> tuple[int, ...]:
    return tuple(map(int, tensorflow.__version__.split(".")[:2]))


def _load() -> tuple[TensorFlow, Keras]:
    # oneDNN is the largest single gain on a CPU, and is off on some. It crashes TensorFlow 2.6.
    if platform.machine() == "x86_64" and importlib.util.find_spec("tf_keras"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    try:
        with without_start_up_noise(), _without_collecting():
            import tensorflow

            # From 2.16 on, `keras` is Keras 3, and the API that the SDK has lives in tf_keras.
            if _release(tensorflow) < (2, 16):
                import keras.api._v2.keras as keras
            else:
                import tf_keras as keras
            settle_devices(tensorflow)
    except Exception as error:  # A broken installation can raise anything.
        cause = str(error).strip().partition("\n")[0]
        hint = "`ipucli doctor` shows what is installed"
        raise MachineError(f"TensorFlow cannot be loaded: {cause}", hint) from error
    tensorflow.get_logger().setLevel(logging.ERROR)
    return tensorflow, keras


tf, keras = _load()
_programs: dict[str, Any] = {}
# That of 2.6 takes a variable's memory for scratch while the old value is still needed.
XLA_CAN_ASSIGN = _release(tf) >= (2, 16)

LayerBase: Any = keras.layers.Layer
# The optimizer class that the SDK's Keras expects; later releases moved it.
OptimizerV2: Any = getattr(keras.optimizers, "legacy", keras.optimizers).Optimizer

_xla: Any = importlib.import_module("tensorflow.compiler.tf2xla.python.xla")


def unconverted(function: Function) -> Function:
    """Keep tf.data from rewriting the function's source, which takes seconds."""
    return cast(Function, tf.autograph.experimental.do_not_convert(function))


def with_gradient(
    forward: Callable[..., tuple[Tensor, Callable[..., object]]], *inputs: Tensor
) -> Tensor:
    """Call `forward`, which gives its output and the function for its backward pass."""
    return cast(Tensor, tf.custom_gradient(forward)(*inputs))


def kept_in_memory(x: Tensor) -> Tensor:
    """Keep XLA from computing each value anew wherever it is read. 2.6 has no barrier."""
    if not hasattr(_xla, "optimization_barrier"):
        return x
    return with_gradient(lambda x: (_xla.optimization_barrier(x)[0], tf.identity), x)


def compiled(function: Function) -> Function:
    """Through XLA, which makes one pass over memory of a chain of simple operations."""
    return cast(Function, tf.function(function, autograph=False, jit_compile=True))


# On a GPU, this function needs CUDA's libdevice.
_TRIAL: Callable[[Tensor], Tensor] = compiled(lambda x: tf.math.expm1(x))


def compiled_once(function: Function) -> Function:
    """As `compiled`, if no gradient is taken of it. Later runs with its graph share the program.

    TensorFlow never frees what XLA has compiled, so a sweep would grow with every point.
    """
    traced: Any = compiled(function)

    def call(*inputs: object) -> object:
        own = traced.get_concrete_function(*inputs)
        if own.captured_inputs:
            return traced(*inputs)
        graph = own.graph.as_graph_def()
        for node in (node for node in graph.node if "_gradient_op_type" in node.attr):
            del node.attr["_gradient_op_type"]  # It is numbered anew in each trace.
        content = graph.SerializeToString(deterministic=True)
        key = fingerprint(content, own.structured_input_signature, own.structured_outputs)
        return _programs.setdefault(key, own)(*inputs)

    return cast(Function, call)


def compiled_assignment(function: Callable[..., object]) -> Callable[..., object]:
    """`function` takes a nest of values first, and returns new ones. This takes their variables.

    Where XLA is given the variables, it writes over them, which spares much of the memory traffic.
    """
    compute = function if XLA_CAN_ASSIGN else compiled_once(function)

    def assign(variables: object, *inputs: object) -> None:
        new = compute(tf.nest.map_structure(tf.convert_to_tensor, variables), *inputs)
        for variable, value in zip(*map(tf.nest.flatten, (variables, new))):
            variable.assign(value)

    return compiled_once(assign) if XLA_CAN_ASSIGN else assign


def start_xla(device: str) -> None:
    """Some releases announce a process's first compilation, whatever the logging level."""
    with without_start_up_noise(), tf.device(device):
        _TRIAL(tf.constant(1.0))


def gpu_fault() -> MachineError | None:
    """Why this process cannot compute on a GPU, if so. Every update goes through XLA."""
    if not tf.config.get_visible_devices("GPU"):
        if tf.config.list_physical_devices("GPU"):
            return MachineError("TensorFlow has started without the GPU", "use a new process")
        driver = "an NVIDIA driver is installed, but " * has_nvidia_gpu()
        return MachineError(f"{driver}TensorFlow finds no GPU", install_hint("gpu"))
    try:
        start_xla("/GPU:0")
    except tf.errors.OpError as error:
        cause = error.message.strip().partition("\n")[0][:200]
        message = f"XLA does not work on this GPU: {cause}"
        return MachineError(message, f"for an NVIDIA GPU, {install_hint('gpu')}")
    return None


def _call_options() -> Any:
    """Those of the graphs that this thread calls."""
    context = importlib.import_module("tensorflow.python.eager.context").context()
    return context.function_call_options


def _call_config() -> Any:
    return tf.compat.v1.ConfigProto.FromString(_call_options().config_proto_serialized)


def keep_sums_as_written() -> None:
    """Stop the graph optimiser from rewriting sums.

    It would merge sums of two terms into one whose order varies. And when memory looks short, it
    would add into a temporary variable, which fails inside nested loops.
    """
    config = _call_config()
    rewrites = config.graph_options.rewrite_options
    rewrites.memory_optimization = rewrites.NO_MEM_OPT
    rewrites.arithmetic_optimization = rewrites.OFF
    _call_options().config_proto_serialized = config


@contextlib.contextmanager
def optimiser_rounds(most: int | None) -> Iterator[None]:
    """Limit the graph optimiser to 0 or 1 rounds, with no search for a GPU's layouts.

    A graph is optimised when it is first called, and again if the limit differs later.
    """
    before, config = _call_config(), _call_config()
    if most is not None:
        rewrites = config.graph_options.rewrite_options
        rewrites.disable_meta_optimizer |= most == 0
        rewrites.meta_optimizer_iterations = rewrites.ONE
        rewrites.layout_optimizer = rewrites.OFF
    _call_options().config_proto_serialized = config
    try:
        yield
    finally:
        _call_options().config_proto_serialized = before


def executor(*, in_one_thread: bool) -> ContextManager[None]:
    """How graphs run their operations. A graph must be traced and called under the same one."""
    kind = "SINGLE_THREADED_EXECUTOR" if in_one_thread else ""
    return cast(ContextManager[None], cast(Any, tf).experimental.function_executor_type(kind))


def without_autotuning(dataset: Pipeline) -> Pipeline:
    """The tuner's thread sleeps ever longer, and closing an iterator waits for it to wake."""
    options = tf.data.Options()
    if hasattr(options, "autotune"):
        options.autotune.enabled = False
    else:
        options.experimental_optimization.autotune = False
    return dataset.with_options(options)
