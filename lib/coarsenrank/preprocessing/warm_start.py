"""Earlier scores as the starting point of the shared group. Local groups are solved afresh."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import ConfigError
from coarsenrank.numerics.arrays import Floats
from coarsenrank.preprocessing.loading import is_spark
from coarsenrank.preprocessing.training_data import TrainingData

# Odds of 10¹³ to one against an average item. A greater score is on another scale.
MAX_SCORE = 30.0


def align_warm_start(start: Any, data: TrainingData) -> Floats | None:
    """Return the shared pairs' earlier scores, NaN for new ones; None if no pair is shared."""
    group = data.groups.shared
    keys = ["item", "segment"] if data.reading.layout.segment or data.has_segments else ["item"]
    if missing := {*keys, "score"} - set(start.columns):
        raise ConfigError(f"start has no column {' or '.join(sorted(missing))}")
    if group is None:
        return None
    pairs = pd.DataFrame({"item": data.item_labels.take(group.pairs.items).to_pandas()})
    if (labels := group.pairs.segment_labels) is not None:
        pairs["segment"] = labels.take(group.pairs.segments).to_pandas()
    keys = list(pairs.columns)
    if is_spark(start):
        start = _collect_segments(start, keys, labels)
    earlier = start.drop_duplicates(keys).set_index(keys)
    earlier = earlier.get("click_score", earlier["score"]).fillna(earlier["score"])
    scores = earlier.reindex(pairs.set_index(keys).index).to_numpy(float)
    return np.where(np.abs(scores) < MAX_SCORE, scores, np.nan)


def _collect_segments(start: Any, keys: list[str], labels: Any) -> pd.DataFrame:
    from coarsenrank.execution.transfer import to_pandas, upload_table  # imports pyspark

    if labels is not None:
        segments = upload_table(start.sparkSession, pa.table({"segment": labels}))
        start = start.join(segments.hint("broadcast"), "segment", "semi")
    return to_pandas(start.select(*keys, *{"score", "click_score"}.intersection(start.columns)))
