"""The paper's Table 1 and Figure 3: `python -m benchmarks.paper DATA`.

DATA has a directory for each dataset, with rankings.parquet and truth.csv (see docs/paper.md).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tests.support.public_datasets import PAPER_DATASETS, read_paper_dataset

import coarsenrank as cr

OUTPUT_DIRECTORY = Path("results")
# CrowdBT is averaged over this many shuffles, and the other methods' time over as many runs.
REPEAT_COUNT = 5
PAPER_METHODS = ["CoarsenPL", "CoarsenBT", "CoarsenTH", "PL-EM", "PL", "CrowdBT", "PeerGrader"]
COLORS = dict(
    zip(
        PAPER_METHODS,
        ["#2457d6", "#6c9bf5", "#b4c7f5", "#495057", "#adb5bd", "#d9480f", "#f5a25d"],
        strict=True,
    )
)


def build_additional_models(prior):
    return {
        "CoarsenPL, α by DIC": cr.CoarsenPL("dic", *prior),
        "CoarsenPL, α by DIC, default prior": cr.CoarsenPL("dic"),
        "CoarsenRank": cr.CoarsenRank(),
        "CoarsenRank, consensus": cr.CoarsenRank(consensus=True),
        "Borda": cr.Borda(),
    }


def evaluate_dataset(data_directory, name):
    """Return the agreement and seconds by method, and the DIC curve under the authors' prior."""
    hyperparameters = PAPER_DATASETS[name]
    rows, truth = read_paper_dataset(data_directory, name)
    runs = [
        cr.evaluate(rows, models=hyperparameters.build_models(seed), truth=truth)
        for seed in range(REPEAT_COUNT)
    ]
    additional = cr.evaluate(
        rows, models=build_additional_models(hyperparameters.prior), truth=truth
    )
    table = pd.concat(comparison.table for comparison in (*runs, additional))
    if (problems := table.dropna(subset="problem")).size:
        raise SystemExit(f"{name}:\n{problems[['model', 'problem']]}")
    summary = table.groupby("model", sort=False).agg({"agreement": "mean", "seconds": "median"})
    return summary, cr.DicCurve(additional.rankings["CoarsenPL, α by DIC"])


def format_markdown(agreement):
    table = agreement.assign(Mean=agreement.mean(axis=1))
    rows = [["Method", *table.columns], ["---"] * (table.shape[1] + 1)]
    rows += [[name, *(f"{value:.4f}" for value in values)] for name, values in table.iterrows()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot_figure(curves, agreement, seconds):
    figure = Figure(figsize=(13, 7), layout="constrained")
    panels = figure.subplot_mosaic("abcd;eeff")
    for letter, (name, curve) in zip("abcd", curves.items(), strict=True):
        ax = curve.plot(panels[letter])
        ax.axvline(
            PAPER_DATASETS[name].alpha_pl, color="#495057", linestyle=":", label="the authors' α"
        )
        ax.get_legend().remove()
        ax.set_title(f"({letter}) {name}: α = {curve.alpha:,g}", loc="left")
    handles = panels["a"].get_legend_handles_labels()[0]
    labels = ["lowest 10% of the curve's range", "α chosen by DIC", "the authors' α"]
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    gains = agreement - agreement.loc["PL-EM"]
    plot_bars(panels["e"], gains.loc[PAPER_METHODS].drop("PL-EM"))
    panels["e"].axhline(0, color="#495057", linewidth=1)
    panels["e"].set_title("(e) Improvement over PL-EM", loc="left")
    panels["e"].set_ylabel("difference in agreement")
    plot_bars(panels["f"], seconds.loc[PAPER_METHODS])
    panels["f"].set_title("(f) Cost of one fit", loc="left")
    panels["f"].set(ylabel="seconds", yscale="log", ylim=(1e-3, None))
    figure.legend(
        *panels["f"].get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False
    )
    return figure


def plot_bars(ax, values):
    """Plot a bar for each method, grouped by dataset."""
    width, centers = 0.8 / len(values), np.arange(values.shape[1])
    for index, (method, row) in enumerate(values.iterrows()):
        offsets = centers - 0.4 + (index + 0.5) * width
        ax.bar(offsets, row, width, label=method, color=COLORS[method])
    ax.set_xticks(centers, values.columns)
    ax.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    data_directory = parser.parse_args().data
    for name in PAPER_DATASETS:
        for file in ("rankings.parquet", "truth.csv"):
            if not (path := data_directory / name.lower() / file).exists():
                raise SystemExit(f"{path} does not exist; docs/paper.md says where to get the data")
    summaries, curves = {}, {}
    for name in PAPER_DATASETS:
        summaries[name], curves[name] = evaluate_dataset(data_directory, name)
        print(f"{name}: DIC levels off at alpha = {curves[name].alpha:g}", flush=True)
    agreement, seconds = (
        pd.DataFrame({name: summary[column] for name, summary in summaries.items()})
        for column in ("agreement", "seconds")
    )
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    (OUTPUT_DIRECTORY / "table1.md").write_text(format_markdown(agreement), encoding="utf-8")
    seconds.to_csv(OUTPUT_DIRECTORY / "seconds.csv", float_format="%.3f")
    plot_figure(curves, agreement, seconds).savefig(OUTPUT_DIRECTORY / "figure3.png", dpi=90)
    print(f"\n{format_markdown(agreement)}")
    print(f"Wrote table1.md, seconds.csv and figure3.png to {OUTPUT_DIRECTORY}/")


if __name__ == "__main__":
    main()
