"""The checkpoint format: a Keras 2 weights file with one more group. See docs/runs.md."""

from __future__ import annotations

import contextlib
import io
import json
import zlib
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple

import h5py
import numpy as np

from ipucli.core.arrays import Array
from ipucli.core.errors import CheckError
from ipucli.storage.atomic import replace_file

FORMAT_VERSION = 1
_GROUP = "ipucli"
_OPTIMIZER = f"{_GROUP}/optimizer"
_RESTORE = "use another checkpoint, or copy this one again"


class State(NamedTuple):
    """Arrays by name: `conv1/kernel` among the weights, `conv1/kernel/velocity` beside them."""

    weights: Mapping[str, Array]
    optimizer: Mapping[str, Array]


class Progress(NamedTuple):
    """With the config, this fixes all that the run does next. A new field needs a default."""

    seed: int
    update: int
    epoch: float


class Header(NamedTuple):
    """What ipucli adds to the weights. `config` is the text of the run's `config.yml`."""

    config: str
    progress: Progress


def write_checkpoint(path: Path, header: Header, state: State) -> None:
    # Built in memory, since HDF5 does not recover from a disk that fills under it.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        checksums = _write_weights(file, state.weights)
        file.create_group(_OPTIMIZER)
        for name, array in state.optimizer.items():
            checksums.update(_write_array(file, f"{_OPTIMIZER}/{name}", array))
        texts = {"config": header.config, "progress": json.dumps(header.progress._asdict())}
        for name, text in texts.items():
            checksums.update(_write_array(file, f"{_GROUP}/{name}", _bytes(text)))
        _write_array(file, f"{_GROUP}/checksums", _bytes(json.dumps(checksums)))
        file[_GROUP].attrs["format_version"] = FORMAT_VERSION
    replace_file(path, [image.getbuffer()])


def read_header(path: Path) -> Header | None:
    """None for a plain weights file, such as Graphcore's application writes."""
    with _open(path) as reader:
        if _GROUP not in reader.file:
            return None
        progress = json.loads(reader.text("progress"))
        known = {key: progress[key] for key in Progress._fields if key in progress}
        return Header(reader.text("config"), Progress(**known))


def read_weights(path: Path) -> dict[str, Array]:
    """In the order of the model's layers."""
    with _open(path) as reader:
        # A whole saved model keeps the same layout one level down.
        root = "model_weights/" if "model_weights" in reader.file else ""
        weights = {}
        for layer in reader.names(root or "/", "layer_names"):
            for name in reader.names(root + layer, "weight_names"):
                own_name = name.rpartition("/")[2].partition(":")[0]
                weights[f"{layer}/{own_name}"] = reader.array(f"{root}{layer}/{name}")
        return weights


def read_optimizer_state(path: Path) -> dict[str, Array]:
    with _open(path) as reader:
        places = [place for place in reader.checksums or () if place.startswith(f"{_OPTIMIZER}/")]
        return {place[len(_OPTIMIZER) + 1 :]: reader.array(place) for place in places}


def _write_weights(file: Any, weights: Mapping[str, Array]) -> dict[str, int]:
    layers: dict[str, list[str]] = {}
    checksums = {}
    for name, array in weights.items():
        layer = name.partition("/")[0]
        layers.setdefault(layer, []).append(f"{name}:0")
        checksums.update(_write_array(file, f"{layer}/{name}:0", array))
    for layer, names in layers.items():
        file[layer].attrs["weight_names"] = np.array(names, "S")
    file.attrs["layer_names"] = np.array(list(layers), "S")
    # Without these two, Keras takes the file for one of Keras 1 and converts the kernels.
    file.attrs["backend"], file.attrs["keras_version"] = np.bytes_("tensorflow"), np.bytes_("2.6.0")
    return checksums


def _write_array(file: Any, place: str, array: Array) -> dict[str, int]:
    file.create_dataset(place, data=array)
    return {place: _checksum(array)}


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _bytes(text: str) -> Array:
    return np.frombuffer(text.encode(), np.uint8)


class _Reader:
    def __init__(self, path: Path, file: Any) -> None:
        self.path, self.file = path, file
        self.checksums: dict[str, int] | None = None
        if _GROUP in file:
            version = int(file[_GROUP].attrs["format_version"])
            if version > FORMAT_VERSION:
                message = f"{path} has format {version}; this ipucli reads up to {FORMAT_VERSION}"
                raise CheckError(message, "upgrade ipucli")
            self.checksums = json.loads(self.text("checksums"))

    def names(self, place: str, attribute: str) -> list[str]:
        names = self.file[place].attrs[attribute]
        return [name.decode() if isinstance(name, bytes) else str(name) for name in names]

    def text(self, name: str) -> str:
        return self.array(f"{_GROUP}/{name}").tobytes().decode()

    def array(self, place: str) -> Array:
        stored = self.file[place]
        # HDF5 can point into other files, which a checkpoint has no business reading.
        elsewhere = stored.file != self.file or stored.external or stored.is_virtual
        if elsewhere or stored.dtype.kind not in "fiu":
            raise CheckError(f"in {self.path}, {place} is not a plain array", _RESTORE)
        array = np.asarray(stored[()])
        if self.checksums is not None and self.checksums[place] != _checksum(array):
            raise CheckError(f"{self.path} is damaged: {place} fails its checksum", _RESTORE)
        return array


@contextlib.contextmanager
def _open(path: Path) -> Iterator[_Reader]:
    try:
        # Opened by Python, so that HDF5 takes no lock, which network file systems may refuse.
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            yield _Reader(path, file)
    except PermissionError as error:
        raise CheckError(f"cannot read {path}: {error.strerror}", "check its permissions") from None
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        if path.suffix != ".h5":
            hint = "name a run's folder or an .h5 file"
            raise CheckError(f"{path} is not a Keras weights file", hint) from error
        fault = "is cut short" if "truncated" in str(error) else "is not a whole Keras weights file"
        raise CheckError(f"{path} {fault}", _RESTORE) from error
