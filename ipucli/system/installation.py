"""What is installed on this machine, found without importing any of it."""

from __future__ import annotations

import os
import shlex
import shutil
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from ipucli.cluster.hardware import SDK_VARIABLE
from ipucli.core.errors import MachineError, install_hint, is_importable
from ipucli.core.text import listing

BY_GRADIENTS = "training by gradients"
_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-macos")
# Graphcore's TensorFlow and Keras import these, which the SDK's enable script puts on the path.
_SDK_MODULES = ("popdist", "libpvti", "popef")
# Only the file name of Graphcore's wheel has "+gc": once installed, its version is the stock one.
_FORK_FILES = {"tensorflow": "tensorflow/python/ipu/__init__.py", "keras": "keras/ipu/__init__.py"}
_WHEELS = "install the tensorflow, keras and ipu_tensorflow_addons wheels from the SDK's folder"


class Wheel(NamedTuple):
    name: str
    version: str
    folder: str
    is_graphcores: bool

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Installation(NamedTuple):
    """`tensorflow` is the wheel whose files an import would get."""

    tensorflow: Wheel | None
    keras: Wheel | None
    addons: Wheel | None
    sdk_folder: str | None
    missing_sdk_modules: tuple[str, ...]

    @property
    def has_sdk(self) -> bool:
        """Whether any part of an SDK is here. A broken one must not lead to a run on the CPU."""
        forks = (wheel and wheel.is_graphcores for wheel in (self.tensorflow, self.keras))
        return bool(self.sdk_folder or self.addons or any(forks))

    def sdk_fault(self, *, host_would_do: bool = True) -> MachineError | None:
        """What keeps the IPU back end from running."""
        or_host = "; or use --backend cpu" if host_would_do else ""
        if not self.has_sdk:
            hint = f"source its enable script and {_WHEELS}{or_host}"
            return MachineError("the Poplar SDK is not installed", hint)
        for name, wheel in (("TensorFlow", self.tensorflow), ("Keras", self.keras)):
            if wheel is None:
                return MachineError(f"Graphcore's {name} is not installed", _WHEELS + or_host)
            if not wheel.is_graphcores:
                hint = f"pip uninstall {wheel.name}, then {_WHEELS} with --force-reinstall"
                return MachineError(f"the stock {wheel} has replaced Graphcore's {name}", hint)
        if self.missing_sdk_modules:
            message = f"the SDK is not enabled: {listing(self.missing_sdk_modules)} cannot be found"
            return MachineError(message, f"source the enable script in the SDK's folder{or_host}")
        return None

    def host_fault(self, work: str) -> MachineError | None:
        if is_importable("tensorflow"):
            return None
        message = f"{work} needs TensorFlow, which is not installed"
        return MachineError(message, install_hint("host"))


def find_installation() -> Installation:
    tensorflows = [wheel for name in _TENSORFLOWS if (wheel := find_wheel(name))]
    first = tensorflows[0] if tensorflows else None
    # pip lets tensorflow-cpu overwrite the files of tensorflow, and goes on listing both.
    overwriters = (wheel for wheel in tensorflows[1:] if first and wheel.folder == first.folder)
    return Installation(
        tensorflow=next(overwriters, first),
        keras=find_wheel("keras"),
        addons=find_wheel("ipu_tensorflow_addons"),
        sdk_folder=os.environ.get(SDK_VARIABLE) or None,
        missing_sdk_modules=tuple(name for name in _SDK_MODULES if not is_importable(name)),
    )


def find_wheel(name: str) -> Wheel | None:
    try:
        found = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    folder = str(found.locate_file(""))
    is_fork = name in _FORK_FILES and Path(folder, _FORK_FILES[name]).is_file()
    return Wheel(name, found.version, folder, is_fork)


def has_nvidia_gpu() -> bool:
    """Whether its driver is there, and nobody has hidden the GPUs from this process."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
    has_driver = Path("/proc/driver/nvidia/version").exists() or shutil.which("nvidia-smi")
    return bool(has_driver) and not is_hidden


def need_tensorflow(work: str) -> None:
    if fault := find_installation().host_fault(work):
        raise fault


def compiler_command() -> list[str]:
    """The compiler that `$CC` names, or else `cc`, followed by any flags in `$CC`."""
    named = os.environ.get("CC", "").strip() or "cc"
    try:
        words = shlex.split(named)
    except ValueError:
        raise MachineError(f"CC has an open quote: {named}", "correct CC") from None
    if not shutil.which(words[0]):
        raise MachineError(f"there is no C compiler called {words[0]}", "install gcc or clang")
    return words
