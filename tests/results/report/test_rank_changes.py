import dataclasses

import numpy as np
from tests.distributed import distribute_ranking

from coarsenrank.results.comparison import find_changes
from coarsenrank.results.report.rank_changes import find_moves


def test_spark_selects_the_same_largest_moves(spark, click_ranking):
    def assign_ranks(ranks):
        return click_ranking.scores.iloc[np.zeros(ranks.size, int)].assign(
            item=range(ranks.size), rank=ranks, score=-1.0 * ranks, score_high=0.01 - ranks
        )

    ranks = np.arange(1, 201)
    scores = assign_ranks(ranks).reset_index(drop=True)
    local = dataclasses.replace(click_ranking, table=scores, contributions=None, cold_start=None)
    previous = assign_ranks(np.random.default_rng(0).permutation(ranks))
    expected = find_moves(find_changes(local, previous), 5)
    assert expected.largest["riser"][0].rank_gain == (previous["rank"] - ranks).max()
    assert find_moves(find_changes(distribute_ranking(spark, local), previous), 5) == expected
