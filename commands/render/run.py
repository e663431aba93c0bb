"""A run's events, as a progress bar, as plain lines or as JSON."""

from __future__ import annotations

import contextlib
import shlex
from pathlib import Path
from typing import Iterator

from ipucli.checkpoints.lookup import read_title
from ipucli.checkpoints.names import checkpoint_title
from ipucli.core.errors import Finding
from ipucli.core.text import count, duration, figure
from ipucli.engine import events
from ipucli.engine.prepare import Job
from ipucli.reporting.predictions import ClassBreakdown
from ipucli.runs.metrics import RECORDS, EvalRecord, TargetRecord, TrainRecord, as_json

from ..shared import Format, print_json
from .console import Terminal, err, out
from .findings import show_findings
from .outcome import interval_text, show_outcome, tags_text
from .progress import ProgressBar, Reminder
from .summary import show_row, show_summary

_NAMED = 3
_HEADING = (
    events.FolderChosen,
    events.Resumed,
    events.DeviceChosen,
    events.Waiting,
    events.Began,
    Finding,
)


@contextlib.contextmanager
def run_view(job: Job, output_format: Format) -> Iterator[events.Emit]:
    """Show the plan, and give the function that shows each event."""
    as_text = output_format is Format.TEXT
    view = _Lines(job, out if as_text else err, as_text)
    view.open()
    if not (as_text and out.is_terminal):
        try:
            with Reminder(view.terminal) as reminder:
                yield _both(reminder.show, view.show)
        finally:
            view.terminal.is_stamped = False
    else:
        with ProgressBar(out, job.plan) as bar:
            view.compact = True
            yield _both(bar.show, view.show)
    view.close()


def _both(first: events.Emit, second: events.Emit) -> events.Emit:
    def show(event: events.Event) -> None:
        first(event)
        second(event)

    return show


class _Lines:
    """All that stays on the screen. Under JSON, records go to stdout and the rest to stderr."""

    def __init__(self, job: Job, terminal: Terminal, as_text: bool) -> None:
        self._job, self.terminal, self._as_text = job, terminal, as_text
        self._folder: Path | None = None
        self._saved: Path | None = None
        self._logged: TrainRecord | None = None
        self.compact, self._in_heading = False, True

    def open(self) -> None:
        job = self._job
        show_findings(err, job.findings)
        show_summary(self.terminal, job.source, job.plan, job.data.summary)
        if job.plan.training:
            drawn = " (drawn for this run)" if job.seed_was_drawn else ""
            show_row(self.terminal, "Seed", f"{job.plan.config.seed}{drawn}")

    def show(self, event: events.Event) -> None:
        terminal = self.terminal
        if self._in_heading and not isinstance(event, _HEADING):
            self._in_heading = False
            terminal.say()
            terminal.is_stamped = bool(self._job.plan.training) and not terminal.is_terminal
        if isinstance(event, RECORDS) and not self._as_text:
            print_json(as_json(event))
        elif isinstance(event, Finding):
            show_findings(terminal if self.compact else err, [event])
        elif isinstance(event, TargetRecord):
            reached = "never" if event.epoch_to_target is None else figure(event.epoch_to_target)
            metric = event.optimization_metric
            terminal.say(f"epoch_to_target: {reached}, optimization_metric: {metric or 0:.6g}")
        elif isinstance(event, events.PerClass) and event.in_full:
            self._show_classes(event)
        elif isinstance(event, events.PerClass):
            self._show_weaknesses(event.classes)
        elif isinstance(event, events.Resumed):
            show_row(terminal, "Resumed", _resumed_from(event))
        elif isinstance(event, events.Summary):
            terminal.is_stamped = False
            show_outcome(terminal, self._job, event)
        elif isinstance(event, events.Finished):
            past = f", past the {event.planned:,} now planned" * (event.update > event.planned)
            terminal.hang(
                "", "", f"The run has already finished, at update {event.update:,}{past}."
            )
        elif isinstance(event, TrainRecord):
            self._show_training(event)
        elif isinstance(event, EvalRecord):
            if event.checkpoint or not event.samples_per_second:  # Else the weights are random.
                self._show_score(event)
            if event.low is not None and event.checkpoint and not self._job.plan.training:
                show_row(terminal, "Interval", interval_text(event))
            self._show_pace(event)
        elif isinstance(event, events.EpochEnded) and self._as_text:
            self._show_epoch(event)
        elif isinstance(event, events.FolderChosen):
            self._folder = event.path
            show_row(terminal, "Folder", str(event.path))
        elif isinstance(event, events.DeviceChosen):
            why = self._job.backend.reason
            show_row(terminal, "Back end", event.description + (f" (auto: {why})" if why else ""))
        elif isinstance(event, events.Extracting) and event.done == event.total:
            terminal.say(f"features of {event.total:,} images took {duration(event.seconds)}")
        elif isinstance(event, events.StoppedEarly):
            terminal.say(f"Stopped early: {event.why}.")
        elif isinstance(event, events.Compiled):
            terminal.say(f"Compilation Time: {event.seconds:.1f} s")
        elif isinstance(event, events.Saved):
            self._saved = event.path
            if not self.compact:
                terminal.say(f"saved {read_title(event.path)}")
            elif not self._folder:
                show_row(terminal, "Saved", read_title(event.path))

    def close(self) -> None:
        config = self._job.plan.config
        is_left_to_score = not config.validation and config.validation_split != 0
        if self._folder and self._saved and self._saved.exists() and is_left_to_score:
            command = f"ipucli eval {shlex.quote(str(self._folder))}"
            self.terminal.say("To score it: ", (command, "bold"))

    def _show_training(self, record: TrainRecord) -> None:
        if not self.compact:
            # The wording is what Graphcore's benchmark scripts search a log for.
            self.terminal.say(
                f"update {record.update}, epoch: {record.epoch:.6g}, loss: {record.loss:.6f}, "
                f"training_accuracy: {100 * record.accuracy:.2f} %, lr: {record.lr:.6g}, "
                f"throughput: {record.samples_per_second:.1f} samples/sec{_extras(record)}"
                f"{self._time_left(record)}"
            )
            self._logged = record
        elif record.epoch.is_integer():
            self._logged = record  # It shares a line with the epoch's time, which comes next.
        else:
            self.terminal.say(f"epoch {record.epoch:<7.3f}", _figures(record))

    def _time_left(self, record: TrainRecord) -> str:
        plan = self._job.plan
        updates = plan.training.steps.total_updates - record.update if plan.training else 0
        seconds = updates * plan.batch.size / record.samples_per_second
        if record.starts_up and not self._logged:
            return ", with compiling"
        return f", {duration(seconds)} left" if updates > 0 else ""

    def _show_epoch(self, event: events.EpochEnded) -> None:
        logged = self._logged if self._logged and self._logged.epoch == event.epoch else None
        if not self.compact:
            if logged and event.seconds >= 0.05:
                self.terminal.say(f"epoch {event.epoch} took {duration(event.seconds)}")
            return
        figures = _figures(logged) + "  " if logged else ""
        self.terminal.say(f"epoch {event.epoch:<7}", figures, (duration(event.seconds), "dim"))

    def _show_classes(self, event: events.PerClass) -> None:
        if self._job.plan.dataset.has_several_labels:
            self._show_tags(event)
            return
        rivals, qualities = event.classes.rivals, sorted(event.classes.qualities)
        scores = [(c.label, c.images, c.recall, rivals.get(c.label)) for c in qualities if c.images]
        if not self._as_text:
            keys = ("label", "samples", "accuracy", "confused_with")
            classes = [dict(zip(keys, each)) for each in scores]
            print_json({"event": "classes", "checkpoint": event.checkpoint, "classes": classes})
            return
        name = self._job.plan.dataset.class_name
        rows = [
            [name(label), f"{samples:,}", f"{accuracy:.2%}", "-" if rival is None else name(rival)]
            for label, samples, accuracy, rival in scores
        ]
        self.terminal.table(["Class", "Images", "Accuracy", "Most taken for"], rows, right=[1, 2])

    def _show_tags(self, event: events.PerClass) -> None:
        qualities, name = sorted(event.classes.qualities), self._job.plan.dataset.class_name
        if not self._as_text:
            classes = [dict(zip(("label", "samples", *x._fields[2:]), x)) for x in qualities]
            print_json({"event": "classes", "checkpoint": event.checkpoint, "classes": classes})
            return
        heading = ["Class", "Images", "Precision", "Recall", "F1", "Average precision", "Threshold"]
        rows = [
            [name(label), f"{images:,}", *(f"{x or 0:.1%}" for x in shares)]
            for label, images, *shares in qualities
        ]
        self.terminal.table(heading, rows, right=range(1, len(heading)))

    def _show_weaknesses(self, classes: ClassBreakdown) -> None:
        if self._job.plan.dataset.has_several_labels:
            show_row(self.terminal, "By class", tags_text(self._job, classes))
        if not classes.confused_pairs:
            return
        name = self._job.plan.dataset.class_name
        missed = sorted(
            (c for c in classes.qualities if c.images and c.recall < 1), key=lambda c: c.recall
        )
        worst = (
            f"{name(c.label)} ({round(c.recall * c.images):,} of {c.images:,} right)"
            for c in missed[:_NAMED]
        )
        pairs = (
            f"{name(p.label)} taken for {name(p.predicted)} ({p.images:,})"
            for p in classes.confused_pairs[:_NAMED]
        )
        show_row(self.terminal, "Worst", ", ".join(worst))
        show_row(self.terminal, "Mistakes", ", ".join(pairs))

    def _show_pace(self, record: EvalRecord) -> None:
        speed, latency = record.samples_per_second, record.latency_seconds
        if speed and latency and (validation := self._job.plan.validation):
            each = f"{1000 * latency:,.2f} ms for {count(validation.batch.micro, 'image')}"
            if self.compact:
                show_row(self.terminal, "Speed", f"{speed:,.1f} samples/s, and {each}")
            else:
                self.terminal.say(f"throughput: {speed:.1f} samples/sec, latency: {each}")

    def _show_score(self, record: EvalRecord) -> None:
        plan, path = self._job.plan, record.checkpoint
        progress = record.update, record.epoch
        if not self.compact:  # As for training, the wording is for Graphcore's scripts.
            has_epoch = record.epoch is not None and not (plan.solves or record.out_of_fold)
            epoch = f"epoch: {figure(record.epoch or 0)}, " * has_epoch
            name = f", checkpoint: {checkpoint_title(path, *progress)}" if path else ""
            score = f"{self._score_in_words(record, ' %', '')}, cross-entropy: {record.loss:.6f}"
            self.terminal.say(f"{epoch}{record.split}_accuracy: {score}{name}")
            return
        score = f"{self._score_in_words(record, '%', ',')}, loss {record.loss:.4f}"
        if not plan.training or plan.config.checkpoint_input_dir:
            name = f", at {checkpoint_title(Path(path).name, *progress)}" if path else ""
            # Only a lone checkpoint is timed, and the first row may have named it.
            is_lone = record.samples_per_second or record.out_of_fold
            is_named = is_lone and path and checkpoint_title(path, *progress) in self._job.source
            title = "Test" if record.is_test else "Accuracy"
            show_row(self.terminal, title, score if is_named else score + name)
        elif not plan.solves:  # The summary follows at once.
            self.terminal.hang(f"{record.split:<13}", "bold green", score)

    def _score_in_words(self, record: EvalRecord, percent: str, thousands: str) -> str:
        right, folds = round(record.accuracy * record.samples), ", out of fold" * record.out_of_fold
        text = f"{100 * record.accuracy:.2f}{percent} "
        text += f"({right:{thousands}} of {record.samples:{thousands}}{folds})"
        if (precision := record.mean_average_precision) is not None:
            return f"{text}, mean average precision {100 * precision:.2f}{percent}"
        top5 = f", top-5 {100 * (record.top5_accuracy or 0):.2f}{percent}"
        return text + top5 * (self._job.plan.dataset.classes > 5)


def _resumed_from(event: events.Resumed) -> str:
    source = read_title(event.path)
    if source == str(event.path):
        return f"after update {event.update:,}, from {source}"
    return f"after {source}"


def _figures(record: TrainRecord) -> str:
    return (
        f"loss {record.loss:.4f}  accuracy {record.accuracy:6.1%}  rate {record.lr:<8.3g}"
        f" {record.samples_per_second:>6,.0f}/s{_extras(record)}"
    )


def _extras(record: TrainRecord) -> str:
    # With = and not a colon, so that the benchmark patterns do not take one for the loss.
    return "".join(f", {name}={value:.6f}" for name, value in record.extras.items())
