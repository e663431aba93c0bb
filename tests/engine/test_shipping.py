"""`predict` and `ckpt export`, on one small run that learned from picture files."""

import csv
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ipucli import api
from ipucli.engine import export_formats
from ipucli.engine.compat import tf
from ipucli.models.preparation import BICUBIC, Resizing
from ipucli.runs.metrics import EvalRecord, write_records
from tests.datasets.formats import encoded, square, write_classes
from tests.helpers import on_sdk_stack
from tests.models.tiny import write_tiny

CLASSES = ["=1+1", "größe 1"]
needs_onnx = pytest.mark.skipif(
    on_sdk_stack(), reason="the host extra brings no ONNX to Python 3.8"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    write_classes(folder / "data", classes=CLASSES)
    options = {"dataset_path": folder / "data", "image_size": 32, "micro_batch_size": 4, "seed": 1}
    options.update(
        pretrained=write_tiny("dinov2", folder / "model"), num_epochs=2, ckpts_per_epoch=1
    )
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("XDG_CACHE_HOME", str(folder))
        api.train("finetune", **options, validation=False, checkpoint_output_dir=folder / "run")
    scores = [EvalRecord(4 * n, n, 0, 1 / n, 2, f"epoch_{n}.0.h5") for n in (1, 2)]
    write_records(folder / "run/metrics.jsonl", scores)
    return folder / "run"


@pytest.fixture(autouse=True)
def pictures():
    write_classes("new", 2, CLASSES)


@pytest.mark.slow
def test_predict_takes_folders_and_goes_on_after_a_bad_file(cli, run, write):
    for name in ("new/bad.png", "new/scan.dng", "new/LICENSE", "new/notes.txt", "new/.DS_Store"):
        write("no picture", name)
    done = cli("predict", run, "new", "gone.jpg", "--format", "csv", "--top", "9", status=1)
    rows = [*csv.DictReader(io.StringIO(done.stdout))]
    assert [row["file"] for row in rows if row["problem"]] == [
        "new/bad.png",
        "new/scan.dng",
        "gone.jpg",
    ]
    assert [row["predicted"] for row in rows[2:6]] == ["'=1+1"] * 2 + ["größe 1"] * 2
    assert float(rows[2]["confidence"]) + float(rows[2]["confidence_2"]) == pytest.approx(1)
    assert "3 of 7 pictures could not be read" in done.stderr


@pytest.mark.slow
def test_it_says_which_checkpoint_it_used(cli, run):
    last, best = (cli("predict", run, "new", *flags).stderr for flags in ((), ["--best"]))
    assert (f"update 8 (epoch 2) of {run}\n" in last, "add --best" in last) == (True, True)
    assert best == f"Checkpoint  update 4 (epoch 1) of {run}\n"
    assert api.evaluate(run, best=True)["epoch"] == 1
    assert (
        "name its folder" in cli("predict", run / "epoch_1.0.h5", "new", "--best", status=2).stderr
    )


@pytest.mark.slow
@needs_onnx
def test_predict_gives_the_same_without_tensorflow_as_with_it(cli_process, run, monkeypatch):
    done = cli_process(
        "predict", run, "new", "--format", "json", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert " tensorflow" not in done.stderr
    monkeypatch.setattr("ipucli.engine.inference.is_importable", lambda _: False)
    for ours, theirs in zip(done.records, api.predict(run, "new")):
        assert ours["classes"][0] == pytest.approx(theirs["classes"][0], abs=1e-5)


def first_picture(run):
    (record,) = api.predict(run, path := "new/größe 1/0.JPG", top=2)
    return Path(path), [
        c["confidence"] for c in sorted(record["classes"], key=lambda c: c["label"])
    ]


@pytest.mark.slow
@pytest.mark.skipif(on_sdk_stack(), reason="the TFLite of TensorFlow 2.6 has no GELU")
def test_tflite_takes_any_batch_and_carries_the_names(cli, run):
    cli("ckpt", "export", run, "out/model.tflite")
    (path, expected), archive = first_picture(run), zipfile.ZipFile("out/model.tflite")
    assert json.loads(archive.read("labels.json")) == CLASSES
    assert json.loads(archive.read("preprocessing.json"))["side"] == 32
    assert archive.read("labels.txt").decode().splitlines() == CLASSES
    assert b"TFLITE_METADATA" in Path("out/model.tflite").read_bytes()
    pixels = square(path, 32, resizing=Resizing(BICUBIC, None))
    found = tf.lite.Interpreter("out/model.tflite").get_signature_runner()(
        images=np.stack([pixels] * 5)
    )
    np.testing.assert_allclose(found["probabilities"], [expected] * 5, atol=1e-5)


@needs_onnx
def test_a_failed_export_leaves_nothing(cli, run, monkeypatch):
    monkeypatch.setattr("ipucli.engine.inference.OnnxFunction.__call__", lambda *_: 0)
    assert "differ by" in cli("ckpt", "export", run, "out/model.onnx", status=4).stderr
    assert "no export to .pt" in cli("ckpt", "export", run, "model.pt", status=1).stderr
    assert [path.name for path in Path().iterdir()] == ["new"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param("model.onnx", marks=needs_onnx), "model.tflite"])
def test_a_built_in_model_with_its_own_scaling_exports(cli, name):
    options = {"model_name": "toy_model_bn", "synthetic_data": "host", "micro_batch_size": 2}
    run = api.train(**options, max_steps=1, validation=False, accelerator_side_preprocess=True)
    (record,) = cli("ckpt", "export", run["folder"], name, "--format", "json").records
    assert (record["format"], record["largest_difference"] < 1e-5) == (name[6:], True)


@pytest.mark.any_stack
def test_the_report_has_files_and_classes_by_name_and_says_what_was_skipped(run, write):
    write("no picture", "new/größe 1/bad.png")
    api.evaluate(run, dataset_path="new", report="report")
    assert "größe 1/0.JPG,größe 1,größe 1," in Path("report/predictions.csv").read_text()
    assert "bad.png is no picture" in Path("report/index.html").read_text()


def test_a_tensorflow_without_tflite_names_the_extra(cli, run, monkeypatch):
    monkeypatch.setattr(tf, "lite", None)
    assert "'.[tflite]'" in cli("ckpt", "export", run, "model.tflite", status=3).stderr


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solved")
    write_classes(folder / "data", 30, CLASSES)
    options = {
        "dataset_path": folder / "data",
        "pretrained": write_tiny("resnet", folder / "model"),
    }
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("XDG_CACHE_HOME", str(folder))
        api.train("finetune", **options, image_size=32, checkpoint_output_dir=folder / "run")
    return folder / "run"


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param("m.onnx", marks=needs_onnx), "m.tflite", "saved"])
def test_an_export_calls_the_same_pictures_unknown(cli, solved, name):
    write_classes("other", 1, ("red", "green", "blue"))
    paths = [Path("new/größe 1/0.JPG"), Path("other/blue/0.JPG")]
    assert [each["unknown"] for each in api.predict(solved, paths, known_share=0.99)] == [
        False,
        True,
    ]
    assert not any(each["unknown"] for each in api.predict(solved, paths, known_share=1))
    cli("ckpt", "export", solved, name, "--unknown", "--known-share", "0.99")
    images = np.stack([square(path, 32, resizing=Resizing(BICUBIC, None)) for path in paths])
    if name == "m.onnx":
        import onnxruntime

        (found,) = onnxruntime.InferenceSession(name).run(["unknown"], {"images": images})
    elif name == "m.tflite":
        found = tf.lite.Interpreter(name).get_signature_runner()(images=images)["unknown"]
    else:
        loaded = tf.saved_model.load(name)
        found = loaded.classify(images)["unknown"].numpy()
    assert found.tolist() == [False, True]


def test_a_model_that_cannot_tell_the_unknown_says_so(cli, run):
    assert "was not solved" in cli("ckpt", "export", run, "m.onnx", "--unknown", status=1).stderr
    assert api.predict(run, "new")[0]["unknown"] is None


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize("suffix", [pytest.param("onnx", marks=needs_onnx), "tflite"])
@pytest.mark.parametrize("family", ["dinov2", "resnet"])
def test_int8_is_smaller_and_is_checked_on_other_pictures(cli, suffix, family):
    write_classes("data", 10, CLASSES)
    wide = {"hidden_size": 128, "hidden_sizes": [128, 512]}
    options = {"dataset_path": "data", "pretrained": write_tiny(family, **wide), "image_size": 32}
    api.train("finetune", **options, checkpoint_output_dir="run")
    (record,) = cli("ckpt", "export", "run", f"m.{suffix}", "--int8", "--format", "json").records
    pictures, before, after = record["int8"].values()
    assert (pictures, before["score"], after["score"]) == (16, 1, 1)
    assert Path(f"m.{suffix}").stat().st_size == after["bytes"] < before["bytes"] / 2
    if suffix == "onnx":
        import onnx

        model = onnx.load("m.onnx")
        weights = [onnx.numpy_helper.to_array(each) for each in model.graph.initializer]
        assert (
            60 < max(np.abs(each.astype(int)).max() for each in weights if each.dtype == "i1") <= 64
        )
        assert json.loads({x.key: x.value for x in model.metadata_props}["labels"]) == CLASSES


@pytest.mark.slow
@needs_onnx
def test_int8_that_loses_too_much_is_not_written(cli, solved, monkeypatch):
    def ruinous(model, description, path, calibration):
        path.write_bytes(b"model")
        return lambda images: np.float32([[1, 0]])

    monkeypatch.setitem(export_formats.INT8_WRITERS, "onnx", ruinous)
    said = cli("ckpt", "export", solved, "m.onnx", "--int8", status=1).stderr
    assert ("nothing was written" in said, Path("m.onnx").exists()) == (True, False)
    (enough,) = re.findall(r"add --max-loss ([\d.]+)", said)
    assert "int8" in cli("ckpt", "export", solved, "m.onnx", "--int8", "--max-loss", enough).stdout


def test_int8_says_what_it_needs(cli, run):
    said = cli(
        "ckpt", "export", run, "m.tflite", "--int8", "--dataset-path", "gone", status=3
    ).stderr
    assert "needs the run's pictures" in said
    assert "SavedModel cannot" in cli("ckpt", "export", run, "saved", "--int8", status=1).stderr


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize("runtime", [pytest.param("onnx", marks=needs_onnx), "tflite"])
def test_the_mirror_image_counts_in_predict_and_in_an_export(cli, run, monkeypatch, runtime):
    if runtime != "onnx":
        monkeypatch.setattr("ipucli.engine.inference._can_be_onnx", lambda _: False)
    picture = (
        np.random.RandomState(0).randint(0, 256, (32, 32, 3), np.uint8) * np.tri(32)[..., None]
    )
    for name, pixels in {"one.png": picture, "two.png": picture[:, ::-1]}.items():
        Path(name).write_bytes(encoded(pixels, "PNG"))

    def odds(**options):
        records = api.predict(run, ["one.png", "two.png"], top=2, **options)
        by_label = (sorted(each["classes"], key=lambda c: c["label"]) for each in records)
        return [np.log(one["confidence"] / two["confidence"]) for one, two in by_label]

    alone = odds()
    assert abs(alone[0] - alone[1]) > 1e-3
    assert odds(score_mirrored=True) == pytest.approx([np.mean(alone)] * 2, abs=1e-5)
    flags = ("--score-mirrored", "--format", "json")
    (record,) = cli("ckpt", "export", run, f"m.{runtime}", *flags).records
    assert record["largest_difference"] < 1e-5


def test_a_view_that_the_model_was_not_calibrated_for_is_said(cli, solved):
    assert "calibration-differs" in cli("predict", solved, "new", "--score-mirrored").stderr
    assert "calibration-differs" not in cli("predict", solved, "new", "--image-size", 32).stderr


def test_the_forecast_of_a_solved_run_counts_the_mirror_images(solved):
    def speed(**options):
        return api.plan(solved / "config.yml", like=solved, **options)["speed"]["images_per_second"]

    assert speed(score_mirrored=True) == pytest.approx(speed() / 2, rel=0.01)


@needs_onnx
def test_kernels_are_said_to_be_idle_under_onnxruntime(cli, solved):
    write_classes("others", 1, CLASSES)
    said = cli("eval", solved, "--dataset-path", "others", "--kernels", "on")
    assert ("kernels has no effect" in said.stderr) == ("onnxruntime" in said.stdout)


def test_eval_of_a_solved_run_names_the_option_that_it_was_not_solved_with(cli, solved):
    assert "leave out score-mirrored" in cli("eval", solved, "--score-mirrored", status=3).stderr
    write_classes("others", 3, CLASSES)
    flags = ("--dataset-path", "others", "--score-mirrored")
    assert "calibration-differs" in cli("eval", solved, *flags).stderr


@pytest.mark.slow
@pytest.mark.any_stack
def test_kept_features_are_mirrored_as_whole_pictures_are():
    write_classes("data", 10, CLASSES)
    options = {"dataset_path": "data", "pretrained": write_tiny("resnet"), "image_size": 32}
    options.update(solve_classifier=False, num_epochs=2, score_mirrored=True)
    run = api.train("finetune", **options)
    assert api.evaluate(run["folder"])["loss"] == pytest.approx(run["records"][-1]["loss"], 1e-4)
