"""Small tanh networks, fitted in batches from random starts by the Levenberg–Marquardt method.

Activations have the shape (network_count, unit_count, row_count). A skip connection passes the inputs to the
output layer, so the linear model is a special case. The objective is

    log-likelihood − PRIOR_PRECISION·|weights|² / 2.

Reference: Hagan and Menhaj (1994), Training feedforward networks with the Marquardt algorithm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray
from polspace.data.sampling import sample_exact_count
from polspace.models.targets import NetworkTargets

PRIOR_PRECISION = 0.5
"""The precision of a Gaussian prior on every weight."""
MAX_ITERATIONS = 60
LARGE_WEIGHT_COUNT = 300
"""A network with more weights gets half the iterations, whose cost is cubic in the number of weights."""
INITIAL_SAMPLE_ROW_COUNT = 2500
"""A longer log is first fitted on this many rows, and then refined on all rows."""
REFINEMENT_ITERATIONS = 10
HESSIAN_SKETCH_SIZE = 3
"""With more outputs than this, each row's Hessian is sketched by this many random sums of outputs."""
BATCH_CELL_COUNT = 600_000
MIN_GAIN_PER_ROW = 5e-4
"""A smaller gain counts as a stall. In nats per row, for up to `INITIAL_SAMPLE_ROW_COUNT` rows."""


@dataclass(frozen=True)
class NetworkLayout:
    """The layer sizes of a network. A network's weights are one flat vector."""

    input_count: int
    hidden: tuple[int, ...]
    output_count: int

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The shape of each layer's weight matrix, whose last column is the bias."""
        fan_ins = [self.input_count, *self.hidden[:-1], self.hidden[-1] + self.input_count]
        return [
            (size, fan_in + 1)
            for size, fan_in in zip((*self.hidden, self.output_count), fan_ins, strict=True)
        ]

    @property
    def weight_count(self) -> int:
        """The number of weights."""
        return sum(rows * columns for rows, columns in self.shapes)

    def split_weights(self, weights: FloatArray) -> list[FloatArray]:
        """Split `weights`, of shape (network_count, weight_count), into stacked matrices per layer."""
        ends = np.cumsum([rows * columns for rows, columns in self.shapes])
        blocks = np.split(weights, ends[:-1], axis=1)
        return [block.reshape(len(weights), *shape) for block, shape in zip(blocks, self.shapes, strict=True)]

    def draw_initial_weights(self, network_count: int, rng: np.random.Generator) -> FloatArray:
        """Return random float32 weights, of shape (network_count, weight_count). The skip weights are 0."""
        blocks = []
        for rows, columns in self.shapes[:-1]:
            std = np.append(np.full(columns - 1, max(columns - 1, 1) ** -0.5), 0.7)
            blocks.append((std * rng.normal(size=(network_count, rows, columns))).reshape(network_count, -1))
        output_weights = 0.1 * rng.normal(size=(network_count, *self.shapes[-1]))
        output_weights[..., self.hidden[-1] :] = 0.0
        return np.hstack([*blocks, output_weights.reshape(network_count, -1)]).astype(np.float32)

    def run_forward(self, weights: FloatArray, inputs: FloatArray) -> tuple[list[FloatArray], FloatArray]:
        """Run the forward pass.

        Args:
            weights: Shape (network_count, weight_count).
            inputs: Shape (network_count, input_count + 1, row_count). The last input is the constant 1.

        Returns:
            The input of each layer, and the outputs, of shape (network_count, output_count, row_count).
        """
        *hidden_matrices, output_matrix = self.split_weights(weights)
        layer_inputs = [inputs]
        for matrix in hidden_matrices:
            appended_inputs = inputs if matrix is hidden_matrices[-1] else inputs[:, -1:]
            unit_count = matrix.shape[1]
            layer = np.empty(
                (len(inputs), unit_count + appended_inputs.shape[1], inputs.shape[2]), inputs.dtype
            )
            np.tanh(matrix @ layer_inputs[-1], out=layer[:, :unit_count])
            layer[:, unit_count:] = appended_inputs
            layer_inputs.append(layer)
        return layer_inputs, output_matrix @ layer_inputs[-1]

    def run_backward(
        self, weights: FloatArray, layer_inputs: list[FloatArray], output_gradients: FloatArray
    ) -> list[FloatArray]:
        """Backpropagate gradients from the outputs to the pre-activations of each layer.

        Args:
            weights: Shape (network_count, weight_count).
            layer_inputs: From `run_forward`.
            output_gradients: Shape (network_count, direction_count, output_count, row_count).

        Returns:
            For each layer, an array of shape (network_count, direction_count, unit_count, row_count).
        """
        layer_gradients = [output_gradients]
        for matrix, layer_input, unit_count in reversed(
            list(zip(self.split_weights(weights)[1:], layer_inputs[1:], self.hidden, strict=True))
        ):
            # BLAS is slow on a matrix product with an inner dimension of 1.
            multiply = np.multiply if matrix.shape[1] == 1 else np.matmul
            layer_gradients.insert(
                0,
                multiply(matrix[:, None, :, :unit_count].mT, layer_gradients[0])
                * (1 - layer_input[:, None, :unit_count] ** 2),
            )
        return layer_gradients


@dataclass(frozen=True)
class Network:
    """One fitted network."""

    layout: NetworkLayout
    weights: FloatArray
    """Shape (1, weight_count)."""
    inputs: FloatArray
    """The training inputs, of shape (input_count, row_count)."""
    log_likelihood: float
    converged: bool
    """False if no step improved on the random start."""

    def run_forward(self) -> tuple[list[FloatArray], FloatArray]:
        """Return the layer inputs and the outputs on the training inputs, as `NetworkLayout.run_forward`."""
        return self.layout.run_forward(
            self.weights, _build_input_batch([self.inputs], self.layout.input_count)
        )


def fit_networks(
    inputs: Sequence[FloatArray], actions: NetworkTargets, hidden: tuple[int, ...], rng: np.random.Generator
) -> list[Network]:
    """Fit one network to each matrix of `inputs`.

    Every network starts from random weights. A warm start would leak information from dropped inputs.

    Args:
        inputs: Standardised matrices of shape (input_count, row_count). The input counts may differ.
        actions: The targets.
        hidden: The sizes of the hidden layers.
        rng: For the initial weights and the Hessian sketch.
    """
    layout = NetworkLayout(max(map(len, inputs), default=0), hidden, actions.output_count)
    initial_rows = sample_exact_count(
        actions.row_count, max(INITIAL_SAMPLE_ROW_COUNT, 12 * layout.weight_count)
    )
    batch_size = max(BATCH_CELL_COUNT // (layout.weight_count * actions.row_count), 1)
    iterations = MAX_ITERATIONS if layout.weight_count <= LARGE_WEIGHT_COUNT else MAX_ITERATIONS // 2
    networks = []
    for start in range(0, len(inputs), batch_size):
        batch_inputs = inputs[start : start + batch_size]
        batch = _build_input_batch(batch_inputs, layout.input_count)
        weights = layout.draw_initial_weights(len(batch_inputs), rng)
        initial_weights = weights.copy()
        log_likelihoods = _run_levenberg_marquardt(
            layout, weights, batch[..., initial_rows], actions.select_rows(initial_rows), iterations, rng
        )
        if isinstance(initial_rows, np.ndarray):
            log_likelihoods = _run_levenberg_marquardt(
                layout, weights, batch, actions, REFINEMENT_ITERATIONS, rng
            )
        has_moved = ((weights != initial_weights).any(axis=1) & np.isfinite(log_likelihoods)).tolist()
        networks += [
            Network(layout, weights[[index]], network_inputs, log_likelihoods[index], has_moved[index])
            for index, network_inputs in enumerate(batch_inputs)
        ]
    return networks


def _build_input_batch(inputs: Sequence[FloatArray], input_count: int) -> FloatArray:
    """Pad each of `inputs` with zeros to `input_count`, append the constant, and stack them in float32."""
    batch = np.zeros((len(inputs), input_count + 1, inputs[0].shape[1]), "f")
    for index, network_inputs in enumerate(inputs):
        batch[index, : len(network_inputs)] = network_inputs
    batch[:, -1] = 1.0
    return batch


@dataclass
class _Evaluation:
    """The forward pass and the objective of a batch of networks."""

    layer_inputs: list[FloatArray]
    outputs: FloatArray
    log_likelihood: FloatArray
    objective: FloatArray

    @classmethod
    def from_weights(
        cls, layout: NetworkLayout, weights: FloatArray, inputs: FloatArray, actions: NetworkTargets
    ) -> Self:
        layer_inputs, outputs = layout.run_forward(weights, inputs)
        log_likelihood = actions.compute_log_likelihoods(outputs)
        return cls(
            layer_inputs,
            outputs,
            log_likelihood,
            log_likelihood - PRIOR_PRECISION / 2 * np.vecdot(weights, weights),
        )


def _run_levenberg_marquardt(
    layout: NetworkLayout,
    weights: FloatArray,
    inputs: FloatArray,
    actions: NetworkTargets,
    iterations: int,
    rng: np.random.Generator,
) -> list[float]:
    """Update `weights` in place by Levenberg–Marquardt steps, and return each network's log-likelihood.

    A step solves (H + (PRIOR_PRECISION + damping)·I) step = gradient. A network stops after `iterations`
    accepted steps or 3 consecutive stalls, where a rejected step counts as a quarter of a stall.
    """
    network_count, identity = len(weights), np.eye(layout.weight_count)
    rows = sample_exact_count(
        actions.row_count,
        max(
            INITIAL_SAMPLE_ROW_COUNT,
            12 * layout.weight_count // min(layout.output_count, HESSIAN_SKETCH_SIZE),
        ),
    )
    min_gain = MIN_GAIN_PER_ROW * np.clip(actions.row_count, 400, INITIAL_SAMPLE_ROW_COUNT)
    evaluation = _Evaluation.from_weights(layout, weights, inputs, actions)
    log_likelihoods, objective = evaluation.log_likelihood, evaluation.objective
    gradient, hessian = _compute_derivatives(layout, weights, evaluation, actions, rows, rng)
    damping = 0.01 * np.trace(hessian, axis1=1, axis2=2) / layout.weight_count
    stall_counts = np.zeros(network_count)
    step_counts = np.zeros(network_count)
    active = np.arange(network_count)
    while active.size:
        system = hessian[active] + (PRIOR_PRECISION + damping[active])[:, None, None] * identity
        candidate = weights[active] + np.linalg.solve(system, gradient[active, :, None])[..., 0].astype(
            np.float32
        )
        evaluation = _Evaluation.from_weights(
            layout, candidate, inputs if len(active) == network_count else inputs[active], actions
        )
        gain = evaluation.objective - objective[active]
        is_improved = gain > 0
        improved_indices = active[is_improved]
        weights[improved_indices] = candidate[is_improved]
        log_likelihoods[improved_indices] = evaluation.log_likelihood[is_improved]
        objective[improved_indices] = evaluation.objective[is_improved]
        damping[active] = np.where(is_improved, damping[active] / 4, 4 * damping[active] + PRIOR_PRECISION)
        stall_counts[active] = np.where(
            gain > min_gain, 0, stall_counts[active] + np.where(is_improved, 1, 0.25)
        )
        step_counts[improved_indices] += 1
        is_unfinished = (stall_counts[active] < 3) & (step_counts[active] < iterations)
        needs_derivatives = is_improved & is_unfinished
        if needs_derivatives.any():
            if not needs_derivatives.all():
                evaluation.layer_inputs, evaluation.outputs = (
                    [layer[needs_derivatives] for layer in evaluation.layer_inputs],
                    evaluation.outputs[needs_derivatives],
                )
            gradient[active[needs_derivatives]], hessian[active[needs_derivatives]] = _compute_derivatives(
                layout, candidate[needs_derivatives], evaluation, actions, rows, rng
            )
        active = active[is_unfinished]
    return log_likelihoods.tolist()


def _compute_derivatives(
    layout: NetworkLayout,
    weights: FloatArray,
    evaluation: _Evaluation,
    actions: NetworkTargets,
    rows: IndexArray | slice,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return the objective's gradient, and the Gauss–Newton Hessian J′R′RJ, estimated from `rows`.

    J is the Jacobian of the outputs by the weights, and R′R is the information about the outputs. The shapes
    are (network_count, weight_count) and (network_count, weight_count, weight_count).
    """
    network_count = len(weights)
    output_gradient, hessian_root = actions.compute_derivatives(evaluation.outputs, rows)
    layer_gradients = layout.run_backward(weights, evaluation.layer_inputs, output_gradient[:, None])
    weight_gradients = [
        (layer_gradient[:, 0] @ layer_input.mT).reshape(network_count, -1)
        for layer_gradient, layer_input in zip(layer_gradients, evaluation.layer_inputs, strict=True)
    ]
    if layout.output_count > HESSIAN_SKETCH_SIZE:
        hessian_root *= rng.choice(np.array([-1, 1], "f"), (layout.output_count, 1, hessian_root.shape[-1]))
        hessian_root = np.add.reduceat(
            hessian_root, np.arange(HESSIAN_SKETCH_SIZE) * layout.output_count // HESSIAN_SKETCH_SIZE, axis=1
        )
    layer_inputs = [layer[..., rows] for layer in evaluation.layer_inputs]
    jacobian = np.empty(
        (network_count, layout.weight_count, hessian_root.shape[1], hessian_root.shape[-1]), np.float32
    )
    start = 0
    for layer_gradient, layer_input in zip(
        layout.run_backward(weights, layer_inputs, hessian_root), layer_inputs, strict=True
    ):
        shape = (network_count, layer_gradient.shape[2], layer_input.shape[1], *jacobian.shape[2:])
        stop = start + shape[1] * shape[2]
        jacobian_block = jacobian[:, start:stop].reshape(shape, copy=False)
        start = stop
        np.multiply(
            layer_gradient.swapaxes(1, 2)[:, :, None], layer_input[:, None, :, None], out=jacobian_block
        )
    flat_jacobian = jacobian.reshape(network_count, layout.weight_count, -1)
    hessian = (flat_jacobian @ flat_jacobian.mT).astype(float) * (actions.row_count / hessian_root.shape[-1])
    # Rounding can make the Hessian indefinite.
    hessian *= 1 + 1e-6 * np.eye(layout.weight_count)
    return np.hstack(weight_gradients) - PRIOR_PRECISION * weights.astype(float), hessian
