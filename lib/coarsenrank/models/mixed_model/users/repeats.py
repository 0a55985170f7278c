"""Limits on what a heavy user says by repetition, where the user weights cannot judge it.

Those weights compare a user's choices within lists with other users'. They do not see whether it
clicks at all, or what it buys. The factors here ignore those outcomes, so they bias neither.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from coarsenrank.inputs.values import factorize
from coarsenrank.likelihood.lists import NO_USER, Block
from coarsenrank.models.mixed_model.users.activity import compute_excess_activity
from coarsenrank.numerics.arrays import Floats, Ints, find_distinct_keys
from coarsenrank.preprocessing.users import fill_users

# A user far beyond the threshold has less weight in all than one at the threshold.
MAX_EXPONENT = 2.0


def limit_incidence(segments: Ints, thresholds: Floats, block: Block) -> Block:
    """Give the n lists that a user has in a segment the incidence factor (threshold / n)².

    `segments` is by pair, and `thresholds` by segment, in lists with or without a click.
    """
    if not (batches := list(map(fill_users, block.merge_unchosen().batches))):
        return block
    users = np.concatenate([np.asarray(batch.users) for batch in batches])
    by_list = segments[block.to_group_indices(np.concatenate([b.items[0] for b in batches]))]
    voters = find_distinct_keys(factorize(users)[0].astype(np.int64) * thresholds.size + by_list)[1]
    sizes = np.bincount(voters, np.concatenate([batch.repeat_counts for batch in batches]))[voters]
    excess = compute_excess_activity(sizes, thresholds[by_list]) * (users != NO_USER)
    if not excess.any():
        return block
    factors = np.exp(-MAX_EXPONENT * excess).astype(np.float32)
    by_batch = iter(np.split(factors, np.cumsum([batch.list_count for batch in batches])))
    return block.map_all_batches(lambda batch: replace(batch, incidence_factors=next(by_batch)))


def compute_click_factors(
    block: Block, users: Ints, pairs: Ints, counts: Floats, thresholds: Floats
) -> Floats:
    """Return the factor on each click as a trial of the funnel. Arrays are by clicked entry.

    For a user's n clicks on one pair it is n^−a, where a grows from 0 with the user's size.
    """
    sizes = np.append(np.asarray(block.user_sizes), 1)[users]
    cells = find_distinct_keys((users.astype(np.int64) - NO_USER) * block.pair_count + pairs)[1]
    exponents = compute_excess_activity(sizes, thresholds).clip(max=MAX_EXPONENT)
    return np.bincount(cells, counts).clip(min=1)[cells] ** -exponents
