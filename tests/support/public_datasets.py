"""Readers of the public datasets, which are not in the repository, and experiments on them."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from tests.support.experiments import BASELINE_MODEL, BY_QUERY
from tests.support.metrics import get_discounted_share, measure_ranking_agreement

import coarsenrank as cr
from coarsenrank.inputs.files.loading import load_file


@dataclass(frozen=True)
class PaperHyperparameters:
    """The authors' settings for one dataset. `prior` is (shape, rate, total)."""

    alpha_pl: float
    alpha_bt: float
    alpha_th: float
    prior: tuple[float, float, float]
    quality_prior: tuple[float, float]

    def build_models(self, seed=0):
        return {
            "CoarsenPL": cr.CoarsenPL(self.alpha_pl, *self.prior),
            "CoarsenBT": cr.CoarsenBT(self.alpha_bt, *self.prior),
            "CoarsenTH": cr.CoarsenTH(self.alpha_th),
            "PL-EM": cr.CoarsenPL(math.inf, *self.prior),
            "PL": cr.PlackettLuce(virtual_item=True),
            "CrowdBT": cr.CrowdBT(self.quality_prior, seed),
            "PeerGrader": cr.PeerGrader(),
        }


PAPER_DATASETS = {
    "Readlevel": PaperHyperparameters(200, 200, 4000, (1, 2, 100), (5, 4)),
    "SUSHI": PaperHyperparameters(250, 70, 500, (1, 2, 80), (5, 1)),
    "BabyFace": PaperHyperparameters(40, 700, 8, (5, 5, 5), (5, 3)),
    "PeerGrading": PaperHyperparameters(850, 2000, 950, (4, 6, 25), (5, 3)),
}


def read_paper_dataset(data_directory, name):
    """Return the rankings and the true scores."""
    directory = data_directory / name.lower()
    truth = pd.read_csv(directory / "truth.csv", dtype={"item": str})
    return pd.read_parquet(directory / "rankings.parquet"), truth


def measure_scanner_panels(directory):
    """Return the largest disagreement with the baseline model, and the largest discounted share."""
    results = []
    for path in directory.glob("*/*.parquet"):
        log = pd.read_parquet(path)
        ranking, baseline = cr.fit(log), cr.fit(log, model=BASELINE_MODEL)
        disagreement = 1 - measure_ranking_agreement(ranking, baseline.scores)
        results.append((disagreement, get_discounted_share(ranking)))
    return np.max(results, axis=0)


def measure_elections(directory):
    """Return the largest discounted share among the PrefLib files."""
    return max(get_discounted_share(cr.fit(*load_file(path, {}))) for path in directory.iterdir())


def measure_label_agreement(logs, truth):
    """Return the mean agreement of the default model, the click rate and the logged order."""
    models = [cr.CoarsenRank(), cr.ClickRate(), cr.LoggedOrder()]
    tables = [cr.evaluate(log, BY_QUERY, models, truth=truth).table for log in logs]
    return np.mean([table["agreement"] for table in tables], axis=0)


def read_yandex(directory):
    """Return the impressions and the relevance labels."""
    return pd.read_parquet(directory / "impressions.parquet"), pd.read_csv(directory / "truth.csv")


def sample_ten_pages_per_query(log, seed):
    pages = log.drop_duplicates("impression_id").sample(frac=1, random_state=seed)
    return log[log["impression_id"].isin(pages.groupby("query").head(10)["impression_id"])]


def measure_held_out_loss(log):
    """The column `split` of `log` assigns the lists to training and test."""
    table = cr.evaluate(log, BY_QUERY, [cr.CoarsenRank()], split="split").table
    return -table["log_likelihood"].iloc[0]
