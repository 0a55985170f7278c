"""How many clicks one more click displaces, because a satisfied user stops looking.

Propensities alone count every click on a promoted item as a gain. The displacement is the fall in a
list's other clicks when its top entry is clicked. The top entry is always examined, so its click
says nothing of scrolling, and lists are compared only with those of the same top (segment, item).
Users who click a lot make the estimate too small.
"""

from typing import NamedTuple

import numpy as np

from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.accumulators import ScatterAddAccumulator
from coarsenrank.numerics.arrays import TINY, Floats, Mask
from coarsenrank.preprocessing.segment_groups import SegmentGroup
from coarsenrank.preprocessing.training_data import TrainingData


class Displacement(NamedTuple):
    """`share` is 0 if clicks are independent, and 1 if no order changes their number."""

    share: float = 0.0
    standard_error: float = 0.0


def estimate_displacement(data: TrainingData) -> Displacement | None:
    """Regress the other clicks on the top click, with a fixed effect by top pair. It takes a pass.

    Return None for a log without unclicked lists, in which clicks compete by selection alone.
    """
    xx, xy, yy, degrees_of_freedom, unclicked = data.groups.aggregate(_sum_centered_products)
    if not unclicked:
        return None
    if min(xx, degrees_of_freedom) < 1e-9:
        return Displacement()
    residual_variance = max(yy - xy**2 / xx, 0) / degrees_of_freedom
    return Displacement(float(np.clip(-xy / xx, 0, 1)), float(np.sqrt(residual_variance / xx)))


def mark_clicks(batch: ListBatch) -> Mask:
    """With a funnel, the unordered tail is clicked too if the list has no unclicked entry."""
    if batch.funnel_depths is not None:
        return batch.funnel_depths > 0
    return np.broadcast_to(np.arange(batch.length)[:, None] < batch.depth, batch.items.shape)


def _sum_centered_products(group: SegmentGroup) -> Floats:
    """x is the click on the top entry, which is 0 or 1, and y the number of other clicks."""
    weight, x, y, xy, yy, unclicked = group.aggregate_all_lists(_sum_by_top_pair).to_array()
    mean_x, mean_y = x / (weight + TINY), y / (weight + TINY)
    centered = x - x * mean_x, xy - x * mean_y, yy - y * mean_y, (weight - 1).clip(min=0)
    return np.sum([*centered, unclicked], axis=1)


def _sum_by_top_pair(block: Block) -> ScatterAddAccumulator:
    sums = ScatterAddAccumulator(block.size, 6)
    for batch in block.iterate_chunks():
        if (codes := batch.position_codes) is None:
            continue
        top, is_clicked = (codes.argmin(axis=0), np.arange(batch.list_count)), mark_clicks(batch)
        # Entries are sorted by outcome, so `argmin` would prefer a click among tied positions.
        weights = batch.weights * (np.count_nonzero(codes == codes[top], axis=0) == 1)
        x = is_clicked[top]
        y = is_clicked.sum(axis=0) - x
        rows = (weights * term for term in (1, x, y, x * y, y * y))
        sums.add_values(batch.items[top], *rows, batch.weights * (batch.depth == 0))
    return block.scatter_sums(sums.to_array())
