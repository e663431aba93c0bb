"""`compile-only`: one execution of each phase, which the SDK compiles and does not run."""

from __future__ import annotations

from ipucli.checkpoints.starting import fresh_start
from ipucli.datasets.catalogue import Split
from ipucli.engine.events import Compiled, Waiting
from ipucli.engine.run import Run


def compile_only(run: Run) -> None:
    job, plan, backend = run.job, run.job.plan, run.open_backend()
    state, began = fresh_start(plan).state, job.clock()
    with run.keeping_device_errors():
        if plan.training:
            run.emit(Waiting("compiling training"))
            trainer = backend.trainer(plan.training, job.data[Split.TRAIN])
            trainer.load(state)
            trainer.train(0, plan.training.steps.updates_per_execution, lambda _: False)
            run.stopper.stop_if_asked("after compiling training")
        if plan.validation:
            run.emit(Waiting("compiling validation"))
            scorer = backend.scorer(plan.validation, job.data[Split.VALIDATION])
            scorer.score(state.weights, lambda _: None)
    run.emit(Compiled(job.clock() - began))
