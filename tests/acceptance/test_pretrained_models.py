import os
from pathlib import Path

import pytest
from PIL import Image

from tests.datasets.formats import split_flowers
from tests.helpers import need
from tests.published_outputs import LIKELIEST, assert_gives_its_publishers_outputs, need_model

pytestmark = pytest.mark.acceptance


@pytest.fixture
def flowers():
    """FLOWER_PHOTOS names the folder of TensorFlow's flower photographs."""
    need(Path(folder := os.environ.get("FLOWER_PHOTOS", ""), "daisy").is_dir(), "set FLOWER_PHOTOS")
    split_flowers(Path(folder), Path())


@pytest.mark.parametrize("name", LIKELIEST)
def test_a_model_gives_its_publishers_probabilities(cli, monkeypatch, name):
    assert_gives_its_publishers_outputs(cli, monkeypatch, name)
    from skimage import data

    Image.fromarray(data.coffee()).save("coffee.jpg")
    assert "espresso" in cli("predict", f"hf-hub:{name}", "coffee.jpg").stdout


@pytest.mark.parametrize(
    ("preset", "model", "floor"),
    [("finetune", "facebook/dinov2-small", 0.95), ("finetune_all", "timm/resnet18.a1_in1k", 0.817)],
)
def test_flowers(cli, monkeypatch, flowers, preset, model, floor):
    need_model(monkeypatch, model)
    cli("train", "--config", preset, "--dataset-path", "flowers", "--checkpoint-output-dir", "run")
    (score,) = cli("eval", "run", "--dataset-path", "unseen", "--format", "json").records
    print(preset, score["accuracy"])
    assert score["samples"] == 1000
    assert score["accuracy"] >= floor
