"""The batch against what was asked for, and against the data."""

from __future__ import annotations

from ipucli.core.words import count, listing
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.error("global-batch-too-small", spoils=("global-batch-size", "gradient-accumulation-count"))
def global_batch_too_small(draft: Draft) -> Problems:
    """`global-batch-size` is so small that the accumulation count rounds to 0."""
    batch = draft.batch
    if batch.accumulation == 0:
        least = batch._replace(accumulation=1)
        yield Problem(
            "global-batch-size",
            f"global-batch-size is {draft.config.global_batch_size}, but the least is {least}",
            f"{_workable_sizes(draft, 1)}, or lower micro-batch-size",
        )
        del draft.batch  # It is no batch, and later rules must not find it cached.


@RULES.warning("global-batch-rounded")
def global_batch_rounded(draft: Draft) -> Problems:
    """`global-batch-size` is no multiple of the micro batch times the replicas."""
    asked, batch = draft.config.global_batch_size, draft.batch
    if asked not in (None, batch.size):
        message = f"global-batch-size {asked:,} becomes {batch}"
        hint = _workable_sizes(draft, batch.accumulation)
        yield Problem("global-batch-size", message, hint, becomes=batch.size)


@RULES.note("checks-skipped")
def checks_skipped(draft: Draft) -> Problems:
    """The size of a data set of the user's own is neither given nor read."""
    if assumed := draft.dataset.assumed:
        skipped = "the batch, the length, the schedule and when to log and save"
        yield Problem(
            "dataset",
            f"without {listing(assumed)}, {skipped if 'train-size' in assumed else 'some sizes'} "
            "were not checked",
            "add --check-data, or give them",
        )


@RULES.error("batch-exceeds-dataset", spoils=("weight-updates-per-epoch",))
def batch_exceeds_dataset(draft: Draft) -> Problems:
    """One update needs more images than the training set has."""
    if draft.config.training and draft.batch.size > draft.dataset.train_size:
        yield Problem(
            draft.blame("global-batch-size", "gradient-accumulation-count", "micro-batch-size"),
            f"one update takes {draft.batch}, but {draft.dataset.name} has "
            f"{count(draft.dataset.train_size, 'training image')}",
            _smaller_batch(draft),
        )


@RULES.warning("epoch-repeats-data")
def epoch_repeats_data(draft: Draft) -> Problems:
    """`weight-updates-per-epoch` is more than one pass over the data holds."""
    steps = draft.steps
    if steps.updates_per_epoch > steps.updates_per_pass:
        yield Problem(
            "weight-updates-per-epoch",
            f"an epoch of {steps.updates_per_epoch:,} updates sees images again, since "
            f"{draft.dataset.name} lasts for {steps.updates_per_pass:,}",
            "set weight-updates-per-epoch: -1",
        )


def _workable_sizes(draft: Draft, accumulation: int) -> str:
    batch, counts = draft.batch, draft.workable_accumulations(accumulation)
    sizes = (count * batch.micro * batch.replicas for count in counts)
    return f"set global-batch-size: {listing(sizes, 'or')}"


def _smaller_batch(draft: Draft) -> str:
    batch = draft.batch
    most = draft.dataset.train_size // (batch.micro * batch.replicas)
    if (fitting := draft.workable_accumulations(most)[0]) > most:
        return "lower micro-batch-size, or use fewer replicas"
    return f"set global-batch-size: {fitting * batch.micro * batch.replicas}, or less"
