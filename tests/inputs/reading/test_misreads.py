"""Availability flags, aggregated counts, restarted positions and rows of totals."""

import math

import pandas as pd
import pytest
from tests.inputs.reading.tables import fit_plackett_luce, fit_scores, parse_table

import coarsenrank as cr
from coarsenrank.inputs.files.loading import load_file


def build_offers(name="available", yes=1, no=0):
    """Tea wins 3 of the 4 lists that offer both, and is unavailable in 8 more."""
    winners = ["tea"] * 3 + ["mate"] * 9
    rows = [
        (index, item, no if item == "tea" and index > 3 else yes, int(item == winner))
        for index, winner in enumerate(winners)
        for item in ("tea", "mate")
    ]
    return pd.DataFrame(rows, columns=["impression_id", "item", name, "purchased"])


def compute_gap(ranking, first, second):
    scores = ranking.scores.set_index("item")["score"]
    return scores[first] - scores[second]


def test_unavailable_items_leave_their_list(to_engine):
    ranking = fit_plackett_luce(to_engine(build_offers().sample(frac=1, random_state=0)))
    assert compute_gap(ranking, "tea", "mate") == pytest.approx(math.log(3), abs=1e-3)
    assert ranking.summary.dropped == {"single_available": 8, "unavailable": 8}
    assert ranking.summary.cautions == []


@pytest.mark.parametrize(
    "flag", [("AV", None, 0), ("inStock", "yes", "no"), ("sold_out", False, True)]
)
def test_availability_is_recognized_by_other_names_and_values(flag):
    assert fit_scores(build_offers(*flag)) == pytest.approx(fit_scores(build_offers()))


def test_availability_can_be_disabled():
    ranking = fit_plackett_luce(build_offers(), cr.Impressions(available=None))
    assert compute_gap(ranking, "tea", "mate") == pytest.approx(-math.log(3), abs=1e-3)


def test_flag_whose_unavailable_items_are_chosen_gives_a_warning():
    log = build_offers().assign(available=[0, 0, 1, 1] * 6)
    ranking = fit_plackett_luce(log)
    assert ranking.summary.rows_used == 24
    assert "layout.available=available" in ranking.summary.cautions[0]
    log = build_offers().assign(available=lambda log: log["available"].mask(log.index == 0, 0))
    forced = fit_plackett_luce(log, cr.Impressions(available="available"))
    assert forced.summary.dropped["choice_unavailable"] == 1


TOTALS = "query,item,position,{},{} / mug,A,1,500,4 / mug,B,2,500,90 / mug,C,3,500,0"


@pytest.mark.parametrize(
    ("names", "layout"),
    [
        (("impressions", "clicks"), None),
        (("Total views", "Purchases"), None),
        (("n_shown", "hits"), cr.Impressions(id="query", outcomes="hits")),
        (("imps", "clicks"), cr.Impressions(id="query", outcomes="clicks", weight="imps")),
        (("impressions", "clicks"), cr.Rankings(id="query", rank="position")),
    ],
)
def test_aggregated_counts_are_refused(names, layout, to_engine):
    with pytest.raises(cr.DataError, match="counts are not lists"):
        cr.fit(to_engine(parse_table(TOTALS.format(*names))), layout)


def test_counts_without_impressions_give_a_warning():
    table = parse_table(TOTALS.format("other", "clicks"))
    ranking = cr.fit(table, cr.Impressions(id="query", outcomes="clicks"))
    assert any("read as a tie" in caution for caution in ranking.summary.cautions)


def test_an_items_totals_beside_a_flag_are_not_refused():
    log = build_offers().assign(views=900, clicks=40)
    assert fit_scores(log) == pytest.approx(fit_scores(build_offers()))


def build_shelves():
    rows = [
        (index, shelf, slot, f"{shelf}{slot}", int(index % 4 == 2 * number + slot - 1))
        for index in range(8)
        for number, shelf in enumerate(["deals", "new"])
        for slot in (1, 2)
    ]
    return pd.DataFrame(rows, columns=["impression_id", "carousel", "position", "item", "clicked"])


def test_restarted_positions_give_a_warning_that_names_the_column(to_engine):
    cautions = fit_plackett_luce(to_engine(build_shelves())).summary.cautions
    [caution] = [caution for caution in cautions if "share their position" in caution]
    assert caution.startswith("16 items share their position")
    assert "layout.id=[impression_id, carousel]" in caution


def test_positions_are_not_shared_after_the_advice_or_by_duplicate_rows():
    layout = cr.Impressions(id=("impression_id", "carousel"))
    cautions = fit_plackett_luce(pd.concat([build_shelves()] * 2), layout).summary.cautions
    assert not any("share their position" in caution for caution in cautions)


@pytest.mark.parametrize("footer", ["Total", "**Grand total**", "TOTAL: 3", "```", "Summe"])
@pytest.mark.parametrize("unranked", ["ignored", "last"])
def test_footer_of_a_file_of_lists_is_dropped_and_counted(footer, unranked, tmp_path):
    (path := tmp_path / "lists.csv").write_text(f"```csv\nitems\nA > B\nB > A\nA > B\n{footer}\n")
    ranking = fit_plackett_luce(*load_file(path, {"unranked": unranked}))
    assert sorted(ranking.scores["item"]) == ["A", "B"]
    assert ranking.summary.dropped == {"total_or_markup": 1}


def test_item_named_total_is_ranked_with_a_warning(to_engine):
    table = pd.DataFrame({"items": ["Total > Shell", "Shell > Total", "Total > Shell", "~~~"]})
    ranking = fit_plackett_luce(to_engine(table))
    assert compute_gap(ranking, "Total", "Shell") == pytest.approx(math.log(2), abs=1e-3)
    assert ranking.summary.cautions == ["Ranked as items, but perhaps totals or markup: 'Total'."]
