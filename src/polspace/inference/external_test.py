"""The adapter around a user's `FeatureTest`, which simplifies its input and validates its output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polspace.data.chunked import AnyDataset
from polspace.data.dataset import Feature
from polspace.errors import InputError
from polspace.inference.codes import Note, NoteCode
from polspace.inference.feature_test import FeatureTest, FeatureTestResults, get_test_name


@dataclass(frozen=True)
class ExternalTest:
    """Runs `test` on the encodable features. A long log is sampled, unless `test.accepts_chunked_data`."""

    test: FeatureTest

    def run(
        self, data: AnyDataset, features: Sequence[Feature], *, rng: np.random.Generator
    ) -> FeatureTestResults:
        """See `FeatureTest`.

        Raises:
            InputError: The test returned something other than p-values of the features that it was given.
        """
        test_data: Any = data if getattr(self.test, "accepts_chunked_data", False) else data.sample
        features = [feature for feature in features if not feature.untestable_reason]
        results = self.test.run(test_data, features, rng=rng)
        self._validate_results(results, {feature.name for feature in features})
        if test_data is data:
            return results
        row_counts = {"sample_row_count": test_data.row_count, "row_count": data.row_count}
        return replace(results, notes=[*results.notes, Note(NoteCode.TEST_ON_SAMPLE, row_counts)])

    def _validate_results(self, results: object, feature_names: set[str]) -> None:
        prefix = f"`test`: {get_test_name(self.test)}.run()"
        if not (isinstance(results, FeatureTestResults) and hasattr(results.p_values, "items")):
            raise InputError(f"{prefix} must return FeatureTestResults(p_values={{feature.name: p_value}}).")
        for name, p_value in results.p_values.items():
            if name not in feature_names:
                raise InputError(f"{prefix} returned a p-value for {name!r}, which is not a tested feature.")
            if not (0 <= p_value <= 1 or math.isnan(p_value)):
                raise InputError(f"{prefix} returned {p_value} for {name!r}. A p-value must be from 0 to 1.")
