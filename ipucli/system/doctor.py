"""What this machine has for running a model, and what it lacks."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from typing import Iterator, NamedTuple

from ipucli.cluster.hardware import usable_cores
from ipucli.core.errors import MachineError
from ipucli.core.text import count
from ipucli.system.installation import (
    BY_GRADIENTS,
    Installation,
    Wheel,
    compiler_command,
    find_installation,
    find_wheel,
    has_nvidia_gpu,
)

_MOST_SECONDS = 120
# In a process of its own, since a broken TensorFlow can abort whoever imports it.
_PROBE = """
try:
    from ipucli.engine.compat import gpu_fault, tf
    {more}
    gpus, fault = len(tf.config.list_physical_devices("GPU")), gpu_fault()
    print(gpus, f"{{fault.message}}; {{fault.hint}}" if fault else "")
except Exception as error:
    raise SystemExit(str(error))
"""


class Component(NamedTuple):
    """A program or device. `found` is None if it is missing. `needed_for` says what needs it."""

    name: str
    found: str | None
    needed_for: str = ""


class Diagnosis(NamedTuple):
    """`backend` is what `auto` picks, and `fault` is what keeps that from running."""

    components: list[Component]
    backend: str
    fault: MachineError | None


def examine() -> Diagnosis:
    installation = find_installation()
    fault = (
        installation.sdk_fault() if installation.has_sdk else installation.host_fault(BY_GRADIENTS)
    )
    gpus, why_no_gpu = 0, ""
    if not fault:
        more = "import ipucli.engine.backends.ipu.sdk" if installation.has_sdk else ""
        worked, said = _output_of(sys.executable, "-c", _PROBE.format(more=more))
        last_line = said.strip().rpartition("\n")[2]
        if worked:
            listed, _, why = last_line.partition(" ")
            gpus, why_no_gpu = int(listed) * (not why), why * bool(int(listed) or has_nvidia_gpu())
        else:
            hint = "install it again, in a new environment"
            fault = MachineError(last_line or "TensorFlow crashes as it loads", hint)
    backend = "ipu" if installation.has_sdk else "gpu" if gpus else "cpu"
    return Diagnosis(
        [*_software(installation), *_launchers(), *_devices(gpus, why_no_gpu)], backend, fault
    )


def _software(installation: Installation) -> Iterator[Component]:
    yield Component("Python", f"{sys.version.split()[0]} at {sys.executable}")
    sdk = installation.sdk_folder or (None if installation.missing_sdk_modules else "enabled")
    yield Component("Poplar SDK", sdk, "for IPUs: source the SDK's enable script")
    yield Component(
        "TensorFlow", _build(installation.tensorflow), "for training by gradients, and exports"
    )
    keras = installation.keras if installation.has_sdk else find_wheel("tf-keras")
    yield Component("Keras", _build(keras or installation.keras), "it comes with TensorFlow")
    onnx = find_wheel("onnxruntime") if find_wheel("onnx") else None
    yield Component(
        "onnxruntime", onnx and onnx.version, "for faster scoring: pip install '.[onnx]'"
    )
    yield _compiler()
    if installation.has_sdk:
        addons = installation.addons and str(installation.addons)
        yield Component("IPU addons", addons, "for group_norm: the SDK's wheel")
    hub = find_wheel("huggingface-hub") if find_wheel("safetensors") else None
    yield Component("Hub client", hub and str(hub), "for pretrained: pip install '.[pretrained]'")


def _compiler() -> Component:
    try:
        return Component("C compiler", shutil.which(compiler_command()[0]))
    except MachineError as error:
        return Component("C compiler", None, f"for a CPU's faster kernels: {error.hint}")


def _launchers() -> Iterator[Component]:
    yield Component("poprun", shutil.which("poprun"), "for several IPU instances; part of the SDK")
    yield Component(
        "mpirun", shutil.which("mpirun"), "for several host processes: install Open MPI"
    )
    for name, extra in (("mpi4py", "mpi"), ("Horovod", "horovod")):
        wheel = find_wheel(name.lower())
        use = "for several host processes" if extra == "mpi" else "for horovodrun"
        yield Component(name, wheel.version if wheel else None, f"{use}: pip install '.[{extra}]'")


def _devices(gpus: int, why_no_gpu: str) -> Iterator[Component]:
    if not shutil.which("gc-info"):
        yield Component("IPUs", None, "gc-info, which lists them, is part of the SDK")
    else:
        # Groups of IPUs are devices too, and list their members again, without a target.
        targets = re.findall(r"Id: *\[\d+\], *target: *\[(.*?)\]", _output_of("gc-info", "-l")[1])
        ipus = sum("Multi" not in target for target in targets)
        found = count(ipus, "IPU") if ipus else None
        yield Component("IPUs", found, "gc-info lists none: check IPUOF_VIPU_API_PARTITION_ID")
    yield Component("GPUs", count(gpus, "GPU") if gpus else None, why_no_gpu)
    yield Component("CPU", count(usable_cores(), "core"))


def _build(wheel: Wheel | None) -> str | None:
    return wheel and f"{wheel}, {'by Graphcore' if wheel.is_graphcores else 'stock'}"


def _output_of(*command: str) -> tuple[bool, str]:
    """Whether it worked, and its standard output if so and its standard error if not."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_MOST_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return not done.returncode, done.stderr if done.returncode else done.stdout
