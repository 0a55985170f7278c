"""A new impression-level term needs only its own module and an entry in the registry."""

import numpy as np
import pandas as pd
import pytest

import coarsenrank as cr
from coarsenrank.likelihood.design import DesignBlock
from coarsenrank.models.terms import registry
from coarsenrank.models.terms.base import ReportedLevels, Term
from coarsenrank.optimization.coefficients import CoefficientBlock, EffectPrior


class LastPositionDesign(DesignBlock):
    def get_codes(self, batch):
        return (batch.position_codes == batch.position_codes.max(axis=0)).astype(np.uint8)


class LastPositionTerm(Term):
    """The advantage of ending a list, whatever its length."""

    def list_levels(self):
        return ReportedLevels([("last", None)], np.array([[0.0, 1.0]]))

    def export_coefficients(self, known, effects):
        return known


def build_last_position_terms(data, priors):
    block = CoefficientBlock("last", 1, priors.control_deviation)
    yield LastPositionTerm(LastPositionDesign(2), EffectPrior(np.zeros(2), np.array([1]), (block,)))


def test_a_registered_term_is_fitted_and_reported(monkeypatch):
    rng, rows = np.random.default_rng(0), []
    scores = rng.normal(size=20)
    for length in rng.integers(3, 8, 8000):
        shown, positions = rng.permutation(20)[:length], np.arange(1, length + 1)
        utilities = scores[shown] - 0.7 * np.log(positions) + 0.8 * (positions == length)
        rows.append((shown, shown[np.argmax(utilities + rng.gumbel(size=length))]))
    builders = (*registry.TERM_BUILDERS, build_last_position_terms)
    monkeypatch.setattr(registry, "TERM_BUILDERS", builders)

    ranking = cr.fit(pd.DataFrame(rows, columns=["shown", "chosen"]), cr.Choices(positions="order"))
    effect = ranking.effects.set_index("term").loc["last"]
    assert effect["effect"] == pytest.approx(0.8, abs=0.1)
    assert effect["effect_low"] < 0.8 < effect["effect_high"]
