"""Cluster-robust inference: how much dependent or heteroskedastic noise inflates each likelihood ratio.

The log is split into contiguous blocks. Let U_g and H_g be the score and the information of block g, and
H = Σ H_g. Leaving out block g changes a contrast C of the weights by

    δ_g = Cᵀ(1.1·H − H_g)⁻¹ U_g.

The design effect c is Σ δ_g², divided by its expectation under the model. If a hypothesis of q weights is
true, its statistic λ/(q·c) is approximately F(q*, q*·ν). Here ν is the degrees of freedom of Bell and
McCaffrey (2002), and q* is Satterthwaite's effective number of weights. See docs/method.md, "Step 1".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from polspace.data.dataset import BoolArray, FloatArray, IndexArray
from polspace.models.components import Estimate
from polspace.models.linear import LinearModel
from polspace.models.protocol import LikelihoodRatios
from polspace.models.rank import Hypotheses
from polspace.parallel import threads

MIN_BLOCK_COUNT = 8
MAX_BLOCK_COUNT = 50
JACKKNIFE_RIDGE = 0.1
"""The fraction of H that is added to H − H_g. Without it, a parameter that one block alone determines would
dominate the jackknife of all the other parameters."""
MIN_EXPECTED_SUM_OF_SQUARES = 1e-3
"""A contrast is not replicated if the expectation of its Σ δ_g² is below this fraction of its variance."""
MIN_POOLED_HYPOTHESIS_COUNT = 4
"""Design effects are shrunk to their mean only if there are at least this many."""
MAX_BATCH_ELEMENT_COUNT = 200_000
"""The total size of the information matrices that one job of the jackknife factorises."""


@dataclass(frozen=True)
class DesignEffect:
    """The result of one jackknife. Every array has shape (hypothesis_count,).

    Attributes:
        value: c, the ratio of the jackknife variance to the variance under the model.
        numerator_dof: q*, the effective number of tested weights.
        denominator_dof: ν, the degrees of freedom of c for each of those weights.
        is_replicated: False where the blocks give no independent estimates of most of the contrasts.
    """

    value: FloatArray
    numerator_dof: FloatArray
    denominator_dof: FloatArray
    is_replicated: BoolArray

    def compute_p_values(self, f_statistics: FloatArray) -> FloatArray:
        """Return P(F(q*, q*·ν) > f/c), where `f_statistics` holds f = λ/q for each hypothesis."""
        total_dof = self.numerator_dof * self.denominator_dof
        return special.fdtrc(self.numerator_dof, total_dof, f_statistics / self.value)

    def shrink_to_mean(self, mean_design_effect: float) -> Self:
        """If `mean_design_effect` is near 1, move each design effect that is consistent with 1 halfway to it.

        This divides the variance of c by 4, and so multiplies ν by 4, which recovers power on independent
        decisions. The shrinkage is complete for a mean up to 1.1, and decreases to none at 1.3.
        """
        total_dof = self.numerator_dof * self.denominator_dof
        is_consistent = (special.chdtrc(total_dof, self.value * total_dof) > 0.02) & (
            self.denominator_dof > 8
        )
        shrinkage = np.clip((1.3 - mean_design_effect) / 0.2, 0, 1) * is_consistent
        value = self.value + shrinkage * (np.clip(mean_design_effect, 1, 1.3) - self.value) / 2
        return replace(self, value=value, denominator_dof=self.denominator_dof * (1 + 3 * shrinkage))

    def add_cluster_variance(self, by_cluster: DesignEffect) -> Self:
        """Add the excess variance that only `by_cluster`, the jackknife over whole clusters, detects.

        Clusters are fewer than blocks, so the sum has fewer degrees of freedom. By Satterthwaite's formula,
        ν = (c + excess)² / (c²/ν_block + excess²/ν_cluster).
        """
        excess = np.maximum(by_cluster.value - self.value, 0.0) * by_cluster.is_replicated
        value = self.value + excess
        dof = value**2 / (self.value**2 / self.denominator_dof + excess**2 / by_cluster.denominator_dof)
        return replace(self, value=value, denominator_dof=np.minimum(self.denominator_dof, dof))


@dataclass(frozen=True)
class Calibration:
    """The null distributions of several studentised likelihood ratios. Arrays have shape (hypothesis_count,).

    Attributes:
        dof: q, the degrees of freedom of each hypothesis, and at least 1.
        residual_dof: Of the model's noise variance. Infinite if the model has none to estimate.
        by_block: The jackknife over blocks, plus any excess variance of `by_cluster`.
        by_cluster: The jackknife over clusters. It equals `by_block` if there is only one cluster, or if
            each cluster is one block.
        is_between_cluster: Whether the feature varies mostly between clusters. Only `by_cluster` then
            includes all of its noise, so it must be significant under both jackknives.
        mean_design_effect: The target of `DesignEffect.shrink_to_mean`. Infinity disables the shrinkage.
    """

    dof: IndexArray
    residual_dof: float
    by_block: DesignEffect
    by_cluster: DesignEffect
    is_between_cluster: BoolArray
    mean_design_effect: float

    @classmethod
    def from_model(
        cls,
        model: LinearModel,
        ratios: LikelihoodRatios,
        is_between_cluster: BoolArray,
        mean_design_effect: float | None = None,
    ) -> Self:
        """Calibrate the likelihood `ratios` of a linear `model`. See `from_components` for the rest."""
        hypotheses = [fit.hypotheses for fit in ratios.components]
        return cls.from_components(
            model.log.cluster_edges,
            model.components,
            hypotheses,
            ratios.dof,
            is_between_cluster,
            mean_design_effect,
        )

    @classmethod
    def from_components(
        cls,
        cluster_edges: IndexArray,
        components: Sequence[Estimate],
        hypotheses: list[Hypotheses],
        dof: IndexArray,
        is_between_cluster: BoolArray,
        mean_design_effect: float | None,
    ) -> Self:
        """Run the jackknives over blocks and over clusters.

        Args:
            cluster_edges: (cluster_count + 1,) the first row of each cluster, and then the row count.
            components: The fit of each action component.
            hypotheses: For each component, the contrasts of every hypothesis.
            dof: (hypothesis_count,) the degrees of freedom, summed over the components.
            is_between_cluster: (hypothesis_count,) from `classify_cluster_variation`.
            mean_design_effect: None to estimate it from these hypotheses, if there are enough.
        """
        block_edges, cluster_of_block = _split_into_blocks(cluster_edges)
        block_moments = [component.compute_block_moments(block_edges) for component in components]
        by_block = _estimate_design_effect(components, hypotheses, block_moments)
        if mean_design_effect is None:
            values = by_block.value[by_block.is_replicated]
            mean_design_effect = (
                float(values.mean()) if len(values) >= MIN_POOLED_HYPOTHESIS_COUNT else np.inf
            )
        by_block = by_cluster = by_block.shrink_to_mean(mean_design_effect)
        cluster_count, block_count = cluster_of_block[-1] + 1, len(cluster_of_block)
        if 1 < cluster_count < block_count:
            first_blocks = np.flatnonzero(np.diff(cluster_of_block, prepend=-1))
            cluster_moments = [
                (np.add.reduceat(scores, first_blocks), np.add.reduceat(information, first_blocks))
                for scores, information in block_moments
            ]
            by_cluster = _estimate_design_effect(components, hypotheses, cluster_moments)
            by_block = by_block.add_cluster_variance(by_cluster)
        residual_dof = min(component.residual_dof for component in components)
        return cls(
            np.maximum(dof, 1), residual_dof, by_block, by_cluster, is_between_cluster, mean_design_effect
        )

    @property
    def is_replicated(self) -> BoolArray:
        """Whether each jackknife that a hypothesis needs can estimate its variance."""
        return self.by_block.is_replicated & (self.by_cluster.is_replicated | ~self.is_between_cluster)

    @property
    def design_effect(self) -> FloatArray:
        """c, the ratio of an estimate's robust variance to its variance under the model, and at least 1."""
        return np.maximum(
            np.maximum(self.by_block.value, self.by_cluster.value * self.is_between_cluster), 1.0
        )

    @property
    def denominator_dof(self) -> FloatArray:
        """ν, the degrees of freedom of the design effect."""
        block_dof, cluster_dof = self.by_block.denominator_dof, self.by_cluster.denominator_dof
        return np.where(self.is_between_cluster, np.minimum(block_dof, cluster_dof), block_dof)

    def compute_p_values(self, statistics: FloatArray) -> FloatArray:
        """Return the p-values of studentised likelihood ratios, with 1 where a hypothesis is not replicated.

        None is below the model-based p-value, since a design effect under 1 is usually sampling error.
        """
        f_statistics = statistics / self.dof
        model_p_values = special.fdtrc(self.dof, min(self.residual_dof, 1e9), f_statistics)
        robust_p_values = np.maximum(
            self.by_block.compute_p_values(f_statistics),
            self.by_cluster.compute_p_values(f_statistics) * self.is_between_cluster,
        )
        return np.where(self.is_replicated, np.maximum(model_p_values, robust_p_values), 1.0)


def classify_cluster_variation(
    inputs: FloatArray, feature_of_column: IndexArray, cluster_of_row: IndexArray, feature_indices: list[int]
) -> tuple[BoolArray, BoolArray]:
    """Find the features that vary mostly between clusters, and those that are confounded with the clusters.

    The columns that are constant within every cluster are confounded if, with the intercept, they can fit
    any value to each cluster.

    Args:
        inputs: (column_count, row_count) with mean 0 and variance 1, from `LinearModel.standardize_inputs`.
        feature_of_column: (column_count,) the index of each column's feature.
        cluster_of_row: (row_count,) non-decreasing cluster indices.
        feature_indices: The features to classify.

    Returns:
        `is_between_cluster` and `is_confounded`, each of shape (len(feature_indices),).
    """
    first_rows = np.flatnonzero(np.diff(cluster_of_row, prepend=-1))
    cluster_sizes = np.diff(first_rows, append=len(cluster_of_row))
    cluster_means = np.add.reduceat(inputs, first_rows, axis=1) / cluster_sizes
    between_variance = cluster_means**2 @ cluster_sizes / len(cluster_of_row)
    is_confounded = between_variance > 1 - 1e-6
    saturated_rank = len(first_rows) - 1
    if (
        is_confounded.sum() < saturated_rank
        or np.linalg.matrix_rank(cluster_means[is_confounded], tol=1e-6) < saturated_rank
    ):
        is_confounded[:] = False
    column_masks = feature_of_column == np.array(feature_indices)[:, None]
    return column_masks @ (between_variance > 0.5), column_masks @ is_confounded


def get_target_block_count(row_count: float) -> int:
    """Return the target number of jackknife blocks, 1.5·√`row_count`, from 8 to 50."""
    return min(max(round(1.5 * row_count**0.5), MIN_BLOCK_COUNT), MAX_BLOCK_COUNT)


def _split_into_blocks(cluster_edges: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Split each cluster evenly. Return the block edges (block_count + 1,) and the cluster of each block."""
    first_rows, cluster_sizes, row_count = cluster_edges[:-1], np.diff(cluster_edges), int(cluster_edges[-1])
    target_counts = cluster_sizes * get_target_block_count(row_count) / row_count
    block_counts = np.clip(np.ceil(target_counts - 0.25).astype(np.intp), 1, cluster_sizes)
    clusters = np.repeat(np.arange(len(first_rows)), block_counts)
    index_in_cluster = np.arange(len(clusters)) - (np.cumsum(block_counts) - block_counts)[clusters]
    block_starts = first_rows[clusters] + index_in_cluster * cluster_sizes[clusters] // block_counts[clusters]
    return np.append(block_starts, row_count), clusters


def _estimate_design_effect(
    components: Sequence[Estimate], hypotheses: list[Hypotheses], moments: list[tuple[FloatArray, FloatArray]]
) -> DesignEffect:
    """Pool the jackknife over the contrasts of each hypothesis and over the action components.

    `moments` holds the scores and the information of each component, as `_run_jackknife` takes them.
    """
    block_count, hypothesis_count = len(moments[0][0]), len(hypotheses[0].ranks)
    # The inner products of the blocks' normalised changes. Their trace is that of the jackknife variance V.
    gram = np.zeros((hypothesis_count, block_count, block_count))
    weight_count, denominator_dof_sum, replicated_count, unreplicated_count = np.zeros((4, hypothesis_count))
    for component, tested, (scores, information) in zip(components, hypotheses, moments, strict=True):
        changes, expected_sums, contrast_dof = _run_jackknife(
            component.covariance, tested.contrasts, scores, information
        )
        is_replicated = expected_sums > MIN_EXPECTED_SUM_OF_SQUARES
        normalizer = is_replicated / np.sqrt(np.maximum(expected_sums, MIN_EXPECTED_SUM_OF_SQUARES))
        changes = changes * normalizer[:, None, None]
        for hypothesis_indices, contrast_indices in tested.group_by_rank():
            stacked = (
                changes[contrast_indices].swapaxes(1, 2).reshape(len(hypothesis_indices), block_count, -1)
            )
            gram[hypothesis_indices] += stacked @ stacked.mT
        weight_count += tested.membership @ is_replicated * component.output_count
        denominator_dof_sum += tested.membership @ (contrast_dof * is_replicated)
        replicated_count += tested.membership @ is_replicated
        unreplicated_count += tested.membership @ ~is_replicated

    diagonal = np.diagonal(gram, axis1=1, axis2=2)
    trace, diagonal_squares = diagonal.sum(axis=1), (diagonal**2).sum(axis=1)
    # Satterthwaite's (tr V)²/tr V², from pairs of different blocks only, which removes V's sampling noise.
    off_diagonal_squares = np.maximum((gram**2).sum(axis=(1, 2)) - diagonal_squares, 1e-300)
    numerator_dof = (trace**2 - diagonal_squares) / off_diagonal_squares
    denominator_dof = denominator_dof_sum / np.maximum(replicated_count, 1)
    weight_count = np.maximum(weight_count, 1)
    return DesignEffect(
        value=np.maximum(trace / weight_count, 1e-12),
        numerator_dof=np.clip(numerator_dof, 1, weight_count),
        denominator_dof=np.clip(denominator_dof, 1, max(block_count - 1, 1)),
        is_replicated=replicated_count > unreplicated_count,
    )


def _run_jackknife(
    covariance: FloatArray, contrasts: FloatArray, scores: FloatArray, information: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute δ_g = p_gᵀU_g, with p_g = (1.1·H − H_g)⁻¹C, for every contrast C and block g.

    Under the model, the δ_g of one contrast have the covariance

        Ω_gh = [g = h]·p_gᵀH_g p_g − p_gᵀH_g H⁻¹H_h p_h,

    so Σ δ_g² has the expectation tr Ω and (tr Ω)²/tr Ω² degrees of freedom (Bell and McCaffrey, 2002).

    Args:
        covariance: (parameter_count, parameter_count) H⁻¹.
        contrasts: (contrast_count, parameter_count), each with unit variance.
        scores: (block_count, parameter_count, output_count) the whitened U_g.
        information: (block_count, parameter_count, parameter_count) the H_g.

    Returns:
        δ, of shape (contrast_count, block_count, output_count); then the expectation and the degrees of
        freedom of Σ δ_g², each of shape (contrast_count,).
    """
    block_count = len(scores)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    std = np.sqrt(np.maximum(eigenvalues, 1e-15 * eigenvalues.max(initial=0.0)))
    information_root, whitened_contrasts = eigenvectors / std, contrasts @ eigenvectors * std
    ridged_information = (1 + JACKKNIFE_RIDGE) * information_root @ information_root.T
    # H^(−1/2)·H_g·p_g. It is in single precision, since with a thousand weights it is the largest array.
    leverage = np.empty((len(contrasts), block_count, len(std)), np.float32)

    def process_batch(batch: slice) -> tuple[FloatArray, FloatArray]:
        """Fill `leverage` for a batch of blocks, and return their δ_g and Ω_gg."""
        influence = np.linalg.solve(ridged_information - information[batch], contrasts.T[None]).mT
        whitened_influence = influence @ information_root
        # The definition of p_g gives H_g·p_g = 1.1·H·p_g − C, which avoids a product with H_g.
        batch_leverage = (1 + JACKKNIFE_RIDGE) * whitened_influence - whitened_contrasts
        leverage[:, batch] = batch_leverage.swapaxes(0, 1)
        return influence @ scores[batch], np.vecdot(whitened_influence - batch_leverage, batch_leverage)

    batch_size = max(MAX_BATCH_ELEMENT_COUNT // max(ridged_information.size, 1), 1)
    batches = [slice(start, start + batch_size) for start in range(0, block_count, batch_size)]
    batch_changes, batch_variances = zip(*threads.map_in_threads(process_batch, batches), strict=True)
    changes = np.concatenate(batch_changes).swapaxes(0, 1)
    omega = -(leverage @ leverage.mT).astype(float)
    omega[:, np.arange(block_count), np.arange(block_count)] = np.concatenate(batch_variances).swapaxes(0, 1)
    expected_sums = np.trace(omega, axis1=1, axis2=2)
    return changes, expected_sums, expected_sums**2 / np.maximum((omega**2).sum(axis=(1, 2)), 1e-300)
