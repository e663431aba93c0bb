"""The pretrained model against what this machine knows of it."""

from __future__ import annotations

from ipucli.core.errors import ModelError
from ipucli.models.operations import GroupNorm
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()


@RULES.error("unusable-pretrained", spoils=("pretrained",))
def unusable_pretrained(draft: Draft) -> Problems:
    """The pretrained model's config cannot be read, or is of a family that ipucli lacks."""
    try:
        _ = draft.published
    except ModelError as error:
        yield Problem("pretrained", error.message, error.hint)


@RULES.note("checks-skipped")
def pretrained_not_here(draft: Draft) -> Problems:
    """The pretrained model is not on this machine, and is none that ipucli knows."""
    if draft.is_model_unknown:
        message = (
            f"{draft.config.pretrained} is not on this machine, so its name, its family, the "
            "layers that options name and its memory were not checked, and it has no plan"
        )
        is_path = str(draft.config.pretrained).startswith((".", "/"))
        fix = "check the path" if is_path else "add --download, which fetches it from the Hub"
        yield Problem("pretrained", message, fix)


@RULES.error("pretrained-needs-batch-norm")
def pretrained_needs_batch_norm(draft: Draft) -> Problems:
    """A pretrained ResNet is given group norm, which its weights were not made for."""
    is_grouped = draft.config.pretrained and draft.config.norm_layer["name"] == "group_norm"
    if is_grouped and _is_large_enough(draft) and draft.whole_graph.has(GroupNorm):
        message = f"the weights of {draft.config.pretrained} are for batch norm, not group_norm"
        yield Problem("norm-layer", message, "set norm-layer: null")


@RULES.warning("uneven-patches")
def uneven_patches(draft: Draft) -> Problems:
    """`image-size` is no multiple of a transformer's patch, so it never sees two edges."""
    side = draft.config.image_size
    patch = getattr(draft.published and draft.published.architecture, "patch", 1)
    if side and side % patch and side > patch:
        message = f"patches of {patch} pixels leave out {side % patch} of each picture's {side}"
        yield Problem("image-size", message, f"set image-size: {patch * round(side / patch)}")


def _is_large_enough(draft: Draft) -> bool:
    return draft.dataset.image_shape[0] >= draft.model.smallest_image
