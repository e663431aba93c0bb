"""Which back end a config gets on this machine. TensorFlow loads only when one is opened."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Iterator, NamedTuple

from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import BACKENDS, CPU, IPU, BackendKind
from ipucli.cluster.launch import Launch
from ipucli.config.options import Config
from ipucli.config.resolve import Resolved
from ipucli.core.errors import Finding, MachineError, Severity
from ipucli.datasets.samples import Samples
from ipucli.engine.backends.interface import Backend
from ipucli.engine.backends.ipu.environment import (
    FLAGS_VARIABLE,
    enter_sdk,
    set_poplar_flags,
    synthetic_flag,
)
from ipucli.engine.inference import needs_no_tensorflow
from ipucli.planning.plan import Plan, Training
from ipucli.system.installation import BY_GRADIENTS, Installation

if TYPE_CHECKING:
    from ipucli.engine.backends.host.statistics import StatisticsMeter
    from ipucli.engine.backends.kept_features import OnFeatures


class BackendChoice(NamedTuple):
    """`reason` says why `auto` chose so, and is empty where the config did.

    Whether a host has a GPU shows only once TensorFlow has loaded.
    """

    kind: BackendKind
    reason: str = ""


def choose(config: Config, launch: Launch, installation: Installation) -> BackendChoice:
    if config.backend != "auto":
        return BackendChoice(BACKENDS[config.backend])
    if launch.poprun:
        return BackendChoice(IPU, "poprun started the job")
    if launch.is_mpi:
        return BackendChoice(CPU, "only poprun can start several processes on IPUs")
    if config.compile_only:
        return BackendChoice(IPU, "compile-only is on")
    if installation.has_sdk:
        return BackendChoice(IPU, "the Poplar SDK is installed")
    return BackendChoice(CPU, "no Poplar SDK is installed")


def check_installed(plan: Plan, installation: Installation) -> None:
    host_would_do = not (plan.launch.poprun or plan.config.compile_only)
    fault = installation.sdk_fault(host_would_do=host_would_do) if plan.backend is IPU else None
    work = BY_GRADIENTS if plan.training and not plan.solves else "this model or its data"
    if fault := fault or (None if needs_no_tensorflow(plan) else installation.host_fault(work)):
        raise fault
    if (
        plan.backend is IPU
        and plan.config.norm_layer["name"] == "group_norm"
        and not installation.addons
    ):
        hint = "install the ipu_tensorflow_addons wheel from the SDK's folder"
        raise MachineError("group_norm on an IPU needs ipu_tensorflow_addons", hint)


def under_poplar_flags(resolved: Resolved) -> Resolved:
    """Bring the config into line with the user's flags for the SDK, and then add ours to them."""
    if (flag := synthetic_flag(os.environ)) and resolved.config.synthetic_data != "ipu":
        message = f"{FLAGS_VARIABLE} has {flag}, so this is a run with synthetic-data: ipu"
        hint = "to train on real data, remove that flag"
        warning = Finding("synthetic-by-flag", Severity.WARNING, message, hint, "synthetic-data")
        resolved = resolved.settled(synthetic_data="ipu")
        resolved = resolved._replace(findings=(*resolved.findings, warning))
    set_poplar_flags(resolved.config)
    return resolved


def backend_notes(plan: Plan) -> Iterator[Finding]:
    """What an IPU does otherwise than the config suggests. Rules say the same of a host."""
    if plan.backend is IPU and plan.config.synthetic_data == "ipu":
        message = (
            "with synthetic-data: ipu nothing leaves the device, so the loss and accuracy read 0 "
            "and checkpoints hold the first weights"
        )
        yield Finding("no-effect", Severity.NOTE, message, option="synthetic-data")


def join_poprun(plan: Plan) -> ProcessGroup:
    enter_sdk(plan)
    from ipucli.engine.backends.ipu.popdist_group import PopdistGroup

    return PopdistGroup(plan.launch)


def open_backend(
    plan: Plan,
    group: ProcessGroup,
    *,
    tune_process: bool = True,
    on_features: OnFeatures = lambda *_: None,
) -> Backend:
    if plan.backend is IPU:
        enter_sdk(plan)
        from ipucli.engine.backends.ipu.backend import IpuBackend

        return IpuBackend(plan, group)
    if needs_no_tensorflow(plan):
        from ipucli.engine.backends.onnx_backend import OnnxBackend

        return OnnxBackend(plan, on_features)
    from ipucli.engine.backends.horovod import confirm_ranks
    from ipucli.engine.backends.host.backend import HostBackend
    from ipucli.engine.backends.host.features import FeatureBackend

    if plan.launch.is_mpi:
        confirm_ranks(plan.launch)
    host = HostBackend(plan, group, tune_process=tune_process)
    return FeatureBackend(host, plan, group, on_features) if plan.features_once else host


def open_statistics_meter(
    plan: Plan, training: Training, samples: Samples, backend: Backend
) -> StatisticsMeter:
    """A run on IPUs uses its host's CPU, since another program would have to be compiled."""
    from ipucli.engine.backends.host.statistics import StatisticsMeter

    device = "/GPU:0" if backend.device == "gpu" else "/CPU:0"
    return StatisticsMeter(plan, training, samples, device)
