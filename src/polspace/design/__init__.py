"""The configuration loop: changing an agent's task, round by round, to reveal which features it observes.

probing, study   the public entry points: `probe` for an agent that can be called, `Study` for any other
loop, state      the steps of a round, and the rounds so far
protocols        the extension points: `Strategy` and `EnvironmentBackend`
strategies/      one module per strategy, and their registry
backend          loads a backend by name or object: jax_backend/, or the one that a `GymTask` supplies
trial_table/     the backend for a table of candidate trials
acquisition      the probability that a round detects a feature; `search` maximises it
repeats/         duplicate detection between logs
storage/         a study's directory
"""
