"""Holding what a line has found to the test of another model too."""

from dataclasses import replace

import numpy as np
from scipy import special

from polspace.data.dataset import DiscreteAction, FloatArray
from polspace.inference.config import Settings
from polspace.inference.default_test.confirmation import Confirmation
from polspace.inference.default_test.evidence import Evidence
from polspace.inference.default_test.variables import Variables
from polspace.inference.multiple_testing import adjust_testable_p_values
from polspace.models.linear import LinearModel


def allowing_lapses(
    line: LinearModel, evidence: Evidence, suspects: list[int], settings: Settings
) -> Evidence:
    """Picked trials magnify the bias that lapses leave, and pooling adds it up over the rounds."""
    from polspace.models.lapses import compute_lapse_ratios

    choice, variables = line.dataset.actions[0], Variables.of(line)
    if len(line.dataset.actions) > 1 or not isinstance(choice, DiscreteAction):
        return evidence
    ratios = compute_lapse_ratios(choice, variables.values, variables.owner == np.array(suspects)[:, None])
    p_values = special.chdtrc([line.count_dof({feature}) for feature in suspects], ratios)
    return held_to(evidence, suspects, p_values, {}, settings)


def held_to(
    evidence: Evidence,
    suspects: list[int],
    second: FloatArray,
    rivals: dict[int, Confirmation],
    settings: Settings,
) -> Evidence:
    """Each suspect's p-value becomes the larger of its own and the `second`."""
    places = [evidence.features.index(feature) for feature in suspects]
    p_value, sizes = evidence.p_value.copy(), evidence.effects.copy()
    p_value[places] = np.maximum(p_value[places], second)
    p_adjusted = adjust_testable_p_values(p_value, evidence.testable, settings.correction)
    lost = {
        places[index]: rival for index, rival in rivals.items() if p_adjusted[places[index]] > settings.alpha
    }
    sizes[list(lost), 1] = 0.0
    return replace(
        evidence, p_value=p_value, p_adjusted=p_adjusted, effects=sizes, rivals=evidence.rivals | lost
    )
