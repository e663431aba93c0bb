"""What a run decides of its data stays with it, and nothing private leaves with what it writes."""

import base64
import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ipucli import api
from ipucli.checkpoints.file import read_whole, write_checkpoint
from ipucli.config.layer import ConfigLayer
from ipucli.datasets.resizing import prepare
from ipucli.engine.trained_model import open_model
from tests.helpers import last_checkpoint
from tests.runs.test_pictures import TINY, scored, scores, train, write_pets, write_picture

pytestmark = pytest.mark.usefixtures("fake_backend")


def stored(cli, name):
    return cli("ckpt", "show", "run", "--format", "json").records[0]["config"][name]


def write_cells(brightest):
    for name, most in brightest.items():
        Path("data", name).mkdir(parents=True)
        for number in range(6):
            values = np.random.RandomState(most + number).randint(0, most, (8, 8), np.uint16)
            Image.fromarray(values).save(f"data/{name}/{number}.png")


def test_deep_pictures_have_one_scale_which_the_model_keeps(cli):
    write_cells({"dim": 4000, "bright": 64000})
    train()
    assert stored(cli, "pixel_range") == [0, 65535]
    how = open_model("run", ConfigLayer()).plan.dataset.preparation
    assert prepare(Path("data/dim/0.png"), how).max() < 17
    train(resume=True, num_epochs=2)
    assert stored(cli, "pixel_range") == [0, 65535]


def test_a_run_that_scaled_each_picture_goes_on_doing_so(cli, monkeypatch):
    write_cells({"dim": 4000, "bright": 64000})
    with monkeypatch.context() as before:
        before.setattr("ipucli.engine.data.splits.pixel_range_for", lambda _: None)
        train()
    found = {each["rule"]: each for each in train(resume=True, num_epochs=2)["findings"]}
    assert found["deep-pictures"]["severity"] == "warning"
    assert "pixel-range" not in Path("run/config.yml").read_text()


def test_numbered_folders_keep_their_numbers_and_a_resumed_run_its_order(cli):
    for number in range(36):
        write_picture(f"data/{number % 12}/{number}.ppm", number)
    train(checkpoint_output_dir="new")
    api.evaluate("new", predictions="out.csv")
    rows = [*csv.DictReader(Path("out.csv").read_text().splitlines())]
    assert [row["label"] for row in rows] == [Path(row["file"]).parent.name for row in rows]
    train(class_names=sorted(map(str, range(12))))
    train(resume=True, num_epochs=2)
    assert stored(cli, "class_names")[:3] == ["0", "1", "10"]


def test_an_archive_holds_out_what_its_folder_does():
    write_pets("data")
    train(checkpoint_output_dir="plain")
    shutil.make_archive("pets", "gztar", base_dir="data")
    train(dataset_path="pets.tar.gz")
    assert scored() == scored("plain")
    (record, *_) = api.predict("run", "pets.tar.gz")
    assert record["image"] == "pets.tar.gz/data/cat/c0.ppm"


def test_pictures_of_a_group_that_is_trained_on_are_not_scored():
    write_pets("data/train", 6)
    write_pets("data/val", 4, first=4)
    for name in ("cat/c4", "cat/c5", "dog/d4", "dog/d5"):
        write_picture(f"data/val/{name}.ppm", 5000 + sum(name.encode()))
    assert scores(train(group_pattern=r"[cd]\d+")) == [("validation", 4)]
    assert sorted(scored()) == ["c6.ppm", "c7.ppm", "d6.ppm", "d7.ppm"]


def test_the_report_names_no_folder_above_the_data_and_keeps_no_comment(monkeypatch):
    for number in range(40):
        Path(f"client/data/{number % 2}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.RandomState(number).randint(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(f"client/data/{number % 2}/{number}.jpg", comment=b"Private")
    monkeypatch.chdir("client")
    Path("data/0/gone.jpg").symlink_to(Path("elsewhere/gone.jpg").absolute())
    train(validation_split=0.5)
    api.evaluate(Path("run").absolute(), report="report")
    page = Path("report/index.html").read_text()
    thumbnails = [base64.b64decode(each) for each in re.findall('base64,([^"]+)', page)]
    assert thumbnails
    assert b"Private" not in b"".join(thumbnails)
    assert "0/gone.jpg" in page
    assert "client" not in page + Path("report/predictions.csv").read_text()


def test_a_checkpoint_names_no_home_and_a_colleague_still_finds_the_data(monkeypatch):
    write_pets("data")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    train()
    assert Path.cwd().name.encode() not in last_checkpoint(Path("run")).path.read_bytes()
    monkeypatch.setenv("HOME", "/home/colleague")
    assert api.evaluate("run")["samples"] == 4


def test_a_checkpoint_expands_no_variable(cli, monkeypatch):
    write_pets("data")
    train()
    header, state = read_whole(last_checkpoint(Path("run")).path)
    config = re.sub(r"(?m)^dataset-path: .*(\n .*)*", "dataset-path: a/${TOKEN}", header.config)
    write_checkpoint(Path("strange.h5"), header._replace(config=config), state)
    assert "a/${TOKEN}" in cli("eval", "strange.h5", env={"TOKEN": "secret"}, status=3).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "eval run --predictions data/labels.csv",
        "eval run --predictions link.csv",
        "eval run --predictions data/0.png",
        "eval run --predictions run/pictures.csv",
        "schedule-plot --config demo --output data/labels.csv",
        "schedule-plot --config demo --output data/0.png",
        "plan --config r50 --output data/0.png",
        "plan --config r50 --write data/labels.csv",
        "compare run --output data/0.png",
        "config copy r50 data/labels.csv",
        "ckpt export run data",
    ],
)
def test_no_output_replaces_an_input(cli, write, line):
    for number in range(20):
        write_picture(f"data/{number}.png", number)
    write(
        "file,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(20)), "data/labels.csv"
    )
    Path("link.csv").symlink_to("data/labels.csv")
    train()
    files = [*Path("data").iterdir(), *Path("run").iterdir()]
    before = [path.read_bytes() for path in files]
    assert cli(*line.split(), status=None).returncode
    assert [path.read_bytes() for path in files] == before


def test_predictions_are_replaced_unless_they_have_become_the_labels(cli):
    write_pets("data")
    train(validation_split=0.5)
    for _ in range(2):
        api.evaluate("run", report="data", predictions="data/out.csv")
    assert api.evaluate("run")["samples"] == 20
    again = ("eval", "run", "--dataset-path", "data/predictions.csv", "--report", "data")
    assert "holds the data's labels" in cli(*again, status=2).stderr


def test_validating_a_folder_of_checkpoints_takes_their_classes_and_their_range():
    write_cells({"10": 4000, "2": 64000})
    trained = train(class_names=["10", "2"])["records"][-1]
    (again,) = api.train(**TINY, training=False, checkpoint_input_dir="run")["records"]
    assert again["loss"] == pytest.approx(trained["loss"])


def test_scores_against_corrected_labels_are_not_recorded(cli):
    write_pets("data")
    train(num_epochs=2)
    name = next(iter(scored()))
    Path("data/cat", name).rename(f"data/dog/{name}")
    said = cli("eval", "run", "--all")
    assert "scores-not-recorded" in said.stdout + said.stderr


def test_prune_keeps_what_early_stopping_chose(cli):
    write_pets("data")
    still = {"lr_schedule_params": {"initial_learning_rate": 1e-9}, "early_stopping": 3}
    train(**still, validations_per_epoch="1/3", ckpts_per_epoch=1, num_epochs=6)
    cli("eval", "run", "--all")
    cli("ckpt", "prune", "run")
    assert api.evaluate("run")["epoch"] == 3


def test_a_run_that_had_the_default_precision_resumes_with_it(cli):
    write_pets("data")
    train(optimizer="adamw", optimizer_params={}, precision="16.16")
    train(optimizer="adamw", optimizer_params={}, precision=None, resume=True, num_epochs=2)
    assert stored(cli, "precision") == "16.16"
