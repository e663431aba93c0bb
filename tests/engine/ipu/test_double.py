"""The double is only worth what it refuses, and how like the SDK it is."""

import enum
import inspect
import json
import os
from pathlib import Path

import numpy as np
import pytest

from ipucli.cluster.group import ProcessGroup
from ipucli.engine.backends.ipu import backend, environment, trainer
from ipucli.engine.backends.ipu.sdk import ipu
from ipucli.planning.sdk import sdk_settings
from tests.engine.ipu.parity import prepared
from tests.engine.runs import small_plan
from tests.sdk_double import config, options
from tests.sdk_double.device import RefusedError
from tests.sdk_double.model import IpuModel
from tests.sdk_double.modules import MODULES


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("allow_recompute", 1, TypeError),
        ("auto_select_ipus", np.int64(1), TypeError),
        ("selection_order", "AUTO", TypeError),
        ("recompute", True, ValueError),
    ],
)
def test_the_config_takes_exact_names_and_types(name, value, error):
    with pytest.raises(error):
        setattr(ipu.config.IPUConfig(), name, value)


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        ("pipelining_options", {"gradient_accumulation_steps_per_replica": 2}, "depth of 2"),
        ("pipelining_options", {"gradient_accumulation_steps_per_replica": 12}, "would be cut"),
        ("pipelining_options", {"device_mapping": (0, 1)}, "list of ints"),
        ("pipelining_options", {"device_mapping": [0, 2]}, "no multiple of 4"),
        (
            "pipelining_options",
            {"device_mapping": [0, 0], "pipeline_schedule": "Interleaved"},
            "share",
        ),
        ("pipelining_options", {"reduction_method": "SUM"}, "unknown options"),
        ("ipu_config", {"auto_select_ipus": 6}, "no such device"),
        ("ipu_config", {"device_connection.enable_remote_buffers": False}, "offload"),
        ("ipu_config", {"matmuls.poplar_options": {"availableMemoryProportion": 0.2}}, "are text"),
    ],
)
def test_what_would_fail_late_is_refused(device, monkeypatch, part, change, words):
    plan = small_plan(pipeline_splits=["conv2d_1"], gradient_accumulation_count=4, max_steps=2)
    settings, device.computes = sdk_settings(plan), False
    getattr(settings.training, part).update(change)
    monkeypatch.setattr(trainer, "training_phase", lambda *_: settings.training)
    environment.enter_sdk(plan)
    with pytest.raises(RefusedError, match=words):
        prepared(backend.IpuBackend(plan, ProcessGroup()), plan).train(0, 2, None)


@pytest.fixture
def api():
    if "SDK_API_FILE" not in os.environ:
        pytest.skip("SDK_API_FILE names no description of the SDK's API")
    return json.loads(Path(os.environ["SDK_API_FILE"]).read_text())


def assert_takes_no_more(function, described):
    # Keras gives its classes a __new__ that takes anything.
    function = function.__init__ if hasattr(function, "get_config") else function
    ours = inspect.signature(function).parameters.values()
    theirs = {parameter["name"]: parameter.get("default") for parameter in described["params"]}
    for parameter in (parameter for parameter in ours if parameter.name != "self"):
        if parameter.kind is parameter.VAR_KEYWORD:
            assert described["var_kwargs"], function
        else:
            default = None if parameter.default is parameter.empty else parameter.default
            assert theirs[parameter.name] == default, (function, parameter)


def test_it_has_nothing_that_the_sdk_lacks(api):
    for module, members in MODULES.items():
        for member in members:
            described = {**api["modules"], **api["popdist"]}[module][member.__name__]
            if isinstance(member, enum.EnumMeta):
                assert list(member.__members__) == described["members"]
            else:
                assert_takes_no_more(member, described)
    for name in (name for name in vars(IpuModel) if not name.startswith("_")):
        assert_takes_no_more(getattr(IpuModel, name), api["keras_model_methods"][name])
    assert set(api["pipeline_kwargs"]) == options.PIPELINE_KEYWORDS
    assert set(api["gradient_accumulation_kwargs"]) == options.ACCUMULATION_KEYWORDS
    assert set(api["infeed_kwargs"]) == options.INFEED_KEYWORDS
    defaults = {name: getattr(value, "name", value) for name, value in config.DEFAULTS.items()}
    assert defaults == {name: attribute["default"] for name, attribute in api["ipu_config"].items()}
