"""The DIC curve as text and as a chart. The table has the columns alpha, dic and chosen."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from coarsenrank.models.paper.dic import PLATEAU_SHARE
from coarsenrank.results.report.formatting import format_quantity
from coarsenrank.results.report.plot import GRID_COLOR, INTERVAL_COLOR, MARKER_COLOR, create_axes
from coarsenrank.results.report.terminal import format_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAR_WIDTH = 40
CHOSEN_COLOR = "#d9480f"


def format_dic_table(table: pd.DataFrame) -> str:
    excess = table["dic"] - table["dic"].min()
    shares = excess / (excess.max() or 1)
    rows = [
        [
            format_quantity(row.alpha),
            f"{row.dic:,.1f}",
            f"{share:.1%}",
            "#" * round(share * BAR_WIDTH) + ("  <- chosen" if row.chosen else ""),
        ]
        for row, share in zip(table.itertuples(), shares, strict=True)
    ]
    return (
        f"{format_table(['alpha', 'DIC', 'Above lowest', ''], rows, left=(3,))}\n\n"
        f"Chose alpha = {format_quantity(_get_chosen_row(table).alpha)}, the first within "
        f"{PLATEAU_SHARE:.0%} of the "
        "curve's range above its lowest point."
    )


def plot_dic(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    ax = create_axes(6.4, 4) if ax is None else ax
    dic, chosen = table["dic"], _get_chosen_row(table)
    threshold = dic.min() + PLATEAU_SHARE * (dic.max() - dic.min())
    ax.axhspan(
        dic.min(),
        threshold,
        color=INTERVAL_COLOR,
        alpha=0.5,
        lw=0,
        label=f"lowest {PLATEAU_SHARE:.0%} of range",
    )
    ax.plot(table["alpha"], dic, "o-", color=MARKER_COLOR, markersize=4)
    label = f"chosen: α = {format_quantity(chosen.alpha)}"
    ax.plot(chosen.alpha, chosen.dic, "o", color=CHOSEN_COLOR, markersize=9, label=label)
    ax.set(xscale="log", xlabel="α", ylabel="DIC")
    ax.yaxis.set_major_formatter("{x:,.12g}")
    ax.grid(color=GRID_COLOR)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper right")
    return ax


def _get_chosen_row(table: pd.DataFrame) -> pd.Series:
    return table[table["chosen"]].iloc[0]
