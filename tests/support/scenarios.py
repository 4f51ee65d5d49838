"""Simulated agents with known used features, under the kinds of misspecification that real logs have.

`simulated_log.py` describes the features. A scenario's name seeds its runs and labels its row in
docs/measurements.md, so renaming a scenario changes its data. The names use these terms:

    model right  the linear model is well specified
    loop         an unused feature depends on past actions
    proxy        an unused feature is a noisy copy of a nonlinear term of the policy
    bystander    an unused feature is linearly correlated with a used one
    sticky       the action depends on the previous action
    slow         strongly autocorrelated
    wandering    a random walk
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.simulated_log import BINARY_INFORMATION, SimulatedLog

SCENARIOS = {}


@dataclass(frozen=True)
class Scenario:
    name: str
    simulate: Callable[[SimulatedLog], object]
    """Adds the actions to a log, in place."""
    is_well_specified: bool = False
    """Whether the linear model holds, in which case the power of Wilks's test is the baseline."""

    def generate_log(self, seed, row_count, episode_count):
        log = SimulatedLog(np.random.default_rng(seed), row_count, episode_count)
        self.simulate(log)
        return log


def register_scenario(name, is_well_specified=False):
    """Return a decorator that adds a simulation function to `SCENARIOS`."""

    def register_function(simulate):
        SCENARIOS[name] = Scenario(name, simulate, is_well_specified)
        return simulate

    return register_function


@register_scenario("Gaussian, model right", is_well_specified=True)
def simulate_gaussian(log):
    log.set_action(log.compute_predictor() + log.sample_normal())


@register_scenario("2 actions, model right", is_well_specified=True)
def simulate_binary(log):
    log.sample_binary_action(log.compute_predictor(BINARY_INFORMATION))


@register_scenario("4 actions, model right", is_well_specified=True)
def simulate_four_actions(log):
    log.sample_softmax_action(log.sample_logits(4))


@register_scenario("AR(0.8) noise")
def simulate_ar1_noise(log):
    log.set_action(log.compute_predictor() + log.sample_ar1(0.8))


@register_scenario("heteroskedastic")
def simulate_heteroskedastic_noise(log):
    noise_std = 0.3 + np.abs(log["correlated"]) + 2 * log["rare"] + 0.3 * log["skewed"]
    log.set_action(log.compute_predictor() + noise_std / np.mean(noise_std**2) ** 0.5 * log.sample_normal())


@register_scenario("episode bias")
def simulate_episode_bias(log):
    log.set_action(log.compute_predictor() + 0.7 * log.sample_per_episode() + 0.7 * log.sample_normal())


@register_scenario("episode bias, unequal lengths")
def simulate_unequal_episode_lengths(log):
    weights = log.rng.lognormal(0, 1, log.episode_count)
    lengths = 1 + log.rng.multinomial(log.row_count - log.episode_count, weights / weights.sum())
    log.sample_features(np.repeat(np.arange(log.episode_count), lengths))
    simulate_episode_bias(log)


@register_scenario("slow drift")
def simulate_sinusoidal_bias(log):
    log.set_action(log.compute_predictor() + 0.7 * log.sample_sinusoid() + 0.7 * log.sample_normal())


@register_scenario("2 actions, bias and drift")
def simulate_binary_bias_and_drift(log):
    log.sample_binary_action(
        log.compute_predictor(BINARY_INFORMATION)
        + 0.7 * log.sample_per_episode()
        + 0.7 * log.sample_sinusoid()
    )


def add_nonstationary_features(log):
    """Add two unused features, a linear trend and a random walk, and return an independent random walk."""
    log.table |= {"trial": np.arange(log.row_count), "walk": log.sample_normal().cumsum()}
    return log.rng.choice([1, 3]) * log.sample_normal().cumsum() / log.row_count**0.5


@register_scenario("wandering bias, slow inputs")
def simulate_random_walk_bias(log):
    log.set_action(log.compute_predictor() + add_nonstationary_features(log) + log.sample_normal())


@register_scenario("2 actions, wandering bias, slow inputs")
def simulate_binary_random_walk_bias(log):
    log.sample_binary_action(log.compute_predictor(BINARY_INFORMATION) + add_nonstationary_features(log))


@register_scenario("sticky choices")
def simulate_perseveration(log, previous_action_weight=1.5, noise_scale=1.0):
    """Simulate actions of ±1 whose log odds depend on the previous action of the episode."""
    previous_action, actions = 0, []
    utilities = log.compute_predictor(BINARY_INFORMATION) + noise_scale * log.rng.logistic(size=log.row_count)
    for utility, is_start in zip(utilities.tolist(), log.is_episode_start.tolist(), strict=True):
        previous_action = 1 if utility + previous_action_weight * previous_action * (not is_start) > 0 else -1
        actions.append(previous_action)
    log.set_action(np.array(actions))


def add_lapses(log, lapse_rate):
    """Replace each action with a uniformly random one, with probability `lapse_rate`."""
    random_actions = log.rng.integers(log["action"].max() + 1, size=log.row_count)
    log.set_action(np.where(log.rng.random(log.row_count) < lapse_rate, random_actions, log["action"]))


@register_scenario("10% lapses")
def simulate_lapses(log):
    log.sample_binary_action(3 * log.compute_predictor(BINARY_INFORMATION * 3))
    add_lapses(log, 0.1)


@register_scenario("epsilon-greedy")
def simulate_epsilon_greedy(log):
    simulate_greedy(log)
    add_lapses(log, 0.1)


@register_scenario("argmax (separation)", is_well_specified=True)
def simulate_greedy(log):
    log.set_action((log.compute_predictor(BINARY_INFORMATION) > 0) * 1)


@register_scenario("noise-free linear", is_well_specified=True)
def simulate_deterministic_linear(log):
    log.set_action(log.compute_predictor())


@register_scenario("30% clipped")
def simulate_clipped_action(log):
    action = log.compute_predictor() + log.sample_normal()
    log.set_action(np.clip(action, *np.quantile(action, [0.15, 0.85])))


def with_action_feedback(simulate):
    """Wrap `simulate` so that the unused feature `skewed` depends on past actions."""

    def simulate_with_feedback(log):
        simulate(log)
        log.add_action_feedback()

    return simulate_with_feedback


register_scenario("AR noise, loop")(with_action_feedback(simulate_ar1_noise))
register_scenario("sticky, loop")(with_action_feedback(simulate_perseveration))
register_scenario("episode bias, loop")(with_action_feedback(simulate_episode_bias))


@register_scenario("AR(2) noise, loop")
@with_action_feedback
def simulate_ar2_noise(log):
    log.set_action(log.compute_predictor() + log.filter_ar1(log.sample_ar1(0.6), 0.6))


@register_scenario("2 actions, fading bias, loop")
@with_action_feedback
def simulate_binary_ar1_bias(log):
    log.sample_binary_action(log.compute_predictor(BINARY_INFORMATION) + 1.5 * log.sample_ar1(0.9))


@register_scenario("AR noise, uses position but not velocity")
def simulate_position_controller(log, control_law=lambda position: position):
    """Simulate closed-loop control on position (`strong`), with velocity (`correlated`) logged but unused."""
    position, velocity, rows = 0.0, 0.0, []
    for disturbance, is_start in zip(
        (log.compute_weak_term() + log.sample_ar1(0.8)).tolist(), log.is_episode_start.tolist(), strict=True
    ):
        if is_start:
            position, velocity = log.rng.normal(size=2).tolist()
        action = disturbance - control_law(position)
        rows.append((position, velocity, action))
        velocity = 0.7 * velocity + 0.5 * action
        position += 0.3 * velocity
    log.table["strong"], log.table["correlated"], action = np.array(rows).T
    log.set_action(action)


@register_scenario("the same, nonlinear, with two other inputs")
def simulate_nonlinear_position_controller(log):
    simulate_position_controller(log, lambda position: 2 * math.tanh(3 * position))
    log.table = {name: log[name] for name in ("strong", "correlated", "weak", "weak_iid", "action")}


def compute_quadratic_term(log):
    """Return the centred square of `strong`, which is uncorrelated with `strong` itself."""
    return 0.7 * (log["strong"] ** 2 - 1)


@register_scenario("uses x², correlated bystander")
def simulate_quadratic(log):
    log.set_action(log.compute_predictor() + compute_quadratic_term(log) + log.sample_normal())


@register_scenario("uses x², proxy")
def simulate_quadratic_with_proxy(log):
    simulate_quadratic(log)
    log.set_proxy(compute_quadratic_term(log))


@register_scenario("uses x², proxy 99.5% the same")
def simulate_quadratic_with_collinear_proxy(log):
    simulate_quadratic(log)
    log.set_proxy(compute_quadratic_term(log), noise_std=0.005**0.5)


@register_scenario("2 actions, uses x², proxy")
def simulate_binary_quadratic_with_proxy(log):
    log.sample_binary_action(log.compute_predictor(BINARY_INFORMATION) + compute_quadratic_term(log))
    log.set_proxy(compute_quadratic_term(log))


@register_scenario("noise-free tanh, proxy")
def simulate_tanh_with_proxy(log):
    log.set_action(np.tanh(2 * log["strong"]) + log.compute_weak_term())
    log.set_proxy(np.tanh(2 * log["strong"]))


@register_scenario("uses a product, proxy")
def simulate_interaction_with_proxy(log):
    interaction = log["strong"] * log["weak_iid"]
    log.set_action(log.compute_predictor() + interaction + log.sample_normal())
    log.set_proxy(interaction)


@register_scenario("30% clipped, proxy")
def simulate_clipped_action_with_proxy(log):
    action = 2 * log["strong"] + 0.5 * (log.compute_weak_term() + log.sample_normal())
    log.set_action(np.clip(action, *np.quantile(action, [0.15, 0.85])))
    log.set_proxy(np.clip(log["strong"], -1, 1), noise_std=0.3)


@register_scenario("epsilon-greedy, proxy")
def simulate_epsilon_greedy_with_proxy(log):
    simulate_epsilon_greedy(log)
    log.set_proxy(np.tanh(3 * log["strong"]))


def simulate_network(log):
    """Simulate a random network of four tanh units, and return its activations, of shape (row_count, 4)."""
    weights = log.rng.normal(size=(3, 4)) * [[1.2], [0.6], [0.6]]
    activations = np.tanh(
        np.column_stack([log["strong"], log["weak"], log["weak_iid"]]) @ weights + log.rng.normal(size=4)
    )
    log.set_action(activations @ log.rng.normal(size=4) + 0.5 * log.sample_normal())
    return activations


register_scenario("network, correlated bystander")(simulate_network)


@register_scenario("network, proxy from its hidden units")
def simulate_network_with_proxy(log):
    log.set_proxy(simulate_network(log)[:, :2].sum(axis=1))


@register_scenario("linear agent on overlapping bumps", is_well_specified=True)
def simulate_radial_basis_features(log):
    """The features are eight radial basis functions of one state, and the agent uses three of them."""
    state = 1.2 * log.sample_ar1(0.5)
    centres = dict(zip(log.table, np.linspace(-2.1, 2.1, 8)[[4, 1, 6, 0, 2, 3, 5, 7]], strict=True))
    log.table = {name: np.exp(-((state - centre) ** 2) / 0.5) for name, centre in centres.items()}
    design_matrix = np.column_stack([*log.table.values(), np.ones(log.row_count)])
    standard_errors = np.diag(np.linalg.inv(design_matrix.T @ design_matrix)) ** 0.5
    log.set_action(design_matrix[:, :3] @ (standard_errors[:3] * [12, 4, 4]) + log.sample_normal())


@register_scenario("really uses the proxy x² + noise")
def simulate_used_proxy(log):
    """Wilks's power is unattainable: only the proxy's noise distinguishes this agent from one using x²."""
    log.table["weak"] = compute_quadratic_term(log) + 0.5 * log.sample_normal()
    simulate_gaussian(log)


@register_scenario("uses a logged x²", is_well_specified=True)
def simulate_logged_quadratic(log):
    log.table["weak"] = compute_quadratic_term(log)
    simulate_gaussian(log)


def set_vector_action(log, noise):
    """Set an action of three correlated components, given `noise` of shape (row_count, 3)."""
    mixing_matrix = np.array([[1.0, 0.6, 0.3], [0.0, 0.8, 0.3], [0.0, 0.0, 0.9]])
    action = (
        np.column_stack([log["strong"], 1.1 * log.compute_weak_term(), np.zeros(log.row_count)]) + noise
    ) @ mixing_matrix
    log.table |= {f"a{index}": column for index, column in enumerate(action.T)}
    log.options = {"action": ["a0", "a1", "a2"]}


@register_scenario("3 dimensions, model right", is_well_specified=True)
def simulate_vector_action(log):
    set_vector_action(log, log.rng.normal(size=(log.row_count, 3)))


@register_scenario("3 dimensions, AR noise, proxy")
def simulate_misspecified_vector_action(log):
    set_vector_action(
        log,
        np.column_stack(
            [log.sample_ar1(0.8), log.sample_normal(), log.sample_normal() + compute_quadratic_term(log)]
        ),
    )
    log.set_proxy(compute_quadratic_term(log))


@register_scenario("two choices that share their noise")
def simulate_correlated_action_components(log):
    noise = log.rng.logistic(size=log.row_count)
    log.table |= {
        "move": np.digitize(log.compute_predictor(BINARY_INFORMATION) + noise, [-0.7, 0.7]),
        "fire": (noise > log["strong"]) * 1,
    }
    log.options = {"action": ["move", "fire"]}


def add_categories_and_groups(log):
    """Make two unused features categorical, and define one used and one unused feature group."""
    log.table["rare"] = log.rng.choice(list("abcdef"), log.row_count, p=[0.4, 0.3, 0.15, 0.1, 0.03, 0.02])
    log.table["constant"] = log.rng.choice(list("xyz"), log.episode_count)[log.episode]
    log.table |= {"weak_a": log.table.pop("weak"), "weak_b": log.sample_ar1(0.5)}
    log.options["group"] = {"weak": ["weak_a", "weak_b"], "pair": ["offset", "skewed"]}


@register_scenario("groups and categories, model right", is_well_specified=True)
def simulate_categories(log):
    simulate_binary(log)
    add_categories_and_groups(log)


@register_scenario("groups and categories, bias and drift")
def simulate_misspecified_categories(log):
    simulate_binary_bias_and_drift(log)
    add_categories_and_groups(log)


@register_scenario("lags, uses its last choice", is_well_specified=True)
def simulate_lags(log):
    simulate_perseveration(log, previous_action_weight=0.7)
    log.options["lag"] = {"action": 1, "strong": 1}
    log.used_features.add("action_lag1")


@register_scenario("lags, bias and drift")
def simulate_misspecified_lags(log):
    simulate_binary_bias_and_drift(log)
    log.options["lag"] = {"action": 1, "strong": 1}


def add_per_action_features(log, price_utility):
    """Add four features for each of three actions, and return logits of shape (row_count, 3).

    The agent uses `price`, through `price_utility`, and `weak`. It does not use `size` or `colour`.
    """
    price, weak, colour = log.rng.normal(size=(3, log.row_count, 3))
    features = {
        "price": price,
        "weak": weak,
        "size": 0.7 * price + 0.7 * log.rng.normal(size=(log.row_count, 3)),
        "colour": colour,
    }
    logits = (
        price_utility(price)
        + 4 / (0.45 * log.row_count) ** 0.5 * weak
        + np.outer(log["strong"], [0, 0.5, -0.5])
    )
    del log.table["weak"], log.table["weak_iid"]
    log.table |= {
        f"{name}_{action}": values[:, action] for name, values in features.items() for action in range(3)
    }
    log.options["per_action"] = {
        name: {action: f"{name}_{action}" for action in range(3)} for name in features
    }
    log.used_features = {"price", "weak", "strong"}
    return logits


def sample_masked_action(log, logits):
    """Sample under an availability mask that depends on the unused `offset`, and so confounds it."""
    availability_mask = log.rng.random(logits.shape) < 0.75 + 0.2 * np.tanh(
        np.outer(log["offset"], np.arange(logits.shape[1]) - 1)
    )
    availability_mask[np.arange(log.row_count), log.rng.integers(logits.shape[1], size=log.row_count)] = True
    log.table |= {f"can_{action}": column for action, column in enumerate(availability_mask.T)}
    log.options["available"] = {action: f"can_{action}" for action in range(logits.shape[1])}
    log.sample_softmax_action(np.where(availability_mask, logits, -np.inf))


@register_scenario("per-action features, model right", is_well_specified=True)
def simulate_per_action_features(log):
    log.sample_softmax_action(add_per_action_features(log, lambda price: -price))


@register_scenario("per-action features, tastes differ, masks")
def simulate_misspecified_per_action_features(log):
    episode_biases = np.column_stack([log.sample_per_episode() for _ in range(3)])
    logits = (
        add_per_action_features(log, lambda price: -price * [0.3, 1, 2] + 0.3 * price**2)
        + 0.7 * episode_biases
    )
    log.table["skewed"] = log["price_2"] + 0.7 * log.sample_normal()
    sample_masked_action(log, logits)


@register_scenario("masks, model right", is_well_specified=True)
def simulate_availability_masks(log):
    sample_masked_action(log, 1.15 * log.sample_logits(4))


def add_correlated_features(log):
    """Add 22 unused features, each correlated with `strong`."""
    for index in range(22):
        log.table[f"extra_{index}"] = 0.5 * log["strong"] + 0.87 * log.sample_ar1(index % 3 * 0.4)


@register_scenario("30 features, model right", is_well_specified=True)
def simulate_many_features(log):
    add_correlated_features(log)
    simulate_gaussian(log)


@register_scenario("30 features, uses a product, proxy")
def simulate_many_features_with_interaction(log):
    add_correlated_features(log)
    log.table["extra_20"], log.table["extra_21"] = log.sample_normal(), log.sample_normal()
    interaction = log["extra_20"] * log["extra_21"]
    log.used_features |= {"extra_20", "extra_21"}
    log.sample_binary_action(log.compute_predictor(BINARY_INFORMATION) + interaction)
    log.set_proxy(interaction)


@register_scenario("4 actions, uses x², proxy")
def simulate_four_actions_with_proxy(log):
    log.sample_softmax_action(
        log.sample_logits(4) + np.outer(compute_quadratic_term(log), [1, -0.5, 0, -0.5])
    )
    log.set_proxy(compute_quadratic_term(log))


@register_scenario("4 actions, epsilon-greedy, bias")
def simulate_four_actions_epsilon_greedy(log):
    log.set_action(
        (log.sample_logits(4) + 0.4 * np.column_stack([log.sample_per_episode() for _ in range(4)])).argmax(
            axis=1
        )
    )
    add_lapses(log, 0.1)


@register_scenario("8 actions, three of them rare")
def simulate_rare_actions(log):
    log.sample_softmax_action(log.sample_logits(5))
    log["action"][log.rng.choice(log.row_count, 4, replace=False)] = [5, 6, 7, 7]


@register_scenario("2 actions, one of them rare")
def simulate_imbalanced_binary(log):
    log.sample_binary_action(log.compute_predictor(BINARY_INFORMATION) + np.log(8 / log.row_count))
    log["action"][log.rng.integers(log.row_count)] = 1


@register_scenario("deterministic, with hysteresis")
def simulate_hysteresis(log):
    simulate_perseveration(log, previous_action_weight=1.0, noise_scale=0.0)


def with_combinatorial_rule(simulate):
    """Wrap `simulate` so that the log is analysed with `rule='combinatorial'`."""

    def simulate_with_rule(log):
        simulate(log)
        log.options["rule"] = "combinatorial"

    return simulate_with_rule


register_scenario("combinatorial, model right", is_well_specified=True)(
    with_combinatorial_rule(simulate_binary)
)
register_scenario("combinatorial, episode bias, loop")(
    with_combinatorial_rule(with_action_feedback(simulate_episode_bias))
)
register_scenario("combinatorial, uses x², proxy")(
    with_combinatorial_rule(simulate_binary_quadratic_with_proxy)
)


@register_scenario("faint episode bias, 22 more slow features")
def simulate_weak_episode_bias(log):
    """The bias is too small to be significant in the design effect of any single feature."""
    for index in range(22):
        log.table[f"extra_{index}"] = log.sample_ar1(0.95) if index % 3 else log.sample_per_episode()
    log.set_action(
        log.compute_predictor()
        + (0.5 * log.episode_count / log.row_count) ** 0.5 * log.sample_per_episode()
        + log.sample_normal()
    )


@register_scenario("noise that grows with one unused feature")
def simulate_feature_dependent_variance(log):
    log.set_action(
        log.compute_predictor() + (0.6 + 0.4 * log["correlated"] ** 2) ** 0.5 * log.sample_normal()
    )
