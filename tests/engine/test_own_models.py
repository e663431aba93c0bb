import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from ipucli import api
from ipucli.checkpoints.file import State, read_whole, write_checkpoint
from ipucli.checkpoints.lookup import list_folder
from tests.engine.runs import SMALL, first_state, small_plan, train_on_host
from tests.engine.scenarios import assert_same_run
from tests.helpers import REPOSITORY, verdict_of

EXAMPLES = {"small_resnet": "small_resnet.py", "separable": "keras_model.py", "mobile": "mobile.py"}


@pytest.mark.slow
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


def test_the_statistics_of_a_keras_model_in_a_pipeline_are_measured():
    options = {"plugin": REPOSITORY / "examples/keras_model.py", "model_name": "separable"}
    verdict = verdict_of(**options, pipeline_splits=["middle"], gradient_accumulation_count=4)
    assert "pipeline" in verdict.plan.training.why_statistics_are_measured


def sum_of_unequal_shapes(shape, classes):
    net = api.Network()
    net.add(net.input, net.conv(net.input, 8))
    return net


def shared_layer(shape, classes):
    images, dense = api.keras().Input(shape), api.keras().layers.Dense(3)
    return api.keras().Model(images, dense(dense(images)))


def ending_in_dense(shape, classes):
    net = api.Network()
    net.dense(net.flatten(net.input), classes)
    return net


def my_activation(x):
    return api.keras().activations.softmax(x)


def one_dense(activation="softmax", **options):
    def make(shape, classes):
        keras = api.keras()
        images, dense = keras.Input(shape), keras.layers.Dense(classes, activation, **options)
        dropped = keras.layers.Dropout(0.1)(images)
        return keras.Model(images, dense(keras.layers.Flatten()(dropped)))

    return make


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (sum_of_unequal_shapes, "cannot take the shapes"),
        (shared_layer, "must be used once"),
        (one_dense(None), "end it with a softmax"),
        (one_dense(kernel_constraint="non_neg"), "has a constraint"),
        (ending_in_dense, "last layer, and no other, must be `classifier`"),
        (one_dense(my_activation), "get_config"),
        (lambda shape, classes: one_dense()(shape, 3), "not 10 probabilities"),
        (lambda shape: None, "TypeError"),
    ],
)
def test_a_faulty_model_is_one_finding(function, words):
    api.register_model(name := f"faulty{id(function)}", function)
    (finding,) = api.validate(model_name=name)["findings"]
    assert (finding["rule"], words in finding["message"]) == ("model-fails", True)


def test_a_faulty_metric_is_named():
    api.register_model("badly_measured", one_dense(), metrics={"top": lambda _, p: p.numpy()})
    (finding,) = api.validate(model_name="badly_measured")["findings"]
    assert "the model's top failed: AttributeError" in finding["message"]


GROUPS = {"norm_layer": {"name": "group_norm", "num_groups": 2}, "dataset": "digits"}


def with_norms(*names):
    def make(shape, classes):
        net, x = api.Network(), api.Network.input
        for name in names:
            x = net.norm(net.conv(x, 4, stride=4), name=name)
        net.classifier(net.flatten(x), classes)
        return net

    api.register_model(model := "-".join(names), make)
    return model


def test_layers_keep_their_names_under_group_norm():
    layers = api.plan(model_name=with_norms("subnet_norm", "a_bn", "a_gn"), **GROUPS)["model"][
        "layers"
    ]
    assert [layer["name"] for layer in layers[1:6:2]] == ["subnet_norm", "a_bn", "a_gn"]


def test_a_second_layer_of_one_name_is_refused():
    model = with_norms("preprocessing_layer")
    (finding,) = api.validate(model_name=model, accelerator_side_preprocess=True)["findings"]
    assert "two layers are named preprocessing_layer" in finding["message"]


@pytest.mark.slow
def test_a_run_whose_group_norm_layer_was_renamed_still_resumes():
    """Format 1 stored the layer bn1 as gn1."""
    options = {**SMALL, **GROUPS, "model_name": with_norms("bn1"), "synthetic_data": "host"}
    options.update(pipeline_splits=["gn1"], max_steps=2, save_checkpoint_steps=1, validation=False)
    assert "old-spelling" in str(api.train(**options, checkpoint_output_dir="whole")["findings"])
    first, last = (each.path for each in list_folder(shutil.copytree("whole", Path("old"))))
    last.unlink()
    header, state = read_whole(first)
    old = State(*({n.replace("bn1", "gn1"): a for n, a in arrays.items()} for arrays in state))
    write_checkpoint(first, header._replace(config=header.config.replace("[bn1]", "[gn1]")), old)
    with h5py.File(first, "a") as file:
        file["ipucli"].attrs["format_version"] = 1
    api.train(**options, checkpoint_output_dir="old", resume=True)
    assert_same_run("whole", "old")


@pytest.mark.slow
def test_a_keras_layers_weights_have_roles_and_a_frozen_one_stays():
    def make(shape, classes):
        keras = api.keras()
        x = images = keras.Input(shape)
        x = keras.layers.Conv2D(2, 3, 8, name="fixed", trainable=False)(x)
        x = keras.layers.Flatten()(keras.layers.BatchNormalization(name="norm")(x))
        return keras.Model(images, keras.layers.Dense(classes, "softmax", name="last")(x))

    api.register_model("partly_frozen", make)
    plan = small_plan(model_name="partly_frozen", weight_decay=0.5)
    assert [(w.role.name, w.trained) for w in plan.graph.weights.values()] == [
        ("KERNEL", False), ("BIAS", False), ("SCALE", True), ("OFFSET", True),
        ("STATISTIC", False), ("STATISTIC", False), ("KERNEL", True), ("BIAS", True),
    ]  # fmt: skip
    before, after = first_state(plan).weights, train_on_host(plan, 0, 1)[0].weights
    assert [n for n in before if np.array_equal(before[n], after[n])] == [
        "fixed/kernel",
        "fixed/bias",
    ]


@pytest.mark.slow
def test_a_classifier_that_a_norm_follows_goes_first_with_it():
    def make(shape, classes):
        layers, images = api.keras().layers, api.keras().Input(shape)
        x = layers.Flatten()(layers.Conv2D(2, 3, 8, name="hidden")(images))
        x = layers.BatchNormalization(name="norm")(layers.Dense(classes, name="last")(x))
        return api.keras().Model(images, layers.Activation("softmax")(x))

    api.register_model("ends_in_a_norm", make)
    plan = small_plan(model_name="ends_in_a_norm", classifier_epochs=0.5)
    before, after = first_state(plan).weights, train_on_host(plan, 0, 1)[0].weights
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert {"last/kernel", "norm/gamma"} <= moved
    assert "hidden/kernel" not in moved
