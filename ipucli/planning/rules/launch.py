"""What a launcher decides, and what only makes sense under one."""

from __future__ import annotations

from ipucli.cluster.hardware import BACKENDS
from ipucli.cluster.launch import Poprun
from ipucli.core.text import count
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.error("launcher-and-backend")
def launcher_and_backend(draft: Draft) -> Problems:
    """`backend` is a host under poprun, or the IPU under another launcher."""
    backend, launch = BACKENDS.get(draft.config.backend), draft.launch
    if launch.poprun and backend and backend.launcher != "poprun":
        message = f"poprun starts runs on IPUs, and backend is {backend.name}"
        yield Problem("backend", message, "set backend: auto, or use mpirun on a host")
    if launch.is_mpi and backend and backend.launcher == "poprun":
        message = (
            f"backend is {backend.name}, and these {launch.instances} processes are not poprun's"
        )
        yield Problem("backend", message, "set backend: auto, or start them with poprun")


@RULES.error("compile-only-on-host")
def compile_only_on_host(draft: Draft) -> Problems:
    """`compile-only` is on for a run on a host, which has nothing to compile."""
    if draft.config.compile_only and (not draft.backend.compiles or draft.launch.is_mpi):
        message = "compile-only fills the IPU's executable cache, and this run is on a host"
        yield Problem("compile-only", message, "set compile-only: false")


@RULES.note("processes-set-replicas")
def processes_set_replicas(draft: Draft) -> Problems:
    """Under mpirun and its kind, an unset `num-replicas` becomes the number of processes."""
    processes = draft.launch.instances
    if draft.launch.is_mpi and not draft.settled.is_set("num-replicas"):
        message = f"num-replicas is {processes}, one for each process"
        yield Problem("num-replicas", message, becomes=processes)


@RULES.error("processes-not-dividing-replicas", spoils=("num-replicas",))
def processes_not_dividing_replicas(draft: Draft) -> Problems:
    """Under mpirun and its kind, the processes cannot take equal shares of the replicas."""
    replicas, processes = draft.config.num_replicas, draft.launch.instances
    if draft.launch.is_mpi and draft.config.training and replicas % processes:
        message = f"{count(replicas, 'replica')} cannot be shared by {processes} processes"
        hint = f"set num-replicas: {replicas + -replicas % processes}"
        yield Problem("num-replicas", message, hint)


@RULES.note("processes-set-replicas")
def processes_round_validation_replicas(draft: Draft) -> Problems:
    """Under mpirun and its kind, validation's replicas are rounded up to equal shares."""
    if draft.launch.is_mpi and draft.config.validation:
        replicas, processes = draft.validation_replicas, draft.launch.instances
        if short := -replicas % processes:
            message = f"validation takes {replicas + short} replicas, for {processes} processes"
            yield Problem("validation-num-replicas", message, becomes=replicas + short)


@RULES.warning("poprun-overrides-replicas")
def poprun_overrides_replicas(draft: Draft) -> Problems:
    """`num-replicas` differs from poprun's, which wins."""
    poprun = draft.launch.poprun
    if poprun and draft.config.num_replicas != poprun.replicas:
        message = f"num-replicas is poprun's {poprun.replicas}, not {draft.config.num_replicas}"
        hint = f"set num-replicas: {poprun.replicas}" if draft.rank("num-replicas") >= 0 else None
        yield Problem("num-replicas", message, hint, becomes=poprun.replicas)


@RULES.error("poprun-validation-not-pipelined", spoils=("pipeline-validation-model",))
def poprun_validation_not_pipelined(draft: Draft) -> Problems:
    """Under poprun, a model that trains on several IPUs would be validated on one."""
    config = draft.config
    both = draft.launch.poprun and config.training and config.validation
    if both and draft.ipus_per_replica > 1 and not config.pipeline_validation_model:
        yield Problem(
            draft.blame("pipeline-validation-model", "pipeline-splits"),
            f"poprun fixes {draft.ipus_per_replica} IPUs for each replica for the whole job, "
            "so validation cannot run on one",
            "set pipeline-validation-model: true, or validation: false",
        )


@RULES.note("fails-under-poprun")
def fails_under_poprun(draft: Draft) -> Problems:
    """The config is fine for one process, but would fail if poprun started it."""
    config = draft.config
    open_to_it = draft.is_preview and not draft.launch.poprun and draft.backend.launcher == "poprun"
    on_fewer = draft.ipus_per_replica > 1 and not config.pipeline_validation_model
    if open_to_it and on_fewer and config.training and config.validation:
        yield Problem(
            "pipeline-validation-model",
            f"under poprun, each replica has {draft.ipus_per_replica} IPUs, so validation on a "
            "single IPU would fail there",
            "for poprun, set pipeline-validation-model: true",
        )


@RULES.error("poprun-validation-ipus-mismatch")
def poprun_validation_ipus_mismatch(draft: Draft) -> Problems:
    """Validation's IPUs for each replica are not poprun's."""
    if (poprun := draft.launch.poprun) and draft.config.validation:
        yield from _ipus_mismatch(draft, poprun, "validation", draft.validation_ipus_per_replica)


@RULES.error("poprun-ipus-mismatch")
def poprun_ipus_mismatch(draft: Draft) -> Problems:
    """Training's IPUs for each replica are not poprun's."""
    validates_alike = draft.config.validation and "pipeline-validation-model" not in draft.broken
    if (poprun := draft.launch.poprun) and draft.config.training and not validates_alike:
        yield from _ipus_mismatch(draft, poprun, "training", draft.ipus_per_replica)


def _ipus_mismatch(draft: Draft, poprun: Poprun, phase: str, needed: int) -> Problems:
    given = poprun.ipus_per_replica
    if needed != given:
        message = f"{phase} takes {count(needed, 'IPU')} for each replica, but poprun gives {given}"
        option = draft.blame("poprun", "device-mapping", "pipeline-splits")
        yield Problem(option, message, f"start poprun with --ipus-per-replica {needed}")


@RULES.warning("poprun-overrides-validation-replicas")
def poprun_overrides_validation_replicas(draft: Draft) -> Problems:
    """`validation-num-replicas` differs from poprun's replicas, which win."""
    poprun, asked = draft.launch.poprun, draft.config.validation_num_replicas
    if poprun and draft.config.validation and asked not in (None, poprun.replicas):
        message = f"validation-num-replicas is poprun's {poprun.replicas}, not {asked}"
        hint = "set validation-num-replicas: null"
        yield Problem("validation-num-replicas", message, hint, becomes=poprun.replicas)


@RULES.warning("not-under-poprun")
def not_under_poprun(draft: Draft) -> Problems:
    """The entry has a `poprun` key, but `train` was started without poprun."""
    if draft.resolved.intended_launch and not draft.launch.poprun:
        message = "this config is meant for poprun, which did not start this process"
        yield Problem("poprun", message, "start it with poprun for the run that `plan` shows")


@RULES.warning("ckpt-all-instances-single-instance")
def ckpt_all_instances_single_instance(draft: Draft) -> Problems:
    """`ckpt-all-instances` is turned off, since no launcher started the job."""
    if draft.config.ckpt_all_instances and not (draft.launch.poprun or draft.launch.is_mpi):
        message = "ckpt-all-instances is turned off, since there is one instance"
        hint = "set ckpt-all-instances: false, or use poprun"
        yield Problem("ckpt-all-instances", message, hint, becomes=False)


@RULES.error("ckpt-all-instances-without-ckpts")
def ckpt_all_instances_without_ckpts(draft: Draft) -> Problems:
    """`ckpt-all-instances` is on, and nothing is saved."""
    config = draft.config
    if config.ckpt_all_instances and not (config.ckpts_per_epoch or config.save_checkpoint_steps):
        message = "ckpt-all-instances is on, but ckpts-per-epoch is 0"
        hint = "set ckpts-per-epoch: 1, or ckpt-all-instances: false"
        yield Problem("ckpt-all-instances", message, hint)


@RULES.warning("device-reduction-not-distributed")
def device_reduction_not_distributed(draft: Draft) -> Problems:
    """`accelerator-side-reduction` is turned off, since poprun did not start the job."""
    if draft.config.accelerator_side_reduction and not draft.launch.poprun:
        message = "accelerator-side-reduction is turned off, since it works only under poprun"
        hint = "set accelerator-side-reduction: false, or use poprun"
        yield Problem("accelerator-side-reduction", message, hint, becomes=False)
