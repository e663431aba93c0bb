import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipucli.config.flags import parse_flags
from ipucli.config.options import OPTIONS
from ipucli.config.resolve import Resolver
from ipucli.planning.plan_answer import Question, answer_question
from ipucli.planning.planner import preview
from ipucli.planning.records import plan_record
from tests.helpers import from_flags, only_error


@pytest.mark.parametrize(
    ("words", "option", "value"),
    [
        (["--nanoo"], "nanoo", True),
        (["--shuffle", "False"], "shuffle", False),
        (["--shuffle=no"], "shuffle", False),
        (["--no-shuffle"], "shuffle", False),
        (["--micro_batch_size=4"], "micro-batch-size", 4),
        (["--mic", "4"], "micro-batch-size", 4),
        (["--max-c", "4"], "max-cross-replica-buffer-size", 4),
        (["--seed", "-3"], "seed", -3),
        (["--seed", "3", "--seed", "null"], "seed", None),
        (["--num-epochs", "2", "--num-epochs", "3"], "num-epochs", 3),
        (["--wandb-tags", "a", "b c", "--nanoo"], "wandb-tags", ("a", "b c")),
        (["--wandb_tags=[a, b]"], "wandb-tags", ("a", "b")),
        (["--config", "r50", "--pipeline-splits"], "pipeline-splits", ()),
        (
            ["--lr-schedule-params", '{"initial_learning_rate": 1e-4}'],
            "lr-schedule-params",
            {"initial_learning_rate": 1e-4},
        ),
        (
            ["--config", "r50", "--lr-warmup-params.warmup_epochs", "2"],
            "lr-warmup-params",
            {"warmup_mode": "mask", "warmup_epochs": 2},
        ),
        (
            ["--norm-layer.name", "group_norm", "--norm-layer.num_groups", "4"],
            "norm-layer",
            {"name": "group_norm", "num_groups": 4},
        ),
    ],
)
def test_syntax(words, option, value):
    assert from_flags(*words).config.value(option) == value


@pytest.mark.parametrize(
    ("words", "rule", "said"),
    [
        (["--micro-batch-sise", "8"], "unknown-option", "micro-batch-size"),
        (["--pipeline", "x"], "ambiguous-option", "pipeline-splits"),
        (["--backe", "cpu"], "unknown-option", "backend"),
        (["--seed"], "missing-value", "--seed VALUE"),
        (["--seed.x", "1"], "unknown-option", "no mapping"),
        (["--shuffle", "maybe"], "invalid-bool", "maybe"),
        (["--l2-regularization", "-1e-5"], "out-of-range", "at least 0"),
        (["--optimizer-params", '{"momentum": 0.9'], "invalid-value", "not closed"),
        (["--norm-layer", "group_norm"], "invalid-value", "{name: group_norm}"),
        (["--optimizer-params", "{momentun: 0.9}"], "unknown-parameter", "momentum?"),
        (["--optimizer", "lars"], "missing-parameter", "weight_decay, eeta and epsilon"),
        (["--config", "r5O"], "unknown-config", "r50"),
    ],
)
def test_a_wrong_flag_is_one_finding(words, rule, said):
    error = only_error(from_flags(*words))
    assert error.rule == rule
    assert said in f"{error.message} {error.hint}"


def test_a_path_after_a_boolean_is_left_for_the_command():
    _, arguments = parse_flags(["--nanoo", "run", "--shuffle", "no"], lambda word: word == "run")
    assert arguments == ["run"]


VALUES = st.one_of(
    st.sampled_from(["0", "1", "2", "3", "-1", "1/3", "1e-30", "2e9", "true", "null", "{}", "[]"]),
    st.sampled_from(["r50", "conv2d_1", "cosine", "rmsprop", "mnist", "resnet18", "Interleaved"]),
    st.text(max_size=5),
)


@given(
    st.lists(st.tuples(st.sampled_from(list(OPTIONS)), st.lists(VALUES, max_size=2)), max_size=5)
)
def test_any_flags_end_in_a_plan_or_an_error(flags):
    layer, _ = parse_flags([word for name, values in flags for word in (f"--{name}", *values)])
    record = plan_record(answer_question(preview(Resolver(layer).one()), Question()))
    assert record["ok"] == ("devices" in record)
