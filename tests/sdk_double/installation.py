"""Makes a process believe that the SDK is installed and enabled."""

import os
from pathlib import Path

from tests.helpers import REPOSITORY

WHEELS = {"tensorflow": "2.6.3", "keras": "2.6.0", "ipu_tensorflow_addons": "2.6.3"}
# Whoever uses the SDK imports popdist first, so that is where the double comes in.
_POPDIST = "from tests.sdk_double.modules import install\ninstall()\n"


def write_wheel(folder, name, version):
    record = Path(folder, f"{name.replace('-', '_')}-{version}.dist-info")
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def write_sdk(folder):
    """Returns what the SDK's enable script would add to the environment."""
    folder = Path(folder).absolute()
    for name, version in WHEELS.items():
        write_wheel(folder, name, version)
    for added in ("tensorflow/python/ipu", "keras/ipu"):  # Python prefers the real packages.
        (folder / added).mkdir(parents=True)
        (folder / added / "__init__.py").touch()
    for name, text in {"popdist": _POPDIST, "libpvti": "", "popef": ""}.items():
        (folder / f"{name}.py").write_text(text)
    return {
        "POPLAR_SDK_ENABLED": str(folder),
        "PYTHONPATH": os.pathsep.join([str(folder), str(REPOSITORY)]),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
