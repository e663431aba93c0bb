import os
import shutil
import textwrap
from pathlib import Path

import pytest
from huggingface_hub import constants
from hypothesis import HealthCheck, settings

# As the command does. Otherwise TensorFlow loads Keras 3 as well, which takes seconds.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
pytest.register_assert_rewrite("tests.command_line")

from ipucli import api  # noqa: E402
from tests import command_line  # noqa: E402
from tests.fake_backend import FakeBackend  # noqa: E402

settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).with_name("engine") in item.path.parents:
            item.add_marker(pytest.mark.engine)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Each test starts in a folder of its own, and outside any launcher."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
    for name, folder in {"HF_HUB_CACHE": "hub", "HF_ASSETS_CACHE": "assets"}.items():
        monkeypatch.setattr(constants, name, str(cache / "huggingface" / folder))
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(name, value)
    for name in list(os.environ):
        if name.startswith(("POPDIST_", "IPUCLI_", "HF_HOME", "HF_HUB_CACHE")):
            monkeypatch.delenv(name)


@pytest.fixture
def write():
    def write(text, name="configs.yml"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    return write


@pytest.fixture
def cli():
    """The real command, in the test's own process."""
    return command_line.in_this_process


@pytest.fixture
def cli_process():
    """The same in a new process, for a test of how one starts."""
    return command_line.in_a_new_process


@pytest.fixture
def fake_backend(monkeypatch):
    """Runs in this process compute on a back end that needs no TensorFlow."""
    monkeypatch.setattr("ipucli.engine.backends.selection.open_backend", FakeBackend)


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory):
    """The folder of two real epochs of the demo, which no test may change."""
    folder = tmp_path_factory.mktemp("shared") / "run"
    api.train(
        "demo", num_epochs=2, ckpts_per_epoch=1, validation=False, checkpoint_output_dir=folder
    )
    return folder


@pytest.fixture
def trained_run(shared_run):
    """A copy of the shared run, in `run`."""
    return shutil.copytree(shared_run, Path("run"))
