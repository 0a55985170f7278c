"""`coarsenrank.evaluate`: fit several models to one log and compare their metrics."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any

import pandas as pd

from coarsenrank.api import find_unused_inputs, fit_model
from coarsenrank.baselines import Borda, ClickRate, ClicksOverExpected, LoggedOrder
from coarsenrank.errors import ConfigError, DataError
from coarsenrank.evaluation import local_split
from coarsenrank.evaluation.displacement import estimate_displacement
from coarsenrank.evaluation.held_out import ClickModel, measure_held_out
from coarsenrank.evaluation.model_spec import format_model_spec
from coarsenrank.evaluation.splits import SplitRule, TrainTestSplit
from coarsenrank.evaluation.tiers import OVERALL, TrafficLookup
from coarsenrank.evaluation.truth import GroundTruth
from coarsenrank.execution.progress import Progress
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.layouts import Choices, Impressions, Layout
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.inputs.reading.resolution import ResolvedLayout
from coarsenrank.models.base import Model
from coarsenrank.models.mixed_model.coarsen_rank import CoarsenRank
from coarsenrank.models.paper.tempering import check_integer
from coarsenrank.models.plackett_luce import PlackettLuce
from coarsenrank.preprocessing.event_rows import convert_events
from coarsenrank.preprocessing.loading import (
    Engine,
    load_training_data,
    open_resources,
    resolve_layout,
    wrap_table,
)
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.report.formatting import (
    format_count,
    format_reading_lines,
    list_drop_counts,
)
from coarsenrank.results.report.model_comparison import format_comparison, render_comparison
from coarsenrank.settings import Settings

# `load_training_data` with some arguments bound.
DataLoader = Callable[..., AbstractContextManager[TrainingData]]
# Its position effects are the propensities of every model, whether or not it is compared.
PROPENSITY_MODEL = CoarsenRank()
# If the propensities alone give a lift a larger standard error, a note warns of it.
MAX_PROPENSITY_ERROR = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `evaluate`.

    Attributes:
        table: one row per model. With ground truth the metrics are `agreement` and `top_overlap`.
            Otherwise they are `log_likelihood` per held-out choice, `hit_rate`, `reciprocal_rank`
            and, with a funnel, `outcome_reciprocal_rank` over the lists that reach its last stage.
            A click log with positions adds `click_lift` and, with a funnel, `outcome_lift`: the
            relative change if the model had reordered the held-out lists; 0.05 is 5% more.
            `<metric>_se` is the standard error, and `<metric>_gap_se` the standard error of the
            paired difference from the first model. The last columns are `unseen_items`, `seconds`
            and `problem`, which reports a fit that failed or did not converge.
        tiers: the same metrics by model and traffic `tier`: head, middle and tail.
        rankings: each model's fit, by its name in `table`. It may lack intervals. Call
            `unpersist()` on those of a large segmented log on Spark.
        notes: sentences that describe the data and the split, and any warnings.
    """

    table: pd.DataFrame
    tiers: pd.DataFrame
    rankings: dict[str, Ranking]
    notes: list[str]

    def __repr__(self) -> str:
        return format_comparison(self.table, self.tiers, self.notes)

    def _repr_html_(self) -> str:
        return render_comparison(self.table, self.tiers, self.notes)


def evaluate(
    data: Any,
    layout: Layout | None = None,
    models: Iterable[Model] | Mapping[str, Model] | None = None,
    *,
    catalogue: Catalogue | None = None,
    truth: Any = None,
    top: int = 10,
    split: str | None = None,
    holdout: float = 0.2,
    seed: int = 0,
    engine: Engine = "auto",
    settings: Settings | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Compare models against ground truth or, without `truth`, on held-out lists.

    Args:
        data, layout, catalogue, engine, settings, progress: as for `fit`.
        models: a list, or a mapping from names to models. The default is `CoarsenRank`,
            `PlackettLuce` and the baselines that suit the layout.
        truth: a table with `item`, `score` (or `rank`) and optionally the segment column.
        top: the cutoff rank of `top_overlap`.
        split: "time" (the latest lists), "user", "list" (at random), or the name of a column that
            is "test" on the rows to hold out. The default is the first of time, user and list that
            the layout supports.
        holdout: the approximate share of rows to hold out.
        seed: the random seed of a split by user or by list.
    """
    check_integer("top", top, minimum=1)
    if truth is not None and split is not None:
        raise ConfigError(
            f"split={split!r} cannot be combined with truth, which fits all rows; pass only one"
        )
    settings, reporter = replace(settings or Settings(), intervals=False), Progress(progress)
    load_data = partial(
        load_training_data, engine=engine, settings=settings, progress=reporter, catalogue=catalogue
    )
    with convert_events(resolve_layout(data, layout), settings, engine, reporter) as source:
        layout = source.layout
        models = _assign_model_names(build_default_models(layout) if models is None else models)
        if truth is not None:
            ground_truth = GroundTruth(
                truth, layout.get_column_names("segment"), layout.normalize_segments
            )
            fits = _ModelFits(partial(load_data, source), models, reporter)
            comparison = _compare_with_truth(fits, ground_truth, top)
        else:
            split = split or ("time" if layout.time else "user" if layout.user else "list")
            rule = SplitRule(split, holdout, seed)
            with ExitStack() as stack:
                resources = open_resources(source.table, settings, False, stack)
                comparison = _split_and_compare(
                    source, models, rule, load_data, reporter, resources
                )
    for name, model in models.items():
        if unused := find_unused_inputs(model, layout, catalogue):
            comparison.notes.append(f"{name} does not use {', '.join(unused)}.")
    return comparison


def build_default_models(layout: Layout) -> list[Model]:
    """Return the default model, plain Plackett-Luce and the baselines that suit `layout`."""
    models = [CoarsenRank(), PlackettLuce(virtual_item=True)]
    if not isinstance(layout, Impressions | Choices | Events):
        return [*models, Borda()]
    position_baselines = [ClicksOverExpected(), LoggedOrder()] if _has_positions(layout) else []
    return [*models, ClickRate(), *position_baselines]


def _has_positions(layout: Layout) -> bool:
    return bool(getattr(layout, "positions" if isinstance(layout, Choices) else "position", None))


class _ModelFits:
    """Every model fitted to one load of the log. A `DataError` excludes only its own model.

    Attributes:
        click_model: None unless `with_click_model` is set and the log has positions.
    """

    def __init__(
        self,
        load_data: DataLoader,
        models: dict[str, Model],
        progress: Progress,
        with_click_model: bool = False,
    ) -> None:
        self.models = models
        self.rankings: dict[str, Ranking] = {}
        self._errors: dict[str, str] = {}
        self.click_model: ClickModel | None = None
        self.requirements = _merge_requirements(
            [*models.values(), *[PROPENSITY_MODEL] * with_click_model]
        )
        with load_data(requirements=self.requirements) as data:
            data = data.persist()
            self.settings, self._warnings = data.settings, data.reading.warnings
            if with_click_model and data.positions.used_codes.size:
                self.click_model = _fit_click_model(data, progress)
            for name, model in models.items():
                try:
                    model.check_size(data.row_counts.entry_count)
                    if self.click_model and model == PROPENSITY_MODEL:
                        self.rankings[name] = self.click_model.ranking
                    else:
                        self.rankings[name] = fit_model(data, model, progress)
                except DataError as error:
                    self._errors[name] = str(error)
            # Traffic is read from a ranking that has a row for every displayed pair.
            complete_rankings = (
                ranking
                for name, ranking in self.rankings.items()
                if models[name].scores_all_displayed
            )
            self.traffic = TrafficLookup(
                next(complete_rankings, None) or fit_model(data, ClickRate(), progress),
                "segment" if data.has_segments else "item",
            )
        if not self.rankings:
            raise DataError(next(iter(self._errors.values())))

    @property
    def first_ranking(self) -> Ranking:
        return next(iter(self.rankings.values()))

    def build_comparison(
        self, metrics: Iterable[pd.DataFrame], unseen_counts: list[int], notes: list[str]
    ) -> Comparison:
        """`metrics` has a table per ranking, indexed by tier, whose first column is the size."""
        rows = pd.concat(metrics, keys=list(self.rankings), names=["model", "tier"]).reset_index()
        is_overall = rows["tier"] == OVERALL
        table = rows[is_overall].drop(columns=rows.columns[1:3])
        table["unseen_items"] = pd.array(unseen_counts, "Int64")
        table = table.set_index("model").reindex(list(self.models)).reset_index()
        statuses = pd.DataFrame(map(self._get_status, self.models), columns=["seconds", "problem"])
        notes.append(
            f"Tiers are thirds of the traffic, with {self.traffic.key_column}s sorted by "
            "descending impressions."
        )
        notes += (f"Caution: {warning}" for warning in self._warnings)
        for owner in filter(None, [self.traffic, self.click_model]):
            if owner.ranking not in self.rankings.values():
                owner.ranking.unpersist()
        return Comparison(
            table.join(statuses), rows[~is_overall].reset_index(drop=True), self.rankings, notes
        )

    def _get_status(self, name: str) -> dict[str, Any]:
        if name in self._errors:
            return {"problem": self._errors[name]}
        summary = self.rankings[name].summary
        problem = None if summary.converged else "did not converge"
        return {"seconds": summary.timings["fitting"], "problem": problem}


def _fit_click_model(data: TrainingData, progress: Progress) -> ClickModel:
    """The standard errors of the lifts need the intervals of the position effects."""
    settings = replace(data.settings, intervals=data.is_click_log)
    ranking = fit_model(replace(data, settings=settings), PROPENSITY_MODEL, progress)
    return ClickModel(ranking, estimate_displacement(data) if data.is_click_log else None)


def _compare_with_truth(fits: _ModelFits, truth: GroundTruth, top: int) -> Comparison:
    results = [
        truth.evaluate_ranking(ranking, top, fits.traffic) for ranking in fits.rankings.values()
    ]
    reference, summary = results[0], fits.first_ranking.summary
    notes = [
        *_describe_training_data(fits.first_ranking),
        f"The ground truth covers {reference.metrics['items'][OVERALL]:,} of the "
        f"{format_count(summary.item_count, 'item')}; the overlap cutoff is rank {top:,}. Guessing "
        "has agreement 0.5.",
    ]
    if unseen_count := reference.unseen_count:
        notes.append(
            f"Excluded: {format_count(unseen_count, 'ground-truth item')} not in the data."
        )
    metrics = [result.add_standard_errors(reference) for result in results]
    return fits.build_comparison(metrics, [result.unseen_count for result in results], notes)


def _split_and_compare(
    source: ResolvedLayout,
    models: dict[str, Model],
    rule: SplitRule,
    load_data: DataLoader,
    progress: Progress,
    resources: Any,
) -> Comparison:
    table, layout = source.table, source.layout
    assert isinstance(layout, RowLayout)
    requirements = _merge_requirements(models.values())
    layout.resolve_value_roles(
        requirements.values, table.columns
    )  # raises if a score column is missing
    split = _split_table(table, layout, rule, chain.from_iterable(requirements.values), resources)
    train, test = (replace(source, table=wrap_table(rows)) for rows in (split.train, split.test))
    fits = _ModelFits(partial(load_data, train), models, progress, _has_positions(layout))
    requirements = fits.requirements._replace(users=True, as_logged=True, funnel=True)
    options: dict[str, Any] = {"engine": "spark"}
    rankings = [*fits.rankings.values(), fits.traffic.ranking]
    if not any(ranking.distributed_scores for ranking in rankings):
        # The driver holds the rankings, so it looks up all held-out pairs at once.
        requirements = requirements._replace(shared_segments=True)
        options = {"settings": replace(fits.settings, max_items=sys.maxsize)}
    try:
        with load_data(test, requirements=requirements, catalogue=None, **options) as test_data:
            return _compare_on_test_data(fits, test_data, rule, split.missing_time_count)
    except DataError as error:
        raise DataError(f"in the held-out data, {error}") from None


def _split_table(
    table: Any, layout: RowLayout, rule: SplitRule, extra_columns: Iterable[str], resources: Any
) -> TrainTestSplit:
    rule.validate_columns(layout, table.columns)
    if isinstance(table, LocalFrame):
        return local_split.split_rows(table, layout, rule, extra_columns)
    from coarsenrank.evaluation import spark_split  # imports pyspark

    return spark_split.split_rows(table.data, layout, rule, extra_columns, resources)


def _compare_on_test_data(
    fits: _ModelFits, test_data: TrainingData, rule: SplitRule, missing_time_count: int
) -> Comparison:
    models, rankings = [fits.models[name] for name in fits.rankings], list(fits.rankings.values())
    results = measure_held_out(test_data, models, rankings, fits.traffic, fits.click_model)
    *metrics, uniform_metrics = results.tables
    uniform = uniform_metrics.loc[OVERALL]
    notes = [
        *_describe_training_data(fits.first_ranking),
        f"Held out {format_count(uniform['lists'], 'list')}, {rule.description}. "
        f"Guessing has log likelihood {uniform['log_likelihood']:.4f} "
        f"and hit rate {uniform['hit_rate']:.4f}.",
    ]
    if fits.click_model:
        notes.append(
            "Hit rates and reciprocal ranks weight each choice by its inverse propensity, from "
            "the default model's position effects."
        )
        if test_data.is_click_log:
            notes += _describe_lifts(fits.click_model, results.propensity_error)
    if unseen_count := results.unseen_counts[0]:
        notes.append(
            f"Scored by the prior: {format_count(unseen_count, 'item')} unseen in training."
        )
    if missing_time_count:
        notes.append(
            f"Kept for training: {format_count(missing_time_count, 'row')} without a time."
        )
    for (name, ranking), table in zip(fits.rankings.items(), metrics, strict=True):
        if table["log_likelihood"][OVERALL] < uniform["log_likelihood"]:
            notes.append(f"{name} has a lower held-out log likelihood than guessing.")
        if zero_count := _count_zero_strengths(ranking):
            notes.append(
                f"{name} gives {format_count(zero_count, 'item')} strength 0; "
                "each is evaluated with the lowest score of its segment."
            )
    return fits.build_comparison(metrics, results.unseen_counts, notes)


def _describe_lifts(click_model: ClickModel, propensity_error: float) -> Iterator[str]:
    yield (
        "Lifts assume that each list keeps its items, that a position scales every item's clicks "
        "alike, and that labels such as 'sponsored' are in layout.controls. Confirm a lift with an "
        "A/B test."
    )
    if displacement := click_model.displacement:
        yield f"Lifts are net of the {displacement.share:.2f} other clicks that a click displaces."
    else:
        yield (
            "Caution: the log has no lists without a click, so the lifts ignore that a click "
            "displaces others, and overstate the change."
        )
    if propensity_error > MAX_PROPENSITY_ERROR:
        yield (
            "Caution: the log varies its order too little to tell the lifts. The uncertainty of "
            f"the position effects alone is up to ±{100 * propensity_error:.0f} points of lift. "
            "Shuffle some lists, or give settings.position_effects."
        )


def _count_zero_strengths(ranking: Ranking) -> int:
    if ranking.distributed_scores:
        return ranking.to_spark().where("score IS NULL AND strength = 0").count()
    return int((ranking.scores["score"].isna() & ranking.scores["strength"].eq(0)).sum())


def _describe_training_data(ranking: Ranking) -> list[str]:
    summary = ranking.summary
    dropped = ", ".join(rows.format_text() for rows in list_drop_counts(summary))
    suffix = f" (dropped: {dropped})" if dropped else ""
    return [
        *format_reading_lines(summary),
        f"Fitted on {format_count(summary.observations, 'list')}{suffix}.",
    ]


def _merge_requirements(models: Iterable[Model]) -> DataRequirements:
    return reduce(operator.or_, (model.requirements for model in models))


def _assign_model_names(models: Any) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        models = list(models) if isinstance(models, Iterable) else [models]
    instances = list(models.values()) if isinstance(models, Mapping) else models
    if not instances or not all(isinstance(model, Model) for model in instances):
        raise ConfigError(f"models must be a list of models such as CoarsenRank(), not {models!r}")
    if isinstance(models, Mapping):
        return dict(models)
    return {format_model_spec(model): model for model in models}
