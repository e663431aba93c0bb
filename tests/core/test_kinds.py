from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipucli.core.errors import InputError
from ipucli.core.kinds import (
    Boolean,
    Choice,
    Duration,
    Integer,
    ListOf,
    Number,
    PathText,
    Ratio,
    literal_path,
)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Integer(0), "010", 10),
        (Integer(0), "1e3", 1000),
        (Integer(0), "10_000", 10_000),
        (Integer(0), "8.0", 8),
        (Integer(1, special=-1), "-1", -1),
        (Number(0), "1e-5", 1e-5),
        (Number(0), ".5", 0.5),
        (Ratio(0), "1/49", Fraction(1, 49)),
        (Ratio(0), "0.1", Fraction(1, 10)),
        (Ratio(0), "0.3333333333333333333", Fraction(1, 3)),
        (Boolean(), "Yes", True),
        (Boolean(), "off", False),
        (Choice(["Grouped"]), "GROUPED", "Grouped"),
        (ListOf(Integer(0)), "3", (3,)),
        (Duration(), "90:00", 5400),
        (Duration(), "2:00:00", 7200),
        (Duration(), "1-12", 129_600),
        (Duration(), "1-00:30:05", 88_205),
    ],
)
def test_reads(kind, text, value):
    assert kind.read(text) == value


@pytest.mark.parametrize(
    ("kind", "raw", "rule"),
    [
        (Integer(0), "1:30", "invalid-number"),
        (Integer(0), "2.5", "invalid-number"),
        (Integer(0), "1e999", "out-of-range"),
        (Integer(1, special=-1), "0", "out-of-range"),
        (Number(0), "nan", "invalid-number"),
        (Number(0), "0,001", "invalid-number"),
        (Number(0), "1e999", "out-of-range"),
        (Number(above=0), "0", "out-of-range"),
        (Ratio(0), "1/0", "invalid-fraction"),
        (Ratio(0), "1/2/3", "invalid-fraction"),
        (Ratio(0), "-1/2", "out-of-range"),
        (Boolean(), "maybe", "invalid-bool"),
        (Boolean(), [], "invalid-value"),
        (ListOf(Integer(0)), [None], "invalid-value"),
        (PathText(), "${IPUCLI_NOT_SET}/data", "unset-variable"),
    ],
)
def test_refuses(kind, raw, rule):
    with pytest.raises(InputError) as refusal:
        kind.read(raw)
    assert refusal.value.rule == rule
    assert refusal.value.hint


def test_paths_expand(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("SET", "cifar")
    assert PathText().read("~/${SET}/$SET") == "/home/me/cifar/$SET"


@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_fractions_stay_exact(numerator, denominator):
    assert Ratio(0).read(f"{numerator}/{denominator}") == Fraction(numerator, denominator)


@given(
    st.lists(st.sampled_from(["$", "${A}", "$A", "~", "/", "null", "\udce9", "{", "x"]), min_size=1)
)
def test_a_stored_path_is_read_back_as_it_was(parts):
    path = "".join(parts)
    assert Path(PathText().read(literal_path(path))) == Path(path)


@pytest.mark.parametrize(
    ("kind", "text", "hint"),
    [
        (Number(0), "1e31", "give a number, at least 0, up to 1e30"),
        (Number(above=0), "1e999", "give a number above 0, up to 1e30"),
        (Number(), "-1e31", "give a number, down to -1e30"),
        (Number(0), "-1e31", "give a number, at least 0"),
        (Number(0, 1), "1e31", "give a number from 0 to 1"),
    ],
)
def test_a_hint_names_the_limit_that_was_passed(kind, text, hint):
    with pytest.raises(InputError) as refused:
        kind.read(text)
    assert (refused.value.rule, refused.value.hint) == ("out-of-range", hint)
