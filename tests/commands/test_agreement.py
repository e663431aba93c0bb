"""`validate` refuses exactly what `train` refuses."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import write_mnist

# Values on both sides of what the data, the model and the other options allow.
CHOICES = {
    "dataset": ["digits", "mnist"],
    "synthetic-data": ["host"],
    "model-name": ["lenet5", "toy_model_bn", "resnet18"],
    "num-classes": [2, 10, 12],
    "class-names": ["[a]", "[a, b, c]"],
    "train-size": [1, 64, 1437],
    "validation-size": [20, 360],
    "micro-batch-size": [1, 32, 65, 2000],
    "global-batch-size": [1, 64, 4096],
    "num-replicas": [2, 3],
    "validation-micro-batch-size": [7, 2**30],
    "first-ckpt-epoch": [0.01, 5],
    "time-limit": [2, "1h"],
    "pipeline-splits": ["flatten", "nowhere"],
    "lr-warmup-params": ["{warmup_mode: shift, warmup_epochs: 9}"],
    "resume": [True],
    "validation": [False],
}
ON_DISK = {
    "dataset-path": ["data", "nowhere"],
    "checkpoint-output-dir": ["new", "used"],
    "checkpoint-input-dir": ["used", "nowhere"],
    "init-from": ["used", "nowhere"],
    "seed": [2],
    "loss-scaling": [8],
}
BASE = ("--config", "demo", "--backend", "cpu", "--max-steps", 2)


def flags_from(choices):
    pairs = st.sampled_from([(name, value) for name in choices for value in choices[name]])
    return st.lists(pairs, max_size=4).map(lambda chosen: [f"--{n}={v}" for n, v in chosen])


def assert_both_outcomes_are_common(passes, *strategies):
    """Two commands that refused everything would agree too."""
    outcomes = []

    @settings(max_examples=60)
    @given(st.tuples(*strategies))
    def check(flags):
        outcomes.append(passes([flag for some in flags for flag in some]))

    check()
    assert min(outcomes.count(True), outcomes.count(False)) >= 10


@pytest.mark.slow
def test_without_looking_at_the_disk(cli, fake_backend):
    def passes(flags):
        status = cli("validate", *BASE, *flags, status=None).returncode
        assert cli("train", *BASE, *flags, status=None).returncode == status
        return not status

    assert_both_outcomes_are_common(passes, flags_from({**CHOICES, "dataset": ["digits"]}))


@pytest.fixture
def used_folder(cli, fake_backend):
    write_mnist("data")
    cli("train", *BASE, "--max-steps", 1, "--checkpoint-output-dir", "original")


@pytest.mark.slow
def test_with_check_data(cli, used_folder):
    def passes(flags):
        for folder in ("new", "used"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree("original", "used")
        status = cli("validate", "--check-data", *BASE, *flags, status=None).returncode
        assert bool(cli("train", *BASE, *flags, status=None).returncode) == bool(status)
        return not status

    assert_both_outcomes_are_common(passes, flags_from(CHOICES), flags_from(ON_DISK))


def test_check_data_compares_with_the_run_to_resume(cli, used_folder):
    resuming = ("validate", "--check-data", "--resume", "--checkpoint-output-dir", "original")
    cli(*resuming)
    assert "error[config-changed]" in cli(*resuming, "--seed", 2, status=1).stdout
