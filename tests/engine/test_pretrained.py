"""Real published models for their outputs, and tiny ones for all that is done with them."""

import dataclasses
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ipucli import api
from ipucli.checkpoints.file import State, read_whole
from ipucli.cluster.group import ProcessGroup
from ipucli.datasets import resizing
from ipucli.engine.backends.host.backend import HostBackend
from ipucli.engine.data.decoding import middle
from ipucli.engine.data.scaling import normalise
from ipucli.engine.nn.keras_model import assign, build_model, named_weights
from ipucli.models.preparation import (
    BICUBIC,
    BILINEAR,
    TF1_BILINEAR,
    Preparation,
    Resizing,
    Scaling,
)
from ipucli.planning.draft import Draft
from ipucli.runs.start import pretrained_weights
from ipucli.storage import cache
from tests.datasets.formats import encoded, square, write_classes
from tests.engine.runs import assert_close, train_on_host
from tests.engine.scenarios import after, assert_same_run, train_until
from tests.helpers import (
    IPUCLI,
    MPIRUN,
    job_of,
    last_checkpoint,
    need,
    need_mpi,
    plan_of,
)
from tests.models.tiny import write_tiny
from tests.published_outputs import assert_gives_its_publishers_outputs, drawn, need_model

# The first values that transformers gives for the drawn picture at 126 pixels.
CLASS_TOKEN = [-0.21972, 1.17685, -1.33466, -1.7132, -1.62703, -2.11242, -0.22794, 2.16637]
FINETUNE = {
    "config": "finetune",
    "dataset_path": "data",
    "image_size": 32,
    "micro_batch_size": 4,
    "num_epochs": 3,
    "seed": 1,
    "lr_schedule_params": {"lr": 0.01},
}


@pytest.fixture(autouse=True)
def own_pictures():
    write_classes("data")


def state_of(folder):
    return read_whole(last_checkpoint(Path(folder)).path)[1]


@pytest.mark.any_stack
@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "mobilenetv3_small_100.lamb_in1k"])
def test_a_model_gives_timms_probabilities(cli, monkeypatch, name):
    assert_gives_its_publishers_outputs(cli, monkeypatch, f"timm/{name}")


@pytest.mark.slow
@pytest.mark.any_stack
def test_dinov2_gives_transformers_class_token_at_another_size(monkeypatch):
    need_model(monkeypatch, "facebook/dinov2-small")
    plan = plan_of("finetune", image_size=126)
    backbone = dataclasses.replace(plan.graph, layers=plan.graph.layers[:-1])
    model = build_model(dataclasses.replace(plan, graph=backbone), 1, "float32")
    assign(named_weights(model), pretrained_weights(plan))
    token = model(normalise(np.float32(drawn(126)[None]), plan.dataset.scaling).astype("f4"))[0]
    np.testing.assert_allclose(token[:8], CLASS_TOKEN, atol=2e-3)


@pytest.mark.any_stack
@pytest.mark.slow
def test_a_checkpoint_needs_neither_the_model_nor_its_features(cli, monkeypatch):
    options = {**FINETUNE, "pretrained": write_tiny("dinov2"), "max_updates_per_execution": 1}
    score = api.train(**options, checkpoint_output_dir="whole")["records"][-1]
    train_until(after(5), **options, checkpoint_output_dir="broken")
    shutil.rmtree("dinov2")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("another cache").absolute()))
    api.train(resume=True, checkpoint_output_dir="broken")
    assert_same_run("whole", "broken")
    assert score["accuracy"] == 1
    assert api.evaluate("broken")["loss"] == pytest.approx(score["loss"], 1e-4)
    assert "Pretrained  dinov2" in cli("ckpt", "show", "broken").stdout
    cli("ckpt", "export", "broken", "model")


@pytest.mark.slow
@pytest.mark.any_stack
def test_features_once_gives_the_same_classifier(monkeypatch):
    options = {**FINETUNE, "pretrained": write_tiny("resnet")}
    api.train(**options, checkpoint_output_dir="once")
    with monkeypatch.context() as patched:
        patched.delattr("ipucli.engine.backends.host.features.HostScorer")
        api.train(**options, checkpoint_output_dir="cached")
    monkeypatch.setattr(Draft, "computes_features_once", False)
    api.train(**options, checkpoint_output_dir="always")
    assert_same_run("once", "cached")
    assert_close(state_of("once").weights, state_of("always").weights, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "freeze", "precision"),
    [("vit", "block2_norm1", "16.32"), ("resnet", "stage2_block1_1_conv", "32.32")],
)
def test_only_the_layers_from_freeze_on_are_trained(family, freeze, precision):
    options = {
        **FINETUNE,
        "pretrained": write_tiny(family),
        "freeze": freeze,
        "precision": precision,
    }
    records = api.train(**options, checkpoint_output_dir="run")["records"]
    plan, (weights, slots) = plan_of(**options, num_classes=2), state_of("run")
    layers = [layer.name for layer in plan.graph.layers]
    for name, first in pretrained_weights(plan).items():
        is_frozen = layers.index(name.partition("/")[0]) < layers.index(freeze)
        assert np.array_equal(weights[name], first) == is_frozen, name
        assert not (is_frozen and f"{name}/velocity" in slots)
    assert records[-2]["loss"] < records[0]["loss"]


@pytest.mark.slow
@pytest.mark.any_stack
def test_a_published_classifier_is_scored_with_no_training():
    name = write_tiny("vit", labels=["chat", "größe 1"])
    assert api.evaluate(f"hf-hub:./{name}", dataset_path="data")["samples"] == 20


@pytest.mark.slow
@pytest.mark.any_stack
def test_two_processes_share_the_features():
    need_mpi()
    options = {**FINETUNE, "pretrained": write_tiny("vit"), "num_replicas": 2}
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [*MPIRUN, "-np", "2", *IPUCLI, "train", *flags, "--checkpoint-output-dir", "two"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    api.train(**options, checkpoint_output_dir="one")
    assert_close(state_of("two").weights, state_of("one").weights, 1e-4)


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize("on_device", [False, True])
def test_onnxruntime_gives_tensorflows_features_and_scores(monkeypatch, on_device):
    options = {**FINETUNE, "pretrained": write_tiny("dinov2"), "validation_split": 0.3}
    options.update(accelerator_side_preprocess=on_device, eight_bit_transfer=on_device)
    plain = api.train(**options)["records"][-1]
    monkeypatch.setattr("ipucli.engine.inference.LEAST_FLOPS_FOR_ONNX", 0)
    assert api.train(**options)["records"][-1]["loss"] == pytest.approx(plain["loss"], 1e-4)
    monkeypatch.setattr("ipucli.engine.backends.host.backend.HostForward", None)
    assert api.evaluate(plain["checkpoint"])["loss"] == pytest.approx(plain["loss"], 1e-4)


@pytest.mark.any_stack
@pytest.mark.slow
@pytest.mark.parametrize(("heads", "kernels"), [(1, "on"), (2, "off")])
def test_a_transformer_trains_the_same_with_the_shortcuts_off(monkeypatch, heads, kernels):
    """With two heads, each is too narrow for the kernels."""
    need(shutil.which("cc"), "install a C compiler")
    monkeypatch.setattr("ipucli.engine.backends.host.backend.usable_cores", lambda: 2)
    options = {**FINETUNE, "pretrained": write_tiny("dinov2", num_attention_heads=heads)}
    options.update(freeze="none", backend="cpu", image_size=35)
    plan = job_of({**options, "optimizer": "sgd", "lr_schedule_params": {"lr": 1}}).plan
    assert HostBackend(plan, ProcessGroup()).arithmetic["kernels"] == kernels
    random = np.random.RandomState(0)
    weights = {
        name: random.normal(0, 0.3, weight.shape).astype(np.float32)
        for name, weight in plan.graph.weights.items()
    }
    fast, plain = (train_on_host(plan, 0, 1, State(weights, {}), fast=on) for on in (True, False))
    assert_close(fast[0].weights, plain[0].weights)
    assert np.abs(fast[0].weights["patches/kernel"] - weights["patches/kernel"]).max() > 1e-3


@pytest.mark.parametrize(
    "way",
    [
        Resizing(BICUBIC, 0.8, "even"),
        Resizing(BILINEAR, None),
        Resizing(TF1_BILINEAR, 0.875, "down"),
    ],
)
def test_a_record_is_resized_as_a_picture_file_is(way):
    pixels = np.random.RandomState(0).randint(0, 256, (83, 121, 3), np.uint8)
    Path("a.png").write_bytes(encoded(pixels, "PNG"))
    expected = square(Path("a.png"), 32, resizing=way)
    np.testing.assert_allclose(
        middle(pixels, Preparation((32, 32, 3), Scaling.UNIT, way)), expected, atol=1.01
    )


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize("least_flops", [0, 10**12], ids=["onnxruntime", "TensorFlow"])
def test_features_are_kept_by_picture_and_give_the_same_bits(monkeypatch, least_flops):
    monkeypatch.setattr("ipucli.engine.inference.LEAST_FLOPS_FOR_ONNX", least_flops)
    options = {**FINETUNE, "pretrained": write_tiny("dinov2"), "num_epochs": 1}
    api.train(**options)
    write_classes("more", 5)
    for path in Path("more").glob("*/*"):
        path.rename(f"data/{path.parent.name}/0-{path.name}")
    opened, prepare = [], resizing.prepare
    monkeypatch.setattr(resizing, "prepare", lambda *a: opened.append(a[0].name) or prepare(*a))
    api.train(**options, checkpoint_output_dir="warm")
    assert {name[:2] for name in opened} == {"0-"}
    cache.clean("features")
    api.train(**options, checkpoint_output_dir="cold")
    assert_close(state_of("warm").weights, state_of("cold").weights, 0)


@pytest.mark.slow
def test_audit_and_training_share_their_features(monkeypatch):
    options = {"pretrained": write_tiny("resnet"), "dataset_path": "data", "image_size": 32}
    shutil.copy("data/chat/0.JPG", "data/chat/again.JPG")
    assert ("copy", "data/chat/again.JPG") in [(x["kind"], x["file"]) for x in api.audit(**options)]
    monkeypatch.delattr(resizing, "prepare")
    assert api.train("finetune", **options)["records"][-1]["accuracy"] == 1


@pytest.mark.slow
@pytest.mark.any_stack
def test_a_solved_run_needs_no_tensorflow_and_scores_as_with_it(cli_process, monkeypatch):
    write_classes("split/train", 8)
    write_classes("split/val", 3)
    Path("no-tensorflow").mkdir()
    Path("no-tensorflow/sitecustomize.py").write_text(
        "import sys; sys.modules['tensorflow'] = None"
    )
    flags = ["--config", "finetune", "--pretrained", write_tiny("dinov2"), "--image-size", "32"]
    flags += ["--dataset-path", "split", "--checkpoint-output-dir", "run"]
    without = {"PYTHONPATH": "no-tensorflow"}
    trained = cli_process("train", *flags, "--format", "json", env=without).records[-1]
    scored = cli_process("eval", "run", "--format", "json", env=without).records[-1]
    assert not Path(os.environ["XDG_CACHE_HOME"], "Microsoft").exists(), "telemetry is on"
    monkeypatch.setattr("ipucli.engine.backends.selection.needs_no_tensorflow", lambda _: False)
    for key, expected in api.evaluate("run").items():
        if key in ("loss", "accuracy", "samples", "top5_accuracy"):
            assert trained[key] == pytest.approx(expected, 1e-3) == scored[key]
