import dataclasses
import math

import pytest

import coarsenrank as cr
from coarsenrank.mappings import apply_overrides, build_dataclass, describe_dataclass


@pytest.mark.parametrize(
    "value",
    [
        cr.Impressions(segment="query", outcomes=("bought",), position=None),
        cr.Votes(left_wins=(1,), right_wins=(2,)),
        cr.CoarsenPL(math.inf, total=4.0, solver="em"),
        cr.CoarsenRank(),
    ],
)
def test_describe_and_build_round_trip(value):
    assert (
        build_dataclass(
            cr.Layout if isinstance(value, cr.Layout) else cr.Model, describe_dataclass(value)
        )
        == value
    )


@pytest.mark.parametrize(("text", "alpha"), [("200", 200), ("1e3", 1000), ("inf", math.inf)])
def test_override_parses_integer_exponent_and_infinity(text, alpha):
    values = apply_overrides({"model": {"kind": "coarsen_pl"}}, [f"model.alpha={text}"])
    assert build_dataclass(cr.Model, values["model"]).alpha == alpha


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kind": "coarsen_pl", "alpah": 1}, "unknown key model.alpah; did you mean 'alpha'"),
        ({"kind": "coarsenpl"}, "did you mean 'coarsen_pl'"),
        ({"kind": "coarsen_pl"}, "model.alpha is missing"),
        ({"kind": "coarsen_pl", "alpha": True}, "model.alpha must be a number"),
        ({"kind": "coarsen_pl", "alpha": 1, "solver": "sgd"}, "model.solver must be"),
        ({"alpha": 1}, "model.kind is missing"),
        ("coarsen_pl", "model must be a mapping"),
    ],
)
def test_invalid_mapping_error_names_the_key(values, message):
    with pytest.raises(cr.ConfigError, match=message):
        build_dataclass(cr.Model, values, "model")


@pytest.mark.parametrize("assignment", ["name", "name.first=1", "name=[1"])
def test_malformed_assignment_is_rejected(assignment):
    with pytest.raises(cr.ConfigError, match="name"):
        apply_overrides({"name": "clicks"}, [assignment])


def test_subclassing_a_layout_keeps_the_layout_buildable():
    @dataclasses.dataclass(frozen=True)
    class Duels(cr.Pairs):
        pass

    assert type(build_dataclass(cr.Pairs, {})) is cr.Pairs
    assert type(build_dataclass(cr.Pairs, {"kind": "pairs"})) is cr.Pairs
    assert type(build_dataclass(cr.Layout, {"kind": "duels"})) is Duels
