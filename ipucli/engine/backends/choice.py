"""Which back end a config gets on this machine. Decided without importing TensorFlow."""

from __future__ import annotations

import importlib.util
from typing import Iterator

from ipucli.cluster.group import Group
from ipucli.cluster.launch import Launch
from ipucli.config.option import Effect
from ipucli.config.options import Config, changed_options
from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.words import listing
from ipucli.engine.backends.interface import Backend
from ipucli.planning.plan import Plan


def wants_ipu(config: Config, launch: Launch) -> bool:
    return config.backend == "ipu" or launch.poprun is not None


def check_installed(plan: Plan) -> None:
    if wants_ipu(plan.config, plan.launch):
        raise MachineError("this version of ipucli cannot run on an IPU", "use --backend cpu")
    if importlib.util.find_spec("tensorflow") is None:
        hint = "install the host extra, from ipucli's source folder: pip install '.[host]'"
        raise MachineError("running a model needs TensorFlow, which is not installed", hint)


def host_notes(config: Config) -> Iterator[Finding]:
    """What a host does otherwise than the config says."""
    if config.precision != "32.32":
        message = f"the host computes in fp32; precision {config.precision} applies on an IPU"
        yield Finding("no-effect", Severity.NOTE, message, option="precision")
    ignored = changed_options(config, Effect.ON_IPU)
    if ignored:
        message = f"on a host, there is no effect of {listing(ignored)}"
        yield Finding("no-effect", Severity.NOTE, message)
    if config.synthetic_data == "ipu":
        message = "on a host, synthetic-data: ipu is the same as host"
        yield Finding("no-effect", Severity.NOTE, message, option="synthetic-data")


def open_backend(plan: Plan, group: Group) -> Backend:
    from ipucli.engine.backends.host import HostBackend  # This import takes seconds.

    return HostBackend(plan, group)
