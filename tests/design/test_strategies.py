"""Strategies that are defined outside the package, on each kind of backend."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import polspace
from polspace.design.state import Proposal
from polspace.design.strategies import STRATEGIES
from tests.support import pendulum


class UpperBoundStrategy:
    """Proposes the upper bound of ω once."""

    def propose_config(self, state, backend, rng):
        return Proposal(backend.config.high, state.undetected_features) if state.round_count < 2 else None


class ConstantStrategy:
    def __init__(self, proposal):
        self.proposal = proposal

    def propose_config(self, state, backend, rng):
        return self.proposal


class SamplingStrategy:
    def propose_config(self, state, backend, rng):
        return Proposal(backend.sample_config(rng), state.undetected_features)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_upper_bound(env):
    return polspace.environments(env).envs[0]["config"]["high"]


def test_probe_runs_strategy_object_on_jax_environment():
    result = polspace.probe("cue-task", uses="cue_0,cue_5", strategy=UpperBoundStrategy())
    assert [step.used for step in result.rounds] == [["cue_0"], ["cue_0", "cue_5"]]
    assert result.rounds[1].config == get_upper_bound("cue-task")


def test_probe_runs_strategy_object_on_gym_task():
    task = polspace.GymTask(
        make=pendulum.make_environment,
        config=pendulum.GRAVITY_CONFIG,
        adapt=pendulum.make_controller_factory(np.random.default_rng(0)),
        policy="gaussian",
    )
    result = polspace.probe(task, strategy=UpperBoundStrategy(), episodes=10)
    assert [step.config for step in result.rounds[1:]] == [get_upper_bound(task)]


def test_study_stores_proposal_of_strategy_object():
    study = polspace.Study.init("study", env="cue-task")
    polspace.simulate("cue-task", uses="cue_0", out="log.csv")
    study.add("log.csv")
    assert study.next(strategy=UpperBoundStrategy()).config == get_upper_bound("cue-task")
    assert polspace.Study("study").next().config == get_upper_bound("cue-task")


def test_study_runs_strategy_object_on_trial_table():
    pd.DataFrame({"gain": [None, *range(20)], "loss": np.arange(21) % 4}).to_csv("trials.csv", index=False)
    study = polspace.Study.init("study", candidates="trials.csv", action="accept", trials=20)
    for row_number in (1, 2.5, 22):
        with pytest.raises(polspace.InputError, match="invalid configuration"):
            study.next(strategy=ConstantStrategy(Proposal([row_number] * 20, [])))
    next_round = study.next("show.csv", strategy=SamplingStrategy())
    assert sorted(next_round.config) == list(range(2, 22))
    assert pd.read_csv("show.csv").gain.tolist() == [row_number - 2 for row_number in next_round.config]


def test_registered_strategy_is_available_by_name(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "upper", f"{__name__}:UpperBoundStrategy")
    study = polspace.Study.init("study", env="cue-task", strategy="upper")
    polspace.simulate("cue-task", uses="cue_0", out="log.csv")
    study.add("log.csv")
    assert polspace.Study("study").next().config == get_upper_bound("cue-task")


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("best", "no strategy 'best'"),
        (UpperBoundStrategy, "an instance of a class"),
        (lambda state, backend, rng: None, "propose_config"),
        (ConstantStrategy([0.5] * 6), "a Proposal or None, not a list"),
        (ConstantStrategy(Proposal([0.5], [])), "needs 6 numbers"),
        (ConstantStrategy(Proposal([np.nan] * 6, [])), "invalid configuration"),
        (ConstantStrategy(Proposal([0.5] * 6, ["cue_9"])), "cue_9"),
    ],
)
def test_probe_rejects_invalid_strategy(strategy, message):
    with pytest.raises(polspace.InputError, match=message):
        polspace.probe("cue-task", uses="cue_0", strategy=strategy)


def test_init_rejects_strategy_object():
    with pytest.raises(polspace.InputError, match=r"Study\.next"):
        polspace.Study.init("study", env="cue-task", strategy=UpperBoundStrategy())


def test_registry_does_not_import_numpy():
    code = "import polspace.design.strategies, sys; print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
