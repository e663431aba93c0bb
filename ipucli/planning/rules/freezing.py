"""Rules on frozen layers, and on the classifier that is trained above them."""

from __future__ import annotations

from fractions import Fraction

from ipucli.config.option import Heading
from ipucli.config.options import OPTIONS
from ipucli.core.text import did_you_mean, listing, quote
from ipucli.models.graph import BACKBONE, NOTHING, first_trained_layer
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()
_OF_LENGTH = ("num-epochs", "max-steps", "ckpts-per-epoch", "logs-per-epoch")
_OF_GRADIENTS = {
    *(name for name, option in OPTIONS.items() if option.heading is Heading.OPTIMIZER),
    *_OF_LENGTH, "weight-updates-per-epoch", "limit-train-batches", "save-checkpoint-steps",
}  # fmt: skip
# Other weights may have seen the pictures, and a score that steers cannot be out of fold.
_NEED_A_HOLD_OUT = ("init-from", "checkpoint-input-dir", "validations-per-epoch", "early-stopping")


@RULES.error("unknown-layer", spoils=("freeze",))
def unknown_layer_to_freeze(draft: Draft) -> Problems:
    """`freeze` names no layer of the model, or leaves none to train."""
    if (freeze := draft.config.freeze) == NOTHING:
        return
    graph = draft.whole_graph
    if (first := first_trained_layer(graph, freeze)) is None:
        names = [NOTHING, BACKBONE, *(layer.name for layer in graph.layers)]
        hint = did_you_mean(freeze, names) or "set freeze: backbone, or a name of `plan --layers`"
        yield Problem("freeze", f"{draft.config.model_title} has no layer {quote(freeze)}", hint)
    elif first > graph.classifier_number:
        yield Problem("freeze", f"no layer from {freeze} on has weights", "set freeze: backbone")


@RULES.warning("frozen-at-random")
def frozen_at_random(draft: Draft) -> Problems:
    """Layers are frozen, and neither `pretrained` nor `init-from` gives them weights."""
    config = draft.config
    if config.freeze != NOTHING and config.training and not (config.pretrained or config.init_from):
        message = "the frozen layers would keep their random first weights"
        yield Problem("freeze", message, "set freeze: none, or add pretrained or init-from")


@RULES.note("classifier-not-solved")
def classifier_not_solved(draft: Draft) -> Problems:
    """`solve-classifier` gives way to an IPU, or to an option that only gradients can serve."""
    config, rank = draft.config, draft.rank("solve-classifier")
    if not (config.solve_classifier and config.training and draft.dataset.source.is_own_pictures):
        return
    chosen = [each.name for each in draft.settled.changed_options() if each.name in _OF_GRADIENTS]
    chosen += [name for name in _OF_LENGTH if draft.rank(name) > rank and name not in chosen]
    stronger = [name for name in chosen if draft.rank(name) > rank]
    needy = [name for name in _NEED_A_HOLD_OUT if config.value(name)]
    why = ""
    if draft.backend.has_tiles:
        why = "only a host solves it"
    elif needy:
        why = f"a hold-out is needed for {listing(needy)}"
    elif stronger:
        why = f"solving cannot honour {listing(stronger)}"
    elif not draft.computes_features_once:
        why = "the backbone learns, or the pictures are augmented"
    if why:
        message = f"the classifier is trained by gradients, and not solved, since {why}"
        yield Problem("solve-classifier", message, becomes=False)


@RULES.note("no-effect")
def idle_when_solved(draft: Draft) -> Problems:
    """The classifier is solved, and an option of gradient descent is set beside that."""
    if not draft.config.solve_classifier or draft.config.resume or not draft.solves:
        return
    chosen = (each.name for each in draft.settled.changed_options() if each.name in _OF_GRADIENTS)
    if idle := [name for name in chosen if not draft.settled.origin(name).in_preset]:
        message = f"the classifier is solved, so there is no effect of {listing(idle)}"
        yield Problem("solve-classifier", message, "set solve-classifier: false")


@RULES.note("saves-only-at-the-end")
def saves_only_at_the_end(draft: Draft) -> Problems:
    """Features are computed once, so an unset `ckpts-per-epoch` gives way to one save."""
    is_chosen = any(map(draft.settled.is_set, ("ckpts-per-epoch", "save-checkpoint-steps")))
    config = draft.config
    if config.freeze == NOTHING or is_chosen or config.early_stopping or draft.solves:
        return
    # An epoch has at least one update, so a run has at most max-steps of them.
    if draft.computes_features_once and (epochs := config.num_epochs or config.max_steps or 1) > 1:
        message = "only the classifier is trained, which is so quick that a host saves at the end"
        yield Problem("ckpts-per-epoch", message, becomes=Fraction(1, epochs))
