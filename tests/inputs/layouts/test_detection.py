import pandas as pd
import pytest
from tests.support.logs import LAYOUTS, build_pair_log, build_ranking_log, simulate_dirty_log

import coarsenrank as cr
from coarsenrank.inputs.reading import detection
from coarsenrank.inputs.sample import TableSample


def detect_layout(names, **fields):
    return detection.detect_layout(
        detection.build_candidate_layouts(fields), TableSample.from_names(names)
    )


@pytest.mark.parametrize("kind", LAYOUTS)
def test_detection_ignores_the_case_and_spacing_of_column_names(kind):
    names = simulate_dirty_log(kind, seed=0, list_count=3)[0].column_names
    assert type(detect_layout([name.replace("_", " ").title() for name in names])) is kind


def test_given_fields_restrict_the_candidate_layouts():
    assert detect_layout(["won", "loser"], winner="won") == cr.Pairs(winner="won")


@pytest.mark.parametrize(
    ("table", "layout", "message"),
    [
        (pd.DataFrame({"won": [1], "lost": [2]}), None, "'won', 'lost'.*winner='won'"),
        (build_pair_log("AB", items=[["A"]]), None, "pairs and lists"),
        (build_pair_log("AB"), cr.Pairs(loser="lost"), "no column 'lost'.*'winner', 'loser'"),
        (build_pair_log("AB"), cr.Pairs(user="user_id"), "no column 'user_id'"),
        (build_pair_log("AB", Weight=1, WEIGHT=2), None, "could each be layout.weight"),
        (build_pair_log("AB", weight="heavy"), None, "'weight' must hold numbers"),
        (build_pair_log("AB", weight=pd.Timestamp(0)), None, "'weight' must hold numbers"),
        (build_pair_log(("A", 1)), None, "must share one type"),
        (build_pair_log(("A", "B"), (1, "B")), None, "'winner' mixes types"),
        (build_pair_log((["A"], ["B"])), None, "must hold single ids"),
        (pd.DataFrame({"items": [7]}), None, "what separates their items"),
        (build_ranking_log("A B").assign(rank="top"), None, "in column 'rank' are unknown: 'top'"),
        (build_pair_log(), None, "no rows"),
        (build_pair_log("AA"), None, "self_comparison 1"),
        ([("A", "B")], None, "not list"),
    ],
)
def test_invalid_input_raises_an_error_with_its_cause(table, layout, message):
    with pytest.raises(cr.DataError, match=message):
        cr.fit(table, layout)


def test_an_unknown_field_suggests_the_nearest():
    with pytest.raises(cr.ConfigError, match="did you mean 'winner'"):
        detect_layout(["winner", "loser"], winer="won")
