"""Actions with many distinct integers: item IDs are discrete, and counts and ratings are continuous."""

import numpy as np
import pytest

import polspace
from polspace.data.column_spec import ColumnSpec
from polspace.data.dataset import ContinuousAction, Dataset, DiscreteAction
from polspace.io.pipeline import load_data


def make_item_choices(rng, row_count=1500):
    """Each segment prefers its own random half of 30 items."""
    segment, noise = rng.integers(2, size=row_count), rng.normal(size=row_count)
    preference = 2.0 * (rng.permutation(30) % 2 == segment[:, None])
    item_ids = (preference + rng.gumbel(size=(row_count, 30))).argmax(axis=1)
    return {"segment": segment, "noise": noise}, item_ids


def make_integer_responses(rng, kind, row_count=1500):
    cue = rng.normal(size=row_count)
    inputs = {"cue": cue, "rare": rng.random(row_count) < 0.005, "skewed": rng.lognormal(0, 2, row_count)}
    slider = np.clip(50 + 15 * cue + 15 * rng.normal(size=row_count), 0, 100)
    return inputs, {
        "count": rng.poisson(np.exp(2.5 + 0.5 * cue)),
        "heaped": np.where(rng.random(row_count) < 0.5, slider.round(-1), slider.round()),
        "quadratic": (10 * cue**2 + 3 * rng.random(row_count)).round(),
        "deterministic": (40 + 8 * cue).round(),
        "unrelated": rng.integers(40, size=row_count),
    }[kind]


def load_action(inputs, values, name, **options) -> Dataset:
    return load_data(inputs | {name: values}, ColumnSpec(action=name, **options))


@pytest.mark.parametrize("name", ["item_id", "action"])
def test_item_ids_are_discrete(name):
    inputs, values = make_item_choices(np.random.default_rng(0))
    assert isinstance(load_action(inputs, values, name).actions[0], DiscreteAction)
    assert list(polspace.identify(inputs | {name: values}, action=name).used) == ["segment"]


@pytest.mark.parametrize("name", ["item_id", "productCode", "arm", "chosen item"])
def test_identifier_name_makes_action_discrete(name):
    inputs, values = make_integer_responses(np.random.default_rng(1), "unrelated")
    assert isinstance(load_action(inputs, values, name).actions[0], DiscreteAction)
    assert isinstance(load_action(inputs, values, name, policy="gaussian").actions[0], ContinuousAction)


@pytest.mark.parametrize("kind", ["count", "heaped", "quadratic", "deterministic"])
def test_quantities_stay_continuous(kind):
    dataset = load_action(*make_integer_responses(np.random.default_rng(2), kind), "action")
    assert isinstance(dataset.actions[0], ContinuousAction)
    assert "'cue' varies smoothly" in dataset.notes[0]


@pytest.mark.parametrize("name", ["bid", "item_count", "n_item", "amount_paid", "rating"])
def test_quantity_name_makes_action_continuous(name):
    dataset = load_action(*make_item_choices(np.random.default_rng(3)), name)
    assert isinstance(dataset.actions[0], ContinuousAction)
    assert "may instead be labels" not in dataset.notes[0]


def test_ambiguous_integers_are_continuous_with_note():
    inputs, values = make_integer_responses(np.random.default_rng(4), "unrelated")
    dataset = load_action(inputs, values, "action")
    assert isinstance(dataset.actions[0], ContinuousAction)
    assert "may instead be labels" in dataset.notes[0]
    assert "`categorical='action'`" in dataset.notes[0]
    assert isinstance(load_action(inputs, values, "action", categorical="action").actions[0], DiscreteAction)
