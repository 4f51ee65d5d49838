"""The likelihood of the actions given network outputs of shape (network_count, output_count, row_count)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from polspace.data.dataset import BoolArray, FloatArray, IndexArray
from polspace.models.families.categorical import CategoricalFamily, build_logits
from polspace.models.families.gaussian import compute_profile_log_likelihood, estimate_covariance

MIN_NOISE_VARIANCE = 1e-8
"""The minimum residual variance, as a fraction of the action's. Networks run in float32."""


@dataclass(frozen=True)
class GaussianTargets:
    """Continuous targets. The outputs are the mean of a Gaussian whose covariance is that of the residuals.

    The methods are those of `NetworkTargets`, for one component.
    """

    values: FloatArray
    """Standardised, of shape (output_count, row_count)."""

    def select_rows(self, rows: IndexArray | slice) -> Self:
        return replace(self, values=self.values[:, rows])

    def predict_means(self, outputs: FloatArray) -> FloatArray:
        return outputs

    def _estimate_noise(self, outputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        residuals = self.values - outputs
        return residuals, estimate_covariance(residuals.mT, MIN_NOISE_VARIANCE)

    def compute_log_likelihoods(self, outputs: FloatArray) -> FloatArray:
        variances = np.maximum(
            np.linalg.eigvalsh(np.nan_to_num(self._estimate_noise(outputs)[1], nan=1e30)), MIN_NOISE_VARIANCE
        )
        return compute_profile_log_likelihood(variances, outputs.shape[2])

    def compute_derivatives(
        self, outputs: FloatArray, rows: IndexArray | slice
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradient Σ⁻¹r for the residuals r, and a root R of R′R = Σ⁻¹ at `rows`."""
        residuals, covariance = self._estimate_noise(outputs)
        variances, eigenvectors = np.linalg.eigh(covariance)
        root = (eigenvectors.mT / np.sqrt(np.maximum(variances, MIN_NOISE_VARIANCE))[..., None]).astype(
            outputs.dtype
        )
        return root.mT @ root @ residuals, root[..., None] * np.ones_like(self.values[0, rows])


@dataclass(frozen=True)
class CategoricalTargets:
    """A discrete target. The outputs are the log-odds of each label against the first.

    The methods are those of `NetworkTargets`, for one component.
    """

    values: FloatArray
    """The one-hot action without the first label, of shape (output_count, row_count)."""
    availability_mask: BoolArray | None = None
    """Shape (1 + output_count, row_count). None if every label is always available."""

    def select_rows(self, rows: IndexArray | slice) -> Self:
        mask = None if self.availability_mask is None else self.availability_mask[:, rows]
        return replace(self, values=self.values[:, rows], availability_mask=mask)

    @cached_property
    def _one_hot_action(self) -> FloatArray:
        return np.ascontiguousarray(np.vstack([1 - self.values.sum(axis=0), self.values])).T

    def _build_logits(self, outputs: FloatArray) -> FloatArray:
        return build_logits(outputs.mT, None if self.availability_mask is None else self.availability_mask.T)

    def predict_means(self, outputs: FloatArray) -> FloatArray:
        return CategoricalFamily().compute_mean(self._build_logits(outputs)).mT

    def compute_log_likelihoods(self, outputs: FloatArray) -> FloatArray:
        row_log_likelihoods = CategoricalFamily().compute_log_likelihood(
            self._build_logits(outputs), self._one_hot_action
        )
        return row_log_likelihoods.sum(axis=1, dtype=float)

    def compute_derivatives(
        self, outputs: FloatArray, rows: IndexArray | slice
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradient y − p for the one-hot y, and a root R of R′R = diag(p) − pp′ at `rows`."""
        probabilities = self.predict_means(outputs)
        reference, non_reference = probabilities[:, :1, rows], probabilities[:, 1:, rows]
        # The Cholesky factor of diag(p) − pp′, in closed form.
        tail_sum = reference + np.cumsum(non_reference[:, ::-1], axis=1)[:, ::-1]
        next_tail_sum = np.concatenate([tail_sum[:, 1:], reference], axis=1)
        scale = np.sqrt(non_reference / tail_sum / next_tail_sum)
        output_count = non_reference.shape[1]
        root = (
            -scale[:, :, None] * non_reference[:, None] * np.tri(output_count, k=-1, dtype=bool).T[..., None]
        )
        root[:, np.arange(output_count), np.arange(output_count)] = scale * next_tail_sum
        return self.values - probabilities[:, 1:], root


class NetworkTargets:
    """The targets of a network: all action components, each with its own slice of the outputs."""

    def __init__(self, components: Sequence[GaussianTargets | CategoricalTargets]) -> None:
        self.components = components
        edges = np.cumsum([0, *(len(component.values) for component in components)]).tolist()
        self._spans = [
            (component, slice(*span)) for component, span in zip(components, pairwise(edges), strict=True)
        ]
        self.output_count: int = edges[-1]
        self.row_count: int = components[0].values.shape[1]

    def select_rows(self, rows: IndexArray | slice) -> NetworkTargets:
        """Return the targets of `rows`."""
        return NetworkTargets([component.select_rows(rows) for component in self.components])

    def compute_log_likelihoods(self, outputs: FloatArray) -> FloatArray:
        """Return each network's total log-likelihood, of shape (network_count,)."""
        return np.sum(
            [component.compute_log_likelihoods(outputs[:, span]) for component, span in self._spans], axis=0
        )

    def compute_derivatives(
        self, outputs: FloatArray, rows: IndexArray | slice = slice(0)
    ) -> tuple[FloatArray, FloatArray]:
        """Differentiate the log-likelihood with respect to `outputs`.

        Returns:
            The gradient, in the shape of `outputs`, and for `rows` only a root R of the information R′R, of
            shape (network_count, output_count, output_count, selected_row_count).
        """
        gradients, roots = zip(
            *(component.compute_derivatives(outputs[:, span], rows) for component, span in self._spans),
            strict=True,
        )
        root = np.zeros(
            (len(outputs), self.output_count, self.output_count, roots[0].shape[-1]), outputs.dtype
        )
        for block, (_, span) in zip(roots, self._spans, strict=True):
            root[:, span, span] = block
        return np.concatenate(gradients, axis=1), root

    def predict_means(self, outputs: FloatArray) -> list[FloatArray]:
        """Return each component's mean or probabilities, for `outputs` of one network."""
        return [component.predict_means(outputs[None, span])[0] for component, span in self._spans]

    def compute_residuals(self, outputs: FloatArray) -> list[FloatArray]:
        """Return each component's residuals for one network, scaled so that their norm is an effect."""
        residuals = []
        for component, predicted in zip(self.components, self.predict_means(outputs), strict=True):
            residual = component.values - predicted[-len(component.values) :]
            if isinstance(component, CategoricalTargets):
                # Divide by √2, because probability that one label gains is also counted as another's loss.
                residual = np.vstack([residual, -residual.sum(axis=0)]) / 2**0.5
            residuals.append(residual)
        return residuals
