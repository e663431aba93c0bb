import shutil
from pathlib import Path

import pytest

from ipucli import api
from tests.engine.scenarios import assert_same_run
from tests.helpers import REPOSITORY, verdict_of

EXAMPLES = {"small_resnet": "small_resnet.py", "separable": "keras_model.py"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_plans_splits_trains_resumes_and_exports(cli, name):
    plugin = REPOSITORY / "examples" / EXAMPLES[name]
    options = {"config": "demo", "plugin": plugin, "model_name": name, "ckpts_per_epoch": 1}
    assert api.plan(**options, split=2)["devices"]["pipeline_stages"] == 2
    *_, trained, scored = api.train(**options, num_epochs=4, checkpoint_output_dir="whole")[
        "records"
    ]
    assert scored["accuracy"] > 0.85
    if name == "separable":
        assert list(trained)[-3:] == ["overconfidence", "confidence", "regularization"]
        assert 0 < trained["overconfidence"] < 0.001 < 0.5 < trained["confidence"] < 1

    shutil.copytree("whole", "broken")
    Path("broken/epoch_4.0.h5").unlink()
    api.train(plugin=plugin, checkpoint_output_dir="broken", resume=True)
    assert_same_run("whole", "broken")
    assert "--plugin" in cli("eval", "whole", status=1).stderr
    cli("ckpt", "export", "whole", "model", "--plugin", plugin)


def test_a_keras_model_in_a_pipeline_is_warned_of():
    options = {"plugin": REPOSITORY / "examples/keras_model.py", "model_name": "separable"}
    verdict = verdict_of(**options, pipeline_splits=["middle"], gradient_accumulation_count=4)
    assert "own-keras-model" in [finding.rule for finding in verdict.findings]


def sum_of_unequal_shapes(shape, classes):
    net = api.Network()
    net.add(net.input, net.conv(net.input, 8))
    return net


def shared_layer(shape, classes):
    images, relu = api.keras().Input(shape), api.keras().layers.ReLU()
    return api.keras().Model(images, relu(relu(images)))


def my_activation(x):
    return x


def one_dense(activation="softmax", call=None, **options):
    def make(shape, classes):
        keras = api.keras()
        images, dense = keras.Input(shape), keras.layers.Dense(classes, activation, **options)
        dropped = keras.layers.Dropout(0.1)(images, **call or {})
        return keras.Model(images, dense(keras.layers.Flatten()(dropped)))

    return make


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (sum_of_unequal_shapes, "cannot take the shapes"),
        (shared_layer, "must be used once"),
        (one_dense(None), "end it with a softmax"),
        (one_dense(kernel_constraint="non_neg"), "has a constraint"),
        (one_dense(call={"training": False}), "its inputs alone"),
        (one_dense(my_activation), "get_config"),
        (lambda shape, classes: api.Network(), "not 10 probabilities"),
        (lambda shape: None, "TypeError"),
    ],
)
def test_a_faulty_model_is_one_finding(function, words):
    api.register_model(name := f"faulty{id(function)}", function)
    (finding,) = api.validate(model_name=name)["findings"]
    assert (finding["rule"], words in finding["message"]) == ("model-fails", True)


def test_a_faulty_metric_is_named():
    api.register_model("badly_measured", one_dense(), metrics={"top": lambda _, p: p.numpy()})
    with pytest.raises(api.IpucliError, match="the model's top failed: AttributeError"):
        api.train("demo", model_name="badly_measured")
