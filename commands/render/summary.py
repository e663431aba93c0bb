"""A Plan and its data in words. `train` opens with the same rows that `plan` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Tuple

from ipucli.config.options import OPTIONS
from ipucli.config.writer import value_text
from ipucli.core.text import count, figure, two_figures
from ipucli.datasets.catalogue import DATASETS, Split
from ipucli.planning.memory import fullest, size_text
from ipucli.planning.plan import Plan, Training
from ipucli.planning.steps import Steps

from .console import Terminal, out

if TYPE_CHECKING:
    from ipucli.datasets.summary import DataSummary
    from ipucli.engine.time_input import InputSpeed
Row = Tuple[str, str]
LABEL_WIDTH = 12
_RECIPE = (
    "classifier-epochs", "first-layer-rate", "decay-kernels-only", "clip-gradient-norm",
    "ema-decay", "stochastic-depth", "balance-classes", "class-weights", "alternate-flips",
    "reflected-shift", "vertical-flip", "trivial-augment", "random-erasing", "mixup", "cutmix",
    "early-stopping", "bfloat16", "tf32",
)  # fmt: skip
_MOST_CLASSES = 20


def show_summary(terminal: Terminal, source: str, plan: Plan, data: DataSummary | None) -> None:
    show_row(terminal, "Config", source)
    # An out-of-fold score is in the checkpoint, so no batch is made for it.
    is_stored = bool(data and not plan.training and data.splits.keys() == {Split.TRAIN})
    for title, text in _rows(plan, validates=not is_stored, is_read=bool(data)):
        show_row(terminal, title, text)
        for row in data_rows(data) if data and title == "Data" else ():
            show_row(terminal, *row)


def show_input_speed(source: str, plan: Plan, speed: InputSpeed) -> None:
    fed, needed = speed.images_per_second, speed.ipus_take
    show_row(out, "Config", source)
    readers = f"{count(speed.processes, 'process', 'processes')} with {count(speed.cores, 'core')}"
    show_row(out, "Input", f"{two_figures(fed)} images/s, from {readers}")
    if needed:
        show_row(out, "IPUs", f"{plan.ipus:,} would take about {two_figures(needed)} images/s")
        verdict = "the input keeps up with the IPUs"
        if needed > fed:
            verdict = f"the IPUs would wait: they need {needed / fed:,.1f} times this input"
        show_row(out, "Verdict", verdict)


def show_row(terminal: Terminal, title: str, text: str) -> None:
    terminal.hang(title.ljust(LABEL_WIDTH), "bold", text)


def _rows(plan: Plan, *, validates: bool, is_read: bool) -> Iterator[Row]:
    config, graph, training = plan.config, plan.graph, plan.training
    model = f"{config.model_title}, {count(graph.trainable_parameters, 'parameter')}"
    if frozen := graph.frozen_parameters:
        model += f" to train, {frozen:,} frozen"
    if statistics := graph.parameters - graph.trainable_parameters - frozen:
        model += f" and {statistics:,} moving statistics"
    if config.pretrained:
        model += f", at {plan.dataset.image_shape[0]} pixels"
    yield "Model", model
    if plan.dataset.source.is_own_pictures:
        yield "Sees", plan.dataset.preparation.view
    if plan.solves:
        yield "Classifier", "solved in one step, from features that are computed once"
    elif plan.features_once:
        where = "on a host, " * plan.backend.has_tiles
        yield "Features", f"{where}computed once for each image, since the backbone is frozen"
    name = f"synthetic {plan.dataset.name}" if config.synthetic_data else plan.dataset.name
    if plan.dataset.assumed:
        yield "Data", f"{name}, not read; the model is shown with {plan.dataset.classes} classes"
        yield from () if plan.solves else [("Batch", str(plan.batch))]
        yield from _devices(plan) if plan.backend.has_tiles else ()
        return
    if not DATASETS[plan.dataset.name].classes:
        name += f" of {plan.dataset.classes} classes"
        name += ", several to a picture" * plan.dataset.has_several_labels
    # Of data that has been read, the next row gives the size.
    sized = name if is_read else f"{name}, {count(plan.dataset.train_size, 'image')}"
    if plan.solves:
        yield "Data", sized
        return
    if training:
        whole_passes = training.steps.updates_per_epoch == training.steps.updates_per_pass
        unused = f"{training.unused_images:,} unused in each {'epoch' if whole_passes else 'pass'}"
        yield "Data", f"{sized}, {unused}" if training.unused_images else sized
        yield "Batch", str(plan.batch)
        if plan.backend.has_tiles:
            yield from _devices(plan)
        elif plan.launch.is_mpi:
            share = count(plan.batch.local_replicas, "replica")
            yield "Processes", f"{plan.launch.instances} with {share} each"
        yield from _training(plan, training)
        if plan.backend.has_tiles:
            yield "Executions", f"{_executions(training.steps)}; saves fall between calls"
    else:
        yield "Data", name + "; for inference" * config.inference
    yield from _validation(plan) if validates else ()
    for number, (option, asked, runs) in enumerate(plan.adjustments()):
        title = "" if number else "Adjusted"
        source = "asked" if plan.asked.is_set(option) else "by default"
        yield title, f"{option}: {source} {value_text(asked)}, runs as {value_text(runs)}"


def _executions(steps: Steps) -> str:
    calls, each = steps.total_updates // steps.updates_per_execution, steps.updates_per_execution
    rest = f", and one of {steps.shorter_execution:,}" * bool(steps.shorter_execution)
    return f"{count(calls, 'call')} to the IPUs of {count(each, 'update')}{rest}"


def _devices(plan: Plan) -> Iterator[Row]:
    text = f"{plan.ipus:,} = replicas {plan.batch.replicas:,} x {plan.ipus_per_replica} each"
    yield "IPUs", f"{text}; precision {plan.config.precision}"
    if poprun := plan.launch.poprun:
        instances, share = plan.launch.instances, count(plan.batch.local_replicas, "replica")
        hosts = f", {instances // poprun.hosts} on each of {poprun.hosts} hosts"
        yield "Instances", f"{instances} with {share} each{hosts if poprun.hosts > 1 else ''}"
    if len(plan.stages) > 1:
        stages = f"{len(plan.stages)} {plan.config.pipeline_schedule} stages"
        ipus = [stage.ipu for stage in plan.stages]
        where = f"IPUs {', '.join(map(str, ipus))}" if any(ipus) else "one IPU"
        yield "Pipeline", f"{stages} on {where}{recomputation_text(plan)}"


def recomputation_text(plan: Plan) -> str:
    checkpoints = len(plan.placement.recomputation_checkpoints)
    parts = f" from {count(checkpoints, 'checkpoint')}" * bool(checkpoints)
    return f", with recomputation{parts}" * plan.config.recomputation


def _training(plan: Plan, training: Training) -> Iterator[Row]:
    config, steps = plan.config, training.steps
    epochs = _epochs(steps.epoch(steps.total_updates))
    yield (
        "Length",
        f"{count(steps.total_updates, 'update')} = {epochs} x {steps.updates_per_epoch:,}",
    )
    rate = f"peak {training.peak_rate:.4g}, {config.lr_schedule}"
    if config.lr_staircase:
        rate += " as a staircase"
    if training.curve.warmup:
        rate += f", warm-up of {count(training.curve.warmup, 'update')}"
    yield "Rate", rate
    optimizer = config.optimizer
    if training.curve.momentum:
        optimizer += ", momentum from the schedule"
    elif "momentum" in config.optimizer_params:
        optimizer += f", momentum {figure(config.optimizer_params['momentum'])}"
    for title, value in (("L2", config.l2_regularization), ("decay", config.weight_decay)):
        optimizer += f", {title} {figure(value)}" if value else ""
    if config.auto_loss_scaling:
        optimizer += ", automatic loss scale"
    elif config.loss_scaling:
        optimizer += f", loss scale {figure(training.loss_scale)}"
        optimizer += f" = {figure(config.loss_scaling)} x replicas {plan.batch.replicas}"
    yield "Optimizer", optimizer
    if recipe := [name for name in _RECIPE if config.value(name) != OPTIONS[name].default]:
        parts = (f"{name} {value_text(config.value(name))}" for name in recipe)
        yield ("Recipe", ", ".join(parts).replace(" true", ""))
    if why := training.why_statistics_are_measured:
        yield "Batch norm", f"statistics are measured at each save, since {why}"
    logs, saves = _every(steps.updates_per_log, steps), _saves(steps, config.keep_checkpoint_max)
    if saves.startswith(f"{logs}:"):
        yield "Logs, saves", saves
    else:
        yield from (("Logs", logs), ("Saves", saves))


def _saves(steps: Steps, keep: int | None) -> str:
    text = _every(steps.updates_per_checkpoint, steps)
    if not steps.checkpoint_count:
        return text
    if steps.checkpoint_count == 1:
        return "once, at the end"
    if steps.first_checkpoint != steps.updates_per_checkpoint:
        text += f" from update {steps.first_checkpoint:,}"
    if (steps.total_updates - steps.first_checkpoint) % steps.updates_per_checkpoint:
        text += " and at the end"
    text += f": {steps.checkpoint_count:,} times"
    return f"{text}, keeping {keep}" if keep and keep < steps.checkpoint_count else text


def _every(period: int, steps: Steps) -> str:
    if not period:
        return "never"
    return f"every {count(period, 'update')} ({_epochs(steps.epoch(period))})"


def _epochs(number: float) -> str:
    return count(int(number), "epoch") if number.is_integer() else f"{number:.4g} epochs"


def _validation(plan: Plan) -> Iterator[Row]:
    if not (validation := plan.validation):
        yield "Validation", "off"
        return
    has_tiles = plan.backend.has_tiles
    padding = f" + {validation.padding:,} of padding" * bool(validation.padding and has_tiles)
    parts = [count(validation.size, "image") + padding]
    parts += ["each with its mirror image"] * plan.config.score_mirrored
    if has_tiles:
        ipus = count(validation.batch.replicas * validation.ipus_per_replica, "IPU")
        parts.append(f"{'pipelined ' if validation.pipelined else ''}on {ipus}")
        parts.append(f"about {size_text(fullest(plan.validation_placement.memory))} each")
    yield "Validation", ", ".join(parts)
    if validation.batch.micro != plan.batch.micro or (has_tiles and not plan.training):
        yield "", f"batch {validation.batch}"
    if plan.training and (period := plan.training.steps.updates_per_validation):
        yield "", f"{_every(period, plan.training.steps)}, and at the end"


def data_rows(data: DataSummary) -> Iterator[tuple[str, str]]:
    for number, (split, (where, size, _)) in enumerate(data.splits.items()):
        yield "" if number else "Read", f"{count(size, f'{split.value} image')} {where}"
    counts = [each.per_class for each in data.splits.values() if each.per_class]
    if counts:
        yield "Classes", _classes(data.class_names, [*zip(*counts)])
    if data.groups:
        yield "Groups", data.groups
    skipped = [f"{count(len(data.skipped), 'file')} that cannot be read"] * bool(data.skipped)
    if data.ignored:
        skipped.append(f"{count(len(data.ignored), 'file')} of other kinds, as {data.ignored[0]}")
    if skipped:
        yield "Skipped", "; ".join(skipped)


def _classes(names: tuple[str, ...], counts: list[tuple[int, ...]]) -> str:
    """Each class with its images in each split, as in cat 20+5."""
    if names and len(counts) <= _MOST_CLASSES:
        shown = ("+".join(f"{size:,}" for size in sizes) for sizes in counts)
        return ", ".join(f"{name} ({sizes})" for name, sizes in zip(names, shown))
    totals = [*map(sum, counts)]
    span = f"{min(totals):,} to {max(totals):,}" if min(totals) < max(totals) else f"{totals[0]:,}"
    examples = f", from {names[0]} to {names[-1]}" if names else ""
    return f"{len(counts):,} of {span} images each{examples}"
