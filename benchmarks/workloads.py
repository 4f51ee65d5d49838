"""The simulated logs that speed.py times. In each, the agent uses every second feature."""

import contextlib
from dataclasses import dataclass, field

import numpy as np
from scipy.signal import lfilter


@dataclass(frozen=True)
class Workload:
    """The specification of a simulated log.

    Attributes:
        action_count: The number of discrete actions, or 0 for a continuous action.
        row_counts: The number of decisions at the sizes small, large and huge.
        episode_length: The number of decisions in an episode, or None for a single episode.
        is_autocorrelated: Whether the features have correlation 0.5 and autocorrelation 0.8.
        level_counts: The numbers of levels of the first features, which are categorical.
        is_per_action: Whether each feature has one column for each action.
        is_nonlinear: Whether the agent uses the features' absolute values.
        rows_per_subject: The number of decisions of each subject, or None for a single subject.
        suffix: The file format.
        options: Extra keyword arguments for `polspace.identify`.
    """

    name: str
    feature_count: int
    action_count: int
    row_counts: tuple[int, int, int] = (3000, 100_000, 1_000_000)
    episode_length: int | None = 150
    is_autocorrelated: bool = False
    level_counts: tuple[int, ...] = ()
    is_per_action: bool = False
    is_nonlinear: bool = False
    rows_per_subject: int | None = None
    suffix: str = "parquet"
    options: dict = field(default_factory=dict)

    @property
    def feature_names(self):
        return [f"x{index}" for index in range(self.feature_count)]

    def get_column_names(self, feature_name):
        if self.is_per_action:
            return [f"{feature_name}_{action}" for action in range(self.action_count)]
        return [feature_name]

    @property
    def keywords(self):
        """The keyword arguments for `polspace.identify`."""
        keywords = {"action": "action", **self.options}
        if self.episode_length:
            keywords["episode"] = "episode"
        if self.level_counts:
            keywords["categorical"] = ",".join(self.feature_names[: len(self.level_counts)])
        if self.is_per_action:
            keywords["per_action"] = {
                name: dict(enumerate(self.get_column_names(name))) for name in self.feature_names
            }
        if self.rows_per_subject:
            keywords["by"] = "subject"
        if self.action_count > 20:
            keywords["policy"] = "softmax"
        return keywords

    def generate_table(self, row_count, rng, weight_rng=None):
        """Return a dict of columns. Tables with equally seeded `weight_rng` have the same agent."""
        output_count, table, weight_rng = max(self.action_count, 1), {}, weight_rng or rng
        predictor, common_factor = np.zeros((output_count, row_count)), rng.normal(size=row_count)
        used_weight_std = min(0.5, 2 / self.feature_count**0.5)
        for index, name in enumerate(self.feature_names):
            weight_std = used_weight_std if index % 2 == 0 else 0.0
            if index < len(self.level_counts):
                table[name] = rng.integers(self.level_counts[index], size=row_count)
                level_weights = weight_std * weight_rng.normal(size=(output_count, self.level_counts[index]))
                predictor += level_weights[:, table[name]]
                continue
            column_names = self.get_column_names(name)
            values = rng.normal(size=(len(column_names), row_count))
            if self.is_autocorrelated:
                values = lfilter([0.6], [1, -0.8], values + common_factor) / 2**0.5
            values = values.round(5)
            table |= zip(column_names, values, strict=True)
            weights = weight_std * weight_rng.normal(size=(1 if self.is_per_action else output_count, 1))
            predictor += weights * (np.abs(values) if self.is_nonlinear else values)
        if self.action_count:
            table["action"] = (predictor + rng.gumbel(size=predictor.shape)).argmax(axis=0)
        else:
            noise_std = 0.25 if self.is_nonlinear else 1.0
            table["action"] = (predictor[0] + noise_std * rng.normal(size=row_count)).round(5)
        if self.episode_length:
            table["episode"] = np.arange(row_count) // self.episode_length
        if self.rows_per_subject:
            table["subject"] = np.arange(row_count) // self.rows_per_subject
        return table


# A workload's name seeds its data.
WORKLOADS = [
    Workload("5 features, 2 actions", 5, 2),
    Workload("30 slow features, 2 actions", 30, 2, is_autocorrelated=True),
    Workload("12 features, 6 actions", 12, 6),
    Workload("8 features, 50 actions", 8, 50),
    Workload("1,000 features, 2 actions", 1000, 2, row_counts=(5000, 15_000, 150_000)),
    Workload("40 features, continuous", 40, 0),
    Workload(
        "categories of 300 and 40 levels",
        6,
        2,
        row_counts=(10_000, 100_000, 1_000_000),
        level_counts=(300, 40),
    ),
    Workload("10 per-action features, 8 actions", 10, 8, is_per_action=True),
    Workload("episodes of 2 decisions", 9, 3, row_counts=(3000, 200_000, 2_000_000), episode_length=2),
    Workload("one episode", 10, 3, episode_length=None, is_autocorrelated=True),
    Workload(
        "subjects of 400 decisions",
        8,
        2,
        row_counts=(4000, 40_000, 400_000),
        episode_length=50,
        rows_per_subject=400,
    ),
    Workload("combinatorial rule", 24, 3, options={"rule": "combinatorial"}),
    Workload(
        "network", 10, 0, row_counts=(1000, 10_000, 100_000), is_nonlinear=True, options={"policy": "neural"}
    ),
    Workload("report", 14, 2, options={"report": "report.html"}),
    Workload("CSV", 15, 4, suffix="csv"),
    Workload("gzipped CSV", 15, 4, suffix="csv.gz"),
    Workload("JSON lines", 15, 4, suffix="jsonl"),
    Workload("spreadsheet", 15, 4, row_counts=(1000, 5000, 50_000), suffix="xlsx"),
]


def write_table(table, path):
    """Write a dict of columns in the format that the suffix of `path` names."""
    import duckdb
    import pandas as pd

    if path.suffix == ".xlsx":
        pd.DataFrame(table).to_excel(path, index=False)
    elif path.suffix == ".parquet":
        pd.DataFrame(table).to_parquet(path, row_group_size=2**17)
    else:
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.register("log", table)
            connection.execute(f"COPY log TO '{path}'")


def write_batched_parquet(workload, row_count, seed, path, batch_size=10**6):
    """Write a log too large for memory in batches. The features are float32, as is usual in RL logs."""
    import pyarrow as pa
    from pyarrow import parquet

    with contextlib.ExitStack() as stack:
        for start_row in range(0, row_count, batch_size):
            rng, weight_rng = np.random.default_rng([seed, start_row]), np.random.default_rng(seed)
            columns = workload.generate_table(batch_size, rng, weight_rng)
            columns |= {name: columns[name].astype("f") for name in workload.feature_names}
            columns["episode"] = (start_row + np.arange(batch_size)) // workload.episode_length
            batch = pa.table(columns)
            if start_row == 0:
                writer = stack.enter_context(parquet.ParquetWriter(path, batch.schema, use_dictionary=False))
            writer.write_table(batch, row_group_size=2**17)


def read_parquet_columns(path):
    """Read a file from `write_batched_parquet` as a dict of float64 features and integer other columns."""
    from pyarrow import parquet

    table = parquet.read_table(path)
    return {
        name: table[name].to_numpy().astype(float if name[0] == "x" else int) for name in table.column_names
    }
