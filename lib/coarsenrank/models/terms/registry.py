"""All impression-level terms, in the order in which `Ranking.effects` lists them."""

from __future__ import annotations

from coarsenrank.models.terms.age import build_age_terms
from coarsenrank.models.terms.base import Term, TermPriors
from coarsenrank.models.terms.controls import build_control_terms
from coarsenrank.models.terms.list_end import build_list_end_terms
from coarsenrank.models.terms.position import build_position_terms
from coarsenrank.preprocessing.training_data import TrainingData

# Each yields the terms that a log has data for.
TERM_BUILDERS = (build_position_terms, build_list_end_terms, build_control_terms, build_age_terms)


def build_terms(data: TrainingData, priors: TermPriors) -> list[Term]:
    return [term for build in TERM_BUILDERS for term in build(data, priors)]
