"""What `freeze` names, and what follows from it. It comes before the rules that count steps."""

from __future__ import annotations

from fractions import Fraction

from ipucli.core.words import did_you_mean, quote
from ipucli.models.fine_tuning import BACKBONE, NOTHING, first_trained_layer
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.error("unknown-layer", spoils=("freeze",))
def unknown_layer_to_freeze(draft: Draft) -> Problems:
    """`freeze` names no layer of the model, or leaves none to train."""
    if (freeze := draft.config.freeze) == NOTHING:
        return
    graph = draft.whole_graph
    if (first := first_trained_layer(graph, freeze)) is None:
        names = [NOTHING, BACKBONE, *(layer.name for layer in graph.layers)]
        hint = did_you_mean(freeze, names) or "set freeze: backbone, or a name of `plan --layers`"
        yield Problem("freeze", f"{draft.config.model_label} has no layer {quote(freeze)}", hint)
    elif first > graph.classifier_number:
        yield Problem("freeze", f"no layer from {freeze} on has weights", "set freeze: backbone")


@RULES.warning("frozen-at-random")
def frozen_at_random(draft: Draft) -> Problems:
    """Layers are frozen, and neither `pretrained` nor `init-from` gives them weights."""
    config = draft.config
    if config.freeze != NOTHING and config.training and not (config.pretrained or config.init_from):
        message = "the frozen layers would keep their random first weights"
        yield Problem("freeze", message, "set freeze: none, or add pretrained or init-from")


@RULES.note("saves-only-at-the-end")
def saves_only_at_the_end(draft: Draft) -> Problems:
    """Features are computed once, so an unset `ckpts-per-epoch` gives way to one save."""
    is_chosen = any(map(draft.settled.is_set, ("ckpts-per-epoch", "save-checkpoint-steps")))
    config = draft.config
    if config.freeze == NOTHING or is_chosen or config.early_stopping:
        return
    # An epoch has at least one update, so a run has at most max-steps of them.
    if draft.computes_features_once and (epochs := config.num_epochs or config.max_steps or 1) > 1:
        message = "only the classifier is trained, which is so quick that a host saves at the end"
        yield Problem("ckpts-per-epoch", message, becomes=Fraction(1, epochs))
