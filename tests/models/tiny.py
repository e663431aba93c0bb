"""Tiny random models of each family, saved as their publishers' libraries save them."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

_TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIGS = {
    "vit": {"model_type": "vit", **_TRANSFORMER, "intermediate_size": 24, "patch_size": 8},
    "dinov2": {"model_type": "dinov2", **_TRANSFORMER, "mlp_ratio": 2, "patch_size": 8},
    "resnet": {
        "model_type": "resnet",
        "embedding_size": 4,
        "depths": [1, 1],
        "hidden_sizes": [8, 16],
    },
}
PROCESSOR = {"size": 32, "crop_size": 32}


def write_tiny(family, folder=None, labels=(), **changes):
    """Returns the folder's name. With `labels`, the model has a classifier of its own."""
    folder, config = Path(folder or family), {**CONFIGS[family], **changes}
    shapes = dict(_resnet(config) if family == "resnet" else _transformer(config))
    if labels:
        width = config.get("hidden_size") or config["hidden_sizes"][-1]
        head = "classifier.1" if family == "resnet" else "classifier"
        shapes = {f"{family}.{name}": shape for name, shape in shapes.items()}
        shapes.update(_product(head, len(labels), width * (1 + (family == "dinov2"))))
        config.update(architectures=["ForImageClassification"], id2label=dict(enumerate(labels)))
    random = np.random.RandomState(0)

    def draw(name, shape):
        is_factor = len(shape) == 1 and name.endswith(("weight", "var", "lambda1"))
        deviation = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
        return random.normal(is_factor, deviation, shape).astype(np.float32)

    folder.mkdir(parents=True)
    save_file(
        {name: draw(name, shape) for name, shape in shapes.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return str(folder)


def _product(name, outputs, *inputs):
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}.items()


def _transformer(config):
    width, patch, is_vit = (
        config["hidden_size"],
        config["patch_size"],
        "intermediate_size" in config,
    )
    hidden = config["intermediate_size"] if is_vit else width * config["mlp_ratio"]
    names = ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
    norm1, norm2, up, down = names if is_vit else ("norm1", "norm2", "mlp.fc1", "mlp.fc2")
    yield "embeddings.cls_token", (1, 1, width)
    yield "embeddings.position_embeddings", (1, 1 + (32 // patch) ** 2, width)
    yield from _product("embeddings.patch_embeddings.projection", width, 3, patch, patch)
    yield from _product("layernorm", width)
    for block in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            yield from _product(f"{block}.attention.{part}", width, width)
        yield from (*_product(f"{block}.{norm1}", width), *_product(f"{block}.{norm2}", width))
        yield from _product(f"{block}.{up}", hidden, width)
        yield from _product(f"{block}.{down}", width, hidden)
        yield from ((f"{block}.layer_scale{n}.lambda1", (width,)) for n in (1, 2) if not is_vit)


def _resnet(config):
    def conv(name, outputs, inputs, side):
        yield f"{name}.convolution.weight", (outputs, inputs, side, side)
        for part in ("weight", "bias", "running_mean", "running_var"):
            yield f"{name}.normalization.{part}", (outputs,)

    before = config["embedding_size"]
    yield from conv("embedder.embedder", before, 3, 7)
    for stage, width in enumerate(config["hidden_sizes"]):
        block, inner = f"encoder.stages.{stage}.layers.0", width // 4
        yield from conv(f"{block}.shortcut", width, before, 1)
        for n, shape in enumerate([(inner, before, 1), (inner, inner, 3), (width, inner, 1)]):
            yield from conv(f"{block}.layer.{n}", *shape)
        before = width
