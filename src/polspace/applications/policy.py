"""A cloned policy: prediction, sampling, saving and loading. docs/cloning.md specifies its file."""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from polspace.applications.document import FORMAT_NAME, FORMAT_VERSION
from polspace.applications.inputs import InputEncoder, InputTable
from polspace.data.column_spec import Names
from polspace.data.dataset import FloatArray
from polspace.errors import InputError
from polspace.io.atomic import Destination, compute_checksum, list_input_paths
from polspace.io.names import format_names
from polspace.models import mlp
from polspace.models.predictor import NetworkTerm, Predictor, compute_probabilities
from polspace.report.formatting import join_names

if TYPE_CHECKING:
    from polspace.gym.layout import Layout


class ClonedPolicy:
    """A policy that is built from its JSON document alone, so that saving and loading do not change it.

    `probabilities`, `predict` and `sample` take a dict, or a pandas, Polars or Arrow table, with a scalar or
    a column for each name in `inputs`. Their results have the broadcast shape of those columns. They raise
    `InputError` for an absent column, a missing value or an unknown category.

    Attributes:
        document: The JSON document.
        inputs: The names of the input columns that the policy requires.
        actions: The names of the action columns.
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        self.document = document
        self._encoder = InputEncoder(document)
        self._components = document["actions"]
        self._predictor = _build_predictor(document)
        self.inputs = self._encoder.column_names
        self.actions: list[str] = [name for component in self._components for name in component["names"]]

    def __repr__(self) -> str:
        kind = "neural" if self._predictor.network_term else "linear"
        return (
            f"<A {kind} policy for {join_names(self.actions)}, from {join_names(self.inputs) or 'no input'}>"
        )

    def probabilities(self, inputs: InputTable) -> dict[str, dict[Any, FloatArray]]:
        """Return the probability of each label, for each discrete action column."""
        predictions, shape = self._predict_components(inputs)
        return {
            component["names"][0]: dict(zip(component["labels"], prediction.reshape(-1, *shape), strict=True))
            for component, prediction in zip(self._components, predictions, strict=True)
            if "labels" in component
        }

    def predict(self, inputs: InputTable) -> dict[str, Any]:
        """Return the most probable label or the mean, for each action column."""
        return self._select_actions(inputs, None)

    def sample(self, inputs: InputTable, seed: int | np.random.Generator | None = None) -> dict[str, Any]:
        """Sample each action column from the policy's distribution."""
        return self._select_actions(inputs, np.random.default_rng(seed))

    def agent(
        self, env: object, names: Names | None = None, seed: int | None = None, deterministic: bool = False
    ) -> Callable[..., Any]:
        """Return a function from an observation of a Gymnasium environment to an action.

        Args:
            env: The environment.
            names: A name for each element of the observation, as for `record`.
            seed: The seed for sampling actions.
            deterministic: Return the action of `predict` instead of a sample.

        Raises:
            InputError: The environment's observations or actions do not match the policy's.
        """
        from polspace.gym.layout import Layout

        select_action = self.bind_to_layout(Layout(env, names), np.random.default_rng(seed))
        return partial(select_action, deterministic=True) if deterministic else select_action

    def bind_to_layout(self, layout: Layout, rng: np.random.Generator) -> Callable[..., Any]:
        """Return a function `(observation, deterministic=False)` that returns an action in `layout`.

        It encodes an unknown category as the mean of the known ones, so that an episode can continue.

        Raises:
            InputError: The observations or actions of `layout` do not match the policy's.
        """
        observation_indices = {
            name: index
            for names in (layout.default_feature_names, layout.features)
            for index, name in enumerate(names)
        }
        if missing_names := [name for name in self.inputs if name not in observation_indices]:
            raise InputError(
                f"The policy needs {format_names(missing_names)}, but the environment has "
                f"{format_names(layout.features)}. Name its observations with `names`."
            )
        if len(self.actions) != len(layout.actions):
            raise InputError(
                f"The policy sets {format_names(self.actions)}, but the environment "
                f"{format_names(layout.actions)}."
            )
        # Match the environment's actions to the policy's columns by name if possible, otherwise by position.
        if set(self.actions) == set(layout.actions):
            column_by_action = {name: name for name in self.actions}
        else:
            column_by_action = dict(zip(layout.actions, self.document["order"], strict=True))
        if any(
            isinstance(label, str) for component in self._components for label in component.get("labels", ())
        ):
            raise InputError(
                "The policy's actions are strings. Clone a log that has the environment's numbers."
            )

        def select_action(observation: Any, deterministic: bool = False) -> Any:
            values = np.concatenate(layout.flatten_observation(observation), dtype=float)
            inputs = {name: values[observation_indices[name]] for name in self.inputs}
            actions = self._select_actions(inputs, None if deterministic else rng, impute_unknown=True)
            return layout.unflatten_action(
                [np.array([actions[column_by_action[name]] for name in leaf.names]) for leaf in layout.action]
            )

        return select_action

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the policy as JSON.

        Args:
            path: A `.json` file. It replaces only an unedited policy.
            overwrite: Also replace any other file.

        Raises:
            InputError: The file may not be replaced, or cannot be written.
        """
        checksum = compute_checksum(_serialize_document(self.document))
        with _create_destination(path, overwrite).write_file() as temporary_file:
            temporary_file.write_bytes(_serialize_document({**self.document, "checksum": checksum}))

    def _select_actions(
        self, inputs: InputTable, rng: np.random.Generator | None, impute_unknown: bool = False
    ) -> dict[str, Any]:
        """Sample each action column with `rng`, or take its mode or mean if `rng` is None."""
        predictions, shape = self._predict_components(inputs, impute_unknown)
        actions: dict[str, Any] = {}
        for component, prediction in zip(self._components, predictions, strict=True):
            if "labels" in component:
                # The argmax of p/E, with E ~ Exp(1), is a categorical sample (the Gumbel-max trick).
                scores = prediction if rng is None else prediction / rng.exponential(size=prediction.shape)
                columns = [np.array(component["labels"])[scores.argmax(axis=0)]]
            else:
                if rng is not None:
                    prediction = prediction + np.array(component["noise"]) @ rng.normal(size=prediction.shape)
                columns = [
                    np.clip(values, *(limits or (None, None)))
                    for values, limits in zip(prediction, component["limits"], strict=True)
                ]
            for name, column in zip(component["names"], columns, strict=True):
                actions[name] = column.reshape(shape)[()]  # a 0-d array becomes a scalar
        return actions

    def _predict_components(
        self, inputs: InputTable, impute_unknown: bool = False
    ) -> tuple[list[FloatArray], tuple[int, ...]]:
        """Evaluate the policy.

        Returns:
            For each action component, its probabilities (label_count, row_count) or its means
            (dimension_count, row_count); and the shape of a column of `inputs`.
        """
        matrix, availability_mask, shape = self._encoder.encode_table(inputs, impute_unknown)
        outputs = self._predictor.compute_outputs(matrix)
        predictions, start = [], 0
        for component in self._components:
            if "labels" in component:
                stop = start + len(component["labels"]) - 1
                predictions.append(compute_probabilities(outputs[start:stop], availability_mask))
            else:
                stop = start + len(component["names"])
                predictions.append(outputs[start:stop])
            start = stop
        return predictions, shape


def _build_predictor(document: Mapping[str, Any]) -> Predictor:
    input_count, output_count = len(document["rows"]), len(document["constant"])
    network_term = None
    if network := document["network"]:
        weights, center, scale, gains = (
            np.array(network[key], float) for key in ("weights", "centre", "scale", "gains")
        )
        architecture = mlp.NetworkLayout(input_count, tuple(network["hidden"]), gains.shape[1])
        network_term = NetworkTerm(architecture, weights, np.arange(input_count), center, scale, gains)
    slopes = np.array(document["slopes"], float).reshape(output_count, input_count)
    return Predictor(slopes, np.array(document["constant"], float), network_term)


def check_destination(path: str | os.PathLike[str], overwrite: bool = False, inputs: object = None) -> None:
    """Check, before fitting, that `ClonedPolicy.save` may write to `path` and that it is not among `inputs`.

    Raises:
        InputError: The file may not be replaced, or cannot be written.
    """
    _create_destination(path, overwrite, inputs).validate_path()


def _create_destination(path: str | os.PathLike[str], overwrite: bool, inputs: object = None) -> Destination:
    if Path(path).suffix.lower() != ".json":
        raise InputError(f"`out` needs a name that ends in .json, not {str(path)!r}.")
    description = "a policy, or was edited"
    return Destination(Path(path), "out", description, _is_saved_policy, overwrite, list_input_paths(inputs))


def _is_saved_policy(path: Path) -> bool:
    serialized, content = _serialize_document(load_policy(path).document), path.read_bytes()
    # Policies of the first release have no checksum.
    return content == serialized or json.loads(content).get("checksum") == compute_checksum(serialized)


def _serialize_document(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, allow_nan=False).encode()


def load_policy(path: str | os.PathLike[str]) -> ClonedPolicy:
    """Load a policy that `clone` saved. The file is JSON, so loading it executes no code.

    Raises:
        InputError: The file is unreadable, is not a valid policy, or has a newer format version.
    """
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
        if document["format"] != FORMAT_NAME:
            raise ValueError
        if document["version"] > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a later polspace. Upgrade to open it.")
        document.pop("checksum", None)
        policy = ClonedPolicy(document)
        # One prediction validates the document's keys and array shapes.
        policy.sample({name: document["levels"].get(name, [0.0])[0] for name in policy.inputs}, 0)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a policy that `polspace clone` saved, or it is damaged.") from error
    return policy
