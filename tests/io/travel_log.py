"""A generated log with every column type that chunked loading must preserve."""

import numpy as np
import pandas as pd

ROW_COUNT = 6000


def make_travel_log(seed=0, row_count=ROW_COUNT, episode_length=37):
    """Return choices of travel mode that depend on `x` and on the prices `bus` and `car`."""
    rng, rows = np.random.default_rng(seed), np.arange(row_count)
    x, y, bus_price, car_price = rng.normal(size=(4, row_count)).round(3)
    utilities = np.array([0 * x, x - bus_price, -x - car_price]) + rng.gumbel(size=(3, row_count))
    action_index = utilities.argmax(axis=0)
    # The level "away" of `location` and the action 10 of `key` first appear in the last chunk.
    location = rng.choice(["in", 'a "b",\nc', "z"], row_count)
    location[-100::7] = "away"
    return pd.DataFrame(
        {
            "subject": [f"p{subject_index}" for subject_index in rows // (25 * episode_length)],
            "day": rows // episode_length,
            "t": rows % episode_length,
            "end": rows % episode_length == episode_length - 1,
            "x": x,
            "y": np.where(rng.random(row_count) < 0.02, np.nan, y),
            "location": location,
            "bus": bus_price,
            "car": car_price,
            "has_bus": (action_index == 1) | (rng.random(row_count) < 0.8),
            "choice": np.array(["walk", "bus", "car"])[action_index],
            "key": np.where(rows == row_count - 5, 10, action_index),
            "force": (x + rng.normal(size=row_count)).round(3),
        }
    )
