"""The rows of `plan` that say what a run will cost."""

from __future__ import annotations

from typing import Iterator

from ipucli.core.text import count, duration, rough_duration, two_figures
from ipucli.planning.forecast import Forecast, Times, disk_bytes
from ipucli.planning.ipu_speed import Workload, why_no_rate
from ipucli.planning.plan import Plan

_UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


def forecast_rows(plan: Plan, speed: Forecast | None) -> Iterator[tuple[str, str]]:
    if not plan.training:
        return
    if not speed:
        is_modelled = plan.backend.has_tiles
        why = why_no_rate(Workload.of(plan)) if is_modelled else "it depends on the machine"
        yield "Speed", f"unknown: {why}; --like RUN takes it from a short trial"
    else:
        rate, low, high = map(two_figures, speed.rate[:3])
        yield "Speed", f"about {rate} images/s ({low} to {high}), {speed.rate.why}"
        yield from _time_rows(plan, speed, speed.times) if speed.times else ()
    if "train-size" not in plan.dataset.assumed:
        at_risk = speed and speed.times and rough_duration(speed.times.at_risk)
        loss = f"; a kill loses up to {at_risk} of work" if at_risk else ""
        yield "Disk", f"up to {disk_text(disk_bytes(plan))}{loss}"


def disk_text(size: int) -> str:
    unit, unit_size = next((each for each in _UNITS if size >= each[1]), _UNITS[-1])
    return f"{two_figures(size / unit_size)} {unit}"


def _time_rows(plan: Plan, speed: Forecast, times: Times) -> Iterator[tuple[str, str]]:
    fastest = speed.rate.images_per_second / speed.rate.high
    run, least, most = (rough_duration(times.run * each) for each in (1, fastest, speed.slowest))
    text = f"about {run} ({least} to {most}), {rough_duration(times.epoch)} an epoch"
    hours = (
        f", {two_figures(times.run * plan.ipus / 3600)} IPU-hours" if plan.backend.has_tiles else ""
    )
    yield "Time", text + hours
    if limit := plan.config.time_limit:
        jobs, starting = speed.jobs(limit), duration(speed.backend.seconds_to_start)
        text = f"{count(jobs, 'job')} of {duration(limit)}" if jobs else "none may get anywhere"
        yield "Jobs", f"{text}, with {starting} in each for starting"
