"""CrowdBT (Chen, Bennett, Collins-Thompson and Horvitz, WSDM 2013).

Each score is believed to be N(μ, v), and each user's quality, the chance of reporting a pair the
right way round, Beta(a, b). Pairs update these beliefs one at a time, so it runs in one process.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.likelihood.lists import CHUNK_ENTRIES, NO_USER, Block
from coarsenrank.models.base import Estimate, GroupScores, Model
from coarsenrank.models.paper.pairs import break_lists, count_pairs
from coarsenrank.models.paper.peer_grader import require_users
from coarsenrank.models.paper.tempering import check_integer
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.numerics.hashing import hash_integers
from coarsenrank.preprocessing.training_data import DataRequirements, TrainingData

SWEEPS = 5
MAX_PAIRS = 5_000_000
MIN_SHRINKAGE = 1e-4
MAX_PROBABILITY = 1 - 1e-9
# The user whose quality stays at the prior, for rows without a user.
ANONYMOUS = 0


class Wins(NamedTuple):
    """One update each. A draw or a fractional weight gives a `share` of an update."""

    winner: Ints
    loser: Ints
    user: Ints
    share: Floats


@dataclass(frozen=True)
class CrowdBT(Model):
    """Online Bradley-Terry with a quality for each user. It ignores positions, has no intervals.

    Attributes:
        quality_prior: (a, b). Users are expected to be right a times in a + b.
        seed: of the shuffles.
    """

    quality_prior: tuple[float, float] = (5, 1)
    seed: int = 0

    @property
    def requirements(self) -> DataRequirements:
        return DataRequirements(users=True, shared_segments=True)

    def __post_init__(self) -> None:
        prior = self.quality_prior
        if np.shape(prior) != (2,) or not 0 < prior[1] < prior[0] < math.inf:
            # With a ≤ b the answers would be ignored, or read backwards.
            raise ConfigError(f"quality_prior must be (a, b) with a > b > 0, not {prior!r}")
        check_integer("seed", self.seed, minimum=0)

    def check_size(self, entry_count: int) -> None:
        _check_pairs(entry_count / 2)

    def fit(self, data: TrainingData) -> Estimate:
        require_users(self, data)
        group = data.shared_group
        _check_pairs(group.blocks.aggregate(count_pairs).weighted_count)
        wins = _sort_wins(group.blocks.collect())
        beliefs = Beliefs(group.pair_count, int(wins.user.max()) + 1, self.quality_prior)
        random = np.random.default_rng(self.seed)
        for _ in range(SWEEPS):
            order = random.permutation(wins.user.size)
            for chosen in np.split(order, range(CHUNK_ENTRIES, order.size, CHUNK_ENTRIES)):
                beliefs.update_moments(
                    zip(*(column[chosen].tolist() for column in wins), strict=True)
                )
        groups = data.groups.map(lambda group: GroupScores(group, np.array(beliefs.means)))
        return Estimate(groups, details={"sweeps": SWEEPS})


class Beliefs:
    """Held in lists, because Python reads one float from a list faster than from an array."""

    def __init__(self, item_count: int, user_count: int, prior: tuple[float, float]) -> None:
        self.means, self.variances = [0.0] * item_count, [1.0] * item_count
        self.right, self.wrong = [float(prior[0])] * user_count, [float(prior[1])] * user_count

    def update_moments(self, wins: Iterable[tuple[int, int, int, float]]) -> None:
        """Match moments after each win. It is one loop, since calls would double its time."""
        means, variances, right, wrong = self.means, self.variances, self.right, self.wrong
        for i, j, user, share in wins:
            a, b, v_i, v_j = right[user], wrong[user], variances[i], variances[j]
            p = 0.5 + 0.5 * math.tanh(0.5 * (means[i] - means[j]))  # that i is the better
            q = a * p / (a * p + b * (1.0 - p))  # the same, once the user has said so
            variance = p * (1.0 - p)
            slope, curvature = share * (q - p), share * (q * (1.0 - q) - variance)
            means[i] += v_i * slope
            means[j] -= v_j * slope
            keep_i, keep_j = 1.0 + v_i * curvature, 1.0 + v_j * curvature
            variances[i] = v_i * (keep_i if keep_i > MIN_SHRINKAGE else MIN_SHRINKAGE)
            variances[j] = v_j * (keep_j if keep_j > MIN_SHRINKAGE else MIN_SHRINKAGE)
            if user == ANONYMOUS:
                continue
            c = p + (v_i + v_j) * variance * (0.5 - p)  # p, averaged over the beliefs
            if not 1.0 - MAX_PROBABILITY < c < MAX_PROBABILITY:
                c = MAX_PROBABILITY if c > 0.5 else 1.0 - MAX_PROBABILITY
            z = c * a + (1.0 - c) * b
            common = a / (z * (a + b + 1.0))
            first, second = common * (z + c), common * (a + 1.0) * (z + c + c) / (a + b + 2.0)
            size = (first - second) / (second - first * first)
            right[user] = a + share * (size * first - a)
            wrong[user] = b + share * (size * (1.0 - first) - b)


def _check_pairs(pairs: float) -> None:
    if pairs > MAX_PAIRS:
        raise DataError(
            f"CrowdBT runs in one process and takes at most {MAX_PAIRS:,} pairs, but this log "
            f"has {pairs:,.12g} or more; use a sample, or PeerGrader or CoarsenRank"
        )


def _sort_wins(blocks: Iterable[Block]) -> Wins:
    """In an order that follows from the wins alone, not from the rows or the users' codes."""
    table = (
        pd.concat(_tabulate_wins(blocks)).groupby(["user", "winner", "loser"], as_index=False).sum()
    )
    user, winner, loser, weight = (table[name].to_numpy() for name in table.columns)
    weight = weight.astype(np.float32).astype(np.float64)  # hides the order in which it was summed
    signatures = np.zeros(user.max() + 1, np.uint64)
    marks = hash_integers(
        hash_integers(hash_integers(winner) + loser.astype(np.uint64)) + weight.view(np.uint64)
    )
    np.add.at(signatures, user, marks)
    order = np.argsort(np.where(user == ANONYMOUS, np.uint64(0), signatures[user]), kind="stable")
    repeats = np.ceil(weight).astype(np.intp)
    order = order.repeat(repeats[order])
    return Wins(winner[order], loser[order], user[order], (weight / repeats)[order])


def _tabulate_wins(blocks: Iterable[Block]) -> Iterable[pd.DataFrame]:
    first_user = ANONYMOUS + 1
    for block in blocks:
        for pairs in (pairs for batch in block.batches for pairs in break_lists(batch)):
            users, (winner, loser) = np.asarray(pairs.users), block.to_group_indices(pairs.items)
            user = np.where(users == NO_USER, ANONYMOUS, users + first_user)
            yield pd.DataFrame(
                {"user": user, "winner": winner, "loser": loser, "weight": pairs.weights}
            )
        first_user += np.asarray(block.user_keys).size
