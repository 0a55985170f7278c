"""The comparison graph. Under matchmaking, an item is about as good as those that it meets.

The operator P maps each value to the mean of its opponents', less what opponents drawn at random
would give. So it is 0 where all meet all, and nearly keeps the slow trend along a chain of
near-equals. It is block diagonal by segment, and the lists' outcomes play no part in it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from coarsenrank.execution.collection import map_in_threads
from coarsenrank.likelihood.components import ContractedGraph
from coarsenrank.likelihood.design import NO_EFFECTS
from coarsenrank.likelihood.hessian import SparseHessian, build_hessian
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.accumulators import merge_sums
from coarsenrank.numerics.arrays import TINY, Floats, Ints, Mask, dot
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.numerics.hashing import draw_random_signs
from coarsenrank.optimization.krylov import run_lanczos, solve_conjugate_gradients
from coarsenrank.preprocessing.sampling import subtract_noise
from coarsenrank.preprocessing.segment_groups import SegmentGroup

# P fades in as a component grows from this many list lengths to this many.
MIN_CHAIN_LENGTH, FULL_CHAIN_LENGTH = 3, 12
# It also fades in over a pair's first lists. Otherwise a few pairs that only met each other would
# be a chain, and one chance win could lift them all to the top.
FADE_IN_LISTS = 2.0
# The eigenvalues of a log with up to this many pairs are quicker to find exactly than by probes.
MAX_EXACT_PAIRS = 500
# The probes may process this many entries a step, within these bounds.
PROBE_ENTRIES, MAX_PROBES, MAX_STEPS = 600_000, 16, 50
INVERSE_ITERATIONS, TREND_TOLERANCE, MAX_TREND_STEPS = 2, 0.01, 1000


@dataclass(frozen=True)
class GraphSpectrum:
    """The spectral measure of P, with pairs weighted by how much their lists can tell.

    Attributes:
        denoised: the eigenvalues without what sampling added.
    """

    eigenvalues: Floats
    denoised: Floats
    masses: Floats

    def __add__(self, other: GraphSpectrum) -> GraphSpectrum:
        return GraphSpectrum(*map(np.append, vars(self).values(), vars(other).values()))

    @property
    def shares(self) -> Floats:
        return self.masses / self.masses.sum()

    def compute_inflation(self, autocorrelation: float) -> tuple[float, float]:
        """Return the variance of e = ρPe + N(0, 1), and the slope of its log in −log(1 − ρ)."""
        gains, shares = 1 / (1 - autocorrelation * self.eigenvalues), self.shares
        variance = float(dot(shares, gains**2))
        slope = 2 * (1 - autocorrelation) * dot(shares, self.eigenvalues * gains**3) / variance
        return variance, float(slope)


@dataclass(frozen=True)
class ComparisonGraphOperator:
    """P = diag(fade) · center · (1 − diag(inverse_degrees) · Laplacian). Vectors are columns."""

    laplacians: list[SparseHessian]
    component_codes: Ints
    inverse_degrees: Floats
    fade: Floats
    keys: Ints

    def matmat(self, columns: Floats) -> Floats:
        means = columns - self.inverse_degrees * self.multiply_laplacian(columns)
        return self.fade * (means - self.components.compute_means(means))

    def rmatmat(self, columns: Floats) -> Floats:
        columns = self.fade * columns
        columns -= self.components.compute_means(columns)
        return columns - self.multiply_laplacian(self.inverse_degrees * columns)

    def multiply_laplacian(self, columns: Floats) -> Floats:
        return reduce(np.add, map_in_threads(lambda one: one.matmat(columns), self.laplacians))

    def find_slowest_trends(self) -> tuple[Floats, Floats]:
        """Return the pattern that each component's lists tell least about, by inverse iteration.

        It has unit norm and mean 0. The second array is 1 minus its eigenvalue of P, by pair.
        """
        scales, components = np.sqrt(self.inverse_degrees), self.components
        degrees = np.divide(1, self.inverse_degrees, out=np.zeros_like(scales), where=scales > 0)
        trend = draw_random_signs(self.keys, range(1)) * (self.fade > 0)
        for _ in range(INVERSE_ITERATIONS):
            forces = degrees * (trend - components.compute_means(trend, degrees))
            trend = scales * solve_conjugate_gradients(
                lambda columns: scales * self.multiply_laplacian(scales * columns),
                scales * forces,
                TREND_TOLERANCE,
                MAX_TREND_STEPS,
            )
            trend -= components.compute_means(trend)
            trend /= np.sqrt(components.compute_totals(trend**2) + TINY)
        gaps = components.compute_totals(trend * self.multiply_laplacian(trend))
        gaps = gaps / (components.compute_totals(degrees * trend**2) + TINY)
        return (trend * self.fade)[:, 0], gaps[:, 0]

    @cached_property
    def components(self) -> Grouping:
        return Grouping(self.component_codes)


def build_comparison_graph(
    group: SegmentGroup, max_pair_count: float, log_entries: float | None
) -> tuple[ComparisonGraphOperator | None, GraphSpectrum]:
    """The operator is None if no component is long enough to be a chain.

    `max_pair_count` bounds the whole log's pairs, and `log_entries` is its size if it has segments.
    """
    statistics, components = group.statistics, group.components
    lengths = group.segments.sum_groups(statistics.appearances) / (statistics.observations + TINY)
    lengths = group.segments.expand_rows(lengths.clip(min=2))
    sizes = components.sizes[components.codes]
    is_chain = sizes > MIN_CHAIN_LENGTH * lengths
    degrees = statistics.appearances * ((lengths - 1) / lengths**2)
    mass = dot(degrees / (degrees + 2) * ~is_chain, 1 - 1 / sizes) + TINY
    at_zero = GraphSpectrum(np.zeros(1), np.zeros(1), np.array([mass]))
    if not is_chain.any():
        return None, at_zero
    sample = group.sample
    laplacians = map_in_threads(partial(_build_laplacian, is_chain), sample.blocks)
    if sample.noise:  # pairs that the sample cuts off must not pass for the end of a chain
        graph = reduce(merge_sums, map(ContractedGraph.from_block, sample.blocks))
        components = Grouping(graph.compute_labels())
        sizes = components.sizes[components.codes]
    degrees = sum(laplacian.compute_diagonal() for laplacian in laplacians)
    fade = np.interp(sizes / lengths, [MIN_CHAIN_LENGTH, FULL_CHAIN_LENGTH], [0, 1]) * is_chain
    fade *= -np.expm1(-statistics.appearances / FADE_IN_LISTS)
    inverse_degrees = np.divide(1 - 1 / sizes, degrees, out=np.zeros(sizes.size), where=degrees > 0)
    codes = components.codes.astype(np.int32)
    operator = ComparisonGraphOperator(
        laplacians, codes, inverse_degrees[:, None], fade[:, None], group.pairs.keys
    )
    probe_count = int(np.clip(PROBE_ENTRIES / (log_entries or sample.entry_count), 1, MAX_PROBES))
    seeds = None if max_pair_count <= MAX_EXACT_PAIRS else range(probe_count)
    eigenvalues, masses = _compute_spectrum(operator, np.asarray(degrees)[:, None], seeds)
    spectrum = GraphSpectrum(eigenvalues, subtract_noise(eigenvalues, sample.noise), masses)
    return operator, at_zero + spectrum


def _build_laplacian(is_chain: Mask, block: Block) -> SparseHessian:
    """It is the Hessian of a single choice among equal scores."""

    def select_chains(batch: ListBatch) -> ListBatch:
        if not (lists := is_chain[batch.items[0]]).all():
            batch = batch.select_lists(np.flatnonzero(lists))
        return replace(batch, depth=1, tier_sizes=None, covariates=None)

    return build_hessian(block.map_batches(select_chains), np.zeros(is_chain.size), NO_EFFECTS, 1)


def _compute_spectrum(
    operator: ComparisonGraphOperator, degrees: Floats, seeds: range | None
) -> tuple[Floats, Floats]:
    """Return eigenvalues and masses by stochastic Lanczos quadrature; without seeds, exactly."""
    scales, fade = np.sqrt(operator.inverse_degrees), np.sqrt(operator.fade)
    compute_totals = operator.components.compute_totals
    intercepts = np.sqrt((degrees + TINY) / compute_totals(degrees + TINY))

    def center_columns(columns: Floats) -> Floats:
        return columns - intercepts * compute_totals(intercepts * columns)

    def multiply_complement(columns: Floats) -> Floats:
        """By 1 − P, made symmetric, with 1 along the intercepts."""
        faded = fade * columns
        means = center_columns(faded) - scales * operator.multiply_laplacian(scales * faded)
        return columns - fade * means

    weights = np.sqrt(degrees / (degrees + 2))
    if seeds is None:
        values, vectors = np.linalg.eigh(multiply_complement(np.eye(degrees.size)))
        masses = ((weights * center_columns(vectors)) ** 2).sum(axis=0)
    else:
        probes = center_columns(weights * draw_random_signs(operator.keys, seeds))
        lanczos = run_lanczos(multiply_complement, probes, MAX_STEPS, keep_basis=False)
        values, masses = lanczos.values.ravel(), lanczos.quadrature_weights.ravel() / len(seeds)
    return 1 - values.clip(min=0), masses
