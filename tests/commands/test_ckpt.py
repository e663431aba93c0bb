import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from ipucli.checkpoints.file import Header, Progress, State, write_checkpoint
from ipucli.checkpoints.lookup import read_title
from ipucli.runs.metrics import EvalRecord, TargetRecord, append_record
from ipucli.runs.retention import choose_checkpoint
from tests.helpers import samples_of

KERNEL = np.arange(1000, 1600, dtype=np.float32)


def save(epoch, folder="run", accuracy=None, seed=1):
    path = Path(folder, f"epoch_{float(epoch)}.h5")
    path.parent.mkdir(parents=True, exist_ok=True)
    header = Header(f"seed: {seed}\n", Progress(seed, int(10 * epoch), float(epoch)))
    write_checkpoint(path, header, State({"dense/kernel": KERNEL + epoch}, {}))
    if accuracy is not None:
        score = EvalRecord(int(10 * epoch), epoch, 1, accuracy, 100, f"moved/{path.name}")
        append_record(Path("run/metrics.jsonl"), score)
    return path


def as_the_application_writes(path):
    with h5py.File(path, "a") as file:
        del file["ipucli"]
    return path


def left(folder="run"):
    return sorted(path.name for path in Path(folder).glob("*.h5"))


@pytest.fixture
def run():
    for epoch, accuracy in {1: 0.5, 2: 0.9, 3: None, 9: 0.9, 10: 0.7}.items():
        save(epoch, accuracy=accuracy)


@pytest.mark.smoke
def test_list_latest_and_best(cli, run):
    rows = [line.split() for line in cli("ckpt", "list", "run").stdout.splitlines()]
    assert [row[0] for row in rows[1:-1]] == ["10", "20", "30", "90", "100"]
    assert (rows[2][2], rows[2][-1], rows[-2][-1]) == ("90.00%", "best", "latest")
    assert cli("ckpt", "latest", "run").stdout == "run/epoch_10.0.h5\n"
    best = cli("ckpt", "best", "run")
    assert best.stdout == "run/epoch_2.0.h5\n"
    assert "ipucli eval run --all" in best.stderr
    assert cli("ckpt", "show", "run", "--format", "json").records[0]["config"] == {"seed": 1}
    assert "dense/kernel" in cli("ckpt", "show", "run").stdout


@pytest.mark.parametrize(
    ("spoil", "status"),
    [(lambda c: c[:-99], 0), (lambda c: c.replace(b"\x00\x80|D", b"\0\0|D"), 1)],
)
def test_damage_is_caught_and_passed_over(cli, run, spoil, status):
    cli("ckpt", "verify", "run")
    last = Path("run/epoch_10.0.h5")
    last.write_bytes(spoil(last.read_bytes()))
    verdicts = cli("ckpt", "verify", "run", "--format", "json", status=1).records
    assert [record["ok"] for record in verdicts] == [True] * 4 + [False]
    assert cli("ckpt", "latest", "run").stdout == "run/epoch_9.0.h5\n"
    cli("ckpt", "prune", "run", status=status)
    assert "epoch_9.0.h5" in left()


def test_prune_keeps_the_best_the_latest_the_unscored_and_strangers(cli, run):
    shutil.copy("run/epoch_1.0.h5", "run/mine.h5")
    as_the_application_writes(save(4))
    before = left()
    assert "would delete 2 checkpoints" in cli("ckpt", "prune", "run", "--dry-run").stdout
    assert left() == before
    assert "ipucli eval run --all" in cli("ckpt", "prune", "run").stderr
    assert set(before) - set(left()) == {"epoch_1.0.h5", "epoch_9.0.h5"}
    cli("ckpt", "prune", "run", "--unscored")
    assert left() == ["epoch_10.0.h5", "epoch_2.0.h5", "epoch_4.0.h5", "mine.h5"]


def test_each_ranks_folder_is_read_and_pruned(cli):
    for rank, epoch in np.ndindex(2, 2):
        save(epoch + 1, f"run/rank{rank}")
    assert len(cli("ckpt", "verify", "run").stdout.splitlines()) == 4
    cli("ckpt", "prune", "run", "--unscored")
    assert left("run/rank0") == left("run/rank1") == ["epoch_2.0.h5"]


def test_the_applications_files_under_any_name(cli):
    for epoch, name in enumerate(["best.h5", "_epoch_2_global_batch_8.h5", "epoch_10.5.h5"], 1):
        as_the_application_writes(save(epoch)).rename(f"run/{name}")
    listed = cli("ckpt", "list", "run", "--format", "json").records
    assert [record["epoch"] for record in listed] == [None, 2, 10.5]
    assert "--model-name NAME" in cli("ckpt", "best", "run", status=1).stderr
    assert "no checksums" in cli("ckpt", "verify", "run").stdout
    cli("ckpt", "prune", "run", "--unscored")
    assert len(os.listdir("run")) == 3


def test_people_get_update_and_epoch_and_can_ask_for_the_path(cli):
    save(1 / 3, accuracy=0.1)
    best, last = save(7 / 3, accuracy=0.9), save(226 / 44, accuracy=0.5)
    (note,) = choose_checkpoint(Path("run"), best=False)[1]
    assert "update 51 (epoch 5.14), scored 50.00%, and update 23 (epoch 2.33)" in note.message
    for command, expected in {
        ("list", "run"): "51   5.14",
        ("verify", "run"): "ok: update 51 (epoch 5.14) of run\n",
        ("diff", best, last): "B  update 51 (epoch 5.14) of run\n",
        ("prune", "run"): "deleted update 3 (epoch 0.33)\n",
    }.items():
        text = cli("ckpt", *command).stdout
        assert expected in text
        assert ".h5" not in text
    for command in (["list", "--paths"], ["list", "--format", "json"], ["show"], ["latest"]):
        assert "run/epoch_5.136363636363637.h5" in cli("ckpt", *command, "run").stdout


def test_any_other_file_goes_by_its_name(cli):
    copy = shutil.copy(save(1), "run/epoch_1.0_mine.h5")
    Path("run/epoch_3.0.h5").write_bytes(b"cut")
    others = [copy, str(as_the_application_writes(save(2))), "run/epoch_3.0.h5"]
    listed = cli("ckpt", "list", "run").stdout
    assert all(Path(path).name in listed for path in others)
    others += ["run/epoch_4.0.h5", "hf-hub:timm/resnet18.a1_in1k"]
    assert [*map(read_title, others)] == others


def test_diff(cli):
    paths = save(1), save(3, seed=2)
    (record,) = cli("ckpt", "diff", *paths, "--format", "json").records
    assert record["config"] == {"seed": [1, 2]}
    assert record["tensors"][0]["largest_difference"] == 2
    assert "seed: 1 in A, 2 in B" in cli("ckpt", "diff", *paths).stdout


def test_sweep_metrics_go_by_update_order():
    scores = [EvalRecord(0, epoch, 0, accuracy, 1, None) for epoch, accuracy in
              [(40, 0.739), (30, 0.77), (20, 0.759), (10, 0.5)]]  # fmt: skip
    assert TargetRecord.of(scores, 0.759)[1:] == (20, pytest.approx(0.0151632665))


@pytest.mark.slow
@pytest.mark.engine
def test_eval_all_gives_scores_and_export_keeps_them(cli, trained_run):
    every = ("eval", "run", "--all", "--per-class", "--format", "json")
    cli(*every, "--min-accuracy", "0.999", status=1)
    *_, last, by_class = cli(*every, "--min-accuracy", "0.5").records
    right = sum(each["samples"] * each["accuracy"] for each in by_class["classes"])
    assert right / 360 == pytest.approx(last["accuracy"])
    assert last["accuracy"] < last["top5_accuracy"] <= 1
    recorded = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert [r["update"] for r in recorded if r["event"] == "eval"] == [44, 88]
    assert cli("ckpt", "best", "run").stdout == "run/epoch_2.0.h5\n"

    from ipucli.datasets.catalogue import DATASETS, Split
    from ipucli.engine.compat import tf

    cli("ckpt", "export", "run", "model")
    images = samples_of(DATASETS["digits"], None, Split.VALIDATION)
    model = tf.saved_model.load("model")
    found = model.classify(images.pixels)["probabilities"].numpy()
    assert (found.argmax(1) == images.labels).mean() == last["accuracy"]
    cli("ckpt", "export", "run", "model", status=1)


def test_diff_sees_the_optimizers_state(cli):
    for name, velocity in (("a.h5", 0), ("b.h5", 3)):
        state = State({"x/kernel": np.ones(2)}, {"x/kernel/velocity": np.full(2, velocity)})
        write_checkpoint(Path(name), Header("seed: 1", Progress(1, 1, 1.0)), state)
    (record,) = cli("ckpt", "diff", "a.h5", "b.h5", "--format", "json").records
    assert [each["largest_difference"] for each in record["optimizer_state"]] == [3]


def test_a_record_without_its_numbers_is_passed_over(cli, trained_run):
    broken = {"event": "eval", "update": 88, "epoch": 2.0, "loss": None, "accuracy": None}
    with Path("run/metrics.jsonl").open("a") as file:
        print(json.dumps({**broken, "samples": 360, "checkpoint": "epoch_2.0.h5"}), file=file)
    listed = cli("ckpt", "list", "run", "--format", "json").records
    assert [each["accuracy"] for each in listed] == [None, None]
