"""A small regression tree. It finds the sharp steps, as of an alarm, that a network would blur."""

import numpy as np

from polspace.data.dataset import FloatArray, IndexArray

MOST_LEAVES = 12
SMALLEST_LEAF = 5
WORTH_A_SPLIT = 20.0
"""The fall in the sum of squares, in units of the variance that is left."""


def stepwise_fit(inputs: FloatArray, targets: FloatArray) -> FloatArray:
    """Each decision's leaf mean of `targets`. The tree grows by its best split, wherever that is."""
    decisions = targets.shape[1]
    fitted = np.tile(targets.mean(axis=1, keepdims=True), decisions)
    leaves = [_best_split(inputs, targets, np.argsort(inputs, axis=1))]
    while len(leaves) < MOST_LEAVES:
        gain, order, side = leaves.pop(max(range(len(leaves)), key=lambda place: leaves[place][0]))
        if gain <= WORTH_A_SPLIT * max(float(np.mean((targets - fitted) ** 2)), 1e-12):
            break
        goes_left = np.zeros(decisions, dtype=bool)
        goes_left[side] = True
        for flags in (goes_left[order], ~goes_left[order]):
            part = order[flags].reshape(len(order), -1)
            fitted[:, part[0]] = targets[:, part[0]].mean(axis=1, keepdims=True)
            leaves.append(_best_split(inputs, targets, part))
    return fitted


def _best_split(
    inputs: FloatArray, targets: FloatArray, order: IndexArray
) -> tuple[float, IndexArray, IndexArray]:
    """`order` sorts a leaf's decisions by each input. Returns the gain, `order`, and one side's decisions."""
    count = order.shape[1]
    if count < 2 * SMALLEST_LEAF:
        return 0.0, order, order[0]
    values = targets[:, order]
    sums = np.cumsum(values - values.mean(axis=2, keepdims=True), axis=2)[..., :-1]
    left = np.arange(1, count)
    allowed = (np.diff(np.take_along_axis(inputs, order, axis=1)) > 0) & (
        np.minimum(left, count - left) >= SMALLEST_LEAF
    )
    gains = (sums**2).sum(axis=0) * count / (left * (count - left)) * allowed
    row, place = np.unravel_index(gains.argmax(), gains.shape)
    return float(gains[row, place]), order, order[row, : place + 1]
