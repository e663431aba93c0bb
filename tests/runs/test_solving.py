"""A classifier that is solved: its estimate, and what `eval` and `predict` make of it."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from ipucli import api
from ipucli.cluster.group import ProcessGroup
from ipucli.datasets.samples import PictureFiles
from ipucli.engine.backends.kept_features import kept_features
from ipucli.models.initial_weights import initial_weights
from tests.datasets.formats import encoded, write_classes
from tests.helpers import plan_of
from tests.models.tiny import write_tiny

pytestmark = pytest.mark.usefixtures("fake_backend")
ABC = ("a", "b", "c")


@pytest.fixture
def train(cli):
    flags = ["--config", "finetune", "--pretrained", write_tiny("dinov2"), "--image-size", "32"]
    flags += ["--dataset-path", "data", "--checkpoint-output-dir", "run"]
    return lambda *more, **how: cli("train", *flags, *more, env={"COLUMNS": "200"}, **how)


def test_every_picture_is_learned_and_eval_repeats_the_estimate(cli, train):
    write_classes("data", 8, ABC)
    (score,) = train("--format", "json").records
    assert (score["samples"], score["accuracy"], score["out_of_fold"]) == (24, 1, True)
    assert 0.7 < score["low"] < 0.9
    again = cli("eval", "run", "--format", "json", "--report", "report").records[0]
    assert again == pytest.approx(score)
    assert "saw neither it nor" in Path("report/index.html").read_text()
    assert {
        row["split"] for row in csv.DictReader(Path("run/pictures.csv").read_text().splitlines())
    } == {"training"}
    assert "already finished" in train("--resume").stdout
    assert api.compare("run")[0]["best_accuracy"] == 1


def test_it_has_no_rate_to_plot_and_no_size_to_launch_with(cli):
    write_classes("data", 3, ABC)
    flags = ["--config", "finetune", "--dataset-path", "data"]
    assert "the classifier is solved" in cli("schedule-plot", *flags, status=1).stderr
    flags += ["--pretrained", write_tiny("dinov2"), "--image-size", "32", "--check-data"]
    launch = cli("plan", *flags).stdout.partition("Launch")[2]
    assert "--image-size 32" in launch
    assert "--train-size" not in launch


def test_what_the_user_set_aside_is_not_learned(train):
    write_classes("data/train", 8, ABC)
    write_classes("data/val", 2, ABC)
    (score,) = train("--format", "json").records
    assert (score["samples"], "out_of_fold" in score) == (6, False)


def test_plan_shows_the_split_that_train_uses_unless_it_is_asked_about_ipus(cli, monkeypatch):
    write_classes("data", 10)
    flags = ["--config", "finetune", "--pretrained", write_tiny("dinov2"), "--image-size", "32"]
    assert "20 training images" in cli("plan", *flags, "--dataset-path=data", "--check-data").stdout
    assert plan_of("finetune").solves
    assert not plan_of("finetune", num_replicas=2).solves
    assert not api.plan("finetune", ipus=2)["model"]["solved"]
    monkeypatch.setenv("POPLAR_SDK_ENABLED", "sdk")
    assert plan_of("finetune").backend.has_tiles


def test_an_option_of_gradients_is_not_passed_over(train):
    write_classes("data")
    done = train("--num-epochs", "2", "--micro-batch-size", "4")
    assert "solving cannot honour num-epochs" in done.stderr
    assert "held out of data" in done.stdout


def test_two_classes_of_three_get_a_wide_interval(train):
    write_classes("data", 3)
    (score,) = train("--format", "json").records
    assert (score["samples"], score["low"] < 0.65) == (6, True)


def test_a_class_of_one_is_learned_but_not_judged(train):
    write_classes("data", 6, ABC)
    for number in range(1, 6):
        Path(f"data/c/{number}.JPG").unlink()
    done = train("--format", "json")
    assert (done.records[0]["samples"], "leaves out c" in done.stderr) == (12, True)


def test_groups_that_are_whole_classes_give_no_figure(cli, train):
    write_classes("data", 4)
    done = train("--group-pattern", "^[^/]+")
    assert "there is no estimate" in done.stderr
    assert "%" not in done.stdout
    assert "none of 8 pictures" in cli("eval", "run", status=3).stderr
    assert api.predict("run", "data/chat/0.JPG")[0]["unknown"] is None


def test_a_model_that_learned_nothing_says_so(train):
    random = np.random.RandomState(0)
    for number in range(60):
        (folder := Path("data", "rare" if number < 12 else "usual")).mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"{number}.png").write_bytes(encoded(random.randint(256, size=(9, 9, 3)), "PNG"))
    said = train().stdout
    assert "no better than always naming the largest class, usual, which gets 80.0%" in said
    assert re.search(r"By class .* rare \d+% of 12", said)


def test_a_run_of_the_earlier_preset_resumes_as_it_was(train):
    write_classes("data")
    earlier = ["--no-solve-classifier", "--no-pool-patches", "--framing", "null"]
    train(*earlier, "--micro-batch-size", "4", "--num-epochs", "2")
    config = Path("run/config.yml")
    new = r"(?m)^(solve-classifier|pool-patches|framing|known-share):.*\n"
    config.write_text(re.sub(new, "", config.read_text()))
    shutil.rmtree("dinov2")
    write_tiny("dinov2")
    done = train("--resume", "--micro-batch-size", "4", "--num-epochs", "3", "--format", "json")
    assert (done.records[-1]["epoch"], done.records[-1]["samples"]) == (3, 2)


def test_copies_in_two_groups_are_left_out_together(train):
    write_classes("data", 4)
    for path in [*Path("data").glob("*/*")]:
        shutil.copy(path, path.with_name(f"again{path.name}"))
    (score,) = train("--group-pattern", ".*", "--format", "json").records
    assert (score["samples"], score["low"]) == (16, pytest.approx(8 / (8 + 1.96**2), abs=1e-3))


def test_a_solved_run_does_not_pass_for_one_on_mended_labels(train):
    write_classes("data")
    train()
    Path("data/chat/0.JPG").rename("data/größe 1/moved.JPG")
    assert "solve it in a new folder" in train("--resume", "--force", status=1).stderr


@pytest.mark.parametrize("option", [{"validations_per_epoch": 1}, {"init_from": "other"}])
def test_what_needs_a_hold_out_is_not_solved(option):
    assert not plan_of("finetune", solve_classifier=True, **option).solves


def test_a_run_by_gradients_goes_on_so_where_it_could_be_solved(cli, train):
    write_classes("data", 20)
    assert not plan_of("finetune", backend="ipu").config.solve_classifier
    train("--no-solve-classifier", "--ckpts-per-epoch", "1/20")
    Path("run/epoch_40.0.h5").unlink()
    Path("run/metrics.jsonl").unlink()
    assert train("--resume", "--format", "json").records[-1]["epoch"] == 40


def test_a_copy_of_a_picture_that_cannot_be_read_is_lost_with_it():
    def lose_the_first(files):
        files.lost[0] = "why"
        return [(1, np.ones(plan.graph.layers[-2].output_shape, "f"))]

    plan = plan_of("finetune", pretrained=write_tiny("dinov2"), image_size=32)
    files = PictureFiles(["a", "b", "copy"], np.zeros(3), ["aa", "bb", "aa"], {})
    weights = initial_weights(plan.graph, 1)
    kept_features(plan, files, weights, ProcessGroup(), "any", lose_the_first)
    assert files.lost == {0: "why", 2: "why"}
