from pathlib import Path

import pytest
import yaml

from ipucli.config.catalogue import BUILT_IN
from ipucli.config.copying import copy_resolved
from ipucli.config.files import preset_paths
from ipucli.config.schema import json_schema
from ipucli.config.writer import config_record
from tests.helpers import plan_of, verdict_of


@pytest.mark.smoke
def test_list_has_presets_and_entries(cli, write):
    write("mine: {extends: r50, num-replicas: 16}\nbad: {seed: x}")
    rows = [line.split() for line in cli("config", "list").stdout.splitlines()]
    assert ["r50", "resnet50", "imagenet", "16", "8,192"] in rows
    assert ["mine", "resnet50", "imagenet", "64", "8,192"] in rows
    assert ["bad", "(has", "errors)"] in rows


def test_show_says_where_each_value_came_from(cli, write):
    write("mine:\n  extends: lenet\n  num-epochs: 3")
    (record,) = cli("config", "show", "mine", "--seed", "2", "--format", "json").records
    sources = {name: origin["source"] for name, origin in record["origins"].items()}
    assert sources["model_name"] == "preset lenet"
    assert (sources["seed"], sources["shuffle"]) == ("the command line", "the defaults")
    assert sources["global_batch_size"] == "the plan"
    text = " ".join(cli("config", "show", "mine", "--changed").stdout.split())
    assert "From mine in configs.yml 3 num-epochs 3" in text
    assert "shuffle" not in text


def test_diff_applies_flags_to_the_first_alone(cli):
    text = cli("config", "show", "lenet", "--seed", "2", "--diff", "lenet").stdout
    assert text.splitlines()[3:] == ["- seed: 1", "+ seed: 2"]
    assert "did you mean r50?" in cli("config", "show", "--diff", "r5", status=1).stderr


@pytest.mark.parametrize("name", preset_paths())
def test_a_copy_resolves_as_its_preset_does(name):
    plan = plan_of(name)
    copy_resolved(verdict_of(name).resolved, Path("my.yml"), "mine", "A\ncopy")
    assert config_record(plan_of("my.yml").config) == {
        **config_record(plan.config),
        "config": "my.yml",
    }


def test_copy_adds_to_a_file_and_overwrites_nothing(cli):
    before = b"# Gr\xf6\xdfe\r\nold: {seed: 1}"
    Path("configs.yml").write_bytes(before)
    cli("config", "copy", "demo", "configs.yml")
    after = Path("configs.yml").read_bytes()
    assert after.startswith(before)
    assert after.count(b"\n") == after.count(b"\r\n")
    assert plan_of("demo").config.origin("dataset").file == "configs.yml"
    assert "already has" in cli("config", "copy", "demo", "configs.yml", status=1).stderr
    assert Path("configs.yml").read_bytes() == after


@pytest.mark.parametrize("content", [b"seed: 1", b'{"a": {}}', "a: {}".encode("utf-16"), b"a: ["])
def test_copy_leaves_a_file_that_it_cannot_extend(cli, content):
    Path("my.yml").write_bytes(content)
    cli("config", "copy", "demo", "my.yml", status=1)
    assert Path("my.yml").read_bytes() == content


def test_the_schema_takes_every_preset_and_refuses_mistakes():
    from jsonschema import Draft7Validator

    Draft7Validator.check_schema(schema := json_schema(BUILT_IN))
    is_valid = Draft7Validator(schema).is_valid
    for path in preset_paths().values():
        config = yaml.safe_load(path.read_text())
        assert is_valid(config), path
        assert is_valid({"named": config}), path
    for wrong in ({"micro-batch-sise": 8}, {"num_epochs": 0}, {"optimizer-params": {"m": 1}}):
        assert not is_valid({"named": wrong})
