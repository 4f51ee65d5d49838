"""The family-wise error rate (FWER) and the power of `probe` on Gymnasium's Pendulum, with gravity as ω.

    python -m benchmarks.pendulum [--runs 100] [--seed 0]
    pip install stable-baselines3 && python -m benchmarks.pendulum --ppo [--runs 5]

No agent uses the noise feature `gauge`. The default agent is the controller in tests/support/pendulum.py,
which ignores `sin_theta` in the first round, where gravity is 0. With --ppo, Stable-Baselines3 trains a new
agent for each value of gravity.
"""

from itertools import repeat

import gymnasium
import numpy as np

import polspace
from benchmarks.harness import (
    create_executor,
    create_parser,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)
from tests.support.pendulum import FEATURE_NAMES, GRAVITY_CONFIG, make_controller_factory, make_environment


def make_ppo_factory(rng):
    """Return an `adapt` callback for `GymTask` that trains PPO on the three original observations."""
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)

    def train_policy(env, config):
        training_env = gymnasium.make("Pendulum-v1", g=config[0])
        model = PPO("MlpPolicy", training_env, gamma=0.9, learning_rate=1e-3, seed=int(rng.integers(2**31)))
        model.learn(20_000)
        return lambda observation: model.predict(observation[:3])

    return train_policy


def run_study(make_factory, strategy, seed):
    """Return the features that are detected in three rounds of 30 episodes."""
    rng = np.random.default_rng(seed)
    task = polspace.GymTask(
        make=make_environment, config=GRAVITY_CONFIG, adapt=make_factory(rng), names=FEATURE_NAMES
    )
    return polspace.probe(task, strategy=strategy, rounds=3, episodes=30, seed=int(rng.integers(2**31))).used


def main():
    parser = create_parser(__doc__, default_run_count=100)
    parser.add_argument("--ppo", action="store_true")
    args = parser.parse_args()
    seeds = get_run_seeds(args)
    make_factory = make_ppo_factory if args.ppo else make_controller_factory
    unused_features = {"gauge"} if args.ppo else {"gauge", "cos_theta"}
    print_header("strategy", "FWER", *FEATURE_NAMES[:3])
    with create_executor() as executor:
        for strategy in ("information",) if args.ppo else ("information", "random", "fixed"):
            detected_sets = list(executor.map(run_study, repeat(make_factory), repeat(strategy), seeds))
            false_positives = [bool(unused_features & set(detected)) for detected in detected_sets]
            detections = [[name in detected for detected in detected_sets] for name in FEATURE_NAMES[:3]]
            print_row(strategy, format_rate(false_positives), *map(format_rate, detections))


if __name__ == "__main__":
    main()
