"""Compiles the kernels for this machine's CPU, and loads them into TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Callable, NamedTuple

from ipucli.core.errors import MachineError
from ipucli.engine.compat import tf
from ipucli.engine.protocols import Tensor
from ipucli.storage.atomic import replace_file
from ipucli.storage.cache import cache_folder, fingerprint

_SOURCES = Path(__file__).parent
_FLAGS = ("-O2", "-march=native", "-ffp-contract=fast", "-fPIC", "-fvisibility=hidden")


class KernelLibrary(NamedTuple):
    """`operation` runs a kernel. If there is none, `fault` says why."""

    operation: Callable[..., list[Tensor]] | None
    fault: str = ""


@functools.lru_cache(maxsize=None)
def load_library() -> KernelLibrary:
    """Load the kernels, which `$CC` compiles if the cache lacks them."""
    compiler = os.environ.get("CC") or "cc"
    try:
        return KernelLibrary(_build_and_load([*shlex.split(compiler), *_FLAGS]))
    except FileNotFoundError:
        return KernelLibrary(None, f"there is no C compiler called {compiler}")
    except subprocess.CalledProcessError:
        return KernelLibrary(None, f"{compiler} could not compile them")
    except (OSError, ValueError, AttributeError, tf.errors.OpError):
        return KernelLibrary(None, "they could not be loaded")


def _build_and_load(compiler: list[str]) -> Callable[..., list[Tensor]]:
    # Linux and macOS name the file differently. With none, the operation is not registered.
    framework = min(Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"), default="")
    linking = [
        f"-DFRAMEWORK={json.dumps(str(framework), ensure_ascii=False)}",
        "-shared",
        "-ldl",
        "-lm",
    ]
    # The macros name the compiler and the CPU's instructions. Unlike machines may share a cache.
    macros = _run(*compiler, "-dM", "-E", "-x", "c", os.devnull)
    sources = [path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]"))]
    cached = cache_folder("kernels") / f"{fingerprint(compiler, linking, macros, sources)}.so"
    with contextlib.suppress(tf.errors.OpError):
        return _load(cached)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, cached.name)
        _run(*compiler, *map(str, sorted(_SOURCES.glob("*.c"))), *linking, "-o", str(built))
        with contextlib.suppress(OSError, MachineError):  # A home may be read-only.
            cached.parent.mkdir(parents=True, exist_ok=True)
            replace_file(cached, built.read_bytes())
        # Its own copy first, since another process may be replacing the cached one.
        with contextlib.suppress(tf.errors.OpError):
            return _load(built)
    return _load(cached)  # Some machines run no code from their temporary folder.


def _run(*command: str) -> bytes:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout


def _load(path: Path) -> Callable[..., list[Tensor]]:
    operation: Callable[..., list[Tensor]] = tf.load_op_library(str(path)).ipucli_kernel
    return operation
