"""Agreement on the paper's four datasets, against values recomputed with the authors' settings."""

import numpy as np
import pytest
from tests.support.public_datasets import PAPER_DATASETS, read_paper_dataset

import coarsenrank as cr

REFERENCE = {
    "Readlevel": {"CoarsenPL": 0.7450, "PL-EM": 0.6887, "CrowdBT": 0.699, "PeerGrader": 0.6768},
    "SUSHI": {"CoarsenPL": 0.8970, "PL-EM": 0.8570, "CrowdBT": 0.877, "PeerGrader": 0.8592},
    "BabyFace": {"CoarsenPL": 0.9020, "PL-EM": 0.8824, "CrowdBT": 0.909, "PeerGrader": 0.9150},
    "PeerGrading": {"CoarsenPL": 0.8127, "PL-EM": 0.8049, "CrowdBT": 0.803, "PeerGrader": 0.8040},
}


@pytest.mark.parametrize("name", PAPER_DATASETS)
def test_every_method_matches_its_reference_agreement(datasets, name):
    hyperparameters, reference = PAPER_DATASETS[name], REFERENCE[name]
    rows, truth = read_paper_dataset(datasets, name)
    models = hyperparameters.build_models() | {
        "by EM": cr.CoarsenPL(hyperparameters.alpha_pl, *hyperparameters.prior, solver="em"),
        "by DIC": cr.CoarsenPL("dic"),
        "Borda": cr.Borda(),
        "ClickRate": cr.ClickRate(),
    }
    table = cr.evaluate(rows, models=models, truth=truth).table.set_index("model")
    agreements = table["agreement"]
    assert table["problem"].isna().all()
    expected = [reference["CoarsenPL"], reference["CoarsenPL"], reference["PL-EM"]]
    assert np.allclose(agreements[["CoarsenPL", "by EM", "PL-EM"]], expected, rtol=0, atol=0.002)
    assert agreements["CrowdBT"] > reference["CrowdBT"] - 0.015
    assert agreements["PeerGrader"] > reference["PeerGrader"] - 0.035
    assert agreements.min() > agreements["PL-EM"] - 0.05
