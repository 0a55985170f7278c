"""Each held-out list's terms of the metrics. A metric is a ratio of two sums over lists.

In a log with positions, a click is weighted by its inverse propensity: the position-based model
takes a click's probability to be the position's propensity times the item's attractiveness.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coarsenrank.evaluation.displacement import mark_clicks
from coarsenrank.evaluation.list_predictor import ListScores, LogEncoding, read_positions
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.likelihood.plackett_luce import compute_derivatives, to_strengths
from coarsenrank.models.terms.position import POSITION
from coarsenrank.numerics.arithmetic import NUMPY
from coarsenrank.numerics.arrays import Floats, Ints, Mask
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.propensities import compute_propensities
from coarsenrank.results.scoring import ImpressionScorer
from coarsenrank.uncertainty.ranks import Z_95

RANK_TERMS = ("log_likelihood", "hit_rate", "reciprocal_rank", "outcome_reciprocal_rank")
# A gain is a lift before displacement. Its sensitivity is its change if every position effect rises
# by its standard error.
LIFT_TERMS = ("click_gain", "click_sensitivity", "outcome_gain", "outcome_sensitivity")


@dataclass(frozen=True)
class Propensities:
    """One ranking's position effects, re-indexed by the codes of a test log.

    Attributes:
        standard_errors: of the effects at `positions`.
        curve_codes: as in `ListPredictor`.
    """

    scorer: ImpressionScorer
    positions: Floats
    standard_errors: Floats
    curve_codes: Floats | None

    @classmethod
    def from_ranking(cls, ranking: FitResult, encoding: LogEncoding) -> Propensities:
        effects = ranking.effects[ranking.effects["term"] == POSITION]
        margins = (effects["effect_high"] - effects["effect"]).to_numpy(float)
        return cls(
            ImpressionScorer.from_ranking(ranking),
            effects["level"].to_numpy(float),
            np.nan_to_num(margins / Z_95),
            encoding.find_curve_codes(ranking),
        )

    def compute_slots(self, batch: ListBatch, pairs: Ints) -> _Slots:
        """The entries of a list without positions have a propensity of 1."""
        if (positions := read_positions(batch)) is None:
            positions = np.full(pairs.shape, np.nan)
        curve_codes = None
        if self.curve_codes is not None and batch.category_codes is not None:
            curve_codes = self.curve_codes[batch.category_codes[-1]]
        propensities = compute_propensities(self.scorer, NUMPY, positions, curve_codes)
        errors = np.nan_to_num(np.interp(positions, self.positions, self.standard_errors))
        # Entries are sorted by outcome, so their order must not break a tie in position.
        order = np.lexsort([pairs, positions], axis=0)
        return _Slots(
            order.argsort(axis=0),
            *(np.take_along_axis(values, order, axis=0) for values in (propensities, errors)),
        )


class _Slots(NamedTuple):
    """Arrays of shape (length, list_count). A slot is an index into a list's logged order.

    Attributes:
        logged: each entry's slot.
        propensities, standard_errors: by slot. The errors are of the log propensities.
    """

    logged: Ints
    propensities: Floats
    standard_errors: Floats


@dataclass(frozen=True)
class ListMetrics:
    """`propensities` is None without positions, and `outcome_count` is 0 without a funnel."""

    propensities: Propensities | None
    outcome_count: int
    is_click_log: bool

    @property
    def has_lifts(self) -> bool:
        return self.is_click_log and self.propensities is not None

    @property
    def term_names(self) -> tuple[str, ...]:
        return RANK_TERMS + LIFT_TERMS * self.has_lifts

    def compute_terms(
        self, batch: ListBatch, pairs: Ints, predictions: Sequence[ListScores]
    ) -> Floats:
        """Return the denominators and then each model's numerators: (1 + model, term, list)."""
        terms = np.zeros((1 + len(predictions), len(self.term_names), batch.list_count))
        is_outcome = np.zeros(pairs.shape, bool)
        if batch.funnel_depths is not None:
            is_outcome = batch.funnel_depths == self.outcome_count
        if self.has_lifts:
            terms[0, 4:6], terms[0, 6:] = mark_clicks(batch).sum(axis=0), is_outcome.sum(axis=0)
        if not batch.has_preference:  # no order changes the click on a list of one item
            return terms
        terms[0, 0] = batch.depth * batch.win_share
        for numerators, scores in zip(terms[1:], predictions, strict=True):
            strengths = to_strengths(scores.linear_predictors)
            numerators[0] = compute_derivatives(batch, strengths).log_likelihood
        if self.propensities is None:
            if batch.depth < batch.length:
                _fill_unweighted_terms(terms, batch, is_outcome[0], predictions)
        elif self.is_click_log or batch.depth < batch.length:
            slots = self.propensities.compute_slots(batch, pairs)
            self._fill_weighted_terms(terms, mark_clicks(batch), is_outcome, slots, predictions)
        return terms

    def _fill_weighted_terms(
        self,
        terms: Floats,
        is_clicked: Mask,
        is_outcome: Mask,
        slots: _Slots,
        predictions: Sequence[ListScores],
    ) -> None:
        """Add one term per click, which keeps the weighted sums unbiased with several clicks."""
        harmonic_numbers = np.append(0, np.cumsum(1 / np.arange(1, len(is_clicked) + 1)))

        def compute_reciprocal_ranks(higher_count: Ints, tied_count: Ints) -> Floats:
            ends = harmonic_numbers[higher_count + tied_count]
            return (ends - harmonic_numbers[higher_count]) / tied_count

        for index in np.flatnonzero(is_clicked.any(axis=1)).tolist():
            old_slots = slots.logged[index], np.arange(is_clicked.shape[1])
            click_weights = is_clicked[index] / slots.propensities[old_slots]
            outcome_weights = is_outcome[index] * click_weights
            terms[0, 1:4] += click_weights, click_weights, outcome_weights
            for numerators, scores in zip(terms[1:], predictions, strict=True):
                higher_count, is_tied = _compare_with_entry(scores.click_scores, index)
                tied_count = is_tied.sum(axis=0)
                numerators[1] += click_weights * (higher_count == 0) / tied_count
                numerators[2] += click_weights * compute_reciprocal_ranks(higher_count, tied_count)
                higher_count, is_tied = _compare_with_entry(scores.scores, index)
                reciprocal_ranks = compute_reciprocal_ranks(higher_count, is_tied.sum(axis=0))
                numerators[3] += outcome_weights * reciprocal_ranks
                if self.has_lifts:
                    # As when serving, tied scores keep the site's order.
                    earlier_count = (is_tied & (slots.logged < old_slots[0])).sum(axis=0)
                    new_slots = higher_count + earlier_count, old_slots[1]
                    ratios = slots.propensities[new_slots] / slots.propensities[old_slots]
                    shifts = slots.standard_errors[new_slots] - slots.standard_errors[old_slots]
                    gain_and_sensitivity = np.array([ratios - 1, ratios * shifts])
                    numerators[4:6] += is_clicked[index] * gain_and_sensitivity
                    numerators[6:] += is_outcome[index] * gain_and_sensitivity


def _compare_with_entry(scores: Floats, index: int) -> tuple[Ints, Mask]:
    """Return how many entries outscore the one at `index`, and which tie with it."""
    return (scores > scores[index]).sum(axis=0), scores == scores[index]


def _fill_unweighted_terms(
    terms: Floats, batch: ListBatch, has_outcome: Mask, predictions: Sequence[ListScores]
) -> None:
    terms[0, 1:3], terms[0, 3] = 1, has_outcome
    lists = np.flatnonzero(has_outcome)
    outcome_batch = batch.select_lists(lists)
    for numerators, scores in zip(terms[1:], predictions, strict=True):
        numerators[1:3] = _compute_rank_metrics(batch, scores.click_scores)
        if lists.size:
            _, numerators[3, lists] = _compute_rank_metrics(outcome_batch, scores.scores[:, lists])


def _compute_rank_metrics(batch: ListBatch, scores: Floats) -> tuple[Floats, Floats]:
    """Return each list's expected hit@1 and reciprocal rank under random tie-breaking.

    The relevant entries of a list are those in its first tier.
    """
    relevant_count = 1 if batch.tier_sizes is None else batch.tier_sizes[0]
    is_relevant = np.arange(batch.length)[:, None] < relevant_count
    best_relevant = np.where(is_relevant, scores, -np.inf).max(axis=0)
    higher_count, is_tied = (scores > best_relevant).sum(axis=0), scores == best_relevant
    tied_count, tied_relevant = is_tied.sum(axis=0), (is_tied & is_relevant).sum(axis=0)
    # `survival` is the probability that no relevant entry precedes `offset` among the tied ones.
    survival, reciprocal_rank = np.ones(batch.list_count), np.zeros(batch.list_count)
    for offset in range(int((tied_count - tied_relevant).max()) + 1):
        probability = survival * tied_relevant / (tied_count - offset).clip(min=tied_relevant)
        reciprocal_rank += probability / (higher_count + offset + 1)
        survival -= probability
    return (higher_count == 0) * tied_relevant / tied_count, reciprocal_rank
