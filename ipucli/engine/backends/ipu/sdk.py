"""The SDK's modules, imported in one place."""

from __future__ import annotations

from ipucli.core.errors import MachineError
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor

try:
    import popdist
    import popdist.tensorflow
    from keras.ipu.optimizers import ALSOptimizer
    from tensorflow.python import ipu
    from tensorflow.python.ipu import distributed
    from tensorflow.python.ipu.distributed.popdist_strategy import PopDistStrategy
    from tensorflow.python.ipu.gradient_accumulation import GradientAccumulationReductionMethod
except ImportError as error:
    raise MachineError(
        f"the Poplar SDK cannot be loaded beside TensorFlow {tf.__version__}: {error}",
        "ipucli needs SDK 3.1 or later; `ipucli doctor` shows what is installed",
    ) from error

__all__ = [
    "ALSOptimizer",
    "GradientAccumulationReductionMethod",
    "PopDistStrategy",
    "distributed",
    "ipu",
    "popdist",
    "sum_over_replicas",
]


def sum_over_replicas(x: Tensor) -> Tensor:
    total: Tensor = ipu.cross_replica_ops.cross_replica_sum(x)
    return total
