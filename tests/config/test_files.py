from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipucli.config import library
from ipucli.config.files import preset_paths
from ipucli.config.layer import ConfigLayer
from ipucli.config.options import OPTIONS
from ipucli.config.resolve import Resolver
from ipucli.config.writer import config_record, config_yaml
from tests.helpers import from_flags, only_error, plan_of, rules, verdict_of


def test_layers_from_weakest_to_strongest(write):
    write("""
        a: &a {seed: 1, num-epochs: 1, micro-batch-size: 1, prefetch-depth: 1}
        b: &b {seed: 2, num-epochs: 2, micro-batch-size: 2}
        run:
          num-epochs: 3
          <<: *a
          <<: *b
          extends: lenet
          micro-batch-size: 3
    """)
    config = from_flags("--config", "run", "--micro-batch-size", "4").config
    assert config.model_name == "lenet5"
    assert (config.prefetch_depth, config.seed, config.num_epochs) == (1, 2, 3)
    assert config.micro_batch_size == 4
    assert str(config.origin("seed")) == "configs.yml:2"


def test_the_earlier_of_a_merged_list_wins(write):
    write("a: &a {seed: 1}\nb: &b {seed: 2}\nrun: {<<: [*a, *b]}")
    assert verdict_of("run").config.seed == 1


def test_values_are_read_from_their_text(write):
    write("""
        run:
          stochastic-rounding: OFF
          precision: 32.32
          num-epochs: 010
          wandb-run-name: 1.10
          l2-regularization: 1e-5
          compile-only: true
    """)
    config = verdict_of("run").config
    assert (config.stochastic_rounding, config.precision) == ("OFF", "32.32")
    assert (config.num_epochs, config.wandb_run_name) == (10, "1.10")
    assert (config.l2_regularization, config.compile_only) == (1e-5, True)


def test_null_unsets_and_mappings_are_replaced_whole(write):
    write("""
        run:
          extends: resnet50_mlperf_pod16_lars
          label-smoothing:
          optimizer: sgd
          optimizer-params: {momentum: 0.5}
    """)
    config = plan_of("run").config
    assert config.label_smoothing is None
    assert config.optimizer_params == {"momentum": 0.5, "nesterov": False}


def test_a_higher_layer_replaces_the_other_of_a_pair():
    config = plan_of("r50", gradient_accumulation_count=16, max_steps=20).config
    assert (config.global_batch_size, config.num_epochs) == (1024, None)


def test_extends_is_relative_to_its_file(write):
    write("base: {seed: 5}", "team/bases.yml")
    write("extends: bases.yml:base\nnum-epochs: 2", "team/flat.yml")
    write("run: {extends: team/flat.yml}")
    config = verdict_of("run").config
    assert (config.seed, config.num_epochs) == (5, 2)


def test_an_entry_can_adapt_the_preset_that_it_hides(write):
    write("r50: {extends: r50, num-replicas: 16}")
    verdict = verdict_of("r50")
    assert (verdict.source, verdict.config.model_name) == ("r50 in configs.yml", "resnet50")


def test_only_a_default_path_falls_back_on_presets(write, monkeypatch):
    write("mine: {seed: 9}", "other.yml")
    assert only_error(verdict_of("r50", config_path="other.yml")).rule == "unknown-config"
    monkeypatch.setenv("IPUCLI_CONFIG_PATH", "other.yml")
    assert verdict_of("mine").config.seed == 9
    assert verdict_of("r50").source == "preset r50"


def test_a_path_without_an_entry_is_still_opened(write):
    assert only_error(verdict_of(config_path="configs.yml")).rule == "invalid-file"
    write("run: {}")
    assert rules(verdict_of(config_path="configs.yml")) == ["no-effect"]


def test_all_skips_abstract_entries_but_not_their_heirs(write):
    write("base: &b {abstract: true, seed: 1}\nrun: {<<: *b}\nbad: 3")
    found = {each.name: rules(each) for each in Resolver(ConfigLayer()).all()}
    assert found == {"run": [], "bad": ["invalid-file"]}


def test_an_entry_can_ignore_warnings_and_name_its_launch(write):
    write("""
        run:
          num-replicas: 2
          poprun: --num-replicas 4
          ignore: [poprun-overrides-replicas, out-of-range]
    """)
    assert (rules(verdict_of("run")), plan_of("run").batch.replicas) == ([], 4)
    assert rules(verdict_of("run", seed="1e12")) == ["out-of-range"]


def test_all_problems_come_at_once_with_their_lines(write):
    write("""
        base: &b
          optimizer-params:
            momentum: 2
        run:
          <<: *b
          micro-batch-size: eight
          precison: "16.16"
          recomputation: true
    """)
    assert {(f.rule, f.origin.line) for f in verdict_of("run").findings} == {
        ("out-of-range", 3),
        ("invalid-number", 6),
        ("unknown-option", 7),
        ("recomputation-needs-pipeline", 8),
    }


def bomb():
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    return "a0: &a0 [x]\n" + "".join(levels)


@pytest.mark.parametrize(
    ("text", "rule", "line"),
    [
        ("run:\n  seed: 1\n  seed: 2", "duplicate-key", 3),
        ("run:\n  model: lenet5\n  model_name: lenet5", "duplicate-key", 3),
        ("run:\n  optimizer-params: {momentum: 0,\n    momentum: 1}", "duplicate-key", 3),
        ("run: {}\nrun: {}", "duplicate-key", 2),
        ("run:\n  num-epochs: 1\n  max-steps: 2", "epochs-and-max-steps", 3),
        ("run:\n\tseed: 1", "invalid-file", 2),
        ("run:\n  wandb-tags: [a, b\n  seed: 1", "invalid-file", 2),
        ("run:\n  seed: !!python/name:os.system", "invalid-file", 2),
        ("run:\n  <<: *nothing", "invalid-file", 2),
        ("run:\n  <<: 3", "invalid-file", 2),
        ("run:", "invalid-file", 1),
        ("- run", "invalid-file", 1),
        ("run: {extends: b}\nb: {extends: run}", "invalid-file", 2),
        ("run:\n  extends: nothing", "unknown-config", 2),
        ("run:\n  config: r50", "unknown-option", 2),
        ("run:\n  help: []", "unknown-option", 2),
        pytest.param("run: " + "[" * 100_000, "invalid-file", 1, id="deep"),
        pytest.param(bomb(), "invalid-file", 6, id="aliases"),
        ("", "unknown-config", None),
    ],
)
def test_bad_files(write, text, rule, line):
    write(text)
    error = only_error(verdict_of("run"))
    assert (error.rule, error.origin.line) == (rule, line)
    assert error.hint


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "latin-1"])
def test_encodings(encoding):
    Path("configs.yml").write_bytes("# Größe\r\nrun:\r\n  seed: 4\r\n".encode(encoding))
    assert plan_of("run").config.seed == 4


@given(st.lists(st.sampled_from([*"run:\n -[]{},&*a#'1?|", "\n  ", "<<: ", "extends: ", "seed: "])))
def test_any_text_ends_in_a_plan_or_an_error(pieces):
    Path("configs.yml").write_text("run:" + "".join(pieces))
    verdict = verdict_of("run")
    assert (verdict.plan is None) == bool(rules(verdict, "error"))


@pytest.mark.parametrize("name", preset_paths())
def test_a_written_config_resolves_to_itself(name):
    before = plan_of(name, wandb_run_name="null ", seed=-1).config
    Path("config.yml").write_text(config_yaml(before))
    after = plan_of("config.yml").config
    assert config_record(after) == {**config_record(before), "config": "config.yml"}


def test_the_table_has_the_73_options_of_the_application():
    assert sum(not option.own for option in OPTIONS.values()) == 73


def test_a_missing_base_is_guessed_at_once_for_all_its_heirs(write, monkeypatch):
    write("based: {}\n" + "".join(f"entry{n}: {{extends: base}}\n" for n in range(50)))
    guesses = []
    monkeypatch.setattr(library, "did_you_mean", lambda name, _: guesses.append(name))
    failed = [each for each in Resolver(ConfigLayer()).all() if each.findings]
    assert (len(failed), guesses) == (50, ["base"])
