"""Traffic tiers. Metrics are reported by tier because the head dominates an overall mean."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.values import encode_ids
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.lookup import CandidateKeys

OVERALL, TIERS = "all", ("head", "middle", "tail")


class TrafficLookup(NamedTuple):
    """Impression counts in the training data.

    Attributes:
        ranking: has a row, with the column `shown`, for every displayed (segment, item) pair.
        key_column: "segment" or "item", the column by which impressions are summed.
    """

    ranking: FitResult
    key_column: str

    def count_impressions(self, labels: pd.DataFrame) -> Floats:
        """Return the impression count of each row's `key_column`, or 0 if it is unseen."""
        name = self.key_column
        totals = self.ranking.scores.groupby(name, sort=False)["shown"].sum().reset_index()
        keys = {name: encode_ids([LocalFrame(labels).column(name)], name)}
        unique_labels, indices = CandidateKeys.deduplicate_rows(keys)
        return np.nan_to_num(unique_labels.lookup_values(totals)["shown"])[indices]

    def assign_tiers(self, ranking: FitResult, keys: pd.DataFrame) -> pd.DataFrame:
        """Return segment, item, score and tier of at least the pairs that match the text `keys`."""
        table = ranking.distributed_scores or self.ranking.distributed_scores
        if table is None:
            scores = ranking.scores
            indices = compute_tier_indices(
                self.count_impressions(scores), scores["shown"].to_numpy()
            )
            return scores[["segment", "item", "score"]].assign(tier=np.take(TIERS, indices))
        from pyspark.sql import functions as F

        from coarsenrank.execution.transfer import to_pandas, upload_table

        spark = table.spark
        totals = (
            self.ranking.to_spark(spark).groupBy("segment").agg(F.sum("shown").alias("traffic"))
        )
        histogram = to_pandas(totals.groupBy("traffic").count()).set_index("traffic")["count"]
        traffic = histogram.index.to_numpy()
        indices = compute_tier_indices(traffic, traffic * histogram.to_numpy())
        tier_by_traffic = pd.Series(np.take(TIERS, indices), traffic)
        key_table = pa.table({f"key_{name}": pa.array(keys[name], pa.string()) for name in keys})
        conditions = [F.col(name).cast("string") == F.col(f"key_{name}") for name in keys]
        scores = to_pandas(
            ranking.to_spark(spark)
            .join(upload_table(spark, key_table), conditions, "semi")
            .join(totals, "segment", "inner")
            .select("segment", "item", "score", "traffic")
        )
        return scores.assign(tier=scores.pop("traffic").map(tier_by_traffic))


def compute_tier_indices(traffic: Floats, weights: Floats) -> Ints:
    """Return indices into TIERS: weighted terciles of descending `traffic`. Ties share a tier."""
    _, dense_ranks = np.unique(-traffic, return_inverse=True)
    rank_weights = np.bincount(dense_ranks, weights)
    quantiles = (np.cumsum(rank_weights) - rank_weights / 2) / rank_weights.sum()
    return (quantiles * len(TIERS)).astype(int).clip(max=len(TIERS) - 1)[dense_ranks]
