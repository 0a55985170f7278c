import dataclasses

import pandas as pd
import pytest

import coarsenrank as cr
from coarsenrank.gates import Gates
from coarsenrank.results.spark_scores import compute_top_overlap


def build_ranking(**summary):
    ranking = cr.fit(pd.DataFrame({"winner": list("AABC"), "loser": list("BCCA")}))
    return dataclasses.replace(ranking, summary=dataclasses.replace(ranking.summary, **summary))


def build_ranks(spark, items_by_segment):
    rows = [
        (segment, item, rank)
        for segment, items in items_by_segment.items()
        for rank, item in enumerate(items, 1)
    ]
    return spark.createDataFrame(rows, "segment string, item string, rank bigint")


def test_bad_share_counts_only_invalid_rows():
    def find_violations(undated_share=0.0, **dropped):
        ranking = build_ranking(rows_read=100 + dropped.get("unreadable_time", 0), dropped=dropped)
        return Gates().find_violations(ranking, undated_share=undated_share)

    assert find_violations(no_choice=80, missing_item=10) == []
    [violation] = find_violations(missing_item=10, self_comparison=1)
    assert violation.startswith("11.0% of the rows are bad (missing_item, self_comparison)")
    assert find_violations(other_event=90, missing_item=2)[0].startswith("20.0%")
    # Many undated rows in a long history must not reject a short window.
    assert find_violations(0.01, unreadable_time=5000) == []
    assert "(unreadable_time)" in find_violations(0.2, unreadable_time=25)[0]


@pytest.mark.parametrize(
    ("previous_rows", "passes"), [(None, True), (1, True), (8, True), (9, False)]
)
def test_volume_below_half_of_previous_run_fails(previous_rows, passes):
    assert (
        not Gates().find_violations(build_ranking(), previous_rows_used=previous_rows)
    ) == passes
    assert not Gates(min_volume_ratio=None).find_violations(
        build_ranking(), previous_rows_used=previous_rows
    )


def test_unconverged_fit_fails_with_thresholds_disabled():
    [violation] = Gates(None, None, None).find_violations(build_ranking(converged=False))
    assert "did not converge" in violation


def test_overlap_is_counted_within_segments(spark):
    before = build_ranks(spark, {"boots": "ABC", "hats": "DEF"})
    reordered = build_ranks(spark, {"boots": "BAC", "hats": "FAD"})
    assert compute_top_overlap(before, reordered, 2) == 0.5
    assert compute_top_overlap(before, build_ranks(spark, {"boots": "DEA"}), 2) == 0


def test_top_overlap_is_checked_only_if_configured(spark):
    previous = build_ranks(spark, {None: "XAB"})
    assert Gates().find_violations(build_ranking(), previous_scores=previous) == []
    assert (
        Gates(min_top_overlap=0.5, top_k=2).find_violations(
            build_ranking(), previous_scores=previous
        )
        == []
    )
    [violation] = Gates(min_top_overlap=0.6, top_k=2).find_violations(
        build_ranking(), previous_scores=previous
    )
    assert violation.startswith("only 50% of the previous top 2")
