"""The family-wise error rate (FWER) and the power for a PPO agent on CartPole, with three placebo features.

    pip install stable-baselines3
    python -m benchmarks.ppo [--runs 200] [--seed 0]

One agent is recorded for 60 episodes with sampled actions and 60 with greedy actions. Each run takes 10
episodes of one kind, and adds new placebos: white noise, a noisy copy of the pole angle and a random walk.
"""

from itertools import repeat

import gymnasium
import numpy as np

import polspace
from benchmarks.harness import (
    create_executor,
    create_parser,
    format_percentage,
    format_rate,
    get_run_seeds,
    print_header,
    print_row,
)

STATE_FEATURES = ("cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity")
PLACEBO_FEATURES = ("noise", "angle_copy", "walk")
POLICIES = ("auto", "neural")
EPISODE_COUNT = 60
EPISODES_PER_RUN = 10


def collect_episodes(seed):
    """Train PPO, and return its sampled and greedy episodes, as arrays with rows of (*state, action)."""
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    agent = PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu").learn(30_000)
    env = gymnasium.make("CartPole-v1")
    episodes_by_kind = {"sampled": [], "greedy": []}
    for kind, episodes in episodes_by_kind.items():
        for episode_index in range(EPISODE_COUNT):
            state, rows, is_done = env.reset(seed=seed * EPISODE_COUNT + episode_index)[0], [], False
            while not is_done:
                action = int(agent.predict(state, deterministic=kind == "greedy")[0])
                rows.append([*state, action])
                state, _, terminated, truncated, _ = env.step(action)
                is_done = terminated or truncated
            episodes.append(np.array(rows))
    return episodes_by_kind


def run_with_placebos(episodes, seed):
    """Return, for each of `POLICIES`, whether any placebo and each state feature is detected."""
    rng = np.random.default_rng(seed)
    sampled_episodes = [
        episodes[index] for index in rng.choice(EPISODE_COUNT, EPISODES_PER_RUN, replace=False)
    ]
    lengths = list(map(len, sampled_episodes))
    *state, action = np.vstack(sampled_episodes).T
    noise = rng.normal(size=(2, len(action)))
    random_walk = np.concatenate([rng.normal(size=length).cumsum() for length in lengths])
    placebos = noise[0], state[2] + rng.choice([0.1, 0.5]) * state[2].std() * noise[1], random_walk
    table = dict(zip(STATE_FEATURES + PLACEBO_FEATURES, (*state, *placebos), strict=True))
    episode = np.repeat(np.arange(EPISODES_PER_RUN), lengths)
    results = [polspace.identify(table, action=action, episode=episode, policy=policy) for policy in POLICIES]
    return [
        [bool(set(result.used) & set(PLACEBO_FEATURES)), *(name in result.used for name in STATE_FEATURES)]
        for result in results
    ]


def main():
    args = create_parser(__doc__, default_run_count=200).parse_args()
    seeds = get_run_seeds(args)
    print_header("agent", "mean return", "policy", "FWER", *STATE_FEATURES)
    with create_executor() as executor:
        for kind, episodes in executor.submit(collect_episodes, args.seed).result().items():
            outcomes = np.array(list(executor.map(run_with_placebos, repeat(episodes), seeds, chunksize=5)))
            # CartPole's reward is 1 per step.
            mean_return = np.mean(list(map(len, episodes)))
            for policy, (false_positives, *detections) in zip(
                POLICIES, outcomes.transpose(1, 2, 0), strict=True
            ):
                print_row(
                    kind,
                    f"{mean_return:.0f}",
                    policy,
                    format_rate(false_positives),
                    *map(format_percentage, detections),
                )


if __name__ == "__main__":
    main()
