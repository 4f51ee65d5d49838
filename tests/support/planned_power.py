"""One Monte Carlo run for the power of the default test at the sample size that `polspace.plan` returns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

import polspace
from tests.support.noise import sample_ar1
from tests.support.seeds import derive_seed

EPISODE_LENGTH = 50
PILOT_EPISODE_COUNT = 30


@dataclass(frozen=True)
class PlanningAgent:
    """A linear agent that uses x0 and x1 of five features, and after the pilot also the target, x2.

    Attributes:
        action_count: The number of discrete actions, or 0 for a continuous action.
        bias_std: The standard deviation of a random intercept for each episode.
        autocorrelation: The lag-1 autocorrelation of the features.
        has_episode_level_target: Whether x2 is constant within each episode.
        effect_size: The effect size of x2 that the study is planned for.
    """

    action_count: int
    bias_std: float = 0.0
    autocorrelation: float = 0.0
    has_episode_level_target: bool = False
    effect_size: float = 0.05

    def generate_arguments(self, rng, episode_count, uses_target):
        """Simulate a log, and return it as keyword arguments for `plan` or `identify`."""
        shape = (episode_count, EPISODE_LENGTH)
        features = 0.8 * sample_ar1(rng, self.autocorrelation, (5, *shape))
        features += 0.6 * sample_ar1(rng, self.autocorrelation, shape)
        if self.has_episode_level_target:
            features[2] = rng.normal(size=(episode_count, 1))
        # The AR(1) process starts from 0, so its standard deviation is slightly below 1.
        features = features.reshape(5, -1) / features[0].std()
        bias = self.bias_std * rng.normal(size=episode_count).repeat(EPISODE_LENGTH)
        predictor = features[0] - 0.5 * features[1] + bias
        effect_size = self.effect_size if uses_target else 0.0
        if self.action_count:
            logits = np.linspace(-0.5, 0.5, self.action_count)[:, None] * predictor
            direction, probabilities = np.eye(self.action_count)[1][:, None], softmax(logits, axis=0)
            marginal_effects = (probabilities * (direction - probabilities[1])).mean(axis=1)
            logits += effect_size / (np.linalg.norm(marginal_effects) / 2**0.5) * direction * features[2]
            action = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
        else:
            action = predictor + rng.normal(size=predictor.shape)
            action += effect_size * action.std() * features[2]
        episode = np.arange(episode_count).repeat(EPISODE_LENGTH)
        return {"data": features.T, "action": action, "episode": episode}


PLANNING_AGENTS = {
    "Gaussian": PlanningAgent(0),
    "2 actions": PlanningAgent(2),
    "4 actions": PlanningAgent(4),
    "Gaussian, a bias for each episode": PlanningAgent(0, bias_std=0.5, autocorrelation=0.8),
    "2 actions, a bias for each episode": PlanningAgent(2, bias_std=0.7, autocorrelation=0.8),
    "Gaussian, an input fixed in each episode": PlanningAgent(
        0, bias_std=0.5, has_episode_level_target=True, effect_size=0.15
    ),
}


def run_planned_study(agent_name, seed):
    """Return the episode count planned from a pilot, and whether a new log of that size detects x2."""
    rng, agent = np.random.default_rng(derive_seed(agent_name, seed)), PLANNING_AGENTS[agent_name]
    pilot = agent.generate_arguments(rng, PILOT_EPISODE_COUNT, uses_target=False)
    episode_count = polspace.plan(**pilot, effect=agent.effect_size)["x2"].episodes
    result = polspace.identify(**agent.generate_arguments(rng, episode_count, uses_target=True))
    return episode_count, "x2" in result.used
