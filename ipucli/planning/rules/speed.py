"""The predicted speed against the hosts that must feed it, and against the time limit."""

from __future__ import annotations

from ipucli.core.words import count, duration, rough_duration, two_figures
from ipucli.planning.draft import Draft
from ipucli.planning.forecast import SECONDS_TO_START
from ipucli.planning.ipu_speed import Rate, Workload, predicted_rate
from ipucli.planning.pipeline import power_of_two_from
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()
# One process of Graphcore's application fed about this many at one site, and 4,500 at another.
MOST_IMAGES_PER_PROCESS = 2000


@RULES.warning("host-bound")
def host_bound(draft: Draft) -> Problems:
    """One process must feed over 2,000 images a second. With one replica each, it is a note."""
    is_launch_known = draft.launch.poprun or not draft.is_preview
    if is_launch_known and not draft.config.synthetic_data and (rate := _rate(draft)):
        yield from too_much_to_feed(rate, draft.launch.instances, draft.batch.replicas)


def too_much_to_feed(rate: Rate, instances: int, replicas: int) -> Problems:
    if (each := rate.images_per_second / instances) <= MOST_IMAGES_PER_PROCESS:
        return
    message = (
        f"to keep the IPUs busy, {'each' if instances > 1 else 'the one'} process must feed about "
        f"{two_figures(each)} images/s, and some hosts stop at {MOST_IMAGES_PER_PROCESS:,}"
    )
    enough = power_of_two_from(-int(-rate.images_per_second // MOST_IMAGES_PER_PROCESS))
    hint = f"start it with {min(enough, replicas)} instances, as `plan --instances` shows"
    if instances >= replicas:
        hint = "if a run with --synthetic-data host is faster, give the processes more cores"
    yield Problem("poprun", message, hint, is_mild=instances >= replicas)


@RULES.warning("time-limit-too-short")
def no_room_for_an_execution(draft: Draft) -> Problems:
    """On IPUs, one execution would take longer than `time-limit`. If compiling might, a note."""
    if (limit := draft.config.time_limit) and (rate := _rate(draft)):
        updates, compiling = draft.steps.updates_per_execution, SECONDS_TO_START["ipu"]
        per_update = draft.batch.size / rate.images_per_second
        if (seconds := updates * per_update) > limit:
            message = (
                f"an execution of {count(updates, 'update')} takes about "
                f"{rough_duration(seconds)}, and the run can stop only after one, so it would pass "
                f"its limit of {duration(limit)}"
            )
            most = max(1, int(limit / 4 / per_update))
            yield Problem("time-limit", message, f"set max-updates-per-execution: {most}")
        elif compiling + seconds > limit:
            message = f"compiling can take {duration(compiling)}, which leaves no time to train"
            hint = "fill the cache first with --compile-only, or raise time-limit"
            yield Problem("time-limit", message, hint, is_mild=True)


def _rate(draft: Draft) -> Rate | None:
    if draft.is_on_a_host or not draft.config.training or not draft.batch.size:
        return None
    return predicted_rate(Workload(draft.config, draft.training_placement, draft.batch))
