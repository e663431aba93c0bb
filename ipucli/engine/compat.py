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
from typing import Any, Callable, Iterator, TypeVar, cast

from ipucli.core.errors import MachineError
from ipucli.engine.protocols import Keras, Pipeline, Tensor, TensorFlow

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


def _load() -> tuple[TensorFlow, Keras]:
    # oneDNN is the largest single gain on a CPU, and is off on some. It crashes TensorFlow 2.6.
    if platform.machine() == "x86_64" and importlib.util.find_spec("tf_keras"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    try:
        with without_start_up_noise(), _without_collecting():
            import tensorflow

            # From 2.16 on, `keras` is Keras 3, and the API that the SDK has lives in tf_keras.
            if tuple(map(int, tensorflow.__version__.split(".")[:2])) < (2, 16):
                import keras.api._v2.keras as keras
            else:
                import tf_keras as keras
            tensorflow.config.list_physical_devices()
    except Exception as error:  # A broken installation can raise anything.
        cause = str(error).strip().partition("\n")[0]
        hint = "`ipucli doctor` shows what is installed"
        raise MachineError(f"TensorFlow cannot be loaded: {cause}", hint) from error
    tensorflow.get_logger().setLevel(logging.ERROR)
    return tensorflow, keras


tf, keras = _load()

LayerBase: Any = keras.layers.Layer
# The optimizer class that the SDK's Keras expects; later releases moved it.
OptimizerV2: Any = getattr(keras.optimizers, "legacy", keras.optimizers).Optimizer

xla: Any = importlib.import_module("tensorflow.compiler.tf2xla.python.xla")


def unconverted(function: Function) -> Function:
    """Keep tf.data from rewriting the function's source, which takes seconds."""
    return cast(Function, tf.autograph.experimental.do_not_convert(function))


def with_gradient(
    forward: Callable[..., tuple[Tensor, Callable[..., object]]], *inputs: Tensor
) -> Tensor:
    """Call `forward`, which gives its output and the function for its backward pass."""
    return cast(Tensor, tf.custom_gradient(forward)(*inputs))


def compiled(function: Function) -> Function:
    """Through XLA, which makes one pass over memory of a chain of simple operations."""
    return cast(Function, tf.function(function, autograph=False, jit_compile=True))


def start_xla_quietly() -> None:
    """Some releases announce a process's first compilation, whatever the logging level."""
    with without_start_up_noise():
        compiled(lambda x: -x)(tf.constant(1.0))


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


def without_autotuning(dataset: Pipeline) -> Pipeline:
    """The tuner's thread sleeps ever longer, and closing an iterator waits for it to wake."""
    options = tf.data.Options()
    if hasattr(options, "autotune"):
        options.autotune.enabled = False
    else:
        options.experimental_optimization.autotune = False
    return dataset.with_options(options)
