import errno
import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from ipucli.checkpoints.file import (
    Header,
    Memo,
    Progress,
    State,
    read_header,
    read_weights,
    read_whole,
    write_checkpoint,
)
from ipucli.checkpoints.lookup import checkpoint_paths, open_checkpoint
from ipucli.core.errors import CheckError, MachineError
from ipucli.models.initial_weights import initial_weights
from ipucli.runs.folder import check_usable, new_folder
from ipucli.runs.start import fresh_start
from tests.helpers import last_checkpoint, plan_of, run_folder_of

KERNEL = np.arange(1000, 1600, dtype=np.float32).reshape(20, 30)
STATE = State(
    {"z/kernel": KERNEL, "a/bias": np.ones(3, np.float16)}, {"z/kernel/velocity": -KERNEL}
)
PATH = Path("epoch_1.0.h5")
MEMO = Memo("id", "data", [2, 0.5, 1.0, 3.0, {}], [], [0.1], [[1, 2.0]], cores=2)


def header(epoch=1.0):
    return Header("seed: 7  # größe\n", Progress(7, int(epoch * 10), epoch), MEMO)


def test_round_trip():
    write_checkpoint(PATH, header(), STATE)
    assert read_header(PATH) == header()
    assert list(read_weights(PATH)) == ["z/kernel", "a/bias"]
    np.testing.assert_equal(read_weights(PATH), STATE.weights)
    np.testing.assert_equal(read_whole(PATH)[1].optimizer, STATE.optimizer)


def flip_a_tensor_byte(content):
    place = content.index(KERNEL.tobytes()) + 100
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize("spoil", [flip_a_tensor_byte, lambda c: c[:-200], lambda c: b""])
def test_damage_is_caught(spoil):
    write_checkpoint(PATH, header(), STATE)
    PATH.write_bytes(spoil(PATH.read_bytes()))
    with pytest.raises(CheckError, match=PATH.name):
        read_weights(PATH)


def test_a_newer_format_asks_for_an_upgrade():
    write_checkpoint(PATH, header(), STATE)
    with h5py.File(PATH, "a") as file:
        file["ipucli"].attrs["format_version"] = 3
    with pytest.raises(CheckError, match="format 3"):
        read_header(PATH)


def test_a_checkpoint_cannot_read_other_files():
    Path("private").write_bytes(b"12345678")
    with h5py.File(PATH, "w") as file:
        file.attrs["layer_names"] = [b"a"]
        file.create_dataset("a/w", (8,), "u1", external=[("private", 0, 8)])
        file["a"].attrs["weight_names"] = [b"w"]
    with pytest.raises(CheckError, match="not a plain array"):
        read_weights(PATH)


def test_weights_of_another_model_are_refused():
    toy = plan_of().graph
    write_checkpoint(PATH, header(), State(initial_weights(toy, 0), {}))
    assert list(open_checkpoint(PATH).weights_for(toy, "toy_model")) == list(toy.weights)
    with pytest.raises(CheckError, match="not a checkpoint of lenet5"):
        open_checkpoint(PATH).weights_for(plan_of("lenet").graph, "lenet5")


def test_the_last_checkpoint_is_found_by_number():
    folder = run_folder_of(None)
    for epoch in (0.5, 9.0, 10.0):
        folder.save(header(epoch), STATE)
    Path("run/._epoch_11.0.h5").write_bytes(b"macOS metadata")
    assert last_checkpoint(Path("run")).epoch == 10


def test_only_its_own_checkpoints_are_deleted():
    folder = run_folder_of(2)
    Path("run/best.h5").write_bytes(b"the user's")
    for epoch in (1.0, 2.0, 3.0):
        folder.save(header(epoch), STATE)
    names = [path.name for path in checkpoint_paths(Path("run"))]
    assert names == ["best.h5", "epoch_2.0.h5", "epoch_3.0.h5"]
    folder.delete_checkpoints()
    assert sorted(os.listdir("run")) == ["best.h5"]


@pytest.mark.slow
def test_a_full_disk_keeps_what_was_saved(monkeypatch):
    folder = run_folder_of(1)
    folder.save(header(1.0), STATE)

    def no_room(_):
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(MachineError, match="No space left"):
        folder.save(header(2.0), STATE)
    assert sorted(os.listdir("run")) == ["epoch_1.0.h5"]


def test_a_folder_is_reused_only_if_nothing_would_be_lost():
    folder = run_folder_of(None)
    check_usable(Path("run"))
    folder.save(header(), STATE)
    with pytest.raises(CheckError, match="already holds a run"):
        check_usable(Path("run"))
    Path("config.yml").write_text("seed: 1")
    with pytest.raises(CheckError, match="would overwrite"):
        check_usable(Path())


def test_new_folders_are_distinct_and_stay_under_runs():
    folders = {new_folder("../a b") for _ in range(3)}
    assert len(folders) == 3
    assert {folder.parent for folder in folders} == {Path("runs")}


def test_a_file_of_format_1_still_opens():
    checkpoint = open_checkpoint(Path(__file__).with_name("format_1.h5"))
    assert checkpoint.header.progress == (1, 30, 30 / 44)
    Path("config.yml").write_text(checkpoint.header.config)
    graph = plan_of("config.yml").graph
    assert list(checkpoint.weights_for(graph, "toy_model_bn")) == list(graph.weights)
    assert read_whole(checkpoint.path)[1].optimizer["dense/kernel/velocity"].shape == (8, 10)


def write_plain(weights):
    write_checkpoint(PATH, header(), State(weights, {}))
    with h5py.File(PATH, "a") as file:
        del file["ipucli"]


def test_a_plain_file_loads_by_name_and_never_by_position():
    plan = plan_of("lenet", init_from=PATH)
    weights = initial_weights(plan.graph, 5)
    write_plain({name.replace("fc3", "head"): array for name, array in reversed(weights.items())})
    with pytest.raises(CheckError, match="fc3 is not in the file, and the file also has head"):
        open_checkpoint(PATH).weights_for(plan.graph, "lenet5")
    start = fresh_start(plan)
    assert [n for n in weights if (weights[n] != start.state.weights[n]).any()] == ["fc3/kernel"]
    assert start.notes[0].message.split("; ") == [
        f"loaded 4 layers from {PATH}: conv1, conv2, fc1 and fc2",
        "left 1 to start afresh: fc3 (is not in the file)",
        "skipped 1 of the file's: head",
    ]


def test_a_weights_file_of_keras_3_is_named():
    with h5py.File(PATH, "w") as file:
        file.create_group("vars")
        file["layers/dense/vars/0"] = KERNEL
    with pytest.raises(CheckError, match="Keras 3"):
        read_weights(PATH)
