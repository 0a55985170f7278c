"""Builds the cold-start tables, and scores catalogue items that have no impressions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.inputs.values import MISSING
from coarsenrank.models.base import ATTRIBUTE, ColdStartPrior, Estimate, GroupScores
from coarsenrank.models.terms.age import AGE, compute_age_effects
from coarsenrank.numerics.arithmetic import NUMPY
from coarsenrank.numerics.arrays import Ints
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.results.fit_result import ColdStartTables
from coarsenrank.results.lookup import CandidateKeys
from coarsenrank.results.ranked_groups import ColdStartRows, compute_cold_start
from coarsenrank.results.scoring import compute_cold_start_scores
from coarsenrank.uncertainty.ranks import Z_95


def build_cold_start_tables(data: TrainingData, estimate: Estimate) -> ColdStartTables | None:
    """`segments` is left empty: its rows are computed in the groups' partitions."""
    if (prior := estimate.cold_start) is None:
        return None
    items = _build_item_table(data, prior, bool(estimate.coefficients.ages))
    variance = prior.variance if data.settings.intervals else np.nan
    return ColdStartTables(
        pd.DataFrame(), items, prior.position_slope, prior.position_offset, variance
    )


def score_new_items(
    data: TrainingData,
    estimate: Estimate,
    cold_start: ColdStartTables | None,
    scored: GroupScores | None,
) -> tuple[Ints, ColdStartRows] | None:
    """Return the catalogue rows without impressions, and their scores.

    Return None for a segmented log, because the catalogue does not assign items to segments.
    """
    catalogue, prior, coefficients = data.catalogue, estimate.cold_start, estimate.coefficients
    if not (catalogue and prior and prior.attributes and cold_start and scored):
        return None
    if (
        scored.group.pairs.segment_labels is not None
        or not (rows := catalogue.find_unshown_rows()).size
    ):
        return None
    segments = pd.DataFrame({"segment": None, **compute_cold_start(scored)})
    keys = CandidateKeys.from_table(pa.table({"item": catalogue.items.ids.take(rows)}))
    base = compute_cold_start_scores(
        replace(cold_start, segments=segments), coefficients, keys, NUMPY
    )
    columns = {
        "score": base.score,
        "click_score": base.score - base.funnel,
        "error": base.margin / Z_95,
        "mean_position": np.full(rows.size, np.nan),
    }
    contributions = {
        ATTRIBUTE + name: effects[rows] - effects[catalogue.rows].mean()
        for name, effects in prior.attributes.items()
    }
    if AGE in scored.contributions:
        effects = compute_age_effects(coefficients, coefficients.now - base.first_seen_time)
        contributions[AGE] = np.nan_to_num(effects) - scored.contributions[AGE].mean()
    return rows, ColdStartRows(columns, contributions)


def _build_item_table(data: TrainingData, prior: ColdStartPrior, has_ages: bool) -> pd.DataFrame:
    """Return `ColdStartTables.items`: the log's items, then the catalogue's other items."""
    first_seen_times, catalogue = (
        data.ages.origins if data.ages and has_ages else None,
        data.catalogue,
    )
    by_item = {
        "born": first_seen_times,
        "carried": prior.item_effects,
        "funnel": prior.item_funnels,
    }
    columns, ids = (
        {name: values for name, values in by_item.items() if values is not None},
        [data.item_labels],
    )
    dates = None if catalogue is None or first_seen_times is None else catalogue.items.dates
    if catalogue is not None and (prior.attributes or dates is not None):
        new_rows = catalogue.find_unshown_rows()
        rows, ids = np.append(catalogue.rows, new_rows), [*ids, catalogue.items.ids.take(new_rows)]
        columns = {
            name: np.append(values, np.full(new_rows.size, np.nan))
            for name, values in columns.items()
        }
        if dates is not None:
            columns["born"][catalogue.rows.size :] = dates[new_rows]
        if prior.attributes:
            effects = np.sum(list(prior.attributes.values()), axis=0)
            columns["attributes"] = np.where(rows == MISSING, np.nan, effects[rows])
            columns["variance"] = np.asarray(prior.attribute_variances)[rows]
    if not columns:
        return pd.DataFrame({"item": []})
    return pd.DataFrame({"item": pa.chunked_array(ids).to_pandas(), **columns}, copy=False)
