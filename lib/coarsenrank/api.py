"""`coarsenrank.fit`."""

from __future__ import annotations

import datetime
import logging
from dataclasses import replace
from typing import Any

import pandas as pd

from coarsenrank.errors import ConfigError
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.inputs.layouts.base import Layout
from coarsenrank.models.base import Model
from coarsenrank.models.mixed_model.coarsen_rank import CoarsenRank
from coarsenrank.preprocessing.loading import Engine, is_spark, load_training_data, resolve_layout
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData
from coarsenrank.preprocessing.warm_start import align_warm_start
from coarsenrank.results.assembly import build_ranking, rank_groups
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.uuid_ids import restore_uuids
from coarsenrank.settings import Settings

logger = logging.getLogger(__name__)


def fit(
    data: Any,
    layout: Layout | None = None,
    model: Model | None = None,
    *,
    catalogue: Catalogue | None = None,
    as_of: datetime.date | None = None,
    engine: Engine = "auto",
    start: Any = None,
    settings: Settings | None = None,
    progress: bool | None = None,
    day_starts: tuple[float, ...] | None = None,
) -> Ranking:
    """Rank the items in a table of preferences.

    Args:
        data: a pandas, Arrow, Polars or Spark table.
        layout: what its columns mean. By default it is found from their names.
        model: by default `CoarsenRank()`, which needs no tuning.
        catalogue: the items' attributes, titles and dates.
        as_of: rank the items at the age they have then, if that is after the log's last time.
        engine: for a Spark table, "spark" distributes every pass, "local" packs the log on Spark
            and fits it on the driver, and "auto" does the latter when the packed log is small.
        start: the scores of an earlier fit, in pandas or on Spark. Those of a log without
            segments, or of an oversized segment, save passes. The answer is the same.
        settings: accuracy and limits.
        progress: whether to show progress on standard error; by default only on a terminal.
        day_starts: ascending epoch seconds. The job's gates pass them to get counts by day in
            `summary.reading["days"]`.

    Raises:
        DataError, ConfigError: with the cause.
    """
    model = CoarsenRank() if model is None else model
    if not isinstance(model, Model):
        raise ConfigError(f"model must be a model such as CoarsenRank(), not {model!r}")

    tracker, settings, reading = (
        Progress(progress),
        settings or Settings(),
        resolve_layout(data, layout),
    )
    refuse_unused_inputs(model, reading.layout, catalogue)
    if is_spark(data) and reading.layout.segment and model.requirements.shared_segments:
        logger.warning(
            "%r keeps every (segment, item) score on the driver, so it takes at most "
            "settings.max_items = %s of them",
            model,
            f"{settings.max_items:,}",
        )
    with load_training_data(
        reading,
        engine=engine,
        settings=settings,
        requirements=model.requirements,
        progress=tracker,
        check_size=model.check_size,
        catalogue=catalogue,
        day_starts=day_starts,
    ) as training_data:
        if as_of is not None and (ages := training_data.ages) is not None:
            ages = replace(ages, now=max(ages.now, pd.Timestamp(as_of).timestamp()))
            training_data = replace(training_data, ages=ages)
        return restore_uuids(fit_model(training_data, model, tracker, start), reading)


def refuse_unused_inputs(model: Model, layout: Layout, catalogue: Catalogue | None) -> None:
    if unused := find_unused_inputs(model, layout, catalogue):
        raise ConfigError(
            f"{model.get_kind()} cannot take {' or '.join(unused)}; coarsen_rank, the default, "
            "takes everything, and plackett_luce takes controls and position_by"
        )


def find_unused_inputs(model: Model, layout: Layout, catalogue: Catalogue | None) -> list[str]:
    """What was given that this model would ignore."""
    requirements = model.requirements
    given = {
        "layout.controls": layout.controls and not requirements.controls,
        "layout.features": layout.features and not requirements.attributes,
        "layout.position_by": layout.position_by and not requirements.controls,
        "catalogue.attributes": getattr(catalogue, "attributes", ())
        and not requirements.attributes,
        "catalogue.date": getattr(catalogue, "date", None) and not requirements.times,
    }
    return [name for name, is_unused in given.items() if is_unused]


def fit_model(data: TrainingData, model: Model, tracker: Progress, start: Any = None) -> Ranking:
    """`data` may hold terms that were read for another model."""
    if not model.requirements.controls:
        data = replace(data, covariates=None)
    if not model.requirements.times:
        data = replace(data, ages=None)
    if not model.scores_all_displayed:
        data = replace(data, groups=data.groups.map(SegmentGroup.select_compared))
    with tracker.track_step("fitting"):
        warm_start = None if start is None else align_warm_start(start, data)
        estimate = model.fit(replace(data, warm_start=warm_start))
        if warm_start is not None and not estimate.converged:
            estimate = model.fit(data)
        ranked = rank_groups(data, estimate)
    return build_ranking(data, model, estimate, ranked, tracker)
