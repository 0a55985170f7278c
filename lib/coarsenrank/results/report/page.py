"""The self-contained HTML report, and the HTML display for notebooks."""

import base64
import hashlib
import os
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from coarsenrank.preprocessing.times import AGE_BIN_COUNT
from coarsenrank.results.comparison import find_changes
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.report import charts, effect_wording, effects, rank_changes
from coarsenrank.results.report.formatting import escape_label
from coarsenrank.results.report.leaderboards import select_leaderboards
from coarsenrank.results.report.rendering import render_template
from coarsenrank.results.report.row_details import encode_row_details
from coarsenrank.results.report.scales import SCALES, get_scale
from coarsenrank.results.segment_labels import format_ranking_segment
from coarsenrank.results.writing import open_atomic_writer
from coarsenrank.version import __version__

# These keep the page near a megabyte, whatever the size of the ranking.
MAX_ROWS = 3000
MAX_SEGMENTS = 150
MAX_POSITIONS = 20
MAX_CURVES = 40
MAX_MOVES = 10


def write_report(
    ranking: FitResult,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str = "Ranking",
    scale: str = "log",
    segment: object = None,
    previous: Any = None,
) -> str:
    """Return the page's HTML, and write it to `path` if that is given.

    `segment` limits the leaderboard and the moves to one segment. `previous`, an earlier ranking or
    its scores, adds the significant changes.
    """
    display_scale = get_scale(scale)
    changes = None if previous is None else find_changes(ranking, previous)
    selection = select_leaderboards(
        ranking,
        display_scale,
        top=MAX_ROWS,
        max_rows=MAX_ROWS,
        max_segments=MAX_SEGMENTS,
        segment=segment,
        changes=changes,
    )
    if segment is not None and changes is not None:
        name = str(format_ranking_segment(ranking, segment))
        if isinstance(changes, pd.DataFrame):
            changes = changes[changes["segment"].astype(str) == name]
        else:
            changes = changes.filter_segments(pa.array([name]))
    positions = ranking.positions
    curves = {None: positions} | {
        label: positions.assign(effect=curve)
        for label, curve in islice(ranking.coefficients.curves.items(), MAX_CURVES)
    }
    script = "\n".join(map(render_template, ("row_details.js", "page.js")))
    html = render_template(
        "page.html",
        title=escape_label(title),
        scale=display_scale,
        summary=ranking.summary,
        selection=selection,
        row_details=encode_row_details(selection, ranking.summary, display_scale),
        moves=None if changes is None else rank_changes.find_moves(changes, MAX_MOVES),
        headings=rank_changes.HEADINGS,
        curves={label: charts.build_bars(curve, MAX_POSITIONS) for label, curve in curves.items()},
        curve_count=len(ranking.coefficients.curves),
        position_count=len(positions),
        ages=charts.build_bars(effects.build_age_table(ranking), AGE_BIN_COUNT),
        covariates=effects.list_covariate_effects(ranking),
        outcome=effect_wording.describe_outcome(ranking.summary),
        curve=charts.build_convergence_curve(ranking.summary.trace),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )
    if path is not None:
        with open_atomic_writer(Path(path)) as file:
            file.write(html.encode())
    return html


def render_notebook_html(ranking: FitResult) -> str:
    """Render a short leaderboard without scripts, whose styles do not affect the notebook."""
    selection = select_leaderboards(ranking, SCALES["log"], top=10, max_segments=3)
    return render_template(
        "notebook.html", selection=selection, scale=SCALES["log"], summary=ranking.summary
    )
