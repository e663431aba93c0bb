"""The config against the model's graph."""

from __future__ import annotations

from ipucli.core.errors import ModelError
from ipucli.core.words import did_you_mean, quote
from ipucli.models.operations import Opaque
from ipucli.planning.draft import Draft
from ipucli.planning.rule import Problem, Problems, Rules

RULES = Rules()
_MOST_KEPT = 0.25


@RULES.error("image-too-small", spoils=("model-name",))
def image_too_small(draft: Draft) -> Problems:
    """The data set's images are smaller than the model can take."""
    name, (height, width, _) = draft.config.model_label, draft.dataset.image_shape
    least = draft.model.smallest_image
    if min(height, width) < least:
        yield Problem(
            "model-name",
            f"{name} needs {least}x{least} pixels; {draft.dataset.name} has {height}x{width}",
            f"set image-size: {least}"
            if draft.published
            else "set model-name: lenet5 or cifar_resnet20",
        )


@RULES.error("model-fails", spoils=("model-name",))
def model_fails(draft: Draft) -> Problems:
    """A registered model cannot be built for this data set."""
    try:
        _ = draft.graph
    except ModelError as error:
        yield Problem("model-name", error.message, error.hint)


@RULES.warning("own-keras-model", ipu_only=True)
def own_keras_model_in_pipeline(draft: Draft) -> Problems:
    """A Keras model in a pipeline has layers that assign to their own weights."""
    if draft.config.training and draft.stages > 1:
        opaque = (layer for layer in draft.graph.layers if isinstance(layer.operation, Opaque))
        if layer := next((each for each in opaque if each.statistics), None):
            message = f"in a pipeline, the SDK does not update the statistics of {layer.name}"
            yield Problem("pipeline-splits", message, "build the model with api.Network's norm")


@RULES.warning("own-keras-model")
def own_keras_model_rescales(draft: Draft) -> Problems:
    """A Keras model scales its pixels, which ipucli has already done."""
    if layer := next((name for name, kind in _keras_layers(draft) if kind.rescales), None):
        message = f"{layer} expects pixels from 0 to 255, and gets them scaled already"
        hint = "leave that layer out; some keras.applications take include_preprocessing=False"
        yield Problem("model-name", message, hint)


@RULES.warning("own-keras-model")
def own_keras_model_lags(draft: Draft) -> Problems:
    """A Keras model's batch norm has such a momentum that its statistics stay near their start."""
    moving = [(kind.momentum, name) for name, kind in _keras_layers(draft) if kind.momentum]
    fits = moving and 0 < draft.batch.size <= draft.dataset.train_size
    if fits and not draft.config.init_from:
        (momentum, layer), steps = max(moving), draft.steps.total_updates * draft.batch.accumulation
        if (kept := momentum**steps) > _MOST_KEPT:
            message = (
                f"with momentum {momentum:g}, {layer} keeps {kept:.0%} of its first statistics "
                f"through {steps:,} micro batches, so validation may score at chance"
            )
            yield Problem("model-name", message, "lower the layers' momentum, or train for longer")


def _keras_layers(draft: Draft) -> list[tuple[str, Opaque]]:
    return [(x.name, x.operation) for x in draft.graph.layers if isinstance(x.operation, Opaque)]


@RULES.note("unusual-image-size")
def unusual_image_size(draft: Draft) -> Problems:
    """The model was designed for images far larger or smaller than the data set's."""
    name, side = draft.config.model_label, draft.dataset.image_shape[0]
    meant = draft.model.designed_for
    if meant and not meant / 2 <= side <= meant * 2:
        message = f"{name} is for {meant}x{meant} images; {draft.dataset.name} has {side}x{side}"
        option = "image-size" if draft.published else "model-name"
        yield Problem(option, message, f"check that dataset and {option} belong together")


@RULES.note("old-spelling")
def renamed_layer(draft: Draft) -> Problems:
    """A split has the name that an earlier release gave to a layer of your own model."""
    if splits := draft.config.pipeline_splits:
        today = tuple(draft.graph.renamed.get(split, split) for split in splits)
        if today != splits:
            message = "under group norm, a layer now keeps the name that the model gave it"
            hint = f"set pipeline-splits: [{', '.join(today)}]"
            yield Problem("pipeline-splits", message, hint, becomes=today)


@RULES.error("unknown-layer", spoils=("pipeline-splits",))
def unknown_layer(draft: Draft) -> Problems:
    """A split names no layer of the model."""
    for split in draft.config.pipeline_splits:
        names = [layer.name for layer in draft.graph.layers]
        if split not in names:
            hint = did_you_mean(split, names) or "`ipucli plan --layers` lists the layers"
            if len(parts := split.replace(",", " ").split()) > 1:
                hint = f"write a list in a file, [{', '.join(parts)}], and words after a flag"
            message = f"{draft.config.model_label} has no layer {quote(split)}"
            yield Problem("pipeline-splits", message, hint)


@RULES.error("splits-out-of-order", spoils=("pipeline-splits",))
def splits_out_of_order(draft: Draft) -> Problems:
    """The splits are not in the order in which the layers run, or one is repeated."""
    if len(splits := draft.config.pipeline_splits) > 1:
        ordered = [layer.name for layer in draft.graph.layers if layer.name in splits]
        for earlier, later in zip(splits, splits[1:]):
            if ordered.index(later) <= ordered.index(earlier):
                fault = "is listed twice" if later == earlier else f"runs before {earlier}"
                hint = f"set pipeline-splits: [{', '.join(ordered)}]"
                yield Problem("pipeline-splits", f"the split {later} {fault}", hint)
                return
