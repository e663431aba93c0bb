"""The part of a run that moves by itself."""

from __future__ import annotations

import atexit
import threading
import time
from typing import Union

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markup import escape
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.progress_bar import ProgressBar as Bar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ipucli.core.text import duration
from ipucli.engine import events
from ipucli.planning.plan import Plan
from ipucli.runs.metrics import TrainRecord

from .console import Terminal, err, out, visible

_SPEED_SMOOTHING = 0.8
_SECONDS_BETWEEN_REMINDERS = 60
_Activity = Union[events.Waiting, events.Trained, events.Validating, events.Extracting]
_ACTIVITIES = (events.Waiting, events.Trained, events.Validating, events.Extracting)


class ProgressBar:
    """Two lines at the foot of the screen, which vanish when the run ends."""

    def __init__(self, terminal: Terminal, plan: Plan) -> None:
        self._batch_size, self._is_first = plan.batch.size, True
        self._total = plan.training.steps.total_updates if plan.training else 0
        self._shown: _Activity = events.Waiting("starting")
        self._since = time.monotonic()
        self._speed = 0.0
        self._spinner = Spinner("dots")
        self._terminal = terminal
        console = Console(file=terminal.stream, force_terminal=True)
        self._live = Live(console=console, transient=True, get_renderable=self._render)

    def __enter__(self) -> ProgressBar:
        self._live.start()
        self._terminal.divert = self._print_above
        return self

    def __exit__(self, *_: object) -> None:
        self._terminal.divert = None
        self._live.stop()

    def _print_above(self, line: str) -> None:
        self._live.console.print(Text.from_ansi(line), soft_wrap=True)

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.Trained) and not (event.recent.starts_up and self._is_first):
            latest = event.recent.samples_per_second
            self._speed = latest + _SPEED_SMOOTHING * ((self._speed or latest) - latest)
        self._is_first &= not isinstance(event, events.Trained)
        if isinstance(event, _ACTIVITIES):
            self._shown, self._since = event, time.monotonic()

    def _render(self) -> RenderableType:
        event = self._shown
        if isinstance(event, events.Trained):
            return self._training(event.recent)
        if isinstance(event, events.Validating):
            return _bar("validating", event.done, event.total, f"{event.total:,} images")
        if isinstance(event, events.Extracting):
            seconds = event.seconds * (event.total / max(event.done, 1) - 1)
            left = f", {duration(seconds)} left" if event.done else ""
            return _bar(
                "features", event.done, event.total, f"{event.done:,}/{event.total:,}{left}"
            )
        elapsed = duration(time.monotonic() - self._since)
        self._spinner.text = Text(f"{event.activity} ({elapsed})")
        return self._spinner

    def _training(self, recent: TrainRecord) -> RenderableType:
        total = self._total
        figures = f"loss {recent.loss:.4f}  accuracy {recent.accuracy:.1%}  rate {recent.lr:.3g}"
        status = f"{recent.update:,}/{total:,}"
        if self._speed:  # There is none yet while the only execution included compiling.
            figures += f"  {self._speed:,.0f} samples/s"
            status += f"  {duration((total - recent.update) * self._batch_size / self._speed)} left"
        return Group(_bar(f"epoch {recent.epoch:.2f}", recent.update, total, status), Text(figures))


class Reminder:
    """Off a terminal: a line each minute of a long wait, so that a log shows the job alive."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._waiting: tuple[str, float] | None = None
        self._ended = threading.Event()

    def __enter__(self) -> Reminder:
        threading.Thread(target=self._remind, name="reminder", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def show(self, event: events.Event) -> None:
        self._waiting = None
        if isinstance(event, events.Waiting):
            self._waiting = event.activity, time.monotonic()
        elif isinstance(event, events.Extracting):
            activity = f"computing features: {event.done:,} of {event.total:,} images"
            self._waiting = activity, time.monotonic() - event.seconds

    def _remind(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_REMINDERS):
            if waiting := self._waiting:
                self._terminal.say(f"{waiting[0]} ({duration(time.monotonic() - waiting[1])})")


class WaitDisplay:
    """Shows on standard error how far a download or a check has got, if it takes over a second.

    A terminal gets a bar, and a log gets a line now and then.
    """

    def __init__(self) -> None:
        self._activity, self._next, self._has_spoken = "", 0.0, False
        columns = "{task.description}", BarColumn(None), TaskProgressColumn(), TimeRemainingColumn()
        console = Console(file=err.stream, force_terminal=True, soft_wrap=True)
        # Rich keeps the bar below what is printed meanwhile. Output into a file must stay as it is.
        self._bar = Progress(
            *columns, console=console, transient=True, redirect_stdout=out.is_terminal
        )
        self._task = self._bar.add_task("")

    def __call__(self, activity: str, done: int, total: int) -> None:
        now, is_over = time.monotonic(), done >= total
        if activity != self._activity:
            self._activity, self._next, self._has_spoken = activity, now + 1, False
            self._bar.reset(self._task, description=escape(visible(activity)))
        self._bar.update(self._task, completed=done, total=total)
        if is_over:
            self._stop()
        elif now < self._next:
            return
        elif err.is_terminal:
            if not self._bar.live.is_started:
                atexit.register(self._stop)  # An error must not leave the cursor hidden.
                self._bar.start()
            return
        if not is_over or self._has_spoken or "download" in activity:
            self._next, self._has_spoken = now + 15, True
            err.say(f"{activity}: {done / max(total, 1):.0%}")

    def _stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _bar(title: str, done: int, total: int, status: str) -> Table:
    row = Table.grid(padding=(0, 1), expand=True)
    row.add_column(no_wrap=True)
    row.add_column(ratio=1)
    row.add_column(no_wrap=True)
    row.add_row(Text(title, "bold"), Bar(total, done), Text(status))
    return row
