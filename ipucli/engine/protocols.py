"""The types of what ipucli uses from TensorFlow and Keras, which ship none of their own."""

from __future__ import annotations

from typing import Any, Callable, Dict, Protocol, Sequence, TypeVar, Union

from ipucli.core.arrays import Array

Operand = Union["Tensor", float, Array, Sequence[float]]
Made = TypeVar("Made", covariant=True)


class DType(Protocol):
    as_numpy_dtype: type
    size: int


class Tensor(Protocol):
    """All shapes are known when a graph is traced, except for a batch that is read in blocks."""

    shape: Sequence[int]
    dtype: DType

    def numpy(self) -> Array: ...
    def set_shape(self, shape: Sequence[int]) -> None: ...
    def __getitem__(self, index: object) -> Tensor: ...
    def __neg__(self) -> Tensor: ...
    def __add__(self, other: Operand) -> Tensor: ...
    def __radd__(self, other: Operand) -> Tensor: ...
    def __sub__(self, other: Operand) -> Tensor: ...
    def __rsub__(self, other: Operand) -> Tensor: ...
    def __mul__(self, other: Operand) -> Tensor: ...
    def __rmul__(self, other: Operand) -> Tensor: ...
    def __truediv__(self, other: Operand) -> Tensor: ...
    def __rtruediv__(self, other: Operand) -> Tensor: ...
    def __floordiv__(self, other: Operand) -> Tensor: ...
    def __mod__(self, other: Operand) -> Tensor: ...
    def __rpow__(self, other: Operand) -> Tensor: ...
    def __matmul__(self, other: Operand) -> Tensor: ...
    def __lt__(self, other: Operand) -> Tensor: ...
    def __gt__(self, other: Operand) -> Tensor: ...
    def __ge__(self, other: Operand) -> Tensor: ...
    def __and__(self, other: Operand) -> Tensor: ...
    def __or__(self, other: Operand) -> Tensor: ...


NamedTensors = Dict[str, Tensor]


class Variable(Tensor, Protocol):
    name: str

    def read_value(self) -> Tensor: ...
    def assign(self, value: Operand, *, read_value: bool = True) -> Tensor: ...


class Batches(Protocol):
    """An iterator over a Pipeline, which a graph can read."""

    element_spec: Sequence[Tensor]

    def get_next(self) -> Sequence[Tensor]: ...
    def __next__(self) -> Sequence[Tensor]: ...
    def __iter__(self) -> Batches: ...


class Pipeline(Protocol):
    """A `tf.data.Dataset`. Each of its other methods gives another."""

    element_spec: Sequence[Tensor]

    def __iter__(self) -> Batches: ...
    def __getattr__(self, name: str) -> Callable[..., Pipeline]: ...


class KerasLayer(Protocol):
    name: str
    losses: list[Tensor]
    weights: list[Variable]
    trainable: bool

    def __call__(self, inputs: Tensor | Sequence[Tensor], *, training: bool = False) -> Tensor: ...


class KerasModel(KerasLayer, Protocol):
    """The SDK adds methods of its own to a model."""

    trainable_variables: list[Variable]
    stop_training: bool

    def get_layer(self, name: str) -> KerasLayer: ...
    def __getattr__(self, name: str) -> Any: ...


class _Makers(Protocol[Made]):
    """A module of which every member that is not declared is a function that gives a `Made`."""

    def __getattr__(self, name: str) -> Callable[..., Made]: ...


class _Nn(_Makers[Tensor], Protocol):
    moments: Callable[..., tuple[Tensor, Tensor]]


class _Image(_Makers[Tensor], Protocol):
    stateless_sample_distorted_bounding_box: Callable[..., Sequence[Tensor]]


class _Io(_Makers[Tensor], Protocol):
    parse_single_example: Callable[..., NamedTensors]


class _Data(Protocol):
    Dataset: _Makers[Pipeline]
    Options: Any
    experimental: Any


class TensorFlow(_Makers[Tensor], Protocol):
    __version__: str
    bfloat16: DType
    float16: DType
    float32: DType
    int32: DType
    int64: DType
    uint8: DType
    uint32: DType
    string: DType
    Variable: Callable[..., Variable]
    gradients: Callable[..., list[Tensor]]
    split: Callable[..., list[Tensor]]
    unstack: Callable[..., list[Tensor]]
    bitwise: _Makers[Tensor]
    math: _Makers[Tensor]
    random: _Makers[Tensor]
    raw_ops: _Makers[Tensor]
    strings: _Makers[Tensor]
    nn: _Nn
    image: _Image
    io: _Io
    data: _Data
    # These take or give whole structures, or are not about tensors.
    AggregationMethod: Any
    Module: Any
    RegisterGradient: Any
    TensorArray: Any
    autograph: Any
    compat: Any
    cond: Any
    config: Any
    custom_gradient: Any
    device: Any
    distribute: Any
    errors: Any
    function: Any
    is_tensor: Callable[[object], bool]
    lite: Any
    load_op_library: Any
    nest: Any
    numpy_function: Any
    saved_model: Any
    sysconfig: Any
    while_loop: Any


class Keras(Protocol):
    Input: Callable[..., Tensor]
    Model: Callable[..., KerasModel]
    layers: _Makers[KerasLayer]

    def __getattr__(self, name: str) -> Any: ...
