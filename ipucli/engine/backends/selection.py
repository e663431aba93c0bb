"""Which back end a config gets on this machine. TensorFlow loads only when one is opened."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.launch import Launch
from ipucli.config.options import Config
from ipucli.core.errors import MachineError
from ipucli.core.findings import Finding, Severity
from ipucli.core.words import listing
from ipucli.engine.backends.interface import Backend
from ipucli.engine.backends.ipu.environment import enter_sdk
from ipucli.planning.conditions import idle_on_a_host
from ipucli.planning.plan import Plan
from ipucli.system.installation import Installation


class BackendChoice(NamedTuple):
    """`reason` says why `auto` chose so, and is empty where the config did."""

    on_ipu: bool
    reason: str = ""


def choose(config: Config, launch: Launch, installation: Installation) -> BackendChoice:
    if config.backend != "auto":
        return BackendChoice(config.backend == "ipu")
    if launch.poprun:
        return BackendChoice(True, "poprun started the job")
    if launch.is_mpi:
        return BackendChoice(False, "only poprun can start several processes on IPUs")
    if config.compile_only:
        return BackendChoice(True, "compile-only is on")
    if installation.has_sdk:
        return BackendChoice(True, "the Poplar SDK is installed")
    return BackendChoice(False, "no Poplar SDK is installed")


def check_installed(plan: Plan, installation: Installation, *, on_ipu: bool) -> None:
    host_would_do = not (plan.launch.poprun or plan.config.compile_only)
    fault = installation.sdk_fault(host_would_do=host_would_do) if on_ipu else None
    if fault := fault or installation.host_fault():
        raise fault
    if on_ipu and plan.config.norm_layer["name"] == "group_norm" and not installation.addons:
        hint = "install the ipu_tensorflow_addons wheel from the SDK's folder"
        raise MachineError("group_norm on an IPU needs ipu_tensorflow_addons", hint)


def backend_notes(plan: Plan, *, on_ipu: bool) -> Iterator[Finding]:
    """What the back end does otherwise than the config suggests."""
    config = plan.config

    def note(message: str, option: str | None = None) -> Finding:
        return Finding("no-effect", Severity.NOTE, message, option=option)

    if on_ipu:
        if config.synthetic_data == "ipu":
            yield note(
                "with synthetic-data: ipu nothing leaves the device, so the loss and accuracy "
                "read 0 and checkpoints hold the first weights",
                "synthetic-data",
            )
        return
    if ignored := idle_on_a_host(config):
        yield note(f"on a host, there is no effect of {listing(ignored)}")
    if plan.training and plan.batch.local_replicas % (group := config.dbn_replica_group_size):
        message = (
            f"on a host, batch norm is pooled only within a process, and groups of {group} do not "
            f"divide its {plan.batch.local_replicas}, so each replica normalises alone"
        )
        yield note(message, "dbn-replica-group-size")
    if config.synthetic_data == "ipu":
        yield note("on a host, synthetic-data: ipu is the same as host", "synthetic-data")


def join_poprun(plan: Plan) -> ProcessGroup:
    enter_sdk(plan)
    from ipucli.engine.backends.ipu.popdist_group import PopdistGroup

    return PopdistGroup(plan.launch)


def open_backend(
    plan: Plan, group: ProcessGroup, *, on_ipu: bool, tune_process: bool = True
) -> Backend:
    if on_ipu:
        enter_sdk(plan)
        from ipucli.engine.backends.ipu.backend import IpuBackend

        return IpuBackend(plan, group)
    from ipucli.engine.backends.horovod import confirm_ranks
    from ipucli.engine.backends.host.backend import HostBackend

    if plan.launch.is_mpi:
        confirm_ranks(plan.launch)
    return HostBackend(plan, group, tune_process=tune_process)
