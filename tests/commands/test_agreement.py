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


@settings(max_examples=60)
@given(flags_from({**CHOICES, "dataset": ["digits"]}))
def test_without_looking_at_the_disk(cli, fake_backend, flags):
    refused = cli("validate", *BASE, *flags, status=None).returncode
    assert cli("train", *BASE, *flags, status=None).returncode == refused


@pytest.fixture
def used_folder(cli, fake_backend):
    write_mnist("data")
    cli("train", *BASE, "--max-steps", 1, "--checkpoint-output-dir", "original")


@settings(max_examples=60)
@given(flags_from(CHOICES), flags_from(ON_DISK))
def test_with_check_data(cli, used_folder, flags, places):
    for folder in ("new", "used"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree("original", "used")
    refused = cli("validate", "--check-data", *BASE, *flags, *places, status=None).returncode
    assert bool(cli("train", *BASE, *flags, *places, status=None).returncode) == bool(refused)


def test_check_data_compares_with_the_run_to_resume(cli, used_folder):
    resuming = ("validate", "--check-data", "--resume", "--checkpoint-output-dir", "original")
    cli(*resuming)
    assert "error[config-changed]" in cli(*resuming, "--seed", 2, status=1).stdout
